//! Fences whose whole cost falls on the side that seldom needs them. See membarrier(2).

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::sync::fence;

static SPANS_THREADS: AtomicBool = AtomicBool::new(false);
static SPANS_PROCESSES: AtomicBool = AtomicBool::new(false);

/// It is quick only while the process has one thread.
pub fn enable() {
    SPANS_THREADS.store(membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok(), Relaxed);
    SPANS_PROCESSES.store(membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(), Relaxed);
}

/// Whether a light fence pairs with [`fence_all_threads`].
#[inline]
pub fn spans_threads() -> bool {
    SPANS_THREADS.load(Relaxed)
}

/// Whether this process can call [`fence_all_processes`], and its light fences pair with others' calls.
#[inline(always)]
pub fn spans_processes() -> bool {
    cfg!(loom) || SPANS_PROCESSES.load(Relaxed)
}

#[inline(always)]
pub fn light_fence() {
    if cfg!(loom) { fence(SeqCst) } else { compiler_fence(SeqCst) }
}

pub fn fence_all_threads() {
    heavy_fence(MembarrierCommand::PrivateExpedited, &SPANS_THREADS);
}

pub fn fence_all_processes() {
    heavy_fence(MembarrierCommand::GlobalExpedited, &SPANS_PROCESSES);
}

fn heavy_fence(command: MembarrierCommand, works: &AtomicBool) {
    fence(SeqCst);
    // A later seccomp filter can refuse the call. No processor holds a store back this long.
    if !cfg!(loom) && membarrier(command).is_err() {
        works.store(false, Relaxed);
        sleep(Duration::from_millis(20));
    }
}

/// The C library's is a cancellation point.
pub(crate) fn sleep(time: Duration) {
    _ = time.try_into().map(|time| rustix::thread::nanosleep(&time));
}
