//! An RC or UC QP that speaks in packets.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::span::Spans;
use nonic_proto::subnet::PKey;
use nonic_proto::transport::{
    Baton, Body, Discard, LastWord, MOST_PACKETS, Requester, Responder, Syndrome, Terms,
};
use nonic_proto::{Message, Mtu, Nak, Operation, Psn, Srqn, Transport};

use super::dispatch::Arrival;
use super::executor::Executor;
use super::failures::{self, Heard};
use super::here::{HERE, Neighbour};
use super::outbox::{Outbox, Payload, Stage};
use super::reception::expect_packets;
use super::roads::Berth;
use super::route::{Route, Way};
use super::sending;
use crate::error::{Error, Result};
use crate::verbs::pass::Pass;
use crate::verbs::qp::QpCore;
use crate::verbs::qp::attributes::{Attributes, State};
use crate::verbs::qp::complaints::LONG_WAIT;
use crate::verbs::qp::execution::Execution;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

/// After its program has left an ACK lying, a QP sends this many at once before it keeps one again.
const PROMPT_ACKS: u32 = 1024;

/// How soon to look again at a peer on this host that has yet to read its packets.
const EXCUSE: Duration = Duration::from_millis(2);

pub struct WireLink {
    route: Route,
    /// Present if the peer is on this host.
    neighbour: Option<Neighbour>,
    responder: Responder,
    sending: Sending,
    berth: Berth,
    is_arrival_mapped: bool,
    /// The earliest alarm that is still to sound.
    alarm: Option<Instant>,
    prompt_acks: u32,
    heard: Heard,
}

enum Sending {
    /// The same-host link has yet to finish those that it has begun.
    OnLane,
    /// The QP has not reached RTS.
    NotYet,
    Reliable(Box<Requester<Outgoing>>),
    Unreliable(Psn),
}

impl WireLink {
    pub fn new(qp: &QpCore, found: (Way, Mtu), attributes: &Attributes) -> Result<Box<Self>> {
        let (route, berth) = route(qp, Some(found), attributes)?;
        Ok(Self::on(route, berth, qp, attributes))
    }

    /// It sends nothing of its own until `take_sends`.
    pub fn here(rules: &Rules) -> Box<Self> {
        let (qp, attributes, mut neighbour) = (rules.qp, rules.attributes(), Neighbour::default());
        let berth = qp.node.roads.berth(HERE, attributes.peer, attributes.mtu);
        let mut link = Self::on(neighbour.route(rules, None), berth, qp, attributes);
        (link.neighbour, link.sending) = (Some(neighbour), Sending::OnLane);
        link.adopt(rules);
        expect_packets(qp);
        link
    }

    fn on(route: Route, berth: Berth, qp: &QpCore, attributes: &Attributes) -> Box<Self> {
        Box::new(Self {
            route,
            neighbour: None,
            berth,
            responder: Responder::new(terms(qp.transport, attributes), attributes.receive_psn),
            sending: Sending::NotYet,
            is_arrival_mapped: false,
            alarm: None,
            prompt_acks: 0,
            heard: Heard::default(),
        })
    }

    pub fn is_here(&self) -> bool {
        self.neighbour.is_some()
    }

    #[inline]
    pub fn has_sends(&self) -> bool {
        !matches!(self.sending, Sending::OnLane)
    }

    pub fn take_sends(&mut self, rules: &Rules) {
        self.sending = Sending::NotYet;
        self.adopt(rules);
    }

    pub fn reroute(&mut self, qp: &QpCore, found: Option<(Way, Mtu)>, attributes: &Attributes) -> Result<()> {
        (self.route, self.berth) = route(qp, found, attributes)?;
        Ok(())
    }

    pub(super) fn has_heard_peer(&self) -> bool {
        self.heard.anything
    }

    pub(super) fn has_taken_nothing(&self) -> bool {
        !self.responder.baton().has_taken(self.responder.expected().previous())
    }

    pub fn adopt(&mut self, rules: &Rules) {
        let (attributes, passage) = (rules.attributes(), rules.passage());
        let Terms { transport, srq, pkey, .. } = self.responder.terms;
        let terms =
            Terms { srq, pkey: passage.map_or(pkey, |passage| passage.pkey), ..terms(transport, attributes) };
        self.route.is_cut = passage.is_none();
        self.responder.terms = terms;
        self.find_neighbour(rules);
        match (&mut self.sending, attributes.state, terms.transport) {
            (Sending::Reliable(requester), ..) => requester.terms = terms,
            (Sending::NotYet, State::Rts | State::Sqd, Transport::Rc | Transport::Xrc) => {
                self.sending = Sending::Reliable(Box::new(Requester::new(terms, attributes.send_psn)))
            }
            (Sending::NotYet, State::Rts | State::Sqd, _) => {
                self.sending = Sending::Unreliable(attributes.send_psn)
            }
            _ => {}
        }
    }

    fn find_neighbour(&mut self, rules: &Rules) {
        let names_srqs = rules.qp.transport == Transport::Xrc && rules.qp.served_srq().is_none();
        if let Some(neighbour) = &mut self.neighbour {
            self.route = neighbour.route(rules, names_srqs.then_some(self.responder.terms.srq.0));
        }
    }

    #[inline]
    pub(super) fn receive(
        &mut self,
        arrival: &Arrival,
        rules: &mut Rules,
        now: Instant,
    ) -> std::result::Result<(), Discard> {
        let Arrival { packet, payload, source, .. } = arrival;
        if *source != self.route.way.destination {
            return Err(Discard::WrongPeer);
        }
        self.heard.anything = true;
        if packet.body.is_response() {
            let Sending::Reliable(requester) = &mut self.sending else { return Err(Discard::OutOfSequence) };
            let outcome = requester.handle_response(packet, now, |outgoing, bytes| {
                sending::land(rules, outgoing, bytes, packet, payload)
            });
            if outcome.is_err()
                && matches!(packet.body, Body::Acknowledge { syndrome: Syndrome::OutOfSequence, .. })
                && !requester.has_used(packet.psn)
            {
                self.heard.wanted_psn = Some(packet.psn);
            }
            sending::complete(requester, rules, &self.heard);
            return outcome;
        }
        rules.hear_peer();
        // A READ is answered before a later request can change its memory, unless it is a long one.
        if self.responder.owes_read() && !matches!(packet.body, Body::Read(_)) {
            self.speak(rules, now, false);
        }
        let execution = Execution { rules, payload, is_mapped: &mut self.is_arrival_mapped };
        let mut execution = Executor { execution, packet };
        let Some(shared) = execution.execution.rules.qp.baton() else {
            return self.responder.handle_request(packet, &mut execution);
        };
        // Only the process that gets the expected packet can move the baton, so it needs no lock.
        let baton = Baton::from_bits(shared.load(Acquire));
        self.responder.take_baton(baton);
        let outcome = self.responder.handle_request(packet, &mut execution);
        if self.responder.baton() != baton {
            shared.store(self.responder.baton().to_bits(), Release);
        }
        outcome
    }

    /// Ends a run of arrivals. A program that has just received often replies at once, and one
    /// system call can carry both. So if it `may_keep` the ACK, this returns whether it has.
    #[inline]
    pub(super) fn end_turn(&mut self, rules: &mut Rules, now: Instant, may_keep: bool) -> bool {
        let wants_to_keep =
            may_keep && rules.has_undelivered() && self.responder.owes_only_ack() && !rules.is_halted();
        let keeps = wants_to_keep && self.prompt_acks == 0;
        self.prompt_acks = self.prompt_acks.saturating_sub(wants_to_keep.into());
        self.send(rules, now, !keeps);
        rules.deliver();
        keeps && self.responder.owes_only_ack()
    }

    /// `was_left` is whether the program has stopped polling, and so kept the peer waiting.
    pub(super) fn send_kept_ack(&mut self, rules: &mut Rules, now: Instant, was_left: bool) {
        if self.responder.owes_only_ack() {
            self.prompt_acks = if was_left { PROMPT_ACKS } else { self.prompt_acks };
            self.speak(rules, now, true);
        }
    }

    #[inline]
    pub fn transmit(&mut self, rules: &mut Rules) {
        self.send(rules, Instant::now(), true);
    }

    pub(super) fn take_turn(&mut self, rules: &mut Rules) {
        self.berth.has_turn = true;
        self.transmit(rules);
    }

    pub fn catch_up(&mut self, rules: &mut Rules) {
        let now = Instant::now();
        self.alarm.take_if(|due| *due <= now);
        if let Sending::Reliable(requester) = &mut self.sending {
            if requester.is_paused() || self.heard.is_awaited_for_ever(rules.attributes()) {
                failures::note_wait(rules, requester.is_paused(), self.heard, now);
            }
            let is_overdue = requester.poll_timeout().is_some_and(|due| due <= now);
            if self
                .neighbour
                .as_mut()
                .is_some_and(|neighbour| neighbour.is_behind(&rules.qp.node, is_overdue))
            {
                return self.set_alarm(rules, now + EXCUSE);
            }
            requester.handle_timeout(now);
        }
        self.send(rules, now, true);
        self.watch_endless_wait(rules);
    }

    /// With no time-out, nothing else would notice a request to a peer that never answers.
    pub fn watch_endless_wait(&mut self, rules: &Rules) {
        if self.alarm.is_none()
            && matches!(self.sending, Sending::Reliable(_))
            && self.heard.is_awaited_for_ever(rules.attributes())
        {
            rules.qp.node.set_alarm(rules.qp, *self.alarm.insert(Instant::now() + LONG_WAIT / 3));
        }
    }

    /// Only an ACK or a NAK still goes out.
    pub fn stop(mut self, rules: &mut Rules) {
        self.sending = Sending::NotYet;
        self.responder.stop();
        let (node, now) = (&rules.qp.node, Instant::now());
        self.alarm.into_iter().for_each(|due| node.cancel_alarm(rules.qp, due));
        self.speak(rules, now, true);
        node.parted.0.lock().insert(rules.qp.qpn, now);
    }

    #[inline]
    fn send(&mut self, rules: &mut Rules, now: Instant, must_ack: bool) {
        match &mut self.sending {
            Sending::Reliable(requester) => {
                sending::admit(requester, rules);
                if requester.terms.srq != self.responder.terms.srq {
                    self.responder.terms.srq = requester.terms.srq;
                    self.turn_to_srq(rules);
                }
            }
            Sending::Unreliable(psn) => {
                self.neighbour.iter().for_each(|_| failures::note_if_unheard(rules));
                return sending::send_unreliably(&self.responder.terms, psn, &self.route, rules);
            }
            Sending::NotYet | Sending::OnLane => {}
        }
        self.speak(rules, now, must_ack);
        let mut due = self.responder.has_answers().then_some(now);
        if let Sending::Reliable(requester) = &mut self.sending {
            sending::complete(requester, rules, &self.heard);
            due = due.or(requester.poll_timeout());
        }
        due.into_iter().for_each(|due| self.set_alarm(rules, due));
    }

    /// A deadline mostly moves later, so an alarm is left to sound early and be set again.
    #[inline]
    fn set_alarm(&mut self, rules: &Rules, due: Instant) {
        if self.alarm.is_none_or(|alarm| due < alarm) {
            self.alarm.replace(due).into_iter().for_each(|later| rules.qp.node.cancel_alarm(rules.qp, later));
            rules.qp.node.set_alarm(rules.qp, due);
        }
    }

    /// Packets for different processes have to leave from different ports.
    #[cold]
    fn turn_to_srq(&mut self, rules: &Rules) {
        let wire = rules.qp.node.wire.as_ref().filter(|_| !self.is_here());
        let route = wire.and_then(|wire| wire.route_to(self.route.way, self.responder.terms.srq.0));
        route.into_iter().for_each(|route| self.route.exit = route.exit);
        self.find_neighbour(rules);
    }

    /// Sends what the engines have ready. An ACK that need not go still joins any other packet.
    #[inline]
    fn speak(&mut self, rules: &mut Rules, now: Instant, must_ack: bool) {
        let has_lost_source = {
            let (pass, mut stage) = (rules.qp.node.pass(), Stage::take());
            let mut outbox = Outbox::new(&mut stage, &rules.qp.node, &self.route);
            let has_lost_source = send_answers(&mut self.responder, rules, &pass, &mut outbox);
            if let (Sending::Reliable(requester), false) =
                (&mut self.sending, rules.is_halted() || has_lost_source)
            {
                self.berth.limit(rules.qp, requester, now, |requester| {
                    sending::send_requests(requester, rules, &pass, &mut outbox, now)
                });
            }
            if (must_ack || !outbox.is_empty())
                && let Some(verdict) = self.responder.poll_verdict()
            {
                outbox.push_copy(&verdict, &Spans::new());
            }
            has_lost_source
        };
        if has_lost_source {
            rules.blame_arrival(None, "the memory of an RDMA READ was deregistered, unmapped or protected before it had all been sent");
            rules.refuse_request(Nak::AccessViolation);
        }
        self.leave_last_word(rules.qp);
    }

    #[inline]
    fn leave_last_word(&self, qp: &QpCore) {
        let ((expected, depth, msn), Terms { transport, peer, pkey, .. }) =
            (self.responder.progress(), self.responder.terms);
        if depth > 0 {
            let (peer_address, owes_ack) = (self.route.way.destination, self.responder.owes_only_ack());
            let word =
                LastWord { qpn: qp.qpn, transport, pkey, peer, peer_address, expected, depth, msn, owes_ack };
            qp.node.arena().vitals.last_words[qp.index as usize].write(word.to_words());
        }
    }
}

/// Returns whether a READ's memory has gone since it was allowed, which fails the QP.
#[inline]
fn send_answers<'a>(
    responder: &mut Responder,
    rules: &Rules,
    pass: &'a Pass,
    outbox: &mut Outbox<'a>,
) -> bool {
    // No nonic asks for more at once. Another requester's long READ goes on at the next alarm.
    for sent in 0..MOST_PACKETS {
        let Some(answer) = responder.poll_answer() else { break };
        let mut memory = Spans::new();
        if let Some(source) = answer.source.filter(|source| source.length > 0) {
            let needs_check = sent == 0 || answer.is_first();
            let message = Message {
                operation: Operation::Read(source.remote),
                length: source.length,
                solicited: false,
            };
            let Some(rest) =
                rules.remote_memory(pass, &message).filter(|rest| !needs_check || rest.are_safe())
            else {
                return responder.take_back(&answer);
            };
            memory = rest;
            memory.clip(0..answer.packet.length as usize);
        }
        let kind = if answer.may_change { Payload::Fleeting } else { Payload::Steady };
        if outbox.push(&answer.packet, &memory, kind).is_none() {
            return responder.take_back(&answer);
        }
    }
    false
}

fn route(qp: &QpCore, found: Option<(Way, Mtu)>, attributes: &Attributes) -> Result<(Route, Berth)> {
    let (wire, (way, largest)) = qp
        .node
        .wire
        .as_ref()
        .zip(found)
        .ok_or_else(|| Error::invalid("a QP cannot move from another host to this one"))?;
    if attributes.mtu > largest {
        let (asked, largest, peer) = (attributes.mtu.bytes(), largest.bytes(), way.destination);
        return Err(Error::invalid(format!(
            "a path MTU of {asked} is too large for the route to {peer}, which allows {largest}"
        )));
    }
    wire.reception.expect(qp, way.origin);
    let route = wire
        .route_to(way, attributes.peer)
        .ok_or_else(|| Error::new(Errno::NETUNREACH, "the source address cannot be used"))?;
    Ok((
        Route { flow: qp.serial.0, ..route },
        qp.node.roads.berth(way.destination, attributes.peer, attributes.mtu),
    ))
}

fn terms(transport: Transport, attributes: &Attributes) -> Terms {
    let Attributes { peer, mtu, timeout, retry_count, rnr_retry, rnr_timer, initiator_depth, .. } =
        *attributes;
    Terms {
        transport,
        peer,
        srq: Srqn::default(),
        pkey: PKey::DEFAULT,
        mtu,
        timeout,
        retry_count,
        rnr_retry,
        rnr_timer,
        initiator_depth,
    }
}
