//! Sleeping until a descriptor is readable, or another thread says to look.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::io::Errno;

use crate::standard_streams;

pub struct Waiter(OwnedFd);

impl Waiter {
    pub fn new() -> Result<Self, Errno> {
        standard_streams::above(|| rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
    }

    /// Ends the current wait, or else the next.
    pub fn interrupt(&self) {
        _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Calls `on_readable` with the place of each of `descriptors` that is. It reads nothing unless
    /// `are_ours` says that the program has not closed them meanwhile.
    pub fn wait<'a>(
        &self,
        descriptors: impl Iterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
        are_ours: impl FnOnce() -> bool,
        on_readable: impl FnMut(usize),
    ) {
        let mut polled = vec![PollFd::new(&self.0, PollFlags::IN)];
        descriptors.for_each(|descriptor| polled.push(PollFd::from_borrowed_fd(descriptor, PollFlags::IN)));
        _ = rustix::event::poll(&mut polled, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref());
        if !are_ours() {
            return;
        }
        if polled[0].revents().contains(PollFlags::IN) {
            _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
        // A program that has closed only some of them must not make this thread spin.
        if polled.iter().any(|descriptor| descriptor.revents().contains(PollFlags::NVAL)) {
            std::thread::sleep(Duration::from_millis(100));
        }
        (1..polled.len())
            .filter(|place| !polled[*place].revents().is_empty())
            .map(|place| place - 1)
            .for_each(on_readable);
    }
}
