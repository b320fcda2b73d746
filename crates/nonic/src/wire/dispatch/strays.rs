//! Explaining the requests from other hosts that no QP takes. Their senders hear nothing, so only this side can.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nonic_proto::Qpn;
use nonic_proto::transport::{Discard, Packet};

use super::Arrival;
use crate::explain::{About, words};
use crate::host::Standing;
use crate::link::QpLink;
use crate::node::Node;
use crate::verbs::qp::attributes::State;
use crate::verbs::qp::rules::Rules;

/// A reliable request is often a little early or late, or follows a lost one. It is a mistake only if it keeps coming.
const GRACE: Duration = Duration::from_millis(300);

/// After such a pause, what comes is another matter.
const MEMORY: Duration = Duration::from_secs(5);
const MOST_QPS: usize = 1024;

#[derive(Default)]
pub struct Strays(HashMap<Qpn, Streak>);

struct Streak {
    reason: Discard,
    /// Absent once it has been explained.
    began: Option<Instant>,
    last: Instant,
}

impl Strays {
    /// The QP is receiving, and has turned the packet away.
    #[cold]
    pub fn note_refused(
        &mut self,
        arrival: &Arrival,
        reason: Discard,
        link: &QpLink,
        rules: &Rules,
        now: Instant,
    ) {
        let (Arrival { packet, source, .. }, attributes) = (arrival, rules.attributes());
        let is_mistake = match reason {
            Discard::NoSuchQp => packet.transport != rules.qp.transport,
            Discard::BadPKey | Discard::WrongPeer => true,
            Discard::OutOfSequence => {
                packet.transport.is_reliable()
                    && link.wire.as_ref().is_some_and(|wire| wire.has_taken_nothing())
            }
            _ => false,
        };
        let grace = if reason == Discard::OutOfSequence { GRACE } else { Duration::ZERO };
        if !is_mistake
            || arrival.label.is_some()
            || packet.body.is_response()
            || !self.is_due(packet, reason, grace, now)
        {
            return;
        }
        let why = match (reason, attributes.vector.global.filter(|_| link.wire.is_some())) {
            (Discard::NoSuchQp, _) => {
                format!(
                    "they are {}, and this QP is {}",
                    words::transport(packet.transport),
                    words::transport(rules.qp.transport)
                )
            }
            (Discard::BadPKey, _) => {
                format!(
                    "their P_Key {:?} does not match this QP's {:?}",
                    packet.pkey,
                    rules.sender().passage.pkey
                )
            }
            (Discard::WrongPeer, Some(route)) => format!("this QP's dgid is {}", route.destination.to_ip()),
            (Discard::WrongPeer, None) => "this QP's ah_attr leads to its own host".into(),
            _ => format!(
                "one has PSN {:#x}, and none has come with this QP's rq_psn {:#x}",
                packet.psn.get(),
                attributes.receive_psn.get()
            ),
        };
        About::Qp(rules.qp).explain(format!("drops requests from {source}: {why}"));
    }

    /// No QP of that number is receiving. The caller has locked none.
    #[cold]
    pub fn note_unheard(&mut self, Arrival { packet, source, .. }: &Arrival, node: &Node, now: Instant) {
        let (qpn, is_reliable) = (packet.destination, packet.transport.is_reliable());
        let Some(index) = node.qp_index(qpn).filter(|_| !packet.body.is_response() && !packet.names_srq())
        else {
            return;
        };
        let standing = node.arena().nameplate.standing(index, qpn);
        // An unreliable sender's last words are part of any teardown.
        let is_late = matches!(standing, Some(Standing::Destroyed | Standing::In(State::Error)));
        let grace = if is_reliable || is_late { GRACE } else { Duration::ZERO };
        if !self.is_due(packet, Discard::NoSuchQp, grace, now) {
            return;
        }
        let why = match standing {
            None => "the process has made no such QP".into(),
            Some(Standing::Destroyed) => "it has been destroyed".into(),
            Some(Standing::In(state)) if !state.receives() => format!("it is in {}", words::state(state)),
            Some(_) if !node.layout().first_port().is_active() => "its port is down".into(),
            Some(_) => return,
        };
        match node.find_qp(qpn) {
            Some((qp, _number)) => About::Qp(&qp).explain(format!("drops requests from {source}: {why}")),
            None => About::Process.explain(format!("requests from {source} for {qpn:?} are dropped: {why}")),
        };
    }

    fn is_due(&mut self, packet: &Packet, reason: Discard, grace: Duration, now: Instant) -> bool {
        if self.0.len() == MOST_QPS && !self.0.contains_key(&packet.destination) {
            self.0.clear();
        }
        let fresh = || Streak { reason, began: Some(now), last: now };
        let streak = self.0.entry(packet.destination).or_insert_with(fresh);
        if streak.reason != reason || now > streak.last + MEMORY {
            *streak = fresh();
        }
        streak.last = now;
        streak.began.take_if(|began| now >= *began + grace).is_some()
    }
}
