//! A preload that shows nonic's devices under `/sys/class/infiniband` and `/dev/infiniband`.
//!
//! It replaces libc's calls that take a path. One that leads into those folders is sent to a tree of
//! ordinary files, which the main library brings up to date first. Any other goes on as it came,
//! with no lock, no allocation and no change to `errno`.
//!
//! `pthread_cancel` unwinds through these functions, so none may hold a value with a destructor.

#![no_std]

// The command embeds a build with `panic = "abort"`, which needs nothing but libc.
#[cfg(panic = "unwind")]
extern crate std;

#[macro_use]
mod next;

mod calls;
mod descriptors;
mod errno;
mod glob;
mod library;
mod names;
mod path;
mod redirect;
mod working_folder;

use core::ffi::c_char;

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {}

/// AddressSanitizer refuses to start behind a preload, for fear that it replaces `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

#[cfg(panic = "abort")]
#[panic_handler]
fn abort(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::abort() }
}
