//! The windows that QPs share, one for each process that they send to, and the lines for them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use nonic_os::sync::Mutex;
use nonic_proto::transport::{Requester, Share, SharedWindow};
use nonic_proto::{Mtu, Qpn, Slot};

use crate::verbs::qp::QpCore;
use crate::verbs::qp::requester::Outgoing;

type Road = Mutex<SharedWindow<Weak<QpCore>>>;

#[derive(Default)]
pub struct Roads {
    by_peer: Mutex<HashMap<(IpAddr, Slot), Weak<Road>>>,
    with_lines: Mutex<Vec<Arc<Road>>>,
    has_lines: AtomicBool,
}

/// A reliable QP's place on a road.
pub struct Berth {
    road: Arc<Road>,
    share: Share,
    /// It has just reached the front of the line.
    pub has_turn: bool,
}

impl Roads {
    pub fn berth(&self, host: IpAddr, peer: Qpn, mtu: Mtu) -> Berth {
        let mut by_peer = self.by_peer.lock();
        let known = by_peer.entry((host, peer.slot())).or_default();
        let road =
            known.upgrade().unwrap_or_else(|| Arc::new(Mutex::new(SharedWindow::new(mtu, Instant::now()))));
        *known = Arc::downgrade(&road);
        Berth { road, share: Share::default(), has_turn: false }
    }

    pub fn forget_unused(&self) {
        self.by_peer.lock().retain(|_, road| road.strong_count() > 0);
    }

    /// Gives their turns to QPs for which there is room. No QP may be locked. Returns whether any still wait.
    #[inline]
    pub fn serve_lines(&self) -> bool {
        self.has_lines.load(Relaxed) && self.give_turns()
    }

    fn give_turns(&self) -> bool {
        let (roads, now) = (self.with_lines.lock().clone(), Instant::now());
        for road in roads {
            while let Some(waiter) = { road.lock().poll_turn(now) } {
                waiter.upgrade().inspect(|qp| {
                    qp.drive(|link, rules| link.wire.iter_mut().for_each(|wire| wire.take_turn(rules)))
                });
            }
        }
        let mut with_lines = self.with_lines.lock();
        with_lines.retain(|road| road.lock().has_line());
        self.has_lines.store(!with_lines.is_empty(), Relaxed);
        !with_lines.is_empty()
    }

    /// Returns whether there was no line anywhere before.
    fn note_line(&self, road: &Arc<Road>) -> bool {
        let mut with_lines = self.with_lines.lock();
        if !with_lines.iter().any(|known| Arc::ptr_eq(known, road)) {
            with_lines.push(road.clone());
        }
        !self.has_lines.swap(true, Relaxed)
    }
}

impl Berth {
    /// Runs `send` with the requester held to its share of the road.
    #[inline]
    pub fn limit(
        &mut self,
        qp: &Arc<QpCore>,
        requester: &mut Requester<Outgoing>,
        now: Instant,
        send: impl FnOnce(&mut Requester<Outgoing>),
    ) {
        let usage = requester.take_usage();
        let allowed =
            self.road.lock().report(&mut self.share, usage, std::mem::take(&mut self.has_turn), now);
        requester.allow(allowed);
        send(requester);
        if requester.on_the_way() != usage.on_the_way {
            self.road.lock().charge(&mut self.share, requester.on_the_way(), now);
        } else if allowed == 0 && requester.has_unsent() {
            self.wait(qp);
        }
    }

    #[cold]
    fn wait(&mut self, qp: &Arc<QpCore>) {
        let is_first = self.road.lock().wait(&mut self.share, Arc::downgrade(qp));
        // The service thread looks in on lines, and may be in a long sleep.
        if is_first && qp.node.roads.note_line(&self.road) {
            qp.node.arena().switchboard.doorbell.ring();
        }
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.road.lock().charge(&mut self.share, 0, Instant::now());
    }
}
