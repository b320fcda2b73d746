//! What a connected QP's attributes say about its packets, and how a message is cut into them.

use std::ops::Range;

use super::{Body, Packet, Position, Target};
use crate::subnet::PKey;
use crate::{AckTimeout, Message, Mtu, Operation, Psn, Qpn, RetryCount, RnrRetry, RnrTimer, Srqn, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub transport: Transport,
    pub peer: Qpn,
    /// Where an XRC requester's messages go. It changes only while none is under way.
    pub srq: Srqn,
    pub pkey: PKey,
    pub mtu: Mtu,
    pub timeout: AckTimeout,
    pub retry_count: RetryCount,
    pub rnr_retry: RnrRetry,
    pub rnr_timer: RnrTimer,
    /// READs and atomics that this end may have outstanding.
    pub initiator_depth: u8,
}

impl Terms {
    /// An empty message still takes a packet.
    #[inline]
    pub fn packets_for(&self, length: u32) -> u32 {
        length.div_ceil(self.mtu.bytes()).max(1)
    }

    /// The bytes of a message that `packets` carry.
    #[inline]
    pub fn bytes_of(&self, length: u32, packets: Range<u32>) -> Range<u32> {
        let edge = |packet: u32| packet.saturating_mul(self.mtu.bytes()).min(length);
        edge(packets.start)..edge(packets.end)
    }

    /// The request that stands for `packets` of a message, and the bytes that go with it. Only a
    /// READ stands for more than one.
    #[inline]
    pub fn request(&self, message: &Message, packets: Range<u32>, psn: Psn) -> (Packet, Range<u32>) {
        let bytes = self.bytes_of(message.length, packets);
        let (is_first, is_last) = (bytes.start == 0, bytes.end == message.length);
        let position = Position::new(is_first, is_last);
        let body = match message.operation {
            Operation::Send(tag) => Body::Send { position, tag: tag.filter(|_| is_last) },
            Operation::Write(remote, immediate) => Body::Write {
                position,
                target: is_first.then_some(Target { remote, length: message.length }),
                immediate: immediate.filter(|_| is_last),
            },
            Operation::Read(remote) => Body::Read(Target { remote, length: bytes.end }.after(bytes.start)),
            Operation::Atomic(remote, atomic) => Body::Atomic(remote, atomic),
        };
        let payload = if message.operation.fetches() { 0..0 } else { bytes };
        let packet = Packet {
            solicited: message.solicited && is_last && message.operation.takes_receive(),
            length: payload.end - payload.start,
            ..self.packet(psn, body)
        };
        (packet, payload)
    }

    #[inline]
    pub(super) fn packet(&self, psn: Psn, body: Body) -> Packet {
        Packet { srq: self.srq, pkey: self.pkey, ..Packet::new(self.transport, self.peer, psn, body) }
    }
}
