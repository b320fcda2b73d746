//! Acknowledging duplicates for a QP that has gone.
//!
//! Programs exit right after their last receive. If the ACK for it is lost, the requester sends
//! again, and would fail though its message arrived.

use std::net::{IpAddr, Ipv6Addr};

use super::{Body, Msn, Packet, Syndrome};
use crate::subnet::PKey;
use crate::{Gid, Psn, Qpn, Transport};

const MOST_DEPTH: u16 = 0x7fff;

/// How far a reliable responder had come. Its owner keeps it in shared memory, as five words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastWord {
    pub qpn: Qpn,
    pub transport: Transport,
    pub pkey: PKey,
    pub peer: Qpn,
    pub peer_address: IpAddr,
    /// The PSN after that of its last SEND or WRITE packet.
    pub expected: Psn,
    /// How many PSNs before that a duplicate may have.
    pub depth: u16,
    pub msn: Msn,
    /// It has kept an ACK back, to send with its next request.
    pub owes_ack: bool,
}

impl LastWord {
    /// Only a SEND or a WRITE is answered, since the others need memory that has gone.
    pub fn answer(&self, from: IpAddr, packet: &Packet) -> Option<Packet> {
        let is_from_peer =
            from == self.peer_address && packet.destination == self.qpn && packet.transport == self.transport;
        let is_duplicate = (1..=self.depth.into()).contains(&self.expected.since(packet.psn));
        let needs_only_ack = matches!(packet.body, Body::Send { .. } | Body::Write { .. });
        (is_from_peer && is_duplicate && needs_only_ack).then(|| self.ack())
    }

    pub fn ack(&self) -> Packet {
        let body = Body::Acknowledge { syndrome: Syndrome::Ack, msn: self.msn };
        Packet { pkey: self.pkey, ..Packet::new(self.transport, self.peer, self.expected.previous(), body) }
    }

    /// What changes with each message is in the last word.
    pub fn to_words(self) -> [u64; 5] {
        let address = u128::from_be_bytes(Gid::from(self.peer_address).0);
        let progress = u64::from(self.owes_ack) << 63
            | u64::from(self.depth.min(MOST_DEPTH)) << 48
            | u64::from(self.expected.get()) << 24
            | u64::from(self.msn.get());
        let own = (self.transport as u64) << 48 | u64::from(self.pkey.0) << 32 | u64::from(self.qpn.get());
        [own, self.peer.get().into(), (address >> 64) as u64, address as u64, progress]
    }

    pub fn from_words([own, peer, high, low, progress]: [u64; 5]) -> Self {
        Self {
            qpn: Qpn::truncate(own as u32),
            transport: Transport::ALL[(own >> 48) as usize % Transport::ALL.len()],
            pkey: PKey((own >> 32) as u16),
            peer: Qpn::truncate(peer as u32),
            peer_address: Ipv6Addr::from(u128::from(high) << 64 | u128::from(low)).to_canonical(),
            expected: Psn::truncate((progress >> 24) as u32),
            depth: (progress >> 48) as u16 & MOST_DEPTH,
            owes_ack: progress >> 63 == 1,
            msn: Msn::truncate(progress as u32),
        }
    }
}
