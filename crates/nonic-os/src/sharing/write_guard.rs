//! Making other threads wait, if they store to pages that are being moved. It is userfaultfd(2).

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::mm::UserfaultfdFlags;

use crate::standard_streams;

const API: u64 = 0xaa;
const USER_MODE_ONLY: UserfaultfdFlags = UserfaultfdFlags::from_bits_retain(1);
const FEATURE_WP_SHMEM: u64 = 1 << 12;
const REGISTER_MODE_WP: u64 = 2;
const WRITEPROTECT_MODE_WP: u64 = 1;

const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xaa, 0x3f);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xaa, 0);
const UFFDIO_UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xaa, 1);
const UFFDIO_WAKE: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xaa, 2);
const UFFDIO_WRITEPROTECT: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xaa, 6);

/// The thread that has it must store nothing to pages that it holds, and so must not allocate.
pub struct WriteGuard {
    faults: OwnedFd,
    /// What has not been released yet.
    range: Range<usize>,
}

impl WriteGuard {
    /// Gives EBUSY if the program is watching these pages itself.
    pub fn new(range: Range<usize>) -> Result<Self, Errno> {
        let flags = UserfaultfdFlags::CLOEXEC;
        // SAFETY: it affects no memory until a range is held. Without privilege only the second form is allowed.
        let faults = standard_streams::above(|| unsafe {
            rustix::mm::userfaultfd(flags).or_else(|_| rustix::mm::userfaultfd(flags | USER_MODE_ONLY))
        })?;
        let mut guard = Self { faults, range: 0..0 };
        // Pages that go in under a guard must be able to come out under one, which takes Linux 5.19.
        if guard.ask(UFFDIO_API, [API, 0, 0, 0])?[1] & FEATURE_WP_SHMEM == 0 {
            return Err(Errno::OPNOTSUPP);
        }
        guard.ask(UFFDIO_REGISTER, [range.start as u64, range.len() as u64, REGISTER_MODE_WP, 0])?;
        guard.range = range;
        Ok(guard)
    }

    /// Private pages must be present. It fails if they have been unmapped since the guard was made.
    pub fn hold(&self, part: &Range<usize>) -> Result<(), Errno> {
        self.ask(UFFDIO_WRITEPROTECT, [part.start as u64, part.len() as u64, WRITEPROTECT_MODE_WP, 0])
            .map(drop)
    }

    /// The first pages have been replaced, and the stores that waited go to the new ones.
    pub fn release(&mut self, part: &Range<usize>) {
        _ = self.ask(UFFDIO_WAKE, [part.start as u64, part.len() as u64, 0, 0]);
        self.range.start = part.end;
    }

    fn ask(&self, request: libc::Ioctl, mut words: [u64; 4]) -> Result<[u64; 4], Errno> {
        // SAFETY: each request takes at most these words.
        let result = unsafe { libc::ioctl(self.faults.as_raw_fd(), request, words.as_mut_ptr()) };
        if result == 0 { Ok(words) } else { Err(crate::last_errno()) }
    }
}

impl Drop for WriteGuard {
    /// Closing would do this too, but a child that is being spawned can hold the descriptor.
    fn drop(&mut self) {
        if !self.range.is_empty() {
            let words = [self.range.start as u64, self.range.len() as u64, 0, 0];
            [UFFDIO_WRITEPROTECT, UFFDIO_UNREGISTER, UFFDIO_WAKE]
                .into_iter()
                .for_each(|request| _ = self.ask(request, words));
        }
    }
}
