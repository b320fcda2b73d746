//! Whether the sockets can be left to a program that is polling.
//!
//! Waking a thread for each packet costs more than the packet. So while a program polls, the
//! link's thread only looks in each millisecond to see that it still does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// A program that has not polled for this long is doing something else.
const FRESH: Duration = Duration::from_micros(300);

/// How long a program goes without a lease once a peer's one-sided request has had to wait for it.
const BAR: Duration = Duration::from_millis(50);

/// Times are nanoseconds since `epoch`.
pub struct Lease {
    epoch: Instant,
    is_held: AtomicBool,
    /// Zero once the program has said that it is stopping.
    last_poll: AtomicU64,
    barred_until: AtomicU64,
}

impl Default for Lease {
    fn default() -> Self {
        Self { epoch: Instant::now(), is_held: false.into(), last_poll: 0.into(), barred_until: 0.into() }
    }
}

impl Lease {
    #[inline]
    pub fn is_held(&self) -> bool {
        self.is_held.load(Relaxed)
    }

    pub fn is_fresh(&self, now: Instant) -> bool {
        let last_poll = self.last_poll.load(Relaxed);
        self.is_held() && last_poll != 0 && self.stamp(now) < last_poll + FRESH.as_nanos() as u64
    }

    /// Returns whether the lease has just begun.
    #[inline]
    pub fn renew(&self, now: Instant) -> bool {
        let now = self.stamp(now);
        self.last_poll.store(now, Relaxed);
        !self.is_held() && now >= self.barred_until.load(Relaxed) && !self.is_held.swap(true, Relaxed)
    }

    pub fn give_up(&self) {
        self.last_poll.store(0, Relaxed);
    }

    pub fn end(&self) {
        self.is_held.store(false, Relaxed);
    }

    pub fn bar(&self, now: Instant) {
        self.barred_until.store(self.stamp(now + BAR), Relaxed);
    }

    #[inline]
    fn stamp(&self, time: Instant) -> u64 {
        time.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}
