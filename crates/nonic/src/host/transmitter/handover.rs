//! Leaving a connected QP's sends to packets, once either end has faults or a capture.
//!
//! Lanes use no PSNs, so each direction can change over by itself as soon as its lane is empty.

use std::time::Instant;

use nonic_proto::Transport;

use super::Transmitter;
use crate::host::outbound::Outbound;
use crate::verbs::qp::QpCore;
use crate::verbs::qp::rules::Rules;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Handover {
    #[default]
    Unwanted,
    Wanted,
    /// It lasts until the QP is reset.
    Done,
}

impl Transmitter {
    #[inline]
    pub fn wants_packets(&self, qp: &QpCore) -> bool {
        self.handover != Handover::Unwanted
            || qp.node.host.own.wants_packets()
            || self.target.as_ref().is_some_and(|target| target.peer.wants_packets())
    }

    /// Whether the next send is not this link's to make. The QP's link then hears of it by an alarm.
    #[inline]
    pub(super) fn leaves_to_packets(&mut self, rules: &Rules) -> bool {
        let wants_packets = self.wants_packets(rules.qp);
        if wants_packets && self.handover != Handover::Done {
            self.handover = Handover::Wanted;
            rules.qp.node.set_alarm(rules.qp, Instant::now());
        }
        wants_packets
    }

    /// Returns whether every send that it had begun is over, or is to be made again.
    pub fn hand_over(&mut self, rules: &mut Rules) -> bool {
        if self.handover != Handover::Done {
            self.forget_reaches();
            self.cut_lanes(rules);
            self.handover = if self.lanes.len() == 0 { Handover::Done } else { Handover::Wanted };
        }
        self.handover == Handover::Done
    }

    /// The lanes that need no verdict are closed, so that each destination is looked at anew.
    pub fn review_lanes(&mut self, qp: &QpCore) {
        let goes = |lane: &Outbound| qp.node.host.own.wants_packets() || lane.responder().wants_packets();
        self.parked.close(&qp.node, goes);
        if qp.transport == Transport::Ud {
            for responder in self.lanes.qpns() {
                if self.lanes.get(responder).is_some_and(|lane| goes(lane)) {
                    self.close_lane(responder, &qp.node);
                }
            }
        } else if self.lanes.current().is_some_and(|(_, lane)| goes(lane))
            && self.handover == Handover::Unwanted
        {
            self.handover = Handover::Wanted;
        }
    }
}
