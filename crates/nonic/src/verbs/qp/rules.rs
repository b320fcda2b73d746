//! The boundary between the verbs rules and a link.
//!
//! A link moves bytes and keeps time. It asks [`Rules`] what to send and where what arrives is to
//! go, and tells it what became of each. The requester's half is in `requester`, and the
//! responder's in `responder`. A fault only halts the QP here; the QP changes state, and anything
//! is flushed, after the link has returned.

use std::sync::Arc;

use nonic_os::deque::Deque;
use nonic_proto::subnet::Layout;

use super::attributes::Attributes;
use super::express::Memos;
use super::inquest::Inquest;
use super::intake::{Intake, Life};
use super::placement::Placement;
use super::responder::{Arrival, ReceiveFault};
use super::send_queue::{SendEntry, SendQueue};
use super::{Capacities, QpCore};
use crate::verbs::completion::Status;
use crate::verbs::cq::HeldEvent;
use crate::verbs::receive_queue::{Posted, ReceiveQueue};

pub struct Rules<'a> {
    pub qp: &'a Arc<QpCore>,
    pub(super) queues: &'a mut Queues,
}

/// Everything about a QP that changes, but for its link.
pub struct Queues {
    pub(super) life: Life,
    pub(super) attributes: Attributes,
    pub(super) layout: Arc<Layout>,
    pub(super) placement: Placement,
    /// Present while the QP receives.
    pub(super) intake: Option<Intake>,
    pub(super) sends: SendQueue,
    pub(super) receives: ReceiveQueue,
    pub(super) arrival: Arrival,
    pub(super) memos: Memos,
    /// The SRQ will call when it has a receive.
    pub(super) awaits_srq: bool,
    /// Present while a handshake keeps completion events back.
    pub(super) held_events: Option<HeldEvents>,
    /// How the oldest send failed.
    pub(super) send_fault: Option<Status>,
    pub(super) receive_fault: Option<ReceiveFault>,
    pub(super) lost_completion: bool,
    pub(super) inquest: Option<Box<Inquest>>,
}

/// Where its two queues keep their entries.
#[derive(Default)]
pub struct Stores(pub Deque<SendEntry>, pub Deque<Posted>);

#[derive(Default)]
pub struct HeldEvents {
    pub send: HeldEvent,
    pub receive: HeldEvent,
}

impl Queues {
    pub(super) fn new(capacities: Capacities, Stores(sends, receives): Stores, layout: Arc<Layout>) -> Self {
        Self {
            layout,
            placement: Placement::default(),
            life: Life::begin(),
            attributes: Attributes::default(),
            intake: None,
            sends: SendQueue::new(capacities, sends),
            receives: ReceiveQueue::new(capacities.receives, capacities.receive_sges, receives),
            arrival: Arrival::default(),
            memos: Memos::default(),
            awaits_srq: false,
            held_events: None,
            send_fault: None,
            receive_fault: None,
            lost_completion: false,
            inquest: None,
        }
    }

    pub(super) fn reset(&mut self) {
        let mut stores =
            Stores(std::mem::take(&mut self.sends.entries), std::mem::take(&mut self.receives.requests));
        stores.0.truncate(0);
        stores.1.truncate(0);
        *self = Self {
            held_events: self.held_events.take(),
            ..Self::new(self.sends.capacities, stores, self.layout.clone())
        };
    }

    #[inline]
    pub(super) fn is_halted(&self) -> bool {
        self.send_fault.is_some() | self.receive_fault.is_some() | self.lost_completion
    }

    pub fn port_number(&self) -> u8 {
        self.attributes.port
    }

    pub(super) fn has_only_send_fault(&self) -> bool {
        self.receive_fault.is_none() && !self.lost_completion
    }
}

impl Rules<'_> {
    #[inline]
    pub fn attributes(&self) -> &Attributes {
        &self.queues.attributes
    }

    pub fn is_in_handshake(&self) -> bool {
        self.queues.held_events.is_some()
    }

    /// Whether the link is to do no more, and return.
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.queues.is_halted()
    }

    /// Completes everything, the queue that met a fault first.
    pub(super) fn flush(&mut self) {
        if self.queues.send_fault.is_some() {
            self.flush_sends();
        }
        self.flush_receives();
        self.flush_sends();
        // The QP has already failed, so a CQ that overruns now has no more to tell it.
        self.queues.lost_completion = false;
    }
}
