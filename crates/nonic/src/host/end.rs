//! One end of a lane, as a poller sees it: something to glance at without taking the QP's lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};

use nonic_os::ring::Verdict;
use nonic_os::sync::Mutex;
use nonic_os::wake::{Address, Bell};

use super::lane::Lane;
use super::peers::Peer;
use super::poller::Poller;
use super::receipt::Moment;
use crate::verbs::qp::QpCore;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Waits for verdicts, and belongs to the QP's send CQ.
    Requester,
    /// Waits for frames, and belongs to its receive CQ.
    Responder,
}

// Its neighbour on the heap may be another thread's.
#[repr(align(64))]
pub struct End {
    qp: Arc<QpCore>,
    role: Role,
    lane: Lane,
    other: Arc<Peer>,
    address: Address,
    /// How many frames this end has dealt with.
    position: AtomicU32,
    /// Whether the next frame or verdict is of any use yet.
    is_expecting: AtomicBool,
    /// The lane's bell may be written only under this lock, while it holds.
    is_attached: Mutex<bool>,
    /// For a requester: where replies with receipts come in, and the wait for one.
    reply: OnceLock<Arc<End>>,
    pub moment: Moment,
}

impl End {
    /// The caller must look at the lane afterwards.
    pub fn attach(qp: &Arc<QpCore>, role: Role, lane: &Lane, other: &Arc<Peer>) -> Arc<Self> {
        let end = poller(qp, role).enrol(|address| Self {
            qp: qp.clone(),
            role,
            lane: lane.clone(),
            other: other.clone(),
            address,
            position: AtomicU32::new(0),
            is_expecting: AtomicBool::new(false),
            is_attached: Mutex::new(true),
            reply: OnceLock::new(),
            moment: Moment::default(),
        });
        end.bell().listen(end.address);
        end
    }

    pub fn detach(&self) {
        *self.is_attached.lock() = false;
        self.is_expecting.store(false, Relaxed);
        poller(&self.qp, self.role).withdraw(self.address);
    }

    #[inline]
    pub fn note(&self, position: u32, is_expecting: bool) {
        self.position.store(position, Relaxed);
        self.is_expecting.store(is_expecting, Relaxed);
    }

    #[inline]
    pub fn expect_replies_on(&self, reply: &Arc<End>) {
        self.reply.get_or_init(|| reply.clone());
    }

    /// The end that it is worth serving now, if any.
    #[inline]
    pub fn with_news(&self) -> Option<&Self> {
        if !self.is_expecting.load(Relaxed) {
            return None;
        }
        let position = self.position.load(Relaxed);
        if self.role == Role::Responder {
            return self.lane.ring().has_frame(position).then_some(self);
        }
        let has_verdict = || self.lane.control().verdict() != Verdict { consumed: position, released: None };
        match self.reply.get() {
            Some(reply) if self.moment.lasts() => reply.with_news(),
            _ => has_verdict().then_some(self),
        }
    }

    #[inline]
    pub fn serve(&self) {
        let terms = &self.lane.terms;
        self.qp.drive(|link, rules| match self.role {
            Role::Requester => link.host.hear(terms.responder, rules),
            Role::Responder => link.host.receive(terms.sender.qpn, rules),
        });
    }

    /// Spares the other end the ringing, on a promise to keep calling `with_news`.
    pub fn watch(&self, manner: fn(&Bell, Address)) -> bool {
        let is_attached = self.is_attached.lock();
        if *is_attached {
            manner(self.bell(), self.address);
        }
        *is_attached
    }

    /// Takes the promise back, and does whatever came in before the other end could know.
    pub fn unwatch(&self) {
        let is_attached = self.is_attached.lock();
        if *is_attached {
            self.bell().listen(self.address);
            drop(is_attached);
            self.serve();
        }
    }

    /// Wakes the responder's service thread. Its program may hold a lease and be spinning on its
    /// own memory, for the very WRITE whose verdict this end is waiting for.
    pub fn nudge(&self) {
        if self.role == Role::Requester
            && self.is_expecting.load(Relaxed)
            && let Some(address) = self.lane.control().consumer_bell().address()
        {
            self.other.arena.switchboard.summon(address);
        }
    }

    fn bell(&self) -> &Bell {
        match self.role {
            Role::Requester => self.lane.control().producer_bell(),
            Role::Responder => self.lane.control().consumer_bell(),
        }
    }
}

fn poller(qp: &QpCore, role: Role) -> &Poller {
    match role {
        Role::Requester => &qp.send_cq.poller,
        Role::Responder => &qp.receive_cq.poller,
    }
}
