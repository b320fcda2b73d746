//! The work that polling a CQ does, and the lease under which senders leave it to the program.
//!
//! A CQ that is being polled in a loop holds a lease, and watches its busiest lanes directly. Other
//! lanes mark themselves in its ready set, so idle ones cost nothing. When the polling stops, or
//! the CQ is armed, the lease ends and the service thread covers.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};

use nonic_os::biased::BiasedMutex;
use nonic_os::ready;
use nonic_os::sync::Mutex;
use nonic_os::wake::{Address, Bell, Watch};
use nonic_proto::IdPool;

use super::end::End;
use crate::error::Result;
use crate::node::Node;

const MOST_WATCHED: usize = 16;

/// A lane that has had news this often is worth the system call that it will take to stop watching it.
const WAIVE_AFTER: u32 = 256;

// These count polls.
const LEASE_AFTER: u32 = 32;
/// An armed CQ's program may be about to sleep, and a stale lease would delay its event.
const LEASE_ARMED_AFTER: u32 = 1 << 16;
const UNWATCH_AFTER: u32 = 1 << 14;
const HELP_EVERY: u32 = 16;
const YIELD_EVERY: u32 = 1 << 11;

/// A thread that is spinning on one CQ goes on serving the last few others that it leased. It may
/// be waiting for a send whose peer is waiting, likewise, for a verdict from one of those.
const MOST_NEIGHBOURS: usize = 4;

thread_local!(static NEIGHBOURS: RefCell<Vec<Weak<Poller>>> = const { RefCell::new(Vec::new()) });

// Its neighbour on the heap may be another thread's.
#[repr(align(64))]
pub struct Poller {
    node: Arc<Node>,
    pub(super) id: u16,
    /// Changed only under `state`, and read by the service thread to see that polling goes on.
    pub(super) polls: AtomicU32,
    is_armed: AtomicBool,
    state: BiasedMutex<State>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct State {
    is_leased: bool,
    /// Its watch may be another CQ's by now.
    is_closed: bool,
    /// The count of polls when the CQ was last without a lease or was armed.
    streak_began: u32,
    /// How many polls in a row have found nothing.
    idle: u32,
    watched: Vec<Watched>,
    rang: Vec<Arc<End>>,
}

struct Watched {
    end: Arc<End>,
    /// The count of polls when it last had news.
    last_news: u32,
    times_with_news: u32,
}

struct Members {
    ids: IdPool,
    ends: Vec<Option<Arc<End>>>,
}

impl Poller {
    pub fn new(node: &Arc<Node>) -> Result<Arc<Self>> {
        let poller = Arc::new(Self {
            node: node.clone(),
            id: node.take_id(|node| &node.cqs)? as u16,
            polls: AtomicU32::new(0),
            is_armed: AtomicBool::new(false),
            state: BiasedMutex::default(),
            members: Mutex::new(Members { ids: IdPool::new(u32::MAX, 0), ends: Vec::new() }),
        });
        node.host.pollers.add(&poller);
        Ok(poller)
    }

    /// Its CQ has no QP left.
    pub fn close(&self) {
        self.step_back();
        self.state.lock().is_closed = true;
        self.node.host.pollers.remove(self);
        self.node.cqs.give_back(self.id.into());
    }

    #[inline]
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// `has_completions` is whether the caller will have something to return in any case. Returns
    /// whether the CQ has a lease.
    #[inline]
    pub fn poll(self: &Arc<Self>, has_completions: bool) -> bool {
        let mut state = self.state.lock();
        let is_busy = self.take_turn(&mut state) || has_completions;
        state.idle = if is_busy { 0 } else { state.idle.wrapping_add(1) };
        if !state.is_leased {
            self.consider_lease(&mut state);
        }
        let (idle, is_leased) = (state.idle, state.is_leased);
        drop(state);
        if idle > 0 && idle.is_multiple_of(HELP_EVERY) {
            self.use_idleness(idle);
        }
        is_leased
    }

    #[inline]
    fn take_turn(&self, state: &mut State) -> bool {
        self.polls.store(self.polls.load(Relaxed).wrapping_add(1), Relaxed);
        self.serve(state)
    }

    /// Returns whether there was anything to do.
    #[inline]
    fn serve(&self, state: &mut State) -> bool {
        let now = self.polls.load(Relaxed);
        let mut is_busy = false;
        for Watched { end, last_news, times_with_news } in &mut state.watched {
            if let Some(with_news) = end.with_news() {
                with_news.serve();
                (is_busy, *last_news, *times_with_news) = (true, now, times_with_news.wrapping_add(1));
                if *times_with_news == WAIVE_AFTER {
                    end.watch(Bell::waive);
                }
            }
        }
        if now.is_multiple_of(UNWATCH_AFTER) {
            Self::unwatch_quiet(state, now);
        }
        if !self.watch().ready.is_empty() {
            self.serve_ready(state);
            is_busy = true;
        }
        is_busy
    }

    #[cold]
    fn unwatch_quiet(state: &mut State, now: u32) {
        let is_quiet = |watched: &mut Watched| now.wrapping_sub(watched.last_news) >= UNWATCH_AFTER;
        state.watched.extract_if(.., is_quiet).for_each(|watched| watched.end.unwatch());
    }

    #[inline(never)]
    fn serve_ready(&self, state: &mut State) {
        let members = self.members.lock();
        self.watch().ready.drain(|bit| {
            state.rang.extend(members.ends.iter().skip(bit).step_by(ready::BITS).flatten().cloned())
        });
        drop(members);
        for end in state.rang.drain(..) {
            end.serve();
            let has_place = state.is_leased && state.watched.len() < MOST_WATCHED;
            if has_place
                && !state.watched.iter().any(|watched| Arc::ptr_eq(&watched.end, &end))
                && end.watch(Bell::watch)
            {
                state.watched.push(Watched { end, last_news: self.polls.load(Relaxed), times_with_news: 0 });
            }
        }
    }

    #[inline(never)]
    fn consider_lease(self: &Arc<Self>, state: &mut State) {
        let needed = if self.is_armed.load(Relaxed) { LEASE_ARMED_AFTER } else { LEASE_AFTER };
        if self.polls.load(Relaxed).wrapping_sub(state.streak_began) < needed {
            return;
        }
        state.is_leased = true;
        self.node.host.pollers.record_lease(self);
        self.watch().lease();
        _ = NEIGHBOURS.try_with(|neighbours| {
            let mut neighbours = neighbours.borrow_mut();
            neighbours.retain(|other| other.as_ptr() != Arc::as_ptr(self));
            neighbours.truncate(MOST_NEIGHBOURS - 1);
            neighbours.insert(0, Arc::downgrade(self));
        });
    }

    #[inline(never)]
    fn use_idleness(&self, idle: u32) {
        _ = NEIGHBOURS.try_with(|neighbours| {
            let is_self = |other: &Weak<Self>| std::ptr::eq(other.as_ptr(), self);
            neighbours
                .borrow_mut()
                .retain(|other| is_self(other) || other.upgrade().is_some_and(|other| other.help()));
        });
        if idle == YIELD_EVERY {
            self.state.lock().watched.iter().for_each(|watched| watched.end.nudge());
        }
        // Whoever this thread is waiting for may need its core.
        if idle.is_multiple_of(YIELD_EVERY) {
            std::thread::yield_now();
        }
    }

    /// Takes a turn on behalf of this CQ's poller, and returns whether the lease still stands.
    fn help(&self) -> bool {
        self.node.check_not_inherited().is_ok() && {
            let mut state = self.state.lock();
            if state.is_leased {
                self.take_turn(&mut state);
            }
            state.is_leased
        }
    }

    /// The service thread's turn.
    pub(super) fn cover(&self) {
        let mut state = self.state.lock();
        if !state.is_closed {
            self.serve(&mut state);
        }
    }

    /// Ends the lease, so that news wakes the service thread again.
    pub fn step_back(&self) {
        let mut state = self.state.lock();
        state.streak_began = self.polls.load(Relaxed);
        if std::mem::take(&mut state.is_leased) {
            self.watch().end_lease();
            self.node.host.pollers.record_lease_end(self);
            state.watched.drain(..).for_each(|watched| watched.end.unwatch());
            self.serve_ready(&mut state);
        }
    }

    pub fn set_armed(&self, is_armed: bool) {
        self.is_armed.store(is_armed, Relaxed);
    }

    pub(super) fn enrol(&self, make: impl FnOnce(Address) -> End) -> Arc<End> {
        let mut members = self.members.lock();
        let member = members.ids.take().expect("there are fewer lanes than numbers") as usize;
        if members.ends.len() <= member {
            members.ends.resize(member + 1, None);
        }
        members.ends[member].insert(Arc::new(make(Address { watch: self.id, member }))).clone()
    }

    pub(super) fn withdraw(&self, address: Address) {
        let mut members = self.members.lock();
        members.ends[address.member] = None;
        members.ids.give_back(address.member as u32);
    }

    #[inline]
    fn watch(&self) -> &Watch {
        self.node.arena().watch(self.id)
    }
}
