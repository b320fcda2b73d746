//! Descriptors that a forked child does not keep open.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fs::{Mode, OFlags};

/// Each entry is a file's inode number and its descriptor, or zero. Past this many, they are inherited.
static LISTED: [AtomicU64; 64] = [const { AtomicU64::new(0) }; _];

/// In a child its number names a file that can do nothing, so that it stays taken.
pub struct Uninherited {
    descriptor: OwnedFd,
    entry: Option<(&'static AtomicU64, u64)>,
}

impl From<OwnedFd> for Uninherited {
    fn from(descriptor: OwnedFd) -> Self {
        static HAS_HANDLER: AtomicBool = AtomicBool::new(false);
        if !HAS_HANDLER.swap(true, AcqRel) {
            // SAFETY: the handler makes only system calls, which are safe in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(replace_all)) };
        }
        let word = describe(descriptor.as_fd());
        let place = LISTED.iter().find(|entry| entry.compare_exchange(0, word, AcqRel, Acquire).is_ok());
        Self { descriptor, entry: place.map(|place| (place, word)) }
    }
}

fn describe(descriptor: BorrowedFd) -> u64 {
    rustix::fs::fstat(descriptor).map_or(0, |file| file.st_ino << 32 | descriptor.as_raw_fd() as u64)
}

extern "C" fn replace_all() {
    for word in LISTED.iter().map(|entry| entry.swap(0, AcqRel)).filter(|word| *word != 0) {
        // SAFETY: it is only looked at, to see that the program has not given its number to another file.
        let descriptor = unsafe { BorrowedFd::borrow_raw(word as i32) };
        if describe(descriptor) == word
            && let Ok(inert) = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        {
            // SAFETY: the number stays open, and its owner cannot be used in a child.
            unsafe { libc::dup3(inert.as_raw_fd(), descriptor.as_raw_fd(), libc::O_CLOEXEC) };
        }
    }
}

impl AsFd for Uninherited {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        self.entry
            .into_iter()
            .for_each(|(place, word)| _ = place.compare_exchange(word, 0, Release, Acquire));
    }
}
