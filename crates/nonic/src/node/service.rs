//! The thread that does the device's work when the program is not calling in.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nonic_agent::messages::EndId;
use nonic_os::sync::Mutex;

use super::Node;
use crate::link::QpLink;
use crate::verbs::cq::CqCore;
use crate::verbs::qp::{QpCore, QpSerial};

/// How often a polled CQ is checked to see that it still is.
const LEASE_TICK: Duration = Duration::from_millis(1);

/// How often peers' pulses are taken.
const ROUND: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Service {
    is_stopping: AtomicBool,
    alarms: Mutex<BTreeMap<(Instant, SleeperId), Sleeper>>,
}

enum Sleeper {
    Qp(Weak<QpCore>),
    Cq(Weak<CqCore>),
    End(EndId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SleeperId {
    Qp(QpSerial),
    Cq { address: usize },
    End(EndId),
}

impl Node {
    pub(super) fn serve(self: &Arc<Self>) {
        nonic_os::spawn::ask_for_short_slices();
        let doorbell = &self.arena().switchboard.doorbell;
        let (mut next_tick, mut next_round) = (Instant::now(), Instant::now() + ROUND);
        loop {
            let heard = doorbell.listen();
            if self.service.is_stopping.load(Ordering::Relaxed) {
                return;
            }
            self.take_offers();
            self.catch_up_with_tray();
            self.host.pollers.cover(self.arena());
            let now = Instant::now();
            if now >= next_tick {
                self.host.pollers.review_leases();
                next_tick = now + LEASE_TICK;
            }
            if now >= next_round {
                self.make_round();
                next_round = now + ROUND;
            }
            let next_alarm = self.sound_alarms(now);
            let has_lines = self.roads.serve_lines();
            let next_packet = self.serve_tap(Instant::now());
            let needs_tick = has_lines || self.host.pollers.any_leased();
            let deadlines = next_alarm.into_iter().chain(next_packet).chain(needs_tick.then_some(next_tick));
            doorbell.wait(
                heard,
                Some(deadlines.fold(next_round, Instant::min).saturating_duration_since(Instant::now())),
            );
        }
    }

    fn make_round(self: &Arc<Self>) {
        self.retry_offers();
        if self.host.peers.forget_dead() {
            self.all_qps().iter().for_each(|qp| qp.drive(QpLink::catch_up));
        }
        self.tidy_packet_links(Instant::now());
        self.audit.iter().for_each(|audit| audit.patrol());
        self.host.lanes.reclaim();
        if self.host.lanes.is_running_short() {
            self.all_qps().iter().for_each(|qp| qp.drive(|link, rules| link.host.close_idle_lanes(rules)));
        }
        nonic_os::spawn::exit_if_only_ours_remain();
    }

    /// Returns when the next one is due.
    fn sound_alarms(self: &Arc<Self>, now: Instant) -> Option<Instant> {
        let is_any_due =
            self.service.alarms.lock().first_key_value().is_some_and(|((due, _), _)| *due <= now);
        self.wire.iter().filter(|_| is_any_due).for_each(|wire| wire.catch_up_unless_polled(self, now));
        loop {
            let mut alarms = self.service.alarms.lock();
            let first = alarms.first_entry()?;
            if first.key().0 > now {
                return Some(first.key().0);
            }
            let sleeper = first.remove();
            drop(alarms);
            match sleeper {
                Sleeper::Qp(qp) => qp.upgrade().iter().for_each(|qp| qp.drive(QpLink::catch_up)),
                Sleeper::Cq(cq) => cq.upgrade().iter().for_each(|cq| cq.announce_if_due(now)),
                Sleeper::End(id) => self.review_kept_disconnect(id),
            }
        }
    }

    pub(super) fn stop_service(&self) {
        self.service.is_stopping.store(true, Ordering::Relaxed);
        self.arena().switchboard.doorbell.ring();
    }

    pub fn cancel_alarm(&self, qp: &QpCore, due: Instant) {
        self.service.alarms.lock().remove(&(due, SleeperId::Qp(qp.serial)));
    }

    /// Has the QP's link look at everything again at `due`.
    pub fn set_alarm(&self, qp: &Arc<QpCore>, due: Instant) {
        self.wake_at(due, SleeperId::Qp(qp.serial), Sleeper::Qp(Arc::downgrade(qp)));
    }

    pub fn set_cq_alarm(&self, cq: &Weak<CqCore>, due: Instant) {
        self.wake_at(due, SleeperId::Cq { address: cq.as_ptr().addr() }, Sleeper::Cq(cq.clone()));
    }

    pub fn set_end_alarm(&self, id: EndId, due: Instant) {
        self.wake_at(due, SleeperId::End(id), Sleeper::End(id));
    }

    fn wake_at(&self, due: Instant, id: SleeperId, sleeper: Sleeper) {
        let mut alarms = self.service.alarms.lock();
        let is_first = alarms.first_key_value().is_none_or(|((first, _), _)| due < *first);
        alarms.insert((due, id), sleeper);
        drop(alarms);
        if is_first {
            self.arena().switchboard.doorbell.ring();
        }
    }
}
