//! The hub's thread. It routes the events that no program thread asks for, and looks after
//! dispatchers on behalf of notifiers and tasks. A direct waiter never needs it for a completion.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nonic_os::event_queue::EventQueue;
use nonic_os::fork::Origin;
use nonic_os::sync::Mutex;
use nonic_os::watch::await_events;
use nonic_os::{Errno, spawn, standard_streams};
use rustix::event::epoll::{self, EventData, EventFlags};

use super::endpoint::EndpointCore;
use super::event::{Consumer, Event, Streams, Subject};
use super::hub::{HubCore, Key, Member};
use crate::cm::api::{Channel, Pending};
use crate::error::{Error, Result};
use crate::verbs::context::{self, AsyncEvent, AsyncKind, Context};

pub(super) enum Chore {
    ReviewAlarms,
    /// One of the endpoint's requests has failed.
    Break(Key),
}

pub(super) struct Pump {
    origin: Origin,
    inputs: Arc<Inputs>,
    pub connections: Arc<Channel>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What the thread holds while it sleeps. It must not keep the hub alive.
struct Inputs {
    epoll: OwnedFd,
    chores: EventQueue<Chore>,
    /// The thread holds this for as long as it may hold any of the hub's objects.
    turn: Mutex<()>,
}

impl Pump {
    /// Stands for each descriptor that is not a dispatcher's.
    pub const OWN: Key = Key(0);

    pub fn new(context: &Context) -> Result<Self> {
        let epoll = standard_streams::above(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map_err(Error::os("make an epoll set"))?;
        let inputs = Arc::new(Inputs { epoll, chores: context::new_event_queue()?, turn: Mutex::default() });
        let pump =
            Self { origin: Origin::here(), inputs, connections: Channel::new()?, thread: Mutex::default() };
        pump.watch(&pump.inputs.chores, Self::OWN)?;
        pump.watch(pump.connections.events(), Self::OWN)?;
        pump.watch(context.events(), Self::OWN)?;
        Ok(pump)
    }

    pub fn start<C: Consumer>(&self, hub: &Arc<HubCore<C>>) -> Result<()> {
        let (hub, inputs) = (Arc::downgrade(hub), self.inputs.clone());
        let thread = spawn::thread("nonic-dispatch", move || run(&hub, &inputs));
        *self.thread.lock() = Some(thread.map_err(Error::os("start the dispatchers' thread"))?);
        Ok(())
    }

    /// It is edge-triggered, since a direct waiter may be the one to read a dispatcher's descriptor.
    pub fn watch(&self, descriptor: impl AsFd, Key(key): Key) -> Result<()> {
        let (data, flags) = (EventData::new_u64(key as u64), EventFlags::IN | EventFlags::ET);
        epoll::add(&self.inputs.epoll, descriptor, data, flags).map_err(Error::os("watch a descriptor"))
    }

    pub fn ask(&self, chore: Chore) {
        self.inputs.chores.push(chore);
    }

    pub fn await_turn_end(&self) {
        let is_other = |thread: &JoinHandle<()>| thread.thread().id() != std::thread::current().id();
        if !self.origin.is_inherited() && self.thread.lock().as_ref().is_some_and(is_other) {
            drop(self.inputs.turn.lock());
        }
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        if self.origin.is_inherited() {
            // The thread is the parent's, and so is whoever would read the chore.
            return std::mem::forget(std::mem::take(&mut self.thread));
        }
        self.ask(Chore::ReviewAlarms);
        let thread = self.thread.lock().take();
        _ = thread.filter(|thread| thread.thread().id() != std::thread::current().id()).map(JoinHandle::join);
    }
}

fn run<C: Consumer>(hub: &Weak<HubCore<C>>, inputs: &Inputs) {
    let (mut room, mut alarm) = ([MaybeUninit::uninit(); 64], None::<Instant>);
    while hub.strong_count() > 0 {
        let left = alarm.map(|due| due.saturating_duration_since(Instant::now()));
        let waited = await_events(&inputs.epoll, &mut room, left);
        let _turn = inputs.turn.lock();
        let Some(hub) = hub.upgrade().filter(|_| matches!(waited, Ok(_) | Err(Errno::INTR))) else { return };
        for key in waited.unwrap_or_default().iter().map(|event| Key(event.data.u64() as usize)) {
            match hub.find(key) {
                Some(Member::Dispatcher(rung)) => _ = rung.upgrade().map(|rung| rung.answer_bell()),
                _ => hub.route_all(inputs),
            }
        }
        let now = Instant::now();
        while let Some(key) = hub.take_due_alarm(now) {
            hub.endpoint(key).inspect(|endpoint| endpoint.sound_alarm());
        }
        alarm = hub.next_alarm();
    }
}

impl<C: Consumer> HubCore<C> {
    fn route_all(self: &Arc<Self>, inputs: &Inputs) {
        // A fault goes before the disconnect that it may have caused at the peer.
        while let Some(event) = self.context.events().wait(Duration::ZERO) {
            self.route_async(event);
        }
        while let Some(chore) = inputs.chores.wait(Duration::ZERO) {
            if let Chore::Break(key) = chore {
                self.endpoint(key).inspect(|endpoint| endpoint.take_fault());
            }
        }
        while let Some(pending) = self.pump.connections.events().wait(Duration::ZERO) {
            self.route_connection(pending);
        }
        while let Some((subnet, notice)) = self.with_subscription(|own| own.events().wait(Duration::ZERO)) {
            self.broadcast(Streams::SUBNET, || Event::Subnet(subnet, notice));
        }
    }

    fn route_connection(&self, pending: Pending) {
        match self.find(Key(pending.cookie.0)) {
            Some(Member::Endpoint(endpoint)) => _ = endpoint.upgrade().map(|found| found.take_news(pending)),
            Some(Member::ServicePoint(point)) => _ = point.upgrade().map(|found| found.take_news(pending)),
            _ => {}
        }
    }

    fn route_async(&self, AsyncEvent { kind, cookie }: AsyncEvent) {
        let subject = match kind {
            // This is a step of a connection's life, which has events of its own.
            AsyncKind::CommunicationEstablished => return,
            AsyncKind::DeviceFatal => Some(Subject::Device),
            _ if context::is_of_object(kind as u32) => self.subject(Key(cookie.0)),
            _ => Some(Subject::Port(cookie.0 as u8)),
        };
        if kind == AsyncKind::PortActive {
            self.with_subscription(|own| own.subscribe_remaining().ok());
        }
        let Some(subject) = subject else { return };
        self.broadcast(Streams::ASYNC, || Event::Async { kind, subject: subject.clone() });
        if matches!(kind, AsyncKind::QpFatal | AsyncKind::QpInvalidRequest | AsyncKind::QpAccessViolation) {
            self.endpoint(Key(cookie.0)).inspect(|endpoint| endpoint.take_fault());
        }
    }

    fn subject(&self, key: Key) -> Option<Subject<C::Tag>> {
        match self.find(key)? {
            Member::Dispatcher(dispatcher) => Some(Subject::Dispatcher(dispatcher.upgrade()?.tag().clone())),
            Member::Endpoint(endpoint) => Some(Subject::Endpoint(endpoint.upgrade()?.ledger.tag.clone())),
            Member::SharedQueue(tag) => Some(Subject::SharedQueue(tag)),
            Member::Notifier(_) | Member::ServicePoint(_) => None,
        }
    }

    fn endpoint(&self, key: Key) -> Option<Arc<EndpointCore<C>>> {
        if let Member::Endpoint(endpoint) = self.find(key)? { endpoint.upgrade() } else { None }
    }
}
