//! Failing as libc does, and leaving `errno` alone otherwise.

use core::ffi::{c_int, c_long};
use core::ptr;

/// The result of a C function.
pub trait Outcome {
    const FAILURE: Self;
}

impl Outcome for c_int {
    const FAILURE: Self = -1;
}

impl Outcome for c_long {
    const FAILURE: Self = -1;
}

impl Outcome for isize {
    const FAILURE: Self = -1;
}

impl<T> Outcome for *mut T {
    const FAILURE: Self = ptr::null_mut();
}

pub fn fail<R: Outcome>(errno: c_int) -> R {
    set(errno);
    R::FAILURE
}

pub fn preserved<T>(work: impl FnOnce() -> T) -> T {
    let before = get();
    let result = work();
    set(before);
    result
}

pub fn get() -> c_int {
    // SAFETY: libc gives each thread an `errno` that lives as long as the thread.
    unsafe { *libc::__errno_location() }
}

fn set(errno: c_int) {
    // SAFETY: as in `get`.
    unsafe { *libc::__errno_location() = errno };
}
