//! Keeping our descriptors off 0, 1 and 2. A program that has closed a standard stream may still
//! print to it, or put a file there with `dup2`.

use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::fork::PerProcess;
use crate::sync::Mutex;

const STREAMS: [i32; 3] = [0, 1, 2];

/// Threads share them, because one thread's plugs would pass with another for open streams.
static PLUGS: PerProcess<Mutex<Plugs>> = PerProcess::new();

thread_local! {
    static HAS_OWN_TABLE: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
struct Plugs {
    users: usize,
    placed: Vec<OwnedFd>,
}

/// Gives the file that `open` makes a number above the standard streams'.
pub fn above<F, E>(open: impl FnOnce() -> Result<F, E>) -> Result<F, E>
where
    F: From<OwnedFd> + Into<OwnedFd>,
    E: From<Errno>,
{
    avoid(|| Ok(lift(open()?.into())?.into()))
}

/// Runs `work` while the standard streams' numbers are all taken. Moving a descriptor afterwards would
/// be too late for a thread that is printing. Files that are only read for a moment need this too: one
/// would pass with another thread for an open stream, and then free the number.
pub fn avoid<T>(work: impl FnOnce() -> T) -> T {
    let _plugged = (!has_own_table()).then(Plugged::begin);
    work()
}

/// A number that was taken when [`avoid`] looked may have been freed since, by another thread.
pub(crate) fn lift(descriptor: OwnedFd) -> Result<OwnedFd, Errno> {
    if STREAMS.contains(&descriptor.as_raw_fd()) {
        rustix::io::fcntl_dupfd_cloexec(descriptor, STREAMS.len() as i32)
    } else {
        Ok(descriptor)
    }
}

/// Gives this thread a table of descriptors with nothing in it but plugs, where the kernel can.
///
/// # Safety
///
/// It uses no other thread's descriptor afterwards, and no other thread uses one of its own.
pub unsafe fn take_own_table() {
    // SAFETY: the other threads keep all that they have.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0 {
        HAS_OWN_TABLE.set(true);
        // They close with the table, when the thread ends.
        std::iter::from_fn(plug_next).for_each(std::mem::forget);
    }
}

pub(crate) fn has_own_table() -> bool {
    HAS_OWN_TABLE.get()
}

struct Plugged(&'static Mutex<Plugs>);

impl Plugged {
    fn begin() -> Self {
        let shared = PLUGS.get();
        let mut plugs = shared.lock();
        plugs.users += 1;
        if is_any_closed() {
            plugs.placed.extend(std::iter::from_fn(plug_next));
        }
        Self(shared)
    }
}

impl Drop for Plugged {
    fn drop(&mut self) {
        let mut plugs = self.0.lock();
        plugs.users -= 1;
        if plugs.users == 0 {
            plugs.placed.drain(..).for_each(pull);
        }
    }
}

fn is_any_closed() -> bool {
    // SAFETY: the numbers are only asked about, and `poll` has an answer for one that is closed.
    let streams = STREAMS.map(|number| unsafe { BorrowedFd::borrow_raw(number) });
    let mut polled = streams.map(|stream| PollFd::from_borrowed_fd(stream, PollFlags::empty()));
    _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
    polled.iter().any(|stream| stream.revents().contains(PollFlags::NVAL))
}

/// Reading or writing it gives EBADF, as if its number were closed.
pub(crate) fn open_inert() -> Result<OwnedFd, Errno> {
    rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn plug_next() -> Option<OwnedFd> {
    open_inert().ok().filter(|plug| STREAMS.contains(&plug.as_raw_fd()))
}

/// The program may have put a file of its own there meanwhile.
fn pull(plug: OwnedFd) {
    if !rustix::fs::fcntl_getfl(&plug).is_ok_and(|flags| flags.contains(OFlags::PATH)) {
        std::mem::forget(plug);
    }
}
