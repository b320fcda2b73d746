//! Where any process leaves packets for one other, which takes them in the order that they came.
//!
//! A sender claims a place, fills it, and links it in with one atomic step. So one that is stopped or
//! killed on the way holds up nobody, and costs one place.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU32, AtomicU64};

pub const PLACES: usize = if cfg!(loom) { 64 } else { 8192 };

/// The places' bytes are kept by the caller.
#[repr(C)]
pub struct Tray {
    /// The newest place that is linked in, plus one.
    newest: AtomicU32,
    /// How many packets have been linked in, and how many dealt with. Both wrap.
    left: AtomicU32,
    served: AtomicU32,
    claimed: [AtomicU64; PLACES / 64],
    /// For each place, what `newest` was before it.
    earlier: [AtomicU32; PLACES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub usize);

impl Default for Tray {
    fn default() -> Self {
        Self {
            newest: AtomicU32::new(0),
            left: AtomicU32::new(0),
            served: AtomicU32::new(0),
            claimed: std::array::from_fn(|_| AtomicU64::new(0)),
            earlier: std::array::from_fn(|_| AtomicU32::new(0)),
        }
    }
}

impl Tray {
    /// The first that is free, so that a tray which is emptied promptly touches few pages.
    pub fn claim(&self) -> Option<Place> {
        self.claimed.iter().enumerate().find_map(|(nth, word)| {
            let with_lowest_free = |bits: u64| (bits != u64::MAX).then(|| bits | (bits + 1));
            let before = word.fetch_update(Acquire, Relaxed, with_lowest_free).ok()?;
            Some(Place(nth * 64 + before.trailing_ones() as usize))
        })
    }

    pub fn link(&self, Place(place): Place) {
        _ = self.newest.fetch_update(Release, Relaxed, |newest| {
            self.earlier[place].store(newest, Relaxed);
            Some(place as u32 + 1)
        });
        self.left.fetch_add(1, Relaxed);
    }

    #[inline]
    pub fn has_been_used(&self) -> bool {
        self.ticket() != 0 || !self.is_empty()
    }

    /// Stands for every packet that has been linked in so far.
    #[inline]
    pub fn ticket(&self) -> u32 {
        self.left.load(Relaxed)
    }

    pub fn has_served(&self, ticket: u32) -> bool {
        self.served.load(Acquire).wrapping_sub(ticket) as i32 >= 0
    }

    pub fn note_served(&self, packets: u32) {
        self.served.fetch_add(packets, Release);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.newest.load(Relaxed) == 0
    }

    /// Oldest first. Each is the caller's until it frees it.
    pub fn take_all(&self) -> Vec<Place> {
        let place_of = |link: u32| (link as usize).checked_sub(1).filter(|place| *place < PLACES);
        let newest = place_of(self.newest.swap(0, Acquire));
        let chain = std::iter::successors(newest, |place| place_of(self.earlier[*place].load(Relaxed)));
        let mut places: Vec<_> = chain.take(PLACES).map(Place).collect();
        places.reverse();
        places
    }

    pub fn free(&self, Place(place): Place) {
        self.claimed[place / 64].fetch_and(!(1 << (place % 64)), Release);
    }
}
