//! A set of small numbers that many processes add to and one drains.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crate::sync::AtomicU64;

const WORDS: usize = if cfg!(loom) { 2 } else { 64 };

/// Members that are equal modulo this share a bit.
pub const BITS: usize = WORDS * 64;

/// A two-level bitmap. Every step of `mark` can be repeated or left undone without harm to other
/// members, so a process may stop or die inside it.
#[repr(C)]
pub struct ReadySet {
    summary: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl Default for ReadySet {
    fn default() -> Self {
        Self { summary: AtomicU64::new(0), words: std::array::from_fn(|_| AtomicU64::new(0)) }
    }
}

impl ReadySet {
    pub fn mark(&self, member: usize) {
        let bit = member % BITS;
        self.words[bit / 64].fetch_or(1 << (bit % 64), AcqRel);
        self.summary.fetch_or(1 << (bit / 64), AcqRel);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.summary.load(Relaxed) == 0
    }

    /// Empties the set, visiting each bit that was marked.
    #[inline]
    pub fn drain(&self, mut visit: impl FnMut(usize)) {
        if self.is_empty() {
            return;
        }
        for word in ones(self.summary.swap(0, Acquire)).filter(|word| *word < WORDS) {
            ones(self.words[word].swap(0, Acquire)).for_each(|bit| visit(word * 64 + bit));
        }
    }
}

fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        lowest
    })
}
