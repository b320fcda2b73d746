//! A few words that one process publishes and any process reads, whole or not at all.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::{AtomicU64, fence};

pub const WORDS: usize = 5;

/// A sequence lock whose readers never wait: a record that is being written reads as absent.
/// Writers must take turns.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Published {
    /// Odd while there is a record.
    version: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl Published {
    #[inline]
    pub fn read(&self) -> Option<[u64; WORDS]> {
        let version = self.version.load(Acquire);
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        (version % 2 == 1 && self.version.load(Relaxed) == version).then_some(words)
    }

    /// The last record, even if it has been withdrawn. It may be mixed with one that is being written.
    pub fn read_last(&self) -> Option<[u64; WORDS]> {
        let version = self.version.load(Acquire);
        let words = self.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        (version != 0 && self.version.load(Relaxed) == version).then_some(words)
    }

    /// A change to the last word alone is made in place, so that the record is never absent.
    pub fn write(&self, words: [u64; WORDS]) {
        if self.read().is_some_and(|old| old[..WORDS - 1] == words[..WORDS - 1]) {
            return self.words[WORDS - 1].store(words[WORDS - 1], Release);
        }
        self.withdraw();
        fence(Release);
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.version.store(self.version.load(Relaxed) + 1, Release);
    }

    pub fn withdraw(&self) {
        let version = self.version.load(Relaxed);
        if version % 2 == 1 {
            self.version.store(version + 1, Release);
        }
    }
}
