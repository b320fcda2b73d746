//! The DDP and RDMAP headers (RFC 5041, 4; RFC 5040, 4; RFC 7306, 4 to 6).

use arrayvec::ArrayVec;
use nonic_proto::iwarp::{Body, Fault, MaskedAtomic, Msn, Segment};
use nonic_proto::transport::Target;
use nonic_proto::{Immediate, Remote, RemoteKey};

use super::LENGTH_BYTES;

/// All of an FPDU that comes before the user's bytes.
pub type Header = ArrayVec<u8, 80>;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const VERSION: u8 = 1;

const TAGGED_BYTES: usize = 14;
const UNTAGGED_BYTES: usize = 18;
const READ_REQUEST_BYTES: usize = 28;

const WRITE: u8 = 0;
const READ_REQUEST: u8 = 1;
const READ_RESPONSE: u8 = 2;
const SEND: u8 = 3;
const SEND_INVALIDATE: u8 = 4;
const SEND_SOLICITED: u8 = 5;
const SEND_SOLICITED_INVALIDATE: u8 = 6;
const TERMINATE: u8 = 7;
const IMMEDIATE: u8 = 8;
const IMMEDIATE_SOLICITED: u8 = 9;
const ATOMIC_REQUEST: u8 = 10;
const ATOMIC_RESPONSE: u8 = 11;

const FETCH_ADD: u32 = 0;
const COMPARE_SWAP: u32 = 2;

/// What a Terminate quotes: the segment's length, its DDP header and its RDMAP header.
const HAS_LENGTH: u32 = 0x8000;
const HAS_DDP: u32 = 0x4000;
const HAS_RDMAP: u32 = 0x2000;

const FETCH_QUEUE: u32 = 1;

/// None for an opcode that is tagged, or unknown.
fn queue_of(opcode: u8) -> Option<u32> {
    match opcode {
        SEND..=SEND_SOLICITED_INVALIDATE | IMMEDIATE | IMMEDIATE_SOLICITED => Some(0),
        READ_REQUEST | ATOMIC_REQUEST => Some(FETCH_QUEUE),
        TERMINATE => Some(2),
        ATOMIC_RESPONSE => Some(3),
        _ => None,
    }
}

#[inline]
pub fn header(segment: &Segment) -> Header {
    let mut out = Writer::new(segment.is_last);
    match segment.body {
        Body::Write(remote) => out.tagged(WRITE, remote),
        Body::ReadResponse(remote) => out.tagged(READ_RESPONSE, remote),
        Body::Send { msn, offset, solicited, invalidate } => {
            let opcode = SEND + 2 * u8::from(solicited) + u8::from(invalidate.is_some());
            out.untagged(opcode, invalidate.unwrap_or_default(), msn, offset)
        }
        Body::Immediate { msn, solicited, data } => {
            out.whole(IMMEDIATE + u8::from(solicited), msn).put(&data.0).word(0)
        }
        Body::ReadRequest { msn, sink, source } => {
            out.whole(READ_REQUEST, msn).remote(sink).word(source.length).remote(source.remote)
        }
        Body::AtomicRequest { msn, id, word, atomic } => {
            let (opcode, operands) = match atomic {
                MaskedAtomic::FetchAdd { addend, boundaries } => (FETCH_ADD, [addend, boundaries, 0, !0]),
                MaskedAtomic::CompareSwap { compare, compare_mask, swap, swap_mask } => {
                    (COMPARE_SWAP, [swap, swap_mask, compare, compare_mask])
                }
            };
            let operands = operands.map(u64::to_be_bytes);
            out.whole(ATOMIC_REQUEST, msn).word(opcode).word(id).remote(word).put(operands.as_flattened())
        }
        Body::AtomicResponse { msn, id, original } => {
            out.whole(ATOMIC_RESPONSE, msn).word(id).put(&original.to_be_bytes())
        }
        Body::Terminate { fault, .. } => return terminate(fault, &[]),
    };
    out.finish(segment.length)
}

/// It quotes as many of the segment's headers as are whole.
pub fn terminate(fault: Fault, segment: &[u8]) -> Header {
    let is_tagged = segment.first().is_some_and(|control| control & TAGGED != 0);
    let is_read = !is_tagged && segment.get(1).is_some_and(|control| control & 15 == READ_REQUEST);
    let ddp = segment.get(..if is_tagged { TAGGED_BYTES } else { UNTAGGED_BYTES });
    let rdmap = segment.get(UNTAGGED_BYTES..UNTAGGED_BYTES + READ_REQUEST_BYTES).filter(|_| is_read);
    let flags = ddp.map_or(0, |_| HAS_LENGTH | HAS_DDP) | rdmap.map_or(0, |_| HAS_RDMAP);
    let mut out = Writer::new(true);
    out.whole(TERMINATE, Msn::default()).word(u32::from(fault.code()) << 16 | flags);
    if let Some(ddp) = ddp {
        out.put(&(segment.len() as u16).to_be_bytes()).put(ddp).put(rdmap.unwrap_or_default());
    }
    out.finish(0)
}

struct Writer(Header);

impl Writer {
    #[inline]
    fn new(is_last: bool) -> Self {
        let mut out = Self(Header::new());
        out.put(&[0, 0, if is_last { LAST | VERSION } else { VERSION }]);
        out
    }

    #[inline]
    fn tagged(&mut self, opcode: u8, remote: Remote) -> &mut Self {
        self.0[LENGTH_BYTES] |= TAGGED;
        self.put(&[VERSION << 6 | opcode]).remote(remote)
    }

    #[inline]
    fn untagged(&mut self, opcode: u8, invalidate: RemoteKey, msn: Msn, offset: u32) -> &mut Self {
        let queue = queue_of(opcode).unwrap_or_default();
        self.put(&[VERSION << 6 | opcode]).word(invalidate.0).word(queue).word(msn.0).word(offset)
    }

    #[inline]
    fn whole(&mut self, opcode: u8, msn: Msn) -> &mut Self {
        self.untagged(opcode, RemoteKey(0), msn, 0)
    }

    #[inline]
    fn remote(&mut self, remote: Remote) -> &mut Self {
        self.word(remote.key.0).put(&remote.address.to_be_bytes())
    }

    #[inline]
    fn word(&mut self, word: u32) -> &mut Self {
        self.put(&word.to_be_bytes())
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.try_extend_from_slice(bytes).expect("the longest header fits");
        self
    }

    #[inline]
    fn finish(mut self, payload: u32) -> Header {
        let length = (self.0.len() - LENGTH_BYTES) as u32 + payload;
        self.0[..LENGTH_BYTES].copy_from_slice(&(length as u16).to_be_bytes());
        self.0
    }
}

#[inline]
pub fn parse(segment: &[u8]) -> Result<(Segment, &[u8]), Fault> {
    let mut fields = Reader(segment);
    let [ddp, rdmap] = fields.take()?;
    let (is_tagged, is_last, opcode) = (ddp & TAGGED != 0, ddp & LAST != 0, rdmap & 15);
    if ddp & 3 != VERSION {
        return Err(if is_tagged { Fault::TaggedVersion } else { Fault::UntaggedVersion });
    }
    if rdmap >> 6 != VERSION {
        return Err(Fault::RdmapVersion);
    }
    let body = match (is_tagged, opcode) {
        (true, WRITE) => Body::Write(fields.remote()?),
        (true, READ_RESPONSE) => Body::ReadResponse(fields.remote()?),
        (true, _) => return Err(Fault::UnexpectedOpcode),
        (false, _) => fields.untagged(opcode, is_last)?,
    };
    Ok((Segment { body, is_last, length: fields.0.len() as u32 }, fields.0))
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    #[inline]
    fn untagged(&mut self, opcode: u8, is_last: bool) -> Result<Body, Fault> {
        let (key, queue, msn, offset) =
            (RemoteKey(self.word()?), self.word()?, Msn(self.word()?), self.word()?);
        if queue != queue_of(opcode).ok_or(Fault::UnexpectedOpcode)? {
            return Err(Fault::UnknownQueue);
        }
        let body = match opcode {
            SEND..=SEND_SOLICITED_INVALIDATE => {
                let invalidate = matches!(opcode, SEND_INVALIDATE | SEND_SOLICITED_INVALIDATE).then_some(key);
                return Ok(Body::Send { msn, offset, solicited: opcode >= SEND_SOLICITED, invalidate });
            }
            TERMINATE => return self.terminate(),
            _ if offset != 0 => return Err(Fault::BadOffset),
            READ_REQUEST => {
                let (sink, length, remote) = (self.remote()?, self.word()?, self.remote()?);
                Body::ReadRequest { msn, sink, source: Target { remote, length } }
            }
            ATOMIC_REQUEST => self.atomic_request(msn)?,
            ATOMIC_RESPONSE => Body::AtomicResponse { msn, id: self.word()?, original: self.long()? },
            _ => {
                let (data, _) = (Immediate(self.take()?), self.word()?);
                Body::Immediate { msn, solicited: opcode == IMMEDIATE_SOLICITED, data }
            }
        };
        if is_last && self.0.is_empty() { Ok(body) } else { Err(Fault::TooLong) }
    }

    fn atomic_request(&mut self, msn: Msn) -> Result<Body, Fault> {
        let (opcode, id, word) = (self.word()? & 15, self.word()?, self.remote()?);
        let [data, mask, compare, compare_mask] = [self.long()?, self.long()?, self.long()?, self.long()?];
        let atomic = match opcode {
            FETCH_ADD => MaskedAtomic::FetchAdd { addend: data, boundaries: mask },
            COMPARE_SWAP => MaskedAtomic::CompareSwap { compare, compare_mask, swap: data, swap_mask: mask },
            _ => return Err(Fault::UnexpectedOpcode),
        };
        Ok(Body::AtomicRequest { msn, id, word, atomic })
    }

    /// What it quotes is only a help, so a quotation that is cut short is no fault.
    fn terminate(&mut self) -> Result<Body, Fault> {
        let (control, mut quoted) = (self.word()?, Self(std::mem::take(&mut self.0)));
        let mut request = || {
            let ([_, _, ddp, _], _, queue) = (quoted.take().ok()?, quoted.word().ok()?, quoted.word().ok()?);
            let is_fetch = control & HAS_DDP != 0 && ddp & TAGGED == 0 && queue == FETCH_QUEUE;
            quoted.word().ok().filter(|_| is_fetch).map(Msn)
        };
        Ok(Body::Terminate { fault: Fault::from_code((control >> 16) as u16), request: request() })
    }

    #[inline]
    fn remote(&mut self) -> Result<Remote, Fault> {
        Ok(Remote { key: RemoteKey(self.word()?), address: self.long()? })
    }

    #[inline]
    fn word(&mut self) -> Result<u32, Fault> {
        self.take().map(u32::from_be_bytes)
    }

    #[inline]
    fn long(&mut self) -> Result<u64, Fault> {
        self.take().map(u64::from_be_bytes)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Fault::BadRequest)?;
        self.0 = rest;
        Ok(*field)
    }
}
