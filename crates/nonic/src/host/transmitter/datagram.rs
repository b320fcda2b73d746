//! A UD send. It has a lane for each destination, and completes as soon as it is in that lane.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_proto::subnet::{Passage, Port};
use nonic_proto::{Gid, Qpn};

use super::{Step, Transmitter};
use crate::host::outbound::{Outbound, Snag};
use crate::host::why_unheard;
use crate::verbs::completion::Status;
use crate::verbs::grh;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::responder::Datagram;
use crate::verbs::qp::rules::Rules;
use crate::verbs::work::Destination;
use crate::wire;

/// A datagram waits this long for a receiver that is taking none, and is then dropped, so that one
/// stopped process does not hold up the traffic to all the others.
const DATAGRAM_PATIENCE: Duration = Duration::from_millis(250);

const BAD_MEMORY: Snag = Snag::Fails(Status::LocalProtection);

/// The receivers of the multicast datagram being sent, and how many have had their copy.
pub struct FanOut(Arc<[Qpn]>, usize);

impl Transmitter {
    pub(super) fn send_datagram(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        let to = rules.destination(outgoing);
        let Some((port, passage)) = rules.port().zip(rules.passage()) else {
            return self.lose(rules, outgoing, &to.vector, to.qpn);
        };
        if let Some(group) = to.vector.group() {
            let datagram = Datagram { is_multicast: true, ..describe(&to, port, passage) };
            return self.send_to_group(rules, outgoing, &to, group, datagram);
        }
        let Some(arrival) = rules.layout().follow(port, &to.vector) else {
            let is_abroad = rules.layout().route_abroad(port, &to.vector).is_some();
            return if is_abroad {
                self.send_abroad(rules, outgoing, &to)
            } else {
                if rules.qp.node.tap.is_on() {
                    wire::send_datagram_here(rules, outgoing, &to, None, &[]);
                }
                self.lose(rules, outgoing, &to.vector, to.qpn)
            };
        };
        let path_bits = arrival.path_bits_of(to.vector.lid).unwrap_or_default();
        let datagram = Datagram { path_bits, ..describe(&to, port, Passage { to: arrival.id, ..passage }) };
        match self.put_in_lane(rules, outgoing, &to, datagram) {
            Ok(true) => self.finish(rules, outgoing),
            Ok(false) => self.lose(rules, outgoing, &to.vector, to.qpn),
            Err(snag) => self.meet(snag, rules),
        }
    }

    fn send_to_group(
        &mut self,
        rules: &mut Rules,
        outgoing: &Outgoing,
        to: &Destination,
        group: Gid,
        datagram: Datagram,
    ) -> Step {
        if to.qpn != Qpn::MULTICAST {
            return self.lose(rules, outgoing, &to.vector, to.qpn);
        }
        let FanOut(receivers, mut served) =
            self.fan_out.take().unwrap_or_else(|| FanOut(rules.qp.node.receivers(group), 0));
        let (own, is_on_network) = (rules.qp, rules.port().is_some_and(|port| port.is_on_network));
        let is_blocked = |qpn| qpn == own.qpn && own.blocks_own_multicast;
        // One packet meets one fate, and is captured once.
        if own.node.host.own.wants_packets() {
            let rest: Vec<_> = receivers[served..].iter().copied().filter(|qpn| !is_blocked(*qpn)).collect();
            if !(rest.is_empty() && is_on_network)
                && wire::send_datagram_here(rules, outgoing, to, Some(datagram.passage), &rest).is_none()
            {
                return self.meet(BAD_MEMORY, rules);
            }
            served = receivers.len();
        }
        for (place, qpn) in receivers.iter().copied().enumerate().skip(served) {
            if !is_blocked(qpn)
                && let Err(snag) = self.put_in_lane(rules, outgoing, &Destination { qpn, ..*to }, datagram)
            {
                self.fan_out = (snag == Snag::Full).then(|| FanOut(receivers.clone(), place));
                return self.meet(snag, rules);
            }
        }
        if is_on_network { self.send_abroad(rules, outgoing, to) } else { self.drop_unheard(rules, outgoing) }
    }

    fn send_abroad(&mut self, rules: &mut Rules, outgoing: &Outgoing, to: &Destination) -> Step {
        if wire::send_datagrams(rules, to).is_some() {
            Step::Moved
        } else if to.vector.group().is_none() {
            self.lose(rules, outgoing, &to.vector, to.qpn)
        } else {
            self.drop_unheard(rules, outgoing)
        }
    }

    /// Returns false if the datagram is lost.
    #[inline]
    fn put_in_lane(
        &mut self,
        rules: &mut Rules,
        outgoing: &Outgoing,
        to: &Destination,
        datagram: Datagram,
    ) -> Result<bool, Snag> {
        // No verdict is awaited, so this is where a lane that was let go of is noticed.
        self.collect(to.qpn, rules);
        let opened = match self.lanes.get(to.qpn) {
            Some(_) => Ok(()),
            None if rules.qp.node.wants_packets_to(to.qpn) => {
                // Once it has gone, its receiver may take it and leave at any moment.
                let is_heard = why_unheard(rules, &to.vector, to.qpn).is_none();
                wire::send_datagram_here(rules, outgoing, to, Some(datagram.passage), &[to.qpn])
                    .ok_or(BAD_MEMORY)?;
                // As after a lane, a peer that leaves later is part of a teardown.
                self.has_closed_lane |= is_heard;
                return Ok(is_heard);
            }
            None => self.open_datagram_lane(rules, to.qpn),
        };
        let sent = opened.and_then(|()| match self.lanes.get(to.qpn) {
            Some(lane) => lane.send_datagram(rules, outgoing, to, datagram).map(|()| true),
            None => Ok(false),
        });
        if sent != Err(Snag::Full) {
            return sent;
        }
        let shut_out = || self.shut_out_since.get_or_insert_with(Instant::now).elapsed();
        let waited = self.lanes.get(to.qpn).map_or_else(shut_out, Outbound::time_full);
        if waited < DATAGRAM_PATIENCE { sent } else { Ok(false) }
    }

    /// It opens none if no QP of that number would hear.
    fn open_datagram_lane(&mut self, rules: &Rules, to: Qpn) -> Result<(), Snag> {
        let Ok(Some(target)) = rules.qp.node.find_target(to) else { return Ok(()) };
        if let Some(intake) = target.intake().filter(|intake| intake.hears(&rules.sender())) {
            self.lanes.insert(to, Outbound::open(rules, &target.peer, &intake, None)?);
            self.shut_out_since = None;
        }
        Ok(())
    }

    fn meet(&mut self, snag: Snag, rules: &mut Rules) -> Step {
        match snag {
            Snag::Full => self.pause(rules),
            Snag::Fails(status) => self.doom(rules, status),
        }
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

#[inline]
fn describe(to: &Destination, port: &Port, passage: Passage) -> Datagram {
    Datagram {
        qkey: to.qkey,
        service_level: grh::arrival_level(port, to.vector.service_level, to.vector.global.as_ref()),
        has_grh: to.vector.global.is_some(),
        is_multicast: false,
        passage,
        source_lid: port.lid_with(to.vector.source_path_bits),
        path_bits: 0,
    }
}
