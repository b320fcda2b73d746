//! Verdicts that ride on replies.
//!
//! Reading a verdict pulls its cache line away from the responder, whose next verdict then waits
//! for the line to come back. That is a third of a round trip. So each frame also carries a
//! *receipt*, its sender's latest verdict on the opposite lane, and a requester whose peer tends
//! to reply at once waits a moment for the reply before it reads the verdict itself.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

/// More than a round trip between cores that are far apart.
const MOMENT: Duration = Duration::from_micros(3);
const MOST_SKIPS: u32 = 1023;

/// Decides when to wait for a reply, and backs off from a peer that keeps it waiting in vain.
#[derive(Default)]
pub struct Habit {
    has_replied: bool,
    is_waiting: bool,
    skips_left: u32,
    skips: u32,
}

impl Habit {
    /// A lone frame that asks for its verdict has been sent. Returns whether to wait for a reply.
    #[inline]
    pub fn sent(&mut self) -> bool {
        self.is_waiting = std::mem::take(&mut self.has_replied) && self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        self.is_waiting
    }

    #[inline]
    pub fn got_receipt(&mut self) {
        self.has_replied = true;
        if std::mem::take(&mut self.is_waiting) {
            self.skips = 0;
        }
    }

    #[inline]
    pub fn read_verdict(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.skips = (2 * self.skips + 1).min(MOST_SKIPS);
            self.skips_left = self.skips;
        }
    }
}

/// The wait itself, which a poller consults without a lock. A race only shortens or repeats it.
pub struct Moment {
    epoch: Instant,
    /// In nanoseconds since the epoch, or zero when there is no wait.
    ends: AtomicU64,
    glances: AtomicU32,
}

impl Default for Moment {
    fn default() -> Self {
        Self { epoch: Instant::now(), ends: AtomicU64::new(0), glances: AtomicU32::new(0) }
    }
}

impl Moment {
    #[inline]
    pub fn begin(&self) {
        self.glances.store(0, Relaxed);
        self.ends.store((self.epoch.elapsed() + MOMENT).as_nanos() as u64, Relaxed);
    }

    #[inline]
    pub fn end(&self) {
        self.ends.store(0, Relaxed);
    }

    /// The clock costs more than a poll, so it is read at the first glance and then seldom.
    #[inline]
    pub fn lasts(&self) -> bool {
        let ends = self.ends.load(Relaxed);
        if ends == 0 {
            return false;
        }
        let glances = self.glances.load(Relaxed).wrapping_add(1);
        self.glances.store(glances, Relaxed);
        if glances % 32 == 1 && self.epoch.elapsed().as_nanos() as u64 >= ends {
            self.end();
            return false;
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_replies_late_is_waited_for_ever_less_often_and_a_prompt_one_always() {
        let mut habit = Habit::default();
        assert!(!habit.sent(), "nothing is known of the peer yet");
        let mut exchange = |is_prompt: bool| {
            habit.got_receipt();
            let waits = habit.sent();
            if !is_prompt {
                habit.read_verdict();
            }
            waits
        };
        let waits: Vec<u32> = (0..4000).filter(|_| exchange(false)).collect();
        assert_eq!(waits, [0, 2, 6, 14, 30, 62, 126, 254, 510, 1022, 2046, 3070]);
        assert!((0..10_000).map(|_| exchange(true)).collect::<Vec<_>>()[1024..].iter().all(|waits| *waits));
    }
}
