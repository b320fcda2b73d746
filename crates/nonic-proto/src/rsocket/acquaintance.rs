//! Which way a datagram goes to one peer.
//!
//! The first go by UDP with the sender's QP number, and the receiver answers each with its own.
//! From then on they go between the two UD QPs.

use std::time::{Duration, Instant};

use crate::Qpn;

/// A peer that has said nothing for this long may have been restarted, with another QP.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Acquaintance(Option<(Qpn, Instant)>);

impl Acquaintance {
    /// The peer has named its QP, by UDP.
    pub fn handle_introduction(&mut self, qpn: Qpn, now: Instant) {
        self.0 = Some((qpn, now));
    }

    /// A datagram has come from the peer's address, and from this QP.
    pub fn handle_datagram(&mut self, source: Qpn, now: Instant) {
        self.0 = self.0.map(|(qpn, heard)| (qpn, if qpn == source { now } else { heard }));
    }

    /// The QP that the next datagram goes to, or none if it goes by UDP.
    pub fn choose_way(&mut self, now: Instant) -> Option<Qpn> {
        let (qpn, heard) = self.0?;
        if now < heard + TRUSTED_FOR {
            return Some(qpn);
        }
        self.0 = None;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_peer_is_asked_again() {
        let (mut peer, start) = (Acquaintance::default(), Instant::now());
        let ([first, second], at) = ([7, 8].map(Qpn::truncate), |tenths| start + TRUSTED_FOR * tenths / 10);
        assert_eq!(peer.choose_way(at(0)), None);
        peer.handle_introduction(first, at(0));
        peer.handle_datagram(first, at(9));
        peer.handle_datagram(second, at(15));
        assert_eq!([18, 19, 20].map(|time| peer.choose_way(at(time))), [Some(first), None, None]);
        peer.handle_introduction(second, at(20));
        assert_eq!(peer.choose_way(at(21)), Some(second));
    }
}
