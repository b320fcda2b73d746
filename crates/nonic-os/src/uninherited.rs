//! Descriptors that a forked child does not keep open.
//!
//! The kernel copies the descriptors for a child before it copies the memory that lists them. So no fork may
//! overlap the opening and listing of one, or its unlisting and closing.

use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use rustix::io::Errno;

use crate::no_fork::NoFork;
use crate::standard_streams::{self, open_inert};

/// By descriptor, the low half of its file's inode number, or zero. Higher descriptors are inherited.
static LISTED: OwnPages<[AtomicU32; 1 << 20]> = OwnPages([const { AtomicU32::new(0) }; _]);
/// Entries from here on have never been used, and take no memory.
static END: AtomicUsize = AtomicUsize::new(0);

/// A region that rounds out over it would show a child what its parent changes after the fork.
#[repr(align(4096))]
struct OwnPages<T>(T);

/// In a child its number names a file that can do nothing, so that it stays taken.
pub struct Uninherited {
    descriptor: ManuallyDrop<OwnedFd>,
    inode: u32,
}

impl Uninherited {
    /// `open` must be brief.
    pub fn open(open: impl FnOnce() -> Result<OwnedFd, Errno>) -> Result<Self, Errno> {
        Self::open_with(|list| open().and_then(list))
    }

    /// For a call that gives more than one descriptor, or more than a descriptor. It passes each to `list`.
    pub(crate) fn open_with<T>(open: impl FnOnce(fn(OwnedFd) -> Result<Self, Errno>) -> T) -> T {
        let _no_fork = NoFork::begin();
        standard_streams::avoid(|| open(Self::list))
    }

    pub fn copy_of(original: impl AsFd) -> Result<Self, Errno> {
        Self::open(|| rustix::io::fcntl_dupfd_cloexec(original, 0))
    }

    fn list(descriptor: OwnedFd) -> Result<Self, Errno> {
        let descriptor = standard_streams::lift(descriptor)?;
        let inode = inode_of(descriptor.as_fd());
        if let Some(entry) = entry_of(&descriptor) {
            END.fetch_max(descriptor.as_raw_fd() as usize + 1, AcqRel);
            entry.store(inode, Release);
        }
        Ok(Self { descriptor: ManuallyDrop::new(descriptor), inode })
    }

    /// # Safety
    ///
    /// It is not used afterwards.
    unsafe fn unlist(&mut self) -> OwnedFd {
        if let Some(entry) = entry_of(&self.descriptor) {
            _ = entry.compare_exchange(self.inode, 0, Release, Acquire);
        }
        // SAFETY: the caller vouches for it.
        unsafe { ManuallyDrop::take(&mut self.descriptor) }
    }
}

impl AsFd for Uninherited {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Children inherit it from then on.
impl From<Uninherited> for OwnedFd {
    fn from(uninherited: Uninherited) -> Self {
        // SAFETY: it is never dropped.
        unsafe { ManuallyDrop::new(uninherited).unlist() }
    }
}

impl Drop for Uninherited {
    fn drop(&mut self) {
        let _no_fork = NoFork::begin();
        // SAFETY: this is its last use.
        drop(unsafe { self.unlist() });
    }
}

pub(crate) extern "C" fn replace_all() {
    let mut inert = None;
    for (number, entry) in (0..).zip(&LISTED.0[..END.swap(0, AcqRel)]) {
        // SAFETY: it is only looked at, to see that the program has not given its number to another file.
        let (descriptor, inode) = (unsafe { BorrowedFd::borrow_raw(number) }, entry.swap(0, AcqRel));
        if inode == 0 || inode_of(descriptor) != inode {
            continue;
        }
        let inert = inert.get_or_insert_with(open_inert).as_ref().ok();
        // SAFETY: its owner cannot be used in a child.
        unsafe {
            if inert.is_none_or(|inert| libc::dup3(inert.as_raw_fd(), number, libc::O_CLOEXEC) < 0) {
                rustix::io::close(number);
                // In a full table the new file gets that number. One past a lowered limit is not given out.
                std::mem::forget(inert.is_none().then(open_inert));
            }
        }
    }
}

/// A thread with a table of its own has the same numbers for other files, which no child gets.
fn entry_of(descriptor: &OwnedFd) -> Option<&'static AtomicU32> {
    LISTED.0.get(descriptor.as_raw_fd() as usize).filter(|_| !standard_streams::has_own_table())
}

fn inode_of(descriptor: BorrowedFd) -> u32 {
    rustix::fs::fstat(descriptor).map_or(0, |file| file.st_ino as u32)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use rustix::event::{EventfdFlags, eventfd};
    use rustix::fs::OFlags;
    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;

    fn open() -> Result<OwnedFd, Errno> {
        eventfd(0, EventfdFlags::CLOEXEC)
    }

    fn is_inert(number: i32) -> bool {
        // SAFETY: it is only asked about.
        let flags = rustix::fs::fcntl_getfl(unsafe { BorrowedFd::borrow_raw(number) });
        flags.is_ok_and(|flags| flags.contains(OFlags::PATH))
    }

    fn holds_in_child(claim: impl FnOnce() -> bool) -> bool {
        let mut status = -1;
        // SAFETY: the child takes no lock that another thread may have held, and ends here.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(i32::from(!claim())),
                child => libc::waitpid(child, &mut status, 0),
            }
        };
        status == 0
    }

    #[test]
    fn a_fork_waits_for_a_descriptor_that_is_open_but_not_yet_listed() {
        let (tell, numbers) = mpsc::channel();
        let opener = std::thread::spawn(move || {
            Uninherited::open(|| {
                open().inspect(|descriptor| {
                    tell.send(descriptor.as_raw_fd()).unwrap();
                    std::thread::sleep(Duration::from_millis(50));
                })
            })
        });
        let number = numbers.recv().unwrap();
        assert!(holds_in_child(|| is_inert(number)));
        assert!(opener.join().unwrap().is_ok() && !is_inert(number));
    }

    #[test]
    fn a_fork_that_interrupts_an_opening_does_not_wait_for_ever() {
        assert!(holds_in_child(|| {
            Uninherited::open(|| if holds_in_child(|| true) { open() } else { Err(Errno::CHILD) }).is_ok()
        }));
    }

    #[test]
    fn a_child_with_no_free_number_keeps_none_open() {
        assert!(holds_in_child(|| {
            let both = [(); 2].map(|()| Uninherited::open(open).unwrap());
            let numbers = both.each_ref().map(|descriptor| descriptor.as_fd().as_raw_fd());
            setrlimit(Resource::Nofile, Rlimit { current: Some(512), maximum: Some(512) }).unwrap();
            std::iter::from_fn(|| open().ok()).for_each(std::mem::forget);
            holds_in_child(|| numbers.into_iter().all(is_inert))
        }));
    }

    #[test]
    fn nor_does_one_whose_limit_has_been_lowered() {
        assert!(holds_in_child(|| {
            let high = Uninherited::open(|| rustix::io::fcntl_dupfd_cloexec(open()?, 600)).unwrap();
            setrlimit(Resource::Nofile, Rlimit { current: Some(512), maximum: Some(512) }).unwrap();
            holds_in_child(|| rustix::fs::fcntl_getfl(&high) == Err(Errno::BADF))
        }));
    }

    #[test]
    fn a_streams_number_that_is_freed_during_an_opening_is_given_back() {
        fn open_as_input_closes() -> Result<OwnedFd, Errno> {
            // SAFETY: this child does not use its standard input.
            unsafe { libc::close(0) };
            open()
        }
        let plain = || standard_streams::above(open_as_input_closes);
        let listed = || Uninherited::open(open_as_input_closes).map(OwnedFd::from);
        for opening in [plain as fn() -> _, listed] {
            assert!(holds_in_child(|| {
                let (ours, programs) = (opening().unwrap(), open().unwrap());
                ours.as_raw_fd() > 2 && programs.as_raw_fd() == 0
            }));
        }
    }

    #[test]
    fn a_thread_with_its_own_table_leaves_the_list_alone() {
        let descriptor = Uninherited::open(open).unwrap();
        let number = descriptor.as_fd().as_raw_fd();
        let use_that_number = move || {
            // SAFETY: it shares no descriptor with another thread.
            unsafe { standard_streams::take_own_table() };
            let same = Uninherited::open(|| rustix::io::fcntl_dupfd_cloexec(open()?, number)).unwrap();
            drop(same);
        };
        std::thread::spawn(use_that_number).join().unwrap();
        assert!(holds_in_child(|| is_inert(number)));
    }
}
