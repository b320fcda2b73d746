//! The reading side of a stream: its ring, and what it grants.

use std::ops::Range;

use super::{Area, Hello, Post, Signal};

pub struct Inflow {
    first_half: Area,
    credits: u16,
    peer_slots: u32,
    // These count bytes from the start of the stream.
    offered: u64,
    arrived: u64,
    taken: u64,
    /// How many signals have cost a credit, now and at the last grant.
    spent: u16,
    spent_at_grant: u16,
}

impl Inflow {
    pub fn new(own: &Hello, peer: &Hello) -> Self {
        Self {
            first_half: own.first,
            credits: own.credits,
            peer_slots: peer.area_slots,
            offered: own.first.length.into(),
            arrived: 0,
            taken: 0,
            spent: 0,
            spent_at_grant: 0,
        }
    }

    /// Returns false if the peer was never offered that much.
    pub fn arrive(&mut self, bytes: u32) -> bool {
        let fits = self.arrived + u64::from(bytes) <= self.offered;
        if fits {
            (self.arrived, self.spent) = (self.arrived + u64::from(bytes), self.spent.wrapping_add(1));
        }
        fits
    }

    pub fn has_unread(&self) -> bool {
        self.arrived > self.taken
    }

    /// The second part is empty unless they wrap round the ring.
    pub fn unread(&self) -> [Range<u32>; 2] {
        let size = 2 * self.half();
        let (start, length) = (self.taken % size, self.arrived - self.taken);
        let first = length.min(size - start);
        [start as u32..(start + first) as u32, 0..(length - first) as u32]
    }

    pub fn take(&mut self, bytes: usize) {
        self.taken = self.arrived.min(self.taken + bytes as u64);
    }

    /// A credit comes back as soon as its signal is seen, since unread data holds no receive.
    pub fn owes_grant(&self) -> bool {
        self.has_free_half() || self.spent.wrapping_sub(self.spent_at_grant) >= self.credits / 2
    }

    pub fn grant(&mut self) -> Post {
        self.spent_at_grant = self.spent;
        let credit = self.spent.wrapping_add(self.credits);
        if !self.has_free_half() {
            return Post::Signal(Signal::Credit(credit));
        }
        let (nth, length) = (self.offered / self.half(), self.first_half.length);
        self.offered += self.half();
        let start = self.first_half.after(if nth.is_multiple_of(2) { 0 } else { length }).start;
        Post::Offer { slot: (nth % u64::from(self.peer_slots)) as u32, area: Area { start, length }, credit }
    }

    fn has_free_half(&self) -> bool {
        self.offered <= self.taken + self.half()
    }

    fn half(&self) -> u64 {
        self.first_half.length.into()
    }
}
