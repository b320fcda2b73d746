//! nonic's operating-system edge: shared rings, doorbells, another process's memory, sockets and
//! interfaces. It holds no RDMA rules, and is not a stable interface.

pub mod access;
pub mod barrier;
pub mod bell;
pub mod biased;
pub mod cancel;
pub mod claim;
pub mod clock;
mod complaint;
mod cpu;
pub mod deque;
pub mod doorbell;
pub mod event_queue;
pub mod ferry;
pub mod fork;
pub mod inode;
pub mod interfaces;
pub mod mailbox;
pub mod mappings;
pub mod meters;
mod no_fork;
pub mod private_folder;
pub mod published;
pub mod pulse;
pub mod ready;
pub mod ring;
pub mod room;
pub mod segment;
pub mod sharing;
pub mod signals;
pub mod slate;
pub mod socket;
pub mod span;
pub mod spawn;
pub mod stand_in;
pub mod standard_streams;
pub mod stream;
pub mod sync;
pub mod tray;
pub mod udp;
pub mod uninherited;
pub mod vitals;
pub mod void;
pub mod waiter;
pub mod wake;
pub mod watch;

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
pub use rustix::io::Errno;
pub use rustix::param::page_size;

pub use self::complaint::{complain, write_line};
pub use self::cpu::{prepare_to_write, this_thread};

/// The error of the libc call that just failed on this thread.
pub fn last_errno() -> Errno {
    errno_of(&std::io::Error::last_os_error())
}

pub fn errno_of(error: &std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// Returns false if `timeout` passes first. A signal starts the wait again.
pub fn await_readable(descriptor: &impl AsFd, timeout: Duration) -> bool {
    await_ready(descriptor, PollFlags::IN, timeout)
}

pub fn await_writable(descriptor: &impl AsFd, timeout: Duration) -> bool {
    await_ready(descriptor, PollFlags::OUT, timeout)
}

fn await_ready(descriptor: &impl AsFd, flags: PollFlags, timeout: Duration) -> bool {
    let timeout = timeout.try_into().ok();
    let poll = || rustix::event::poll(&mut [PollFd::new(descriptor, flags)], timeout.as_ref());
    rustix::io::retry_on_intr(poll).is_ok_and(|ready| ready > 0)
}

pub fn is_writable_folder(path: &std::path::Path) -> bool {
    rustix::fs::access(path.join("."), rustix::fs::Access::WRITE_OK).is_ok()
}

/// Eight bytes from the kernel's generator.
pub fn random() -> Result<u64, Errno> {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()))?;
    Ok(u64::from_ne_bytes(bytes))
}
