//! A queue of events behind a descriptor that programs can poll, block on, or make non-blocking.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::IoSliceMut;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::EventfdFlags;
use rustix::io::{Errno, ReadWriteFlags};

use crate::cancel::NoCancel;
use crate::standard_streams;
use crate::sync::Mutex;

/// The descriptor is a semaphore with one token for each event. A reader takes a token with an
/// ordinary `read` of eight bytes, and so gets the blocking mode, the signal handling and the
/// cancellation that the program expects of a device file. Then it calls [`Self::take`].
pub struct EventQueue<T> {
    /// Tokens are added and withdrawn under this lock.
    events: Mutex<Unread<T>>,
    tokens: Option<OwnedFd>,
}

/// An event that can be withdrawn.
pub trait Owned {
    /// The number of the object that it is about.
    fn owner(&self) -> usize;
}

/// The first withdrawal that meets an event files it by owner. So events that are simply read cost
/// nothing more, and destroying thousands of objects does not search a long queue for each.
struct Unread<T> {
    /// By serial number, each with its owner. They are older than the fresh ones.
    filed: BTreeMap<u64, (usize, T)>,
    serials_by_owner: BTreeSet<(usize, u64)>,
    fresh: VecDeque<T>,
}

impl<T> Unread<T> {
    fn pop_oldest(&mut self) -> Option<T> {
        let Some((serial, (owner, event))) = self.filed.pop_first() else { return self.fresh.pop_front() };
        self.serials_by_owner.remove(&(owner, serial));
        Some(event)
    }
}

impl<T: Owned> Unread<T> {
    fn remove(&mut self, owner: usize, mut matches: impl FnMut(&T) -> bool) -> Vec<T> {
        let next_serial = self.filed.last_key_value().map_or(0, |(last, _)| last + 1);
        for (serial, event) in (next_serial..).zip(self.fresh.drain(..)) {
            self.serials_by_owner.insert((event.owner(), serial));
            self.filed.insert(serial, (event.owner(), event));
        }
        let its_own = self.serials_by_owner.range((owner, 0)..=(owner, u64::MAX)).map(|(_, serial)| *serial);
        let serials: Vec<u64> = its_own.filter(|serial| matches(&self.filed[serial].1)).collect();
        let remove = |serial| {
            self.serials_by_owner.remove(&(owner, serial));
            self.filed.remove(&serial).map(|(_, event)| event)
        };
        serials.into_iter().filter_map(remove).collect()
    }
}

impl<T: Owned> EventQueue<T> {
    /// Takes back those of the owner's unread events that match, oldest first.
    pub fn withdraw(&self, owner: usize, matches: impl FnMut(&T) -> bool) -> Vec<T> {
        let mut events = self.events.lock();
        let withdrawn = events.remove(owner, matches);
        withdrawn.iter().for_each(|_| _ = self.read_token());
        withdrawn
    }
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<Self, Errno> {
        let tokens = standard_streams::above(|| {
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE)
        })?;
        let none =
            Unread { filed: BTreeMap::new(), serials_by_owner: BTreeSet::new(), fresh: VecDeque::new() };
        Ok(Self { events: Mutex::new(none), tokens: Some(tokens) })
    }

    pub fn push(&self, event: T) {
        let mut events = self.events.lock();
        events.fresh.push_back(event);
        _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    pub fn is_empty(&self) -> bool {
        let events = self.events.lock();
        events.fresh.is_empty() && events.filed.is_empty()
    }

    /// The program decides this, with `O_NONBLOCK`.
    pub fn is_blocking(&self) -> bool {
        rustix::fs::fcntl_getfl(self).is_ok_and(|flags| !flags.contains(rustix::fs::OFlags::NONBLOCK))
    }

    /// Hands the oldest event to `deliver`, which no `withdraw` can overlap. The caller has read a
    /// token. There is no event if it was withdrawn meanwhile.
    pub fn take<R>(&self, deliver: impl FnOnce(T) -> R) -> Option<R> {
        let mut events = self.events.lock();
        events.pop_oldest().map(deliver)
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

#[cfg(test)]
mod tests {
    use super::*;

    impl Owned for u32 {
        fn owner(&self) -> usize {
            *self as usize / 10
        }
    }

    #[test]
    fn withdrawals_leave_the_rest_in_order_with_a_token_each() {
        let queue = EventQueue::<u32>::new().unwrap();
        [20, 11, 30, 10, 21].into_iter().for_each(|event| queue.push(event));
        assert_eq!(queue.withdraw(1, |_| true), [11, 10]);
        assert_eq!(queue.wait(Duration::ZERO), Some(20));
        [12, 22, 23].into_iter().for_each(|event| queue.push(event));
        assert_eq!(queue.withdraw(2, |event| *event != 22), [21, 23]);
        queue.push(13);
        assert_eq!([(); 4].map(|()| queue.wait(Duration::ZERO)), [30, 12, 22, 13].map(Some));
        assert!(!queue.read_token());
    }
}
