//! The writing side of a stream: where its bytes wait, and where they may go.

use std::collections::VecDeque;
use std::ops::Range;

use super::{AREA_SLOTS, Area, Hello};
use crate::Remote;

/// The peer can copy one piece out while the next is on its way.
const LONGEST_PIECE: u32 = 64 << 10;
/// Less room than this is not worth a WRITE.
const LEAST_ROOM: u32 = 2048;
/// rdma-core posts no more receives than it grants credits, so these are left for the signals that cost
/// none. On iWARP one that found no receive would end the connection.
const MOST_UNSPENT: u16 = 8;

/// What the peer has granted.
pub struct Allowance {
    areas: VecDeque<Area>,
    next_slot: u32,
    spent: u16,
    limit: u16,
    unspent: u16,
}

impl Allowance {
    pub fn new(peer: &Hello) -> Self {
        let unspent = MOST_UNSPENT.min(peer.credits / 4);
        Self { areas: [peer.first].into(), next_slot: 1, spent: 0, limit: peer.credits, unspent }
    }

    /// `take_area` empties a slot of the table, and gives what it held.
    pub fn renew(&mut self, limit: u16, mut take_area: impl FnMut(u32) -> Option<Area>) {
        self.limit = limit;
        while self.areas.len() < AREA_SLOTS as usize
            && let Some(area) = take_area(self.next_slot)
        {
            self.areas.push_back(area);
            self.next_slot = (self.next_slot + 1) % AREA_SLOTS;
        }
    }

    /// Where the next bytes go, if they may.
    pub fn next(&self) -> Option<Area> {
        self.areas.front().copied().filter(|_| self.limit.wrapping_sub(self.spent) > self.unspent)
    }

    pub fn spend(&mut self, bytes: u32) {
        self.spent = self.spent.wrapping_add(1);
        if let Some(rest) =
            self.areas.pop_front().map(|area| area.after(bytes)).filter(|rest| rest.length > 0)
        {
            self.areas.push_front(rest);
        }
    }
}

/// The ring that holds bytes until their WRITE completes.
pub struct Staging {
    size: u32,
    head: u32,
    used: u32,
}

impl Staging {
    pub fn new(size: u32) -> Self {
        Self { size, head: 0, used: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.size - self.used >= LEAST_ROOM.min(self.size)
    }

    /// Room for as many of `wanted` bytes as one WRITE to `target` can take.
    pub fn take(&mut self, wanted: usize, target: Area) -> (Range<u32>, Remote) {
        let room = (self.size - self.used).min(self.size - self.head).min(target.length).min(LONGEST_PIECE);
        let staged = self.head..self.head + wanted.min(room as usize) as u32;
        (self.head, self.used) = (staged.end % self.size, self.used + staged.len() as u32);
        (staged, target.start)
    }

    pub fn give_back(&mut self, bytes: u32) {
        self.used -= bytes;
        // Short exchanges then stay in the cache.
        if self.used == 0 {
            self.head = 0;
        }
    }
}
