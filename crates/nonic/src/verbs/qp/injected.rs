//! Requests and QPs that fail because the user has asked for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nonic_proto::fault::{Call, Effect, RequestKind, Rule, Victim};
use nonic_proto::{Nak, Operation, Qpn, Refusal, Srqn, Transport};

use super::QpCore;
use super::attributes::State;
use super::inquest::Loss;
use super::responder::ReceiveFault;
use super::rules::Rules;
use crate::error::Result;
use crate::explain::About;
use crate::node::Node;
use crate::verbs::completion::Status;
use crate::verbs::context::AsyncKind;
use crate::verbs::work::{SendRequest, Work};

impl QpCore {
    /// The faults of its process or of its peer's have changed, and with them perhaps how it sends.
    pub fn review_faults(self: &Arc<Self>) {
        self.has_plain_receives
            .store(are_receives_plain(&self.node, self.transport, self.srq.is_some()), Relaxed);
        let mut locked = self.lock();
        locked.link.host.review_lanes(self);
        if !matches!(locked.queues.attributes.state, State::Reset | State::Error) {
            locked.publish(self);
        }
    }
}

pub(super) fn are_receives_plain(node: &Node, transport: Transport, has_srq: bool) -> bool {
    matches!(transport, Transport::Rc | Transport::Uc)
        && !has_srq
        && node.audit.is_none()
        && !node.tap.has_script()
}

impl Rules<'_> {
    /// # Safety
    ///
    /// If the request is inline, its SGEs name readable memory.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn push_under_faults(&mut self, request: SendRequest, srq: Srqn) -> Result<()> {
        let tap = &self.qp.node.tap;
        tap.check(Call::PostSend)?;
        // SAFETY: the caller's promise is the same.
        unsafe { self.queues.push_with_care(request, srq, self.qp)? };
        if !tap.has_script() {
            return Ok(());
        }
        let kind = if let Work::Transfer(operation) = request.work {
            RequestKind::of(operation)
        } else {
            RequestKind::Any
        };
        let failure = tap.meet(|effect| match effect {
            Effect::FailRequest(failing, status) if [RequestKind::Any, kind].contains(&failing) => {
                Status::of_code(status)
            }
            _ => None,
        });
        failure.into_iter().for_each(|(status, rule)| self.doom_newest(status, rule));
        match tap.meet(|effect| if let Effect::Fatal(victim) = effect { Some(victim) } else { None }) {
            Some((Victim::Device, rule)) => {
                self.qp.node.fail_device(self.qp.device, rule);
                self.doom_newest(Status::Flushed, rule);
            }
            Some((victim, rule)) => self.suffer(victim, rule),
            None => {}
        }
        Ok(())
    }

    fn doom_newest(&mut self, status: Status, rule: Rule) {
        // Those after the first are flushed. One with a later number has been taken back.
        let number = self.queues.sends.completed + self.queues.sends.entries.len() as u64 - 1;
        let first = &mut self.inquest().injected;
        *first = first.filter(|(earlier, _)| *earlier < number).or(Some((number, rule)));
        let entries = &mut self.queues.sends.entries;
        entries.get_mut(entries.len() - 1).into_iter().for_each(|entry| entry.doom = Some(status));
    }

    /// The QP fails, or its CQs do.
    #[cold]
    pub fn suffer(&mut self, victim: Victim, rule: Rule) {
        if victim == Victim::Cq {
            [&self.qp.send_cq, &self.qp.receive_cq].into_iter().for_each(|cq| cq.fail(rule));
        } else if !matches!(self.attributes().state, State::Reset | State::Error) {
            self.blame_qp(rule.blame());
            self.queues.receive_fault.get_or_insert(ReceiveFault::Event(AsyncKind::QpFatal));
        }
    }

    /// A message is about to take a receive.
    #[cold]
    pub fn meet_receive_faults(
        &mut self,
        source: Qpn,
        operation: Operation,
    ) -> std::result::Result<(), Refusal> {
        let (tap, is_reliable) = (&self.qp.node.tap, self.qp.transport.is_reliable());
        if let Some(((), rule)) = tap.meet(|effect| (effect == Effect::NotReady && is_reliable).then_some(()))
        {
            // Its sender can only say that no receive is posted.
            if self.is_worth_explaining(Loss::NoReceive) {
                About::Qp(self.qp).explain(format!(
                    "sent an RNR NAK to {}: {}",
                    self.name_peer(source),
                    rule.blame()
                ));
            }
            return Err(Refusal::NotReady);
        }
        let status = |effect| match effect {
            Effect::FailRequest(RequestKind::Receive, status) => Status::of_code(status),
            _ => None,
        };
        match self.take_receive().then(|| tap.meet(status)).flatten() {
            Some((status, rule)) => {
                self.blame_arrival_from(source, Some(operation), rule.blame());
                Err(self.halt(Nak::OperationalError, ReceiveFault::Completion(status)))
            }
            None => Ok(()),
        }
    }
}
