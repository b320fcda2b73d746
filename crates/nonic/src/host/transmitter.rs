//! Getting a QP's sends to their responders, each by the best way that keeps their order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_os::doorbell::Heard;
use nonic_os::span::Spans;
use nonic_proto::{Qpn, Transport};

use super::by_qpn::ByQpn;
use super::descriptor::SLOT_BYTES;
use super::direct::{self, Undone};
use super::end::End;
use super::lane::Release;
use super::outbound::{Cursor, Outbound, Snag};
use super::peers::Target;
use super::silence::{Presence, Silence, Wait};
use crate::error::Result;
use crate::node::Node;
use crate::verbs::completion::Status;
use crate::verbs::qp::attributes::Attributes;
use crate::verbs::qp::intake::Intake;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;
use crate::verbs::work::Operation;

/// A WRITE up to this size follows earlier frames down the lane. A longer one waits for them.
const FOLLOWING_BYTES: u32 = 4096;

/// A datagram waits this long for a receiver that is taking none, and is then dropped, so that one
/// stopped process does not hold up the traffic to all the others.
const DATAGRAM_PATIENCE: Duration = Duration::from_millis(250);

/// A datagram QP closes its idle lanes whenever it has opened this many more.
const DATAGRAM_LANES: usize = 1024;

/// How soon to try again when there is no verdict to wait for.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Transmitter {
    /// A connected QP's peer, while its process lives.
    target: Option<Target>,
    lanes: ByQpn<Outbound>,
    cursor: Cursor,
    /// The lane whose verdicts the next send is waiting for.
    waiting_on: Option<Qpn>,
    silence: Option<Silence>,
    /// Where the peer's doorbell stood at the last attempt that went unheard.
    last_answer: Option<Heard>,
    /// When the last pause ends.
    alarm: Option<Instant>,
    /// When a responder's mailbox was found full, if no lane has been opened since.
    shut_out_since: Option<Instant>,
    responder_cannot_pull: bool,
    has_greeted: bool,
    has_closed_lane: bool,
    receipt: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Ask the rules for the next send, which may be the same one.
    Moved,
    Blocked,
}

impl Transmitter {
    pub fn connect(&mut self, node: &Node, attributes: &Attributes) -> Result<()> {
        self.target = node.find_target(attributes.peer)?;
        Ok(())
    }

    /// `receipt` is for any frames that go to a connected peer.
    #[inline]
    pub fn transmit(&mut self, rules: &mut Rules, receipt: Option<u32>) {
        self.receipt = receipt;
        while let Some(outgoing) = rules.next_outgoing()
            && self.push(rules, &outgoing)
        {}
        if rules.has_unissued() || rules.is_draining() || self.waiting_on.is_some() {
            self.transmit_any(rules);
        }
    }

    /// The short way for a small two-sided message, which needs no choice made. Returns whether it went.
    #[inline(always)]
    fn push(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> bool {
        let message = &outgoing.message;
        let suits = message.length as usize <= SLOT_BYTES && message.operation.takes_receive();
        let lane = self.lanes.current().filter(|_| suits && rules.qp.transport.is_connected());
        let has_gone = lane.is_some_and(|(_, lane)| lane.push(rules, outgoing, self.receipt).is_ok());
        if has_gone {
            rules.issue(outgoing);
            self.cursor = Cursor::default();
        }
        has_gone
    }

    #[inline(never)]
    fn transmit_any(&mut self, rules: &mut Rules) {
        loop {
            while let Some(outgoing) = rules.next_outgoing()
                && self.advance(rules, &outgoing) == Step::Moved
            {}
            let is_blocked = (rules.has_unissued() || rules.is_draining()) && !rules.is_halted();
            if (is_blocked || self.waiting_on.is_some())
                && self.await_verdicts(rules, is_blocked) == Step::Moved
            {
                continue;
            }
            return;
        }
    }

    /// Receipts do not name their lane, so they count only on the QP's first.
    #[inline]
    pub fn take_receipt(&mut self, consumed: u32, reply: &Arc<End>, rules: &mut Rules) {
        if let Some((_, lane)) = self.lanes.current().filter(|_| !self.has_closed_lane) {
            lane.take_receipt(consumed, reply, rules);
        }
    }

    pub fn forget_dead_peer(&mut self) {
        self.target.take_if(|target| !target.peer.is_alive());
    }

    pub fn collect_all(&mut self, rules: &mut Rules) {
        self.lanes.qpns().into_iter().for_each(|responder| _ = self.collect(responder, rules));
    }

    pub fn close(&mut self, node: &Node) {
        self.lanes.take_all().for_each(|lane| lane.close(node));
        *self = Self { has_closed_lane: true, ..Self::default() };
    }

    /// Whatever blocks a send is on the lane that was used last.
    #[inline(never)]
    fn await_verdicts(&mut self, rules: &mut Rules, is_blocked: bool) -> Step {
        let blocker =
            self.lanes.current().filter(|(_, lane)| is_blocked && !lane.is_idle()).map(|(qpn, _)| qpn);
        if blocker.is_some_and(|blocker| self.collect(blocker, rules) == Step::Moved) {
            return Step::Moved;
        }
        if self.waiting_on == blocker {
            return Step::Blocked;
        }
        for (responder, is_waiting) in
            [(std::mem::replace(&mut self.waiting_on, blocker), false), (blocker, true)]
        {
            if let Some(lane) = responder.and_then(|responder| self.lanes.get(responder)) {
                lane.set_waiting(is_waiting);
            }
        }
        blocker.map_or(Step::Blocked, |blocker| self.collect(blocker, rules))
    }

    #[inline]
    pub fn collect(&mut self, responder: Qpn, rules: &mut Rules) -> Step {
        match self.lanes.get(responder).map(|lane| lane.collect(rules)) {
            None | Some(Ok(false)) => Step::Blocked,
            Some(Ok(true)) => Step::Moved,
            Some(Err(reason)) => self.lose_lane(responder, reason, rules),
        }
    }

    #[cold]
    fn lose_lane(&mut self, responder: Qpn, reason: Release, rules: &mut Rules) -> Step {
        self.close_lane(responder, &rules.qp.node);
        self.responder_cannot_pull |= reason == Release::CannotPull;
        self.cursor = Cursor::default();
        match reason.status() {
            Some(status) => rules.fail_oldest(status),
            None => rules.rewind(),
        }
        Step::Moved
    }

    fn close_lane(&mut self, responder: Qpn, node: &Node) {
        self.has_closed_lane = true;
        self.waiting_on.take_if(|blocker| *blocker == responder);
        self.lanes.remove(responder).into_iter().for_each(|lane| lane.close(node));
    }

    #[inline]
    fn advance(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        if rules.qp.transport == Transport::Ud {
            return self.send_datagram(rules, outgoing);
        }
        let message = outgoing.message;
        // A request that fits a slot is checked as it is copied.
        let is_unchecked = !self.cursor.is_on_lane && message.length as usize > SLOT_BYTES;
        if is_unchecked && !has_good_keys(rules, outgoing) {
            return self.doom(rules, Status::LocalProtection);
        }
        let is_one_sided = matches!(message.operation, Operation::Write(_, None) | Operation::Read(_));
        if is_one_sided
            && !self.cursor.is_on_lane
            && self.target.as_ref().is_none_or(|target| target.peer.allows_visits())
        {
            let peer = rules.attributes().peer;
            if self.lanes.get(peer).is_none_or(|lane| lane.is_idle()) {
                return self.copy_directly(rules, outgoing);
            }
            let step = self.collect(peer, rules);
            if step == Step::Moved || message.operation.fetches() || message.length > FOLLOWING_BYTES {
                return step;
            }
        }
        self.send_on_lane(rules, outgoing)
    }

    fn copy_directly(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        let Some((target, intake)) = self.reach(rules) else { return self.go_unheard(rules, outgoing) };
        let outcome = if target.peer.allows_visits() {
            direct::copy(rules, outgoing, target, intake)
        } else {
            Err(Undone::NeedsResponder)
        };
        match outcome {
            Ok(()) => {
                // A responder in RTR is to hear of its first message, and the offer of a lane tells it.
                if intake.awaits_peer
                    && !std::mem::replace(&mut self.has_greeted, true)
                    && self.lanes.len() == 0
                {
                    _ = self.open_lane(rules, None);
                }
                self.finish(rules, outgoing)
            }
            Err(Undone::Changed) => Step::Moved,
            Err(Undone::LocalFault) => self.doom(rules, Status::LocalProtection),
            Err(undone) => {
                self.cursor.met_bad_page = undone == Undone::RemoteBadPage;
                self.send_on_lane(rules, outgoing)
            }
        }
    }

    #[inline]
    fn send_on_lane(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        let Some(lane) = self.lanes.get(rules.attributes().peer) else {
            return self.connect_lane(rules, outgoing);
        };
        self.cursor.is_on_lane = true;
        match lane.send(rules, outgoing, &mut self.cursor, !self.responder_cannot_pull, self.receipt) {
            Ok(()) => {
                rules.issue(outgoing);
                self.cursor = Cursor::default();
                Step::Moved
            }
            Err(Snag::Full) => Step::Blocked,
            Err(Snag::Fails(status)) => self.doom(rules, status),
        }
    }

    #[cold]
    fn connect_lane(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        if self.reach(rules).is_none() {
            return self.go_unheard(rules, outgoing);
        }
        match self.open_lane(rules, None) {
            Ok(()) => self.send_on_lane(rules, outgoing),
            Err(Snag::Full) => self.pause(rules),
            Err(Snag::Fails(status)) => self.doom(rules, status),
        }
    }

    /// Opens a lane to `target`, or else to the connected peer.
    fn open_lane(&mut self, rules: &Rules, target: Option<&Target>) -> std::result::Result<(), Snag> {
        let target = target.or(self.target.as_ref()).ok_or(Snag::Full)?;
        self.lanes.insert(target.qpn, Outbound::open(rules, target)?);
        self.shut_out_since = None;
        Ok(())
    }

    /// The connected peer and what it lets in, if a packet sent now would be heard.
    #[inline]
    fn reach(&mut self, rules: &Rules) -> Option<(&Target, Intake)> {
        let (node, attributes) = (&rules.qp.node, rules.attributes());
        if !node.port.reaches(&attributes.vector)
            || self.silence.as_ref().is_some_and(|silence| !silence.has_retries())
        {
            return None;
        }
        if self.target.as_ref().is_none_or(|target| !target.peer.is_alive()) {
            self.target = node.find_target(attributes.peer).ok().flatten();
        }
        let target = self.target.as_ref()?;
        let intake = target.intake().filter(|intake| intake.hears(&rules.sender()))?;
        (self.silence, self.last_answer) = (None, None);
        Some((target, intake))
    }

    /// Nothing is ahead of the send, and nobody hears it.
    #[cold]
    fn go_unheard(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        if !has_good_keys(rules, outgoing) {
            return self.doom(rules, Status::LocalProtection);
        }
        if rules.qp.transport != Transport::Rc {
            return self.finish(rules, outgoing);
        }
        let (now, Attributes { timeout, retry_count, .. }) = (Instant::now(), *rules.attributes());
        let presence = || presence(rules, self.target.as_ref(), &mut self.last_answer);
        match self.silence.get_or_insert(Silence::new(now)).wait(now, timeout, retry_count, presence) {
            Wait::On => {}
            Wait::Until(due) => rules.qp.node.set_alarm(rules.qp, due),
            Wait::Expired => rules.fail_oldest(Status::RetryExceeded),
        }
        Step::Blocked
    }

    fn send_datagram(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        let (to, node) = (rules.destination(outgoing), &rules.qp.node);
        if !node.port.reaches(&to.vector) {
            return self.go_unheard(rules, outgoing);
        }
        // No verdict is awaited, so this is where a lane that was let go of is noticed.
        self.collect(to.qpn, rules);
        let outcome = match self.lanes.get(to.qpn) {
            Some(lane) => lane.send_datagram(rules, outgoing, &to),
            None => {
                let hears =
                    |target: &Target| target.intake().is_some_and(|intake| intake.hears(&rules.sender()));
                let Some(target) = node.find_target(to.qpn).ok().flatten().filter(hears) else {
                    return self.go_unheard(rules, outgoing);
                };
                self.close_idle_lanes(rules);
                match self.open_lane(rules, Some(&target)) {
                    Ok(()) => return Step::Moved,
                    snagged => snagged,
                }
            }
        };
        match outcome {
            Ok(()) => self.finish(rules, outgoing),
            Err(Snag::Fails(status)) => self.doom(rules, status),
            Err(Snag::Full) => {
                let shut_out = || self.shut_out_since.get_or_insert_with(Instant::now).elapsed();
                let waited = self.lanes.get(to.qpn).map_or_else(shut_out, Outbound::time_full);
                if waited < DATAGRAM_PATIENCE { self.pause(rules) } else { self.go_unheard(rules, outgoing) }
            }
        }
    }

    fn close_idle_lanes(&mut self, rules: &mut Rules) {
        if (self.lanes.len() + 1).is_multiple_of(DATAGRAM_LANES) {
            self.collect_all(rules);
            for responder in self.lanes.qpns() {
                if self.lanes.get(responder).is_some_and(|lane| lane.is_idle()) {
                    self.close_lane(responder, &rules.qp.node);
                }
            }
        }
    }

    /// The send is done, and nothing is ahead of it.
    #[inline]
    fn finish(&mut self, rules: &mut Rules, outgoing: &Outgoing) -> Step {
        self.cursor = Cursor::default();
        rules.issue(outgoing);
        rules.complete_oldest();
        Step::Moved
    }

    #[cold]
    fn doom(&mut self, rules: &mut Rules, status: Status) -> Step {
        rules.doom_outgoing(status);
        Step::Moved
    }

    fn pause(&mut self, rules: &Rules) -> Step {
        let now = Instant::now();
        if self.alarm.is_none_or(|due| due <= now) {
            rules.qp.node.set_alarm(rules.qp, *self.alarm.insert(now + PAUSE));
        }
        Step::Blocked
    }
}

#[inline]
fn has_good_keys(rules: &Rules, outgoing: &Outgoing) -> bool {
    let pass = rules.qp.node.pass();
    rules.local_memory(&pass, outgoing, 0..outgoing.message.length, &mut Spans::new()).is_some()
}

/// Sees whether the peer's process answered the last ring, and rings again.
fn presence(rules: &Rules, target: Option<&Target>, last_answer: &mut Option<Heard>) -> Presence {
    let Some(target) = target.filter(|target| target.peer.is_alive()) else { return Presence::Absent };
    let doorbell = &target.peer.arena.switchboard.doorbell;
    let answer = doorbell.last_answer();
    let has_answered = last_answer.replace(answer).is_some_and(|last| last != answer);
    doorbell.ring();
    if has_answered && !rules.is_in_handshake() { Presence::Running } else { Presence::Excused }
}
