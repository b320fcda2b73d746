//! A lock that costs the thread which keeps taking it no atomic instruction.
//!
//! A small message passes through some twenty of those in ordinary locks, which is a third of its
//! latency. So the first program thread to take this lock many times running becomes its *patron*,
//! and then enters with plain loads and stores. Any other thread withdraws that favour first, and
//! pays for the fence of both with `membarrier`. The patron can earn the favour again.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use crate::barrier::{self, sleep};
use crate::cpu::this_thread;
use crate::sync::{AtomicU32, AtomicU64, Mutex, MutexGuard};

/// Long enough to make the cost of a withdrawal a few nanoseconds for each time.
const STREAK: u32 = 512;

/// The two words by which a patron and the holder of the ordinary lock keep out of each other's way.
#[derive(Default)]
pub struct Favour {
    /// The patron, while it may enter.
    thread: AtomicU64,
    /// Only the patron writes this, which is why no second thread ever becomes one.
    is_inside: AtomicU32,
}

impl Favour {
    pub fn grant(&self, thread: u64) {
        self.thread.store(thread, Relaxed);
    }

    #[inline(always)]
    pub fn try_enter(&self, thread: u64) -> bool {
        if self.thread.load(Relaxed) != thread || self.is_inside.load(Relaxed) != 0 {
            return false;
        }
        self.is_inside.store(1, Relaxed);
        barrier::light_fence();
        let stands = self.thread.load(Acquire) == thread;
        if !stands {
            self.leave();
        }
        stands
    }

    #[inline(always)]
    pub fn leave(&self) {
        self.is_inside.store(0, Release);
    }

    /// Returns once the patron is outside, and cannot enter. `pause` is told how often it has run.
    pub fn withdraw(&self, pause: impl Fn(u32)) {
        if self.thread.load(Relaxed) == 0 {
            return;
        }
        self.thread.store(0, Relaxed);
        barrier::fence_all_threads();
        (0..).take_while(|_| self.is_inside.load(Acquire) != 0).for_each(pause);
    }
}

/// The patron may need this very core, and may be in a long copy.
fn pause(times: u32) {
    match times {
        0..64 => std::hint::spin_loop(),
        _ => sleep(Duration::from_micros(times.min(1000).into())),
    }
}

#[derive(Default)]
pub struct BiasedMutex<T> {
    favour: Favour,
    history: Mutex<History>,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct History {
    /// Otherwise our own threads, which only cover for the program's, do not become patron.
    is_personal: bool,
    patron: Option<u64>,
    last: u64,
    streak: u32,
}

// SAFETY: one thread at a time reaches the value, as with any mutex.
unsafe impl<T: Send> Sync for BiasedMutex<T> {}

impl<T> BiasedMutex<T> {
    pub fn new(value: T) -> Self {
        Self { favour: Favour::default(), history: Mutex::default(), value: UnsafeCell::new(value) }
    }

    /// For a lock that belongs to one thread, which may be one of ours.
    pub fn personal(value: T) -> Self {
        Self { history: Mutex::new(History { is_personal: true, ..History::default() }), ..Self::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> BiasedGuard<'_, T> {
        let thread = this_thread();
        BiasedGuard {
            lock: self,
            history: (!self.favour.try_enter(thread)).then(|| self.lock_plainly(thread)),
        }
    }

    #[inline(never)]
    fn lock_plainly(&self, thread: u64) -> MutexGuard<'_, History> {
        let mut history = self.history.lock();
        self.favour.withdraw(pause);
        history.streak = if history.last == thread { history.streak.saturating_add(1) } else { 0 };
        history.last = thread;
        if history.streak == STREAK
            && barrier::spans_threads()
            && (history.is_personal || !crate::spawn::is_our_thread())
            && *history.patron.get_or_insert(thread) == thread
        {
            self.favour.grant(thread);
        }
        history
    }

    /// From now on, waiting for its holder takes no system call unless it has one.
    pub fn favour_nobody(&self) {
        let mut history = self.history.lock();
        self.favour.withdraw(pause);
        history.patron = Some(0);
    }

    /// Locks it, in a way that earns the caller nothing.
    pub fn exclude(&self) -> BiasedGuard<'_, T> {
        let mut history = self.history.lock();
        self.favour.withdraw(pause);
        history.streak = 0;
        BiasedGuard { lock: self, history: Some(history) }
    }

    /// Returns once whoever held the lock has let go. It earns the caller nothing.
    pub fn wait_for_holder(&self) {
        if self.favour.try_enter(this_thread()) {
            return self.favour.leave();
        }
        drop(self.exclude());
    }
}

pub struct BiasedGuard<'a, T> {
    lock: &'a BiasedMutex<T>,
    /// Absent if the patron came in by favour.
    history: Option<MutexGuard<'a, History>>,
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this thread holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this thread holds the lock, and this is its only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.history.is_none() {
            self.lock.favour.leave();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn no_update_is_lost_while_the_favour_comes_and_goes() {
        barrier::enable();
        let (counts, is_done) = (BiasedMutex::new([0u64; 2]), AtomicBool::new(false));
        let count = || {
            let mut guard = counts.lock();
            assert_eq!(guard[0], guard[1]);
            std::hint::black_box(&mut *guard)[0] += 1;
            std::hint::black_box(&mut *guard)[1] += 1;
        };
        let patrons = std::thread::scope(|scope| {
            let patron =
                scope.spawn(|| (0..).take_while(|_| !is_done.load(Relaxed)).map(|_| count()).count());
            for _ in 0..200 {
                while counts.favour.thread.load(Relaxed) == 0 {
                    sleep(Duration::from_micros(10));
                }
                count();
            }
            is_done.store(true, Relaxed);
            patron.join().unwrap()
        });
        assert_eq!(*counts.lock(), [patrons as u64 + 200; 2]);
    }
}
