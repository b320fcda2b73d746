//! The QP and the memory of a stream, and its posts and signals as work requests.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use nonic_os::Errno;
use nonic_os::span::Span;
use nonic_proto::rsocket::{AREA_SLOTS, Area, Hello, Mapping, Post, SPARE_RECEIVES, Signal};
use nonic_proto::{Remote, Transport};
use nonic_wire::rsocket::{self as format, Table};

use crate::cm::api::Id;
use crate::rsocket::Result;
use crate::rsocket::memory::{Data, Memory, Queues};
use crate::rsocket::options::Sizes;
use crate::rsocket::socket::Socket;
use crate::verbs::api::{Access, Completion, Immediate, Operation, SendFlags, Tag};

const IS_BIG_ENDIAN: bool = cfg!(target_endian = "big");
const TABLE: Table = Table { area_slots: AREA_SLOTS };
const SIGNAL_BYTES: u32 = 4;

pub struct Carrier {
    pub queues: Queues,
    /// What the peer writes: the table, and then the ring.
    inbound: Memory,
    /// The staging ring, and then a word for each receive.
    outbound: Memory,
    pub sizes: Sizes,
    ring_at: u32,
    /// rdma-core uses no immediate data on iWARP, so there each signal is a SEND.
    pub is_iwarp: bool,
}

impl Carrier {
    /// The ID is tied to a device, and comes to manage the QP.
    pub fn new(socket: &Socket, id: &Id, sizes: Sizes) -> Result<Self> {
        let station = socket.stack.station(id.route()?.passage.ok_or(Errno::NODEV)?.from.device())?;
        let (is_iwarp, receives) = (socket.stack.is_iwarp(), sizes.receives + SPARE_RECEIVES);
        let sends = if is_iwarp { 2 * sizes.sends } else { sizes.sends };
        let queues = Queues::new(&station, Transport::Rc, [sends, receives], socket.cookie)?;
        let ring_at = (TABLE.mapping_at(sizes.map_slots as u16) as u32).next_multiple_of(128);
        let memory =
            |bytes: u32, access| Memory::new(&queues.pd, bytes as usize, access | Access::LOCAL_WRITE);
        let inbound = memory(ring_at + sizes.receive_bytes, Access::REMOTE_WRITE)?;
        let outbound = memory(sizes.send_bytes + receives * SIGNAL_BYTES, Access::empty())?;
        let carrier = Self { queues, inbound, outbound, sizes, ring_at, is_iwarp };
        id.manage(carrier.queues.qp.number())?;
        (0..receives).try_for_each(|nth| carrier.post_receive(nth))?;
        Ok(carrier)
    }

    pub fn hello(&self) -> Hello {
        Hello {
            is_big_endian: IS_BIG_ENDIAN,
            credits: self.sizes.receives as u16,
            table: self.inbound.remote(0),
            area_slots: AREA_SLOTS,
            map_slots: self.sizes.map_slots as u16,
            first: Area { start: self.inbound.remote(self.ring_at), length: self.sizes.receive_bytes / 2 },
        }
    }

    pub fn ring(&self, range: Range<u32>) -> Span<'_> {
        self.inbound.part(self.ring_at + range.start..self.ring_at + range.end)
    }

    pub fn staging(&self, range: Range<u32>) -> Span<'_> {
        self.outbound.part(range)
    }

    /// Only its last request is signalled.
    pub fn send(&self, post: &Post, peer: &Hello) -> Result<()> {
        let table = Table { area_slots: peer.area_slots };
        let in_table = |offset| Remote { address: peer.table.address.wrapping_add(offset), ..peer.table };
        let staged = |range: &Range<u32>| Data::Registered(self.outbound.sge(range.clone()));
        match *post {
            Post::Data { staged: ref range, to } => {
                self.write(staged(range), to, Some(Signal::Data(range.len() as u32)))
            }
            Post::Direct { staged: ref range, to } => self.write(staged(range), to, None),
            Post::Offer { slot, area, credit } => {
                let bytes = format::area_bytes(area, peer.is_big_endian);
                self.write(Data::Inline(&bytes), in_table(table.area_at(slot)), Some(Signal::Credit(credit)))
            }
            Post::Map { slot, mapping } => {
                let bytes = format::mapping_bytes(mapping, peer.is_big_endian);
                self.write(Data::Inline(&bytes), in_table(table.mapping_at(slot)), None)
            }
            Post::Unmap { slot } => {
                self.write(Data::Inline(&[0; 8]), in_table(table.mapping_length_at(slot)), None)
            }
            Post::Signal(signal) if self.is_iwarp => self.send_signal(signal),
            Post::Signal(signal) => self.write(Data::Inline(&[]), peer.table, Some(signal)),
            Post::Probe => self.write(Data::Inline(&[]), peer.table, None),
        }
    }

    fn write(&self, data: Data, to: Remote, signal: Option<Signal>) -> Result<()> {
        if let Some(signal) = signal.filter(|_| self.is_iwarp) {
            self.queues.send(Operation::Write(to, None), data, SendFlags::empty(), None)?;
            return self.send_signal(signal);
        }
        let immediate = signal.map(|signal| Immediate(format::encode_signal(signal).to_be_bytes()));
        self.queues.send(Operation::Write(to, immediate), data, SendFlags::SIGNALED, None)
    }

    fn send_signal(&self, signal: Signal) -> Result<()> {
        let word = format::encode_signal(signal).to_ne_bytes();
        self.queues.send(Operation::Send(None), Data::Inline(&word), SendFlags::SIGNALED, None)
    }

    /// The signal that a receive has brought, if it is one. The receive is posted again.
    pub fn take_signal(&self, completion: &Completion) -> Option<Signal> {
        let (nth, mut bytes) = (completion.id as u32, [0; SIGNAL_BYTES as usize]);
        let word = match completion.tag {
            Some(Tag::Immediate(Immediate(bytes))) => Some(u32::from_be_bytes(bytes)),
            _ => {
                Span::of(&mut bytes).copy_from(self.outbound.part(self.word_of_receive(nth)));
                (completion.length == SIGNAL_BYTES).then(|| u32::from_ne_bytes(bytes))
            }
        };
        // If this fails so has the QP, but the signal came before that.
        _ = self.post_receive(nth);
        format::decode_signal(word?)
    }

    fn post_receive(&self, nth: u32) -> Result<()> {
        let sge = self.outbound.sge(self.word_of_receive(nth));
        Ok(self.queues.qp.post_receive(Queues::RECEIVE | u64::from(nth), &[sge])?)
    }

    fn word_of_receive(&self, nth: u32) -> Range<u32> {
        let start = self.sizes.send_bytes + nth * SIGNAL_BYTES;
        start..start + SIGNAL_BYTES
    }

    /// The peer writes the slot again only after this area has been filled.
    pub fn take_area(&self, slot: u32) -> Option<Area> {
        let (area, last_word) = self.area_at(TABLE.area_at(slot))?;
        last_word.store(0, Relaxed);
        Some(area)
    }

    /// The part of the peer's mappings that begins at `offset`.
    pub fn find_mapped(&self, offset: u64) -> Option<Area> {
        (0..self.sizes.map_slots as u16).map(|slot| TABLE.mapping_at(slot)).find_map(|at| {
            let (area, _) = self.area_at(at + 8)?;
            let mapping = Mapping { offset: self.word_at(at)?.load(Acquire), area };
            // The slot may have been given to another mapping meanwhile.
            mapping.from(offset).filter(|_| self.area_at(at + 8).is_some_and(|(again, _)| again == area))
        })
    }

    /// The word with the length lands last, so it is read first.
    fn area_at(&self, at: u64) -> Option<(Area, &AtomicU64)> {
        let (last_word, mut bytes) = (self.word_at(at + 8)?, [0; 16]);
        bytes[8..].copy_from_slice(&last_word.load(Acquire).to_ne_bytes());
        bytes[..8].copy_from_slice(&self.word_at(at)?.load(Acquire).to_ne_bytes());
        Some((format::area_of(&bytes, IS_BIG_ENDIAN), last_word)).filter(|(area, _)| area.length > 0)
    }

    fn word_at(&self, at: u64) -> Option<&AtomicU64> {
        self.inbound.part(at as u32..at as u32 + 8).as_atomic()
    }
}
