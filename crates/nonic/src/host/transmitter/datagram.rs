//! A UD send. It has a lane for each destination, and completes as soon as it is in that lane.

use std::time::{Duration, Instant};

use super::{Step, Transmitter};
use crate::host::outbound::{Outbound, Snag};
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;
use nonic_proto::Qpn;

/// A datagram waits this long for a receiver that is taking none, and is then dropped, so that one
/// stopped process does not hold up the traffic to all the others.
const DATAGRAM_PATIENCE: Duration = Duration::from_millis(250);

impl Transmitter {
    pub(super) fn send_datagram(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        let to = rules.destination(outgoing);
        if rules.qp.node.port.remote_route(&to.vector).is_some() {
            crate::wire::send_datagrams(rules, &to);
            return Step::Moved;
        }
        if !rules.qp.node.port.reaches(&to.vector) {
            return self.drop_unheard(rules, outgoing);
        }
        // No verdict is awaited, so this is where a lane that was let go of is noticed.
        self.collect(to.qpn, rules);
        let snag = match self.lanes.get(to.qpn).map(|lane| lane.send_datagram(rules, outgoing, &to)) {
            Some(Ok(())) => return self.finish(rules, outgoing),
            Some(Err(snag)) => snag,
            None => match self.open_datagram_lane(rules, to.qpn) {
                Some(Ok(())) => return Step::Moved,
                Some(Err(snag)) => snag,
                None => return self.drop_unheard(rules, outgoing),
            },
        };
        if let Snag::Fails(status) = snag {
            return self.doom(rules, status);
        }
        let shut_out = || self.shut_out_since.get_or_insert_with(Instant::now).elapsed();
        let waited = self.lanes.get(to.qpn).map_or_else(shut_out, Outbound::time_full);
        if waited < DATAGRAM_PATIENCE { self.pause(rules) } else { self.drop_unheard(rules, outgoing) }
    }

    /// None if no QP of that number would hear.
    fn open_datagram_lane(&mut self, rules: &Rules, to: Qpn) -> Option<Result<(), Snag>> {
        let target = rules.qp.node.find_target(to).ok()??;
        let intake = target.intake().filter(|intake| intake.hears(&rules.sender()))?;
        Some(Outbound::open(rules, &target.peer, &intake).map(|lane| {
            self.lanes.insert(to, lane);
            self.shut_out_since = None;
        }))
    }

    pub fn close_idle_lanes(&mut self, rules: &mut Rules) {
        self.collect_all(rules);
        for responder in self.lanes.qpns() {
            if self.lanes.get(responder).is_some_and(|lane| lane.is_idle()) {
                self.close_lane(responder, &rules.qp.node);
            }
        }
        self.transmit(rules, None);
    }
}
