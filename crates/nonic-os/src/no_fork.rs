//! Keeping `fork` apart from a few system calls in other threads.
//!
//! A lock could deadlock with the program's own fork handlers, or with a fork in a signal handler. So each
//! side waits for the other only for a while.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::Timespec;

/// Each side counts itself in before it looks at the other's count, so at least one sees the other.
static GUARDS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
/// A guard has given up on this fork, which may be waiting for that very thread.
static IS_OVERDUE: AtomicBool = AtomicBool::new(false);

/// Naps are counted, not timed, because the process may be stopped meanwhile.
const MOST_NAPS: usize = 10_000;
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

/// No `fork` is under way while this lives, unless one has taken seconds. It must be brief.
pub struct NoFork(());

impl NoFork {
    pub fn begin() -> Self {
        GUARDS.fetch_add(1, SeqCst);
        for _ in 0..MOST_NAPS {
            if FORKS.load(SeqCst) == 0 || IS_OVERDUE.load(SeqCst) {
                return Self(());
            }
            nap();
        }
        IS_OVERDUE.store(true, SeqCst);
        Self(())
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        // A child that a signal handler forked has begun again from zero.
        _ = GUARDS.fetch_update(SeqCst, SeqCst, |guards| guards.checked_sub(1));
    }
}

/// It gives way, so that a stream of forks starves nobody.
pub extern "C" fn prepare() {
    IS_OVERDUE.store(false, SeqCst);
    FORKS.fetch_add(1, SeqCst);
    for _ in (0..MOST_NAPS).take_while(|_| GUARDS.load(SeqCst) != 0) {
        FORKS.fetch_sub(1, SeqCst);
        nap();
        FORKS.fetch_add(1, SeqCst);
    }
}

pub extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

pub extern "C" fn in_child() {
    GUARDS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}

/// Unlike the C library's, it is no cancellation point.
fn nap() {
    _ = rustix::thread::nanosleep(&NAP);
}
