//! Naming a file by its inode.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::standard_streams;

/// The file system's device number, and the inode's.
pub fn identify(file: BorrowedFd) -> Result<(u64, u64), Errno> {
    rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino))
}

/// Keeps the inode's number from going to another file. Closing a plain duplicate would release
/// the program's record locks on it.
pub fn hold(file: BorrowedFd) -> Result<OwnedFd, Errno> {
    let path = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    standard_streams::above(|| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()))
}

/// Tells whether a descriptor's number still names the same file.
pub struct Witness {
    number: RawFd,
    identity: (u64, u64),
}

impl Witness {
    pub fn of(file: BorrowedFd) -> Result<Self, Errno> {
        Ok(Self { number: file.as_raw_fd(), identity: identify(file)? })
    }

    pub fn is_unchanged(&self) -> bool {
        // SAFETY: the number is only asked about, and `fstat` has an answer for one that is closed.
        identify(unsafe { BorrowedFd::borrow_raw(self.number) }) == Ok(self.identity)
    }
}
