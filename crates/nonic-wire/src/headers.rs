//! The base transport header and those that follow it (specification, 9.2 and 9.3).

use arrayvec::ArrayVec;
use nonic_proto::subnet::PKey;
use nonic_proto::transport::{Body, Discard, Msn, Packet, Position, Syndrome, Target};
use nonic_proto::{
    Atomic, Immediate, Nak, Psn, QKey, Qpn, Remote, RemoteKey, RnrTimer, Srqn, Tag, Transport,
};

use crate::opcode::{self, Extra, Kind};

pub const BASE_BYTES: usize = 12;

const SOLICITED: u8 = 0x80;
const MIGRATED: u8 = 0x40;
const VERSION: u8 = 0x0f;
const ASKS_ACK: u32 = 1 << 31;

/// The credit count that turns end-to-end flow control off.
const ACK_WITHOUT_CREDITS: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;
const NAK: u8 = 0x60;

/// All of a packet's transport headers. An XRC atomic's are the longest.
pub type Header = ArrayVec<u8, MOST_HEADER_BYTES>;
pub const MOST_HEADER_BYTES: usize = 44;

#[inline]
pub fn header(packet: &Packet) -> Header {
    let mut out = Writer(Header::new());
    let pad = packet.length.wrapping_neg() as u8 % 4;
    let flags = if packet.solicited { SOLICITED } else { 0 } | MIGRATED | pad << 4;
    out.word(
        u32::from_be_bytes([opcode::compose(packet.transport, &packet.body), flags, 0, 0])
            | u32::from(packet.pkey.0),
    );
    out.word(packet.destination.get());
    out.word(packet.psn.get() | if packet.asks_ack { ASKS_ACK } else { 0 });
    if packet.names_srq() {
        out.word(packet.srq.0.get());
    }
    match packet.body {
        Body::Send { tag, .. } => out.tag(tag),
        Body::Write { target, immediate, .. } => {
            target.into_iter().for_each(|target| out.target(target));
            out.tag(immediate.map(Tag::Immediate));
        }
        Body::Read(target) => out.target(target),
        Body::Atomic(remote, Atomic::CompareSwap { compare, swap }) => out.atomic(remote, swap, compare),
        Body::Atomic(remote, Atomic::FetchAdd(addend)) => out.atomic(remote, addend, 0),
        // The word is the packet's payload, so its bytes travel in the order that they lie in memory.
        Body::Atomic(remote, Atomic::Write(word)) => {
            out.target(Target { remote, length: 8 });
            out.long(word.to_be());
        }
        Body::Datagram { source, qkey, immediate } => {
            out.word(qkey.0);
            out.word(source.get());
            out.tag(immediate.map(Tag::Immediate));
        }
        Body::ReadResponse { position: Position::Middle, .. } | Body::Unknown { .. } => {}
        Body::ReadResponse { msn, .. } => out.acknowledgement(Syndrome::Ack, msn),
        Body::AtomicResponse { original, msn } => {
            out.acknowledgement(Syndrome::Ack, msn);
            out.long(original);
        }
        Body::Acknowledge { syndrome, msn } => out.acknowledgement(syndrome, msn),
    }
    out.0
}

struct Writer(Header);

impl Writer {
    #[inline]
    fn word(&mut self, word: u32) {
        self.0.try_extend_from_slice(&word.to_be_bytes()).expect("no packet has longer headers");
    }

    fn long(&mut self, long: u64) {
        self.word((long >> 32) as u32);
        self.word(long as u32);
    }

    fn remote(&mut self, remote: Remote) {
        self.long(remote.address);
        self.word(remote.key.0);
    }

    fn atomic(&mut self, remote: Remote, operand: u64, compare: u64) {
        self.remote(remote);
        self.long(operand);
        self.long(compare);
    }

    fn target(&mut self, target: Target) {
        self.remote(target.remote);
        self.word(target.length);
    }

    #[inline]
    fn tag(&mut self, tag: Option<Tag>) {
        match tag {
            None => {}
            Some(Tag::Immediate(data)) => self.word(u32::from_be_bytes(data.0)),
            Some(Tag::Invalidate(key)) => self.word(key.0),
        }
    }

    fn acknowledgement(&mut self, syndrome: Syndrome, msn: Msn) {
        let code = match syndrome {
            Syndrome::Ack => ACK_WITHOUT_CREDITS,
            Syndrome::NotReady(timer) => RNR_NAK | timer.code(),
            Syndrome::OutOfSequence => NAK,
            Syndrome::Refused(Nak::InvalidRequest) => NAK | 1,
            Syndrome::Refused(Nak::AccessViolation) => NAK | 2,
            Syndrome::Refused(Nak::OperationalError) => NAK | 3,
        };
        self.word(u32::from(code) << 24 | msn.get());
    }
}

/// `bytes` is a packet without its ICRC.
#[inline]
pub fn parse(bytes: &[u8]) -> Result<(Packet, &[u8]), Discard> {
    Reader(bytes).packet().ok_or(Discard::Malformed)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn packet(mut self) -> Option<(Packet, &'a [u8])> {
        let (first, destination, sequence) = (self.word()?, self.word()?, self.word()?);
        let [opcode, flags, ..] = first.to_be_bytes();
        let (transport, kind) = opcode::split(opcode).filter(|_| flags & VERSION == 0)?;
        let names_srq =
            transport == Transport::Xrc && crate::XRC_REQUESTS.iter().any(|range| range.contains(&opcode));
        let srq = Srqn(Qpn::truncate(if names_srq { self.word()? } else { 0 }));
        let body = match (transport, kind) {
            (Transport::Rc | Transport::Xrc, None) => Body::Unknown { opcode },
            (Transport::Ud, Some(Kind::Send(_, extra))) => {
                let (qkey, source) = (QKey(self.word()?), Qpn::truncate(self.word()?));
                Body::Datagram { source, qkey, immediate: self.immediate(extra)? }
            }
            (_, kind) => self.body(kind?)?,
        };
        let payload = self.0.get(..self.0.len().checked_sub(usize::from(flags >> 4) % 4)?)?;
        let is_bare = matches!(
            body,
            Body::Read(_) | Body::Atomic(..) | Body::AtomicResponse { .. } | Body::Acknowledge { .. }
        );
        let packet = Packet {
            srq,
            pkey: PKey(first as u16),
            asks_ack: sequence & ASKS_ACK != 0,
            solicited: flags & SOLICITED != 0,
            length: payload.len() as u32,
            ..Packet::new(transport, Qpn::truncate(destination), Psn::truncate(sequence), body)
        };
        (!is_bare || payload.is_empty()).then_some((packet, payload))
    }

    #[inline]
    fn body(&mut self, kind: Kind) -> Option<Body> {
        Some(match kind {
            Kind::Send(position, Extra::Invalidate) => {
                Body::Send { position, tag: Some(Tag::Invalidate(RemoteKey(self.word()?))) }
            }
            Kind::Send(position, extra) => {
                Body::Send { position, tag: self.immediate(extra)?.map(Tag::Immediate) }
            }
            Kind::Write(position, extra) => {
                let target = if position.is_first() { Some(self.target()?) } else { None };
                Body::Write { position, target, immediate: self.immediate(extra)? }
            }
            Kind::Read => Body::Read(self.target()?),
            Kind::CompareSwap | Kind::FetchAdd => {
                let (remote, swap, compare) = (self.remote()?, self.long()?, self.long()?);
                let is_add = kind == Kind::FetchAdd;
                Body::Atomic(
                    remote,
                    if is_add { Atomic::FetchAdd(swap) } else { Atomic::CompareSwap { compare, swap } },
                )
            }
            Kind::AtomicWrite => {
                let target = self.target().filter(|target| target.length == 8)?;
                Body::Atomic(target.remote, Atomic::Write(u64::from_be(self.long()?)))
            }
            Kind::ReadResponse(position @ Position::Middle) => {
                Body::ReadResponse { position, msn: Msn::default() }
            }
            Kind::ReadResponse(position) => Body::ReadResponse { position, msn: self.plain_ack()? },
            Kind::AtomicResponse => Body::AtomicResponse { msn: self.plain_ack()?, original: self.long()? },
            Kind::Acknowledge => {
                self.acknowledgement().map(|(syndrome, msn)| Body::Acknowledge { syndrome, msn })?
            }
        })
    }

    #[inline]
    fn word(&mut self) -> Option<u32> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u32::from_be_bytes(*word))
    }

    fn long(&mut self) -> Option<u64> {
        Some(u64::from(self.word()?) << 32 | u64::from(self.word()?))
    }

    fn remote(&mut self) -> Option<Remote> {
        Some(Remote { address: self.long()?, key: RemoteKey(self.word()?) })
    }

    fn target(&mut self) -> Option<Target> {
        Some(Target { remote: self.remote()?, length: self.word()? })
    }

    /// The outer option is for a packet that is cut short.
    #[inline]
    fn immediate(&mut self, extra: Extra) -> Option<Option<Immediate>> {
        Some(if extra == Extra::Immediate { Some(Immediate(self.word()?.to_be_bytes())) } else { None })
    }

    fn plain_ack(&mut self) -> Option<Msn> {
        self.acknowledgement().filter(|(syndrome, _)| *syndrome == Syndrome::Ack).map(|(_, msn)| msn)
    }

    fn acknowledgement(&mut self) -> Option<(Syndrome, Msn)> {
        let word = self.word()?;
        let code = (word >> 24) as u8;
        let syndrome = match (code & 0x60, code & 0x1f) {
            (0, _) => Syndrome::Ack,
            (RNR_NAK, timer) => Syndrome::NotReady(RnrTimer::new(timer)?),
            (NAK, 0) => Syndrome::OutOfSequence,
            (NAK, 1) => Syndrome::Refused(Nak::InvalidRequest),
            (NAK, 2) => Syndrome::Refused(Nak::AccessViolation),
            (NAK, 3) => Syndrome::Refused(Nak::OperationalError),
            _ => return None,
        };
        Some((syndrome, Msn::truncate(word)))
    }
}
