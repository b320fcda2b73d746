//! Checking the datagrams of one batch, and handing each run of them to its QP.

mod misdirected;
mod strays;
mod tray;

use std::cell::RefCell;
use std::iter::Peekable;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Instant;

use nonic_agent::counters::Counter;
use nonic_agent::messages::{Hint, Misdirected};
use nonic_os::span::Spans;
use nonic_os::udp::{Datagram, Inbox, Marks};
use nonic_proto::transport::{Body, Discard, LastWord, Packet, SuspectPeers};
use nonic_proto::{Qpn, Transport};
use nonic_wire::{Envelope, frames};

use self::strays::Strays;
pub use self::tray::TrayDesk;
use super::outbox::{Outbox, Stage};
use super::reception::expect_packets;
use super::route::{Route, Way};
use super::{Wire, datagrams};
use crate::explain::About;
use crate::host::Label;
use crate::link::QpLink;
use crate::node::Node;
use crate::verbs::qp::QpCore;
use crate::verbs::qp::rules::Rules;
use crate::verbs::xrc::Unserved;

/// A packet that is whole, and has the right ICRC.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub packet: Packet,
    pub payload: &'a [u8],
    pub source: IpAddr,
    pub marks: Marks,
    /// Present if it comes from this host.
    pub label: Option<&'a Label>,
}

#[derive(Default)]
pub struct Tally {
    suspects: SuspectPeers,
    strays: Strays,
}

/// What a batch held.
#[derive(Clone, Copy, Default)]
pub struct Haul {
    /// A WRITE, a READ or an atomic, whose target need not be polling.
    pub has_one_sided: bool,
    /// Those that came, and those that were asked for.
    pub bytes: usize,
}

impl Haul {
    #[inline]
    fn note(&mut self, packet: &Packet) {
        self.has_one_sided |= matches!(packet.body, Body::Write { .. } | Body::Read(_) | Body::Atomic(..));
        self.bytes +=
            if let Body::Read(target) = packet.body { target.length } else { packet.length } as usize;
    }
}

/// One batch, from one of the device's addresses or from its tray.
pub struct Batch<'a> {
    pub node: &'a Arc<Node>,
    pub wire: Option<&'a Wire>,
    pub origin: usize,
    pub address: IpAddr,
    pub now: Instant,
    pub tally: RefCell<&'a mut Tally>,
    /// Where QPs that keep an ACK back are listed, if they may.
    pub keeping_acks: Option<&'a mut Vec<Weak<QpCore>>>,
}

impl Batch<'_> {
    pub fn dispatch(mut self, inbox: &Inbox) -> Haul {
        let (keeping_acks, mut haul) = (self.keeping_acks.take(), Haul::default());
        let mut arrivals =
            inbox.datagrams().filter_map(|datagram| self.check(&datagram, &mut haul)).peekable();
        if self.address.is_multicast() {
            arrivals.by_ref().for_each(|arrival| self.count(self.hand_to_group(arrival)));
        }
        self.hand_out(&mut arrivals, keeping_acks);
        drop(arrivals);
        haul
    }

    #[inline]
    fn hand_out<'d>(
        &self,
        arrivals: &mut Peekable<impl Iterator<Item = Arrival<'d>>>,
        mut keeping_acks: Option<&mut Vec<Weak<QpCore>>>,
    ) {
        while let Some(first) = arrivals.peek().copied() {
            let Packet { destination: qpn, srq, .. } = first.packet;
            if let Some(qp) = self.find_receiver(&first) {
                self.take_run(&qp, arrivals, keeping_acks.as_deref_mut());
            }
            while let Some(arrival) =
                arrivals.next_if(|next| (next.packet.destination, next.packet.srq) == (qpn, srq))
            {
                let outcome = self.answer_for_departed(qpn, &arrival);
                // A sender on this host can see for itself why it is not heard.
                if outcome == Err(Discard::NoSuchQp) && arrival.label.is_none() {
                    self.tally.borrow_mut().strays.note_unheard(&arrival, self.node, self.now);
                }
                self.count(outcome);
            }
        }
    }

    #[inline]
    fn check<'d>(&self, datagram: &Datagram<'d>, haul: &mut Haul) -> Option<Arrival<'d>> {
        let (envelope, source) =
            (Envelope { source: datagram.source, destination: self.address }, datagram.source.ip());
        let Marks { traffic_class, hop_limit } = datagram.marks;
        let frame = || frames::over_udp(&envelope, (traffic_class, hop_limit), datagram.bytes);
        if self.node.tap.is_on() && !self.node.admits(Some(source), Some(frame)) {
            return None;
        }
        let (decoded, mut tally) =
            (nonic_wire::decode(&envelope, datagram.nth, datagram.bytes), self.tally.borrow_mut());
        match decoded {
            Err(Discard::BadIcrc) if nonic_wire::is_read_response(datagram.bytes) => {}
            Err(Discard::BadIcrc) if tally.suspects.note_failure(source) => {
                About::Process.explain(nonic_wire::blame_nat(source));
            }
            Err(_) => {}
            Ok(_) => tally.suspects.note_success(source),
        }
        let (packet, payload) = decoded.inspect_err(|reason| self.count(Err(*reason))).ok()?;
        haul.note(&packet);
        Some(Arrival { packet, payload, source, marks: datagram.marks, label: None })
    }

    #[inline]
    fn find_receiver(&self, &Arrival { packet, source, label, .. }: &Arrival) -> Option<Arc<QpCore>> {
        if !packet.names_srq() {
            return self.node.find_qp(packet.destination).map(|(qp, _)| qp);
        }
        let found = self.node.find_server(packet.srq, packet.destination);
        // Receive offload can bring along a packet that is another process's.
        if matches!(found, Err(Unserved::SrqAbsent))
            && (label.is_some() || self.node.qp_index(packet.srq.0).is_some())
        {
            self.node.answer_misdirected(
                Misdirected { target: packet.destination, source, psn: packet.psn },
                label,
            );
        }
        found.ok()
    }

    fn hand_to_group(&self, arrival: Arrival) -> Result<(), Discard> {
        if arrival.packet.destination != Qpn::MULTICAST {
            return Err(Discard::NoSuchQp);
        }
        // What this fabric sends has reached its own members through their lanes.
        if self.wire.is_some_and(|wire| !wire.reception.stations.has(arrival.source)) {
            let receivers = self.node.own_receivers(self.address.into());
            for (qp, _number) in receivers.into_iter().filter_map(|qpn| self.node.find_qp(qpn)) {
                let packet = Packet { destination: qp.qpn, ..arrival.packet };
                self.take_run(&qp, &mut [Arrival { packet, ..arrival }].into_iter().peekable(), None);
            }
        }
        Ok(())
    }

    /// Takes the QP's packets for as long as it receives.
    #[inline]
    fn take_run<'d>(
        &self,
        qp: &Arc<QpCore>,
        arrivals: &mut Peekable<impl Iterator<Item = Arrival<'d>>>,
        keeping_acks: Option<&mut Vec<Weak<QpCore>>>,
    ) {
        let (srq, mut has_outrun_handshake) = (qp.served_srq().unwrap_or_default(), false);
        qp.drive(|link, rules| {
            let is_unheard = |link: &QpLink| link.wire.as_ref().is_some_and(|wire| !wire.has_heard_peer());
            let was_unheard = is_unheard(link);
            while rules.intake().is_some()
                && !rules.is_halted()
                && let Some(arrival) =
                    arrivals.next_if(|next| (next.packet.destination, next.packet.srq) == (qp.qpn, srq))
            {
                self.count(self.take(&arrival, link, rules).inspect_err(|reason| {
                    self.tally.borrow_mut().strays.note_refused(&arrival, *reason, link, rules, self.now)
                }));
            }
            has_outrun_handshake = was_unheard && !is_unheard(link) && rules.is_in_handshake();
            match &mut link.wire {
                Some(wire) => {
                    if wire.end_turn(rules, self.now, keeping_acks.is_some()) {
                        keeping_acks.into_iter().for_each(|listed| listed.push(Arc::downgrade(qp)));
                    }
                }
                None => rules.deliver(),
            }
        });
        if has_outrun_handshake && let Some(connection) = qp.connection() {
            self.node.agent.hint(&Hint::DataArrived(connection));
        }
    }

    #[inline]
    fn take(&self, arrival: &Arrival, link: &mut QpLink, rules: &mut Rules) -> Result<(), Discard> {
        match (&mut link.wire, arrival.packet.transport) {
            (_, transport) if transport != rules.qp.transport => Err(Discard::NoSuchQp),
            _ if arrival.packet.names_srq() != rules.qp.served_srq().is_some() => Err(Discard::NoSuchQp),
            (None, Transport::Ud) if arrival.label.is_some() => {
                expect_packets(rules.qp);
                datagrams::receive(arrival, self.address, rules)
            }
            _ if arrival.label.is_some_and(|label| !is_from_peer(label, rules)) => Err(Discard::WrongPeer),
            _ if rules.passage().is_some_and(|own| !own.pkey.admits(arrival.packet.pkey)) => {
                self.node.count_violation(rules.sender().passage.from, Counter::PKeyViolations);
                Err(Discard::BadPKey)
            }
            (Some(wire), _) => wire.receive(arrival, rules, self.now),
            (None, Transport::Ud) => {
                self.wire.iter().for_each(|wire| wire.reception.expect(rules.qp, self.origin));
                datagrams::receive(arrival, self.address, rules)
            }
            (None, _) if arrival.label.is_some() => {
                link.turn_to_packets(rules).receive(arrival, rules, self.now)
            }
            (None, _) => Err(Discard::WrongPeer),
        }
    }

    #[cold]
    fn answer_for_departed(&self, qpn: Qpn, arrival: &Arrival) -> Result<(), Discard> {
        let index = self.node.qp_index(qpn).filter(|_| self.node.parted.0.lock().contains_key(&qpn));
        let record = index.and_then(|index| self.node.arena().vitals.last_words[index as usize].read());
        let ack =
            record.and_then(|words| LastWord::from_words(words).answer(arrival.source, &arrival.packet));
        let (ack, way) = (
            ack.ok_or(Discard::NoSuchQp)?,
            Way { origin: self.origin, destination: arrival.source, marks: Marks::default() },
        );
        let route = match (arrival.label, self.wire) {
            (Some(label), _) => {
                let is_open = self.node.layout().connects(label.passage.to, label.passage.from);
                (is_open && label.sender == ack.destination).then(|| Route::back(self.node, label))
            }
            (None, wire) => wire
                .and_then(|wire| wire.route_to(way, ack.destination))
                .filter(|_| self.node.layout().first_port().is_active()),
        };
        Outbox::new(&mut Stage::take(), self.node, &route.ok_or(Discard::NoSuchQp)?)
            .push_copy(&ack, &Spans::new());
        Err(Discard::Duplicate)
    }

    #[inline]
    fn count(&self, outcome: Result<(), Discard>) {
        if let Err(reason) = outcome {
            self.node.arena().showcase.count_drop(reason);
        }
    }
}

fn is_from_peer(label: &Label, rules: &Rules) -> bool {
    label.sender == rules.attributes().peer && rules.passage().is_some_and(|own| own.faces(label.passage))
}
