//! An opened device, with the objects that its events are routed to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use nonic_os::Errno;
use nonic_os::sync::Mutex;

use super::dispatcher::Dispatcher;
use super::endpoint::EndpointCore;
use super::event::{Consumer, Event, Streams};
use super::notifier::Notifier;
use super::pump::{Chore, Pump};
use super::service_point::Listening;
use crate::error::{Error, Result};
use crate::node::{Device, Subscription};
use crate::verbs::context::Context;

/// Its objects keep its thread running, so everything can be dropped in any order.
pub struct Hub<C: Consumer> {
    pub(super) core: Arc<HubCore<C>>,
    async_dispatcher: Arc<Dispatcher<C>>,
}

impl<C: Consumer> Hub<C> {
    /// The capacity and the tag are those of its asynchronous dispatcher.
    pub fn new(device: &Arc<Device>, capacity: u32, tag: C::Tag) -> Result<Self> {
        let context = Context::new(device)?;
        let core = Arc::new(HubCore {
            pump: Pump::new(&context)?,
            context,
            last_key: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            members: Mutex::default(),
            alarms: Mutex::default(),
            subscription: Mutex::default(),
        });
        core.pump.start(&core)?;
        Ok(Self { async_dispatcher: Dispatcher::within(&core, Streams::ASYNC, capacity, tag)?, core })
    }

    /// PDs are made from it. Its asynchronous events are the hub's to read.
    pub fn context(&self) -> &Arc<Context> {
        &self.core.context
    }

    pub fn async_dispatcher(&self) -> &Arc<Dispatcher<C>> {
        &self.async_dispatcher
    }

    /// Its thread may keep a dropped object, and so its cookies, for a moment. This waits that out.
    pub fn settle(&self) {
        self.core.pump.await_turn_end();
    }

    /// Closes abruptly: ends every connection and service point, and wakes every waiter with `SHUTDOWN`.
    pub fn close(&self) {
        if self.core.is_inherited() {
            return;
        }
        self.core.is_closed.store(true, Ordering::SeqCst);
        // Waiters go first, so that they hear of the close and not of the flushes that follow it.
        let members: Vec<_> = self.core.members.lock().values().cloned().collect();
        for member in &members {
            match member {
                Member::Dispatcher(dispatcher) => _ = dispatcher.upgrade().map(|found| found.close()),
                Member::Notifier(notifier) => _ = notifier.upgrade().map(|found| found.close()),
                _ => {}
            }
        }
        for member in &members {
            match member {
                Member::Endpoint(endpoint) => _ = endpoint.upgrade().map(|found| found.abort()),
                Member::ServicePoint(point) => _ = point.upgrade().map(|found| found.stop()),
                _ => {}
            }
        }
    }
}

/// Names a member for the life of its hub. It is the cookie of the member's verbs objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(pub usize);

pub(super) enum Member<C: Consumer> {
    Dispatcher(Weak<Dispatcher<C>>),
    Notifier(Weak<Notifier<C>>),
    Endpoint(Weak<EndpointCore<C>>),
    ServicePoint(Weak<Listening<C>>),
    SharedQueue(C::Tag),
}

impl<C: Consumer> Clone for Member<C> {
    fn clone(&self) -> Self {
        match self {
            Self::Dispatcher(member) => Self::Dispatcher(member.clone()),
            Self::Notifier(member) => Self::Notifier(member.clone()),
            Self::Endpoint(member) => Self::Endpoint(member.clone()),
            Self::ServicePoint(member) => Self::ServicePoint(member.clone()),
            Self::SharedQueue(tag) => Self::SharedQueue(tag.clone()),
        }
    }
}

pub(super) struct HubCore<C: Consumer> {
    pub pump: Pump,
    pub context: Arc<Context>,
    last_key: AtomicUsize,
    is_closed: AtomicBool,
    members: Mutex<BTreeMap<Key, Member<C>>>,
    alarms: Mutex<BTreeSet<(Instant, Key)>>,
    subscription: Mutex<Option<Subscription>>,
}

impl<C: Consumer> HubCore<C> {
    pub fn new_key(&self) -> Key {
        Key(self.last_key.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Either this fails or a close finds the member.
    pub fn enrol(&self, key: Key, member: Member<C>) -> Result<()> {
        self.check_not_inherited()?;
        let mut members = self.members.lock();
        self.check_open().map(|()| _ = members.insert(key, member))
    }

    pub fn withdraw(&self, key: Key) {
        if !self.is_inherited() {
            self.members.lock().remove(&key);
        }
    }

    pub fn find(&self, key: Key) -> Option<Member<C>> {
        self.members.lock().get(&key).cloned()
    }

    pub fn check_open(&self) -> Result<()> {
        self.check_not_inherited()?;
        if self.is_closed.load(Ordering::SeqCst) { Err(closed()) } else { Ok(()) }
    }

    #[inline]
    pub fn check_not_inherited(&self) -> Result<()> {
        self.context.node().check_not_inherited()
    }

    pub fn is_inherited(&self) -> bool {
        self.check_not_inherited().is_err()
    }

    /// Gives each dispatcher that has picked `stream` an event. This allocates nothing.
    pub fn broadcast(&self, stream: Streams, event: impl Fn() -> Event<C>) {
        let mut served = Key(0);
        while let Some((key, dispatcher)) = self.dispatcher_after(served) {
            served = key;
            if let Some(dispatcher) = dispatcher.upgrade().filter(|found| found.streams().contains(stream)) {
                _ = dispatcher.deliver(event());
            }
        }
    }

    fn dispatcher_after(&self, Key(served): Key) -> Option<(Key, Weak<Dispatcher<C>>)> {
        self.members.lock().range(Key(served + 1)..).find_map(|(key, member)| match member {
            Member::Dispatcher(dispatcher) => Some((*key, dispatcher.clone())),
            _ => None,
        })
    }

    pub fn subscribe(&self) -> Result<()> {
        let mut subscription = self.subscription.lock();
        if subscription.is_none() {
            let (made, _) = Subscription::new(self.context.device())?;
            self.pump.watch(made.events(), Pump::OWN)?;
            *subscription = Some(made);
        }
        Ok(())
    }

    pub fn with_subscription<R>(&self, work: impl FnOnce(&Subscription) -> Option<R>) -> Option<R> {
        self.subscription.lock().as_ref().and_then(work)
    }

    pub fn set_alarm(&self, due: Instant, key: Key) {
        self.alarms.lock().insert((due, key));
        self.pump.ask(Chore::ReviewAlarms);
    }

    pub fn cancel_alarm(&self, due: Instant, key: Key) {
        self.alarms.lock().remove(&(due, key));
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.lock().first().map(|(due, _)| *due)
    }

    pub fn take_due_alarm(&self, now: Instant) -> Option<Key> {
        let mut alarms = self.alarms.lock();
        alarms.first().filter(|(due, _)| *due <= now)?;
        alarms.pop_first().map(|(_, key)| key)
    }
}

pub(super) fn closed() -> Error {
    Error::new(Errno::SHUTDOWN, "the device or the dispatcher has been closed")
}

pub(super) fn wrong_state(cause: &'static str) -> Error {
    Error::new(Errno::BADFD, cause)
}

pub(super) fn timed_out() -> Error {
    Error::new(Errno::TIMEDOUT, "the wait timed out")
}
