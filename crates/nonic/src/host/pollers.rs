//! The process's pollers, as the service thread sees them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nonic_os::ready;
use nonic_os::sync::Mutex;

use super::Arena;
use super::poller::Poller;

#[derive(Default)]
pub struct Pollers {
    by_id: Mutex<Vec<Option<Arc<Poller>>>>,
    leased: Mutex<HashMap<u16, Lease>>,
}

struct Lease {
    poller: Arc<Poller>,
    /// Its count of polls at the last review.
    reviewed: Option<u32>,
}

impl Pollers {
    pub(super) fn add(&self, poller: &Arc<Poller>) {
        let (mut by_id, id) = (self.by_id.lock(), usize::from(poller.id));
        if by_id.len() <= id {
            by_id.resize(id + 1, None);
        }
        by_id[id] = Some(poller.clone());
    }

    pub(super) fn remove(&self, poller: &Poller) {
        self.by_id.lock()[usize::from(poller.id)] = None;
    }

    /// Serves every CQ that a sender has summoned the service thread for.
    pub fn cover(&self, arena: &Arena) {
        arena.switchboard.ready.drain(|bit| {
            let sharing_bit: Vec<_> =
                self.by_id.lock().iter().skip(bit).step_by(ready::BITS).flatten().cloned().collect();
            sharing_bit.iter().for_each(|poller| poller.cover());
        });
    }

    pub(super) fn record_lease(&self, poller: &Arc<Poller>) {
        let mut leased = self.leased.lock();
        leased.insert(poller.id, Lease { poller: poller.clone(), reviewed: None });
        let is_first = leased.len() == 1;
        drop(leased);
        // The service thread is in a long sleep, and has to start looking in.
        if is_first {
            poller.node().arena().switchboard.doorbell.ring();
        }
    }

    pub(super) fn record_lease_end(&self, poller: &Poller) {
        self.leased.lock().remove(&poller.id);
    }

    pub fn any_leased(&self) -> bool {
        !self.leased.lock().is_empty()
    }

    /// Ends the lease of each CQ that has not been polled since the last review.
    pub fn review_leases(&self) {
        let has_stopped = |Lease { poller, reviewed }: &mut Lease| {
            let polls = poller.polls.load(Relaxed);
            (reviewed.replace(polls) == Some(polls)).then(|| poller.clone())
        };
        let stopped: Vec<_> = self.leased.lock().values_mut().filter_map(has_stopped).collect();
        stopped.iter().for_each(|poller| poller.step_back());
    }
}
