//! Counts that a process keeps in shared memory, for another to add up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const DIALS: usize = 8;

/// It has its cache lines to itself.
#[repr(C, align(128))]
pub struct Meter([AtomicU64; DIALS]);

impl Meter {
    /// For the one thread that may write just now. It costs no atomic instruction.
    #[inline]
    pub fn advance(&self, dial: usize, by: u64) {
        self.0[dial].store(self.0[dial].load(Relaxed).wrapping_add(by), Relaxed);
    }

    /// For any thread.
    pub fn add(&self, dial: usize, by: u64) {
        self.0[dial].fetch_add(by, Release);
    }

    pub fn read(&self) -> [u64; DIALS] {
        self.0.each_ref().map(|dial| dial.load(Acquire))
    }

    pub fn write(&self, values: [u64; DIALS]) {
        self.0.iter().zip(values).for_each(|(dial, value)| dial.store(value, Release));
    }
}
