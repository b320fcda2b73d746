//! A queue of events behind a descriptor that programs can poll, block on, or make non-blocking.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::EventfdFlags;
use rustix::io::{Errno, ReadWriteFlags};

use crate::cancel::NoCancel;
use crate::sync::Mutex;

/// The descriptor is a semaphore with one token for each event. A reader takes a token with an
/// ordinary `read` of eight bytes, and so gets the blocking mode, the signal handling and the
/// cancellation that the program expects of a device file. Then it calls [`Self::take`].
pub struct EventQueue<T> {
    /// Tokens are added and withdrawn under this lock.
    events: Mutex<VecDeque<T>>,
    tokens: Option<OwnedFd>,
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<Self, Errno> {
        let tokens = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)?;
        Ok(Self { events: Mutex::default(), tokens: Some(tokens) })
    }

    pub fn push(&self, event: T) {
        let mut events = self.events.lock();
        events.push_back(event);
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    /// Hands the oldest event to `deliver`, which no `withdraw` can overlap. The caller has read a
    /// token. There is no event if it was withdrawn meanwhile.
    pub fn take<R>(&self, deliver: impl FnOnce(T) -> R) -> Option<R> {
        let mut events = self.events.lock();
        events.pop_front().map(deliver)
    }

    /// Takes back the unread events that match.
    pub fn withdraw(&self, mut matches: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut events = self.events.lock();
        let (mut withdrawn, mut searched) = (Vec::new(), 0);
        while let Some(ahead) = events.range(searched..).position(&mut matches) {
            searched += ahead;
            withdrawn.extend(events.remove(searched));
            self.read_token();
        }
        withdrawn
    }

    /// Reads a token and takes its event, for a caller that does not read the descriptor itself.
    pub fn wait(&self, timeout: Duration) -> Option<T> {
        (crate::await_readable(self, timeout) && self.read_token()).then(|| self.take(|event| event))?
    }

    fn read_token(&self) -> bool {
        rustix::io::preadv2(self, &mut [IoSliceMut::new(&mut [0; 8])], u64::MAX, ReadWriteFlags::NOWAIT)
            .is_ok()
    }
}

impl<T> AsFd for EventQueue<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tokens.as_ref().expect("open until dropped").as_fd()
    }
}

impl<T> Drop for EventQueue<T> {
    fn drop(&mut self) {
        // The last reference may go on the data path.
        let _no_cancel = NoCancel::begin();
        self.tokens = None;
    }
}
