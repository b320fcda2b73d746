//! A datagram socket's UD QP on one port.

use std::ops::Range;

use nonic_os::span::Span;
use nonic_proto::subnet::Passage;
use nonic_proto::{Qpn, Transport};
use nonic_wire::rsocket::DATAGRAM_BYTES;

use crate::cm::api::Id;
use crate::limits;
use crate::rsocket::Result;
use crate::rsocket::memory::{Data, Memory, Queues};
use crate::rsocket::options::Sizes;
use crate::rsocket::socket::Socket;
use crate::rsocket::transfer::Pieces;
use crate::verbs::api::{Access, Destination, GRH_BYTES, Operation, SendFlags, Status};

const SEND_BYTES: u32 = DATAGRAM_BYTES as u32;
/// A datagram that did not fit would fail the QP.
const RECEIVE_BYTES: u32 = GRH_BYTES as u32 + limits::MTU.bytes();

pub struct Outlet {
    queues: Queues,
    /// A buffer for each send, and then one for each receive.
    memory: Memory,
    passage: Passage,
    sends: u32,
    receives: u32,
    next_send: u32,
    outstanding: u32,
}

impl Outlet {
    /// `id` has a route by `passage`, and readies the QP for it.
    pub fn new(socket: &Socket, id: &Id, passage: Passage, sizes: Sizes) -> Result<Self> {
        let (sends, receives) = (
            sizes.sends.min(sizes.send_bytes / SEND_BYTES),
            sizes.receives.min(sizes.receive_bytes / SEND_BYTES),
        );
        let station = socket.stack.station(passage.from.device())?;
        let queues = Queues::new(&station, Transport::Ud, [sends, receives], socket.cookie)?;
        let length = sends * SEND_BYTES + receives * RECEIVE_BYTES;
        let memory = Memory::new(&queues.pd, length as usize, Access::LOCAL_WRITE)?;
        let outlet = Self { queues, memory, passage, sends, receives, next_send: 0, outstanding: 0 };
        id.manage(outlet.qpn())?;
        (0..receives).try_for_each(|nth| outlet.post_receive(nth))?;
        Ok(outlet)
    }

    pub fn serves(&self, passage: Passage) -> bool {
        (self.passage.from, self.passage.pkey) == (passage.from, passage.pkey)
    }

    pub fn qpn(&self) -> Qpn {
        self.queues.qp.number()
    }

    pub fn arm(&self) {
        self.queues.arm();
    }

    pub fn has_room(&self) -> bool {
        self.outstanding < self.sends
    }

    pub fn is_drained(&self) -> bool {
        self.outstanding == 0
    }

    /// There is room, and the whole fits a buffer.
    pub fn send(&mut self, header: &[u8], payload: Pieces, to: &Destination) -> Result<()> {
        let start = self.next_send * SEND_BYTES;
        let range = start..start + (header.len() + payload.len()) as u32;
        let (head, rest) = self.memory.part(range.clone()).split(header.len());
        head.copy_from_bytes(header);
        payload.gather(0, rest);
        self.queues.send(
            Operation::Send(None),
            Data::Registered(self.memory.sge(range)),
            SendFlags::SIGNALED,
            Some(to),
        )?;
        (self.next_send, self.outstanding) = ((self.next_send + 1) % self.sends, self.outstanding + 1);
        Ok(())
    }

    /// Hands over each datagram with its sender's QP, and returns whether anything had completed.
    pub fn advance(&mut self, mut take: impl FnMut(Qpn, Vec<u8>)) -> bool {
        // Datagrams may come as fast as they are taken, so it stops once it has had all that were there.
        for batches in 0..=(self.sends + self.receives) as usize / Queues::BATCH {
            let batch = self.queues.poll();
            for completion in &batch {
                if completion.id & Queues::RECEIVE == 0 {
                    self.outstanding -= 1;
                } else if completion.status == Status::Success {
                    let nth = completion.id as u32;
                    let mut bytes = vec![0; (completion.length as usize).saturating_sub(GRH_BYTES)];
                    Span::of(&mut bytes).copy_from(self.memory.part(self.buffer_of(nth)).split(GRH_BYTES).1);
                    _ = self.post_receive(nth);
                    take(completion.source, bytes);
                }
            }
            if !batch.is_full() {
                return batches > 0 || !batch.is_empty();
            }
        }
        true
    }

    fn post_receive(&self, nth: u32) -> Result<()> {
        Ok(self
            .queues
            .qp
            .post_receive(Queues::RECEIVE | u64::from(nth), &[self.memory.sge(self.buffer_of(nth))])?)
    }

    fn buffer_of(&self, nth: u32) -> Range<u32> {
        let start = self.sends * SEND_BYTES + nth * RECEIVE_BYTES;
        start..start + RECEIVE_BYTES
    }
}
