//! One descriptor for many dispatchers.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_os::sync::Mutex;
use nonic_os::{Errno, standard_streams};
use rustix::event::EventfdFlags;

use super::event::Consumer;
use super::hub::{self, Hub, HubCore, Key, Member};
use crate::error::{Error, Result};

/// When a dispatcher that still has events is named again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Always, in turn with the others.
    Level,
    /// When another event arrives.
    Edge,
}

/// It names an enabled dispatcher that has events and no direct waiter. Its descriptor is readable
/// while [`Self::wait`] would return at once, and is only to be polled.
pub struct Notifier<C: Consumer> {
    trigger: Trigger,
    descriptor: OwnedFd,
    state: Mutex<State<C::Tag>>,
    key: Key,
    pub(super) hub: Arc<HubCore<C>>,
}

struct State<Tag> {
    fired: VecDeque<(Key, Tag)>,
    members: usize,
    waiters: usize,
    is_readable: bool,
    is_closed: bool,
}

impl<C: Consumer> Notifier<C> {
    pub fn new(hub: &Hub<C>, trigger: Trigger) -> Result<Arc<Self>> {
        let descriptor = standard_streams::above(|| {
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        })
        .map_err(Error::os("make an event descriptor"))?;
        let state =
            State { fired: VecDeque::new(), members: 0, waiters: 0, is_readable: false, is_closed: false };
        let (hub, key) = (&hub.core, hub.core.new_key());
        let made = Arc::new(Self { trigger, descriptor, state: Mutex::new(state), key, hub: hub.clone() });
        hub.enrol(key, Member::Notifier(Arc::downgrade(&made))).map(|()| made)
    }

    /// Gives the tag of a dispatcher that has fired. Any number of threads may wait.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<C::Tag> {
        self.hub.check_not_inherited()?;
        // A mere look is not a use: a proxy agent's must not make freeing the notifier fail.
        if timeout == Some(Duration::ZERO) {
            return self.update(|state| self.take(state)).unwrap_or_else(|| Err(hub::timed_out()));
        }
        let began = Instant::now();
        self.state.lock().waiters += 1;
        let outcome = loop {
            if let Some(outcome) = self.update(|state| self.take(state)) {
                break outcome;
            }
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
            if left.is_zero() {
                break Err(hub::timed_out());
            }
            nonic_os::await_readable(&self.descriptor, left);
        };
        self.state.lock().waiters -= 1;
        outcome
    }

    fn take(&self, state: &mut State<C::Tag>) -> Option<Result<C::Tag>> {
        if state.is_closed {
            return Some(Err(hub::closed()));
        }
        let (key, tag) = state.fired.pop_front()?;
        if self.trigger == Trigger::Level {
            state.fired.push_back((key, tag.clone()));
        }
        Some(Ok(tag))
    }

    /// Wakes its waiters with `SHUTDOWN`, and refuses later ones.
    pub fn close(&self) {
        if !self.hub.is_inherited() {
            self.update(|state| state.is_closed = true);
        }
    }

    pub fn check_unused(&self) -> Result<()> {
        self.hub.check_not_inherited()?;
        match *self.state.lock() {
            State { members: 1.., .. } => Err(Error::new(Errno::BUSY, "a dispatcher uses the notifier")),
            State { waiters: 1.., .. } => Err(Error::new(Errno::BUSY, "a thread waits on the notifier")),
            _ => Ok(()),
        }
    }

    /// Makes room, so that firing allocates nothing.
    pub(super) fn admit(&self) {
        let state = &mut *self.state.lock();
        state.members += 1;
        state.fired.reserve(state.members - state.fired.len());
    }

    pub(super) fn dismiss(&self, dispatcher: Key) {
        self.retract(dispatcher);
        self.state.lock().members -= 1;
    }

    pub(super) fn fire(&self, dispatcher: Key, tag: &C::Tag) {
        self.update(|state| {
            if state.fired.iter().all(|(key, _)| *key != dispatcher) {
                state.fired.push_back((dispatcher, tag.clone()));
            }
        });
    }

    pub(super) fn retract(&self, dispatcher: Key) {
        self.update(|state| state.fired.retain(|(key, _)| *key != dispatcher));
    }

    fn update<R>(&self, change: impl FnOnce(&mut State<C::Tag>) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let is_due = state.is_closed || !state.fired.is_empty();
        match (std::mem::replace(&mut state.is_readable, is_due), is_due) {
            (false, true) => _ = rustix::io::write(&self.descriptor, &1u64.to_ne_bytes()),
            (true, false) => _ = rustix::io::read(&self.descriptor, &mut [0; 8]),
            _ => {}
        }
        result
    }
}

impl<C: Consumer> AsFd for Notifier<C> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl<C: Consumer> Drop for Notifier<C> {
    fn drop(&mut self) {
        self.hub.withdraw(self.key);
    }
}
