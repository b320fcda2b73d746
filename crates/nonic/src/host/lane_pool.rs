//! Which of this process's lanes are free.

use std::sync::Arc;

use nonic_os::Errno;
use nonic_os::sync::Mutex;
use nonic_proto::IdPool;

use super::lane::{Lane, LaneId, SIZES, Terms};
use super::peers::Peer;

pub struct LanePool(Mutex<Pool>);

struct Pool {
    free: [IdPool; 2],
    taken: u32,
    serials: u64,
    /// Closed, but their responders may still be using them.
    retired: Vec<(Lane, Arc<Peer>)>,
}

impl Default for LanePool {
    fn default() -> Self {
        Self(Mutex::new(Pool {
            free: SIZES.map(|size| IdPool::new(size.count, 0)),
            taken: 0,
            serials: 0,
            retired: Vec::new(),
        }))
    }
}

impl LanePool {
    /// `terms` is given the lane's serial number. There is none while all are taken.
    pub fn take(&self, own: &Arc<Peer>, terms: impl FnOnce(u64) -> Terms) -> Result<Option<Lane>, Errno> {
        let create = |(id, serial)| Lane::create(own, id, terms(serial)).inspect_err(|_| self.free(id));
        self.take_id().map(create).transpose()
    }

    /// Connected QPs alone never make this so, as each has one lane.
    pub fn is_running_short(&self) -> bool {
        self.0.lock().taken > SIZES.iter().map(|size| size.count).sum::<u32>() / 4 * 3
    }

    fn take_id(&self) -> Option<(LaneId, u64)> {
        let mut pool = self.0.lock();
        let id = pool
            .free
            .iter_mut()
            .enumerate()
            .find_map(|(size, free)| Some(LaneId { size, nth: free.take()? }))?;
        (pool.serials, pool.taken) = (pool.serials + 1, pool.taken + 1);
        Some((id, pool.serials))
    }

    /// Takes back a lane that was offered to `responder`, once that has let go of it or died.
    pub fn retire(&self, lane: Lane, responder: Arc<Peer>) {
        if lane.control().verdict().released.is_some() {
            self.give_back(&lane);
        } else {
            self.0.lock().retired.push((lane, responder));
        }
    }

    pub fn reclaim(&self) {
        let is_free = |(lane, responder): &mut (Lane, Arc<Peer>)| {
            lane.control().verdict().released.is_some() || !responder.is_alive()
        };
        let free: Vec<_> = self.0.lock().retired.extract_if(.., is_free).collect();
        free.iter().for_each(|(lane, _)| self.give_back(lane));
    }

    /// For a lane that no responder holds.
    pub fn give_back(&self, lane: &Lane) {
        lane.owner.arena.discard(lane.id.bytes());
        self.free(lane.id);
    }

    fn free(&self, id: LaneId) {
        let mut pool = self.0.lock();
        pool.free[id.size].give_back(id.nth);
        pool.taken -= 1;
    }
}
