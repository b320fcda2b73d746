//! One-word notes from any process to the owner. Each is left in one step, so a sender that stops
//! or dies holds up no other.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

#[repr(C, align(64))]
pub struct Mailbox {
    has_mail: AtomicU32,
    notes: [AtomicU64; 2048],
}

impl Mailbox {
    /// Returns false if the box is full. Otherwise the caller must ring the owner's doorbell.
    pub fn leave(&self, note: NonZeroU64) -> bool {
        let fill = |place: &AtomicU64| {
            place.load(Relaxed) == 0 && place.compare_exchange(0, note.get(), AcqRel, Relaxed).is_ok()
        };
        let is_left = self.notes.iter().any(fill);
        self.has_mail.swap(1, AcqRel);
        is_left
    }

    /// Takes every note, in no particular order.
    pub fn collect(&self) -> impl Iterator<Item = NonZeroU64> {
        let has_mail = self.has_mail.load(Relaxed) != 0 && self.has_mail.swap(0, Acquire) != 0;
        let places = if has_mail { &self.notes[..] } else { &[] };
        places
            .iter()
            .filter(|place| place.load(Relaxed) != 0)
            .filter_map(|place| NonZeroU64::new(place.swap(0, Acquire)))
    }
}
