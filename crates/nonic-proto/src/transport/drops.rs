//! Counting the packets that were dropped, and noticing a peer whose packets all are.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::Index;

use serde::{Deserialize, Serialize};

/// Why a packet was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    /// It is cut short, or its headers make no sense.
    Malformed,
    BadIcrc,
    BadPKey,
    /// No QP of that number and type is receiving.
    NoSuchQp,
    /// The QP is connected to another address.
    WrongPeer,
    /// Its PSN is ahead of a gap, or outside the window.
    OutOfSequence,
    Duplicate,
    /// An unreliable QP had no receive for it, or its key or length was wrong.
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drops([u64; Discard::Refused as usize + 1]);

impl Drops {
    pub fn count(&mut self, reason: Discard) {
        self.0[reason as usize] += 1;
    }

    pub fn plus(self, other: Self) -> Self {
        Self(std::array::from_fn(|reason| self.0[reason] + other.0[reason]))
    }
}

impl From<[u64; 8]> for Drops {
    fn from(counts: [u64; 8]) -> Self {
        Self(counts)
    }
}

impl Index<Discard> for Drops {
    type Output = u64;

    fn index(&self, reason: Discard) -> &u64 {
        &self.0[reason as usize]
    }
}

/// Peers whose ICRCs have been wrong. NAT does that to every packet, since the ICRC covers addresses.
#[derive(Default)]
pub struct SuspectPeers {
    /// Failures since each one's last good packet.
    streaks: HashMap<IpAddr, u8>,
    reported: Vec<IpAddr>,
}

impl SuspectPeers {
    const STREAK: u8 = 4;
    const MOST_PEERS: usize = 64;

    /// Returns true once for a peer that keeps failing.
    pub fn note_failure(&mut self, peer: IpAddr) -> bool {
        if self.reported.contains(&peer) || self.reported.len() == Self::MOST_PEERS {
            return false;
        }
        if self.streaks.len() == Self::MOST_PEERS && !self.streaks.contains_key(&peer) {
            self.streaks.clear();
        }
        let streak = self.streaks.entry(peer).or_default();
        *streak += 1;
        let is_due = *streak == Self::STREAK;
        if is_due {
            self.streaks.remove(&peer);
            self.reported.push(peer);
        }
        is_due
    }

    #[inline]
    pub fn note_success(&mut self, peer: IpAddr) {
        if !self.streaks.is_empty() {
            self.streaks.remove(&peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_failures_is_reported_and_only_once() {
        let (mut peers, peer) = (SuspectPeers::default(), IpAddr::from([10, 0, 0, 1]));
        for _ in 0..10 {
            assert!(!peers.note_failure(peer));
            peers.note_success(peer);
        }
        assert_eq!((1..=20).filter(|_| peers.note_failure(peer)).collect::<Vec<_>>(), [4]);
    }

    #[test]
    fn a_crowd_of_senders_takes_bounded_room() {
        let mut peers = SuspectPeers::default();
        for host in 0..10_000u32 {
            (0..host % 6).for_each(|_| _ = peers.note_failure(host.to_be_bytes().into()));
        }
        assert!(peers.streaks.len().max(peers.reported.len()) <= SuspectPeers::MOST_PEERS);
    }
}
