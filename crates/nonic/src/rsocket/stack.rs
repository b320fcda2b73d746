//! What a process's sockets share, and the threads that look after them while the program does not.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nonic_os::event_queue::EventQueue;
use nonic_os::sync::Mutex;
use nonic_os::watch::await_events;
use nonic_os::{Errno, spawn, standard_streams};
use nonic_proto::subnet::DeviceIndex;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::Result;
use super::options::Options;
use super::socket::{LINGER, Socket, State};
use crate::cm::api::Channel;
use crate::node::Device;
use crate::verbs::api::{CompletionChannel, Context, Cookie};

/// It lasts as long as its process.
pub struct Stack {
    pub(super) device: Arc<Device>,
    pub(super) defaults: Options,
    pub(super) connections: Arc<Channel>,
    epoll: OwnedFd,
    /// An event here has the thread look at the alarms again.
    nudges: EventQueue<()>,
    last_cookie: AtomicUsize,
    sockets: Mutex<BTreeMap<usize, Arc<Socket>>>,
    alarms: Mutex<BTreeSet<(Instant, usize)>>,
    stations: Mutex<BTreeMap<DeviceIndex, Station>>,
}

/// One device, as the sockets on it share it.
#[derive(Clone)]
pub(super) struct Station {
    pub context: Arc<Context>,
    pub channel: Arc<CompletionChannel>,
}

impl Stack {
    /// Stands for each descriptor that is not a socket's.
    const OWN: Cookie = Cookie(0);

    /// Its sockets can come to be on any device of the fabric.
    pub fn start(device: Arc<Device>) -> Result<&'static Self> {
        let stack = Self {
            device,
            defaults: Options::of_this_host(),
            connections: Channel::new()?,
            epoll: standard_streams::above(|| epoll::create(epoll::CreateFlags::CLOEXEC))?,
            nudges: EventQueue::new()?,
            last_cookie: 0.into(),
            sockets: Mutex::default(),
            alarms: Mutex::default(),
            stations: Mutex::default(),
        };
        stack.watch(&stack.nudges, Self::OWN)?;
        stack.watch(stack.connections.events(), Self::OWN)?;
        let (hand_over, handed) = std::sync::mpsc::channel::<&'static Self>();
        spawn::thread("nonic-rsockets", move || handed.recv().into_iter().for_each(Self::serve))?;
        let stack = Box::leak(Box::new(stack));
        _ = hand_over.send(stack);
        Ok(stack)
    }

    /// For a process that is exiting: does for each socket what the kernel would, and waits for the peers.
    pub fn finish(&self) {
        let (sockets, deadline): (Vec<_>, _) =
            (self.sockets.lock().values().cloned().collect(), Instant::now() + LINGER);
        sockets.iter().for_each(Socket::abandon);
        sockets.iter().for_each(|socket| socket.await_drain(deadline));
    }

    pub(super) fn is_iwarp(&self) -> bool {
        self.device.node().iwarp.is_some()
    }

    pub(super) fn enrol(&self, make: impl FnOnce(Cookie) -> Socket) -> Arc<Socket> {
        let key = self.last_cookie.fetch_add(1, Ordering::Relaxed) + 1;
        let socket = Arc::new(make(Cookie(key)));
        self.sockets.lock().insert(key, socket.clone());
        socket
    }

    pub(super) fn withdraw(&self, socket: &Socket, state: &mut State) {
        self.set_alarm(socket, state, None);
        self.sockets.lock().remove(&socket.cookie.0);
    }

    pub(super) fn find(&self, Cookie(key): Cookie) -> Option<Arc<Socket>> {
        self.sockets.lock().get(&key).cloned()
    }

    /// It takes the place of any that the socket had.
    pub(super) fn set_alarm(&self, socket: &Socket, state: &mut State, due: Option<Instant>) {
        let mut alarms = self.alarms.lock();
        std::mem::replace(&mut state.alarm, due).inspect(|old| _ = alarms.remove(&(*old, socket.cookie.0)));
        if due.is_some_and(|due| alarms.insert((due, socket.cookie.0))) {
            self.nudges.push(());
        }
    }

    pub(super) fn watch(&self, descriptor: impl AsFd, Cookie(key): Cookie) -> Result<()> {
        epoll::add(&self.epoll, descriptor, EventData::new_u64(key as u64), EventFlags::IN)
    }

    pub(super) fn unwatch(&self, descriptor: impl AsFd) {
        _ = epoll::delete(&self.epoll, descriptor);
    }

    pub(super) fn station(&'static self, index: DeviceIndex) -> Result<Station> {
        let mut stations = self.stations.lock();
        if let Some(station) = stations.get(&index) {
            return Ok(station.clone());
        }
        let context = Context::new(&self.device.sibling(index)?)?;
        let station = Station { channel: CompletionChannel::new(&context)?, context };
        self.watch(station.context.events(), Self::OWN)?;
        let channel = station.channel.clone();
        // A sender on this host wakes a thread that waits there directly, which `epoll` would not let it.
        spawn::thread("nonic-rs-events", move || {
            spawn::ask_for_short_slices();
            while let Ok(cookie) = channel.wait() {
                self.find(cookie).inspect(|socket| socket.take_completion_event());
            }
        })?;
        Ok(stations.entry(index).or_insert(station).clone())
    }

    fn serve(&self) {
        let mut room = [MaybeUninit::uninit(); 64];
        loop {
            let ready = match await_events(&self.epoll, &mut room, self.sound_alarms()) {
                Ok(ready) => ready,
                Err(Errno::INTR) => continue,
                Err(_) => return,
            };
            for cookie in ready.iter().map(|event| Cookie(event.data.u64() as usize)) {
                match self.find(cookie) {
                    Some(socket) => socket.read_udp(),
                    None => self.route_events(),
                }
            }
        }
    }

    fn route_events(&self) {
        while self.nudges.wait(Duration::ZERO).is_some() {}
        // A socket learns of a fault from its CQ.
        for station in self.stations.lock().values() {
            while station.context.events().wait(Duration::ZERO).is_some() {}
        }
        while let Some(pending) = self.connections.events().wait(Duration::ZERO) {
            if let Some(socket) = self.find(pending.cookie) {
                socket.take_connection_event(pending);
            }
        }
    }

    /// Returns how long it is until the next.
    fn sound_alarms(&self) -> Option<Duration> {
        loop {
            let (mut alarms, now) = (self.alarms.lock(), Instant::now());
            let (due, key) = *alarms.first()?;
            if due > now {
                return Some(due - now);
            }
            alarms.pop_first();
            drop(alarms);
            self.find(Cookie(key)).inspect(|socket| socket.sound_alarm());
        }
    }
}
