//! Keeping `fork` apart from a few system calls in other threads.
//!
//! A lock could deadlock with the program's own fork handlers, or with a fork in a signal handler. So each
//! side waits for the other only for a while.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use rustix::thread::Timespec;

/// Each side counts itself in before it looks at the other's count, so at least one sees the other.
static GUARDS: AtomicU32 = AtomicU32::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);

/// Naps are counted, not timed, because the process may be stopped meanwhile.
const MOST_NAPS: usize = 10_000;
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

/// No `fork` is under way while this lives, which must be briefly.
pub struct NoFork(());

impl NoFork {
    pub fn begin() -> Self {
        GUARDS.fetch_add(1, SeqCst);
        (0..MOST_NAPS).take_while(|_| FORKS.load(SeqCst) != 0).for_each(|_| nap());
        Self(())
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        // A child that a signal handler forked has begun again from zero.
        _ = GUARDS.fetch_update(SeqCst, SeqCst, |guards| guards.checked_sub(1));
    }
}

pub(crate) fn install_handlers() {
    // SAFETY: the child's handler only touches atomics.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}

/// It gives way, so that a stream of forks starves nobody.
extern "C" fn prepare() {
    FORKS.fetch_add(1, SeqCst);
    for _ in (0..MOST_NAPS).take_while(|_| GUARDS.load(SeqCst) != 0) {
        FORKS.fetch_sub(1, SeqCst);
        nap();
        FORKS.fetch_add(1, SeqCst);
    }
}

extern "C" fn in_parent() {
    FORKS.fetch_sub(1, SeqCst);
}

extern "C" fn in_child() {
    GUARDS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}

/// Unlike the C library's, it is no cancellation point.
fn nap() {
    _ = rustix::thread::nanosleep(&NAP);
}
