//! An XRC send. Each SRQ has a lane of its own, and one lane is in use at a time, which keeps the order.

use std::collections::HashMap;

use nonic_proto::Srqn;

use super::{Step, Transmitter};
use crate::host::outbound::Outbound;
use crate::node::Node;
use crate::verbs::completion::Status;
use crate::verbs::context::AsyncKind;
use crate::verbs::qp::intake::Intake;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

const MOST_PARKED: usize = 256;

/// Idle lanes to the SRQs that the QP is not sending to just now.
#[derive(Default)]
pub struct Parked(HashMap<Srqn, Box<Outbound>>);

impl Parked {
    pub fn close(&mut self, node: &Node, matches: impl Fn(&Outbound) -> bool) {
        self.0.extract_if(|_, lane| matches(lane)).for_each(|(_, lane)| lane.close(node));
    }
}

impl Transmitter {
    /// Turns to the send's SRQ, once every earlier send has had its verdict.
    pub(super) fn turn_to_srq(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        let peer = rules.attributes().peer;
        if self.lanes.get(peer).is_some_and(|lane| !lane.is_idle()) {
            return self.collect(peer, rules);
        }
        if self.parked.0.len() == MOST_PARKED {
            self.parked.close(&rules.qp.node, |_| true);
        }
        if let Some(mut lane) = self.lanes.remove(peer) {
            lane.set_waiting(false);
            self.parked.0.insert(self.srq, lane);
        }
        (self.srq, self.target, self.waiting_on, self.cursor) =
            (outgoing.srq, None, None, Default::default());
        self.parked.0.remove(&self.srq).into_iter().for_each(|lane| self.lanes.insert(peer, *lane));
        self.collect(peer, rules);
        Step::Moved
    }

    /// What the target lets in, if it is receiving. `self.target` becomes the process that has the SRQ.
    pub(super) fn find_xrc_target(&mut self, rules: &Rules) -> Option<Intake> {
        let (node, peer) = (&rules.qp.node, rules.attributes().peer);
        if self.take_target(node.find_target_at_once(self.srq.0)).is_err() || self.is_target_away {
            return None;
        }
        node.find_xrc_target(peer).ok()?.1.intake(peer, rules.layout())
    }

    /// The target hears the request, and no process has its SRQ.
    pub(super) fn refuse_for_target(&mut self, rules: &mut Rules, intake: &Intake) -> Step {
        rules.qp.node.fail_target(intake.qpn, intake.life, Some(AsyncKind::QpInvalidRequest));
        let why = format!("no running process of this fabric has remote_srqn {:#x}", self.srq.0.get());
        rules.doom_outgoing_because(Status::RemoteInvalidRequest, why);
        Step::Moved
    }
}
