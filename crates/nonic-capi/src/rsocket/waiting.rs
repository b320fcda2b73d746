//! Blocking as a socket call does.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nonic::raw::rsocket::Step;

use crate::entry::{Errno, guard};

unsafe extern "C-unwind" {
    safe fn pthread_testcancel();
}

/// Makes attempts, and sleeps between them outside [`guard`], where signals and `pthread_cancel` can reach.
///
/// Call it from frames that hold nothing with a destructor; `Copy` sees to that here.
pub fn until_done<S: Copy, T: Copy>(
    state: &mut S,
    attempt: impl Fn(&mut S) -> Result<Step<T>, Errno> + Copy,
) -> Result<T, Errno> {
    pthread_testcancel();
    loop {
        match guard(|| alone(|| attempt(state)))? {
            Step::Done(value) => return Ok(value),
            // SAFETY: the attempt has just prepared it.
            Step::Sleep(sleep) => unsafe { sleep.take()? },
        }
    }
}

/// Refuses a signal handler that has interrupted such work, since that may hold the very lock that it needs.
pub fn alone<T>(work: impl FnOnce() -> Result<T, Errno>) -> Result<T, Errno> {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            IS_INSIDE.set(false);
        }
    }
    if IS_INSIDE.replace(true) {
        return Err(Errno::DEADLK);
    }
    let _inside = Inside;
    work()
}

/// A negative time-out is none.
pub fn deadline_in_milliseconds(timeout: i32) -> Option<Instant> {
    Instant::now().checked_add(Duration::from_millis(timeout.try_into().ok()?))
}
