//! The agent's loop: who connects, what they ask, and when they have gone.

mod connections;
mod faulting;
mod group;
mod management;
mod members;
mod multicast;
mod network;
mod ports;
mod requests;
mod session;
mod subnet;
mod taps;
mod wards;
mod xrc;

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::interfaces::Changes;
use nonic_os::socket::{Listener, Socket};
use nonic_proto::cm::Command;
use nonic_proto::transport::Discard;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{Pid, Resource, getrlimit, setrlimit};

use self::connections::Connections;
use self::members::Members;
use self::multicast::Multicast;
pub use self::multicast::{MOST_ATTACHED, MOST_GROUPS};
use self::network::Network;
use self::session::Session;
use self::subnet::Subnet;
use self::wards::Wards;
use self::xrc::Xrc;
use crate::messages::{self, Greeting, Hello, Hint, Notice, ProcessId, Purpose, Versions};
use crate::{Blueprint, FabricId};

/// The most processes on one fabric, where the agent may have enough descriptors.
const MAX_PROCESSES: u64 = 2048;

/// How often pulses and time-waits are looked at. A socket that closes is seen at once.
const ROUND: Duration = Duration::from_millis(100);

/// What the listening socket is called in `epoll`. The others go by their process's ID.
const LISTENER: u64 = 0;
/// And every UDP socket.
const NETWORK: u64 = u64::MAX;
const ALIAS: u64 = NETWORK - 1;
const HOST_CHANGES: u64 = NETWORK - 2;
const WARDS: u64 = NETWORK - 9;

pub struct Agent {
    fabric: FabricId,
    listener: Listener,
    alias: Option<Listener>,
    host_changes: Option<Changes>,
    epoll: OwnedFd,
    capacity: u32,
    last_process: ProcessId,
    sessions: HashMap<ProcessId, Session>,
    members: Members,
    connections: Connections,
    network: Network,
    subnet: Subnet,
    last_leaver: Option<Pid>,
    multicast: Multicast,
    xrc: Xrc,
    wards: Wards,
}

impl Agent {
    /// Becomes the agent of `fabric`. Gives `ADDRINUSE` if it has one.
    pub fn bind(fabric: FabricId) -> Result<Self, Errno> {
        let listener = Listener::bind(&fabric.socket_name())?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        let seed = nonic_os::random()?;
        // A sandbox may refuse this. The host is then looked at only when a program joins.
        let watch = |changes: &Changes| {
            epoll::add(&epoll, changes, EventData::new_u64(HOST_CHANGES), EventFlags::IN).is_ok()
        };
        let subnet = Subnet::new(Blueprint::default(), fabric.guid()).map_err(|_| Errno::INVAL)?;
        let wards = Wards::new()?;
        epoll::add(&epoll, &*wards.watch, EventData::new_u64(WARDS), EventFlags::IN)?;
        Ok(Self {
            wards,
            host_changes: Changes::watch().ok().filter(watch),
            connections: Connections::new(seed, subnet.layout().clone()),
            subnet,
            alias: None,
            last_leaver: None,
            multicast: Multicast::default(),
            xrc: Xrc::default(),
            network: Network::default(),
            fabric,
            listener,
            epoll,
            capacity: capacity(),
            last_process: ProcessId(seed as u32 >> 2),
            sessions: HashMap::new(),
            members: Members::new((seed >> 32) as u16),
        })
    }

    /// Lets this process have as many descriptors as it may. An agent of its own does so before `bind`.
    pub fn raise_descriptor_limit() {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        _ = setrlimit(Resource::Nofile, limit);
    }

    /// Serves until the fabric has had no process for `idle`.
    pub fn run(mut self, idle: Duration) -> Result<(), Errno> {
        let mut ready = Vec::with_capacity(256);
        let (mut last_round, mut last_busy) = (Instant::now(), Instant::now());
        while last_busy.elapsed() < idle
            || !self.sessions.is_empty()
            || self.network.is_open()
            || !self.wards.is_empty()
            || self.subnet.is_kept_up
        {
            let delayed = self.connections.taps.poll_timeout();
            let timeout = delayed.map_or(ROUND, |due| ROUND.min(due - Instant::now())).try_into().ok();
            rustix::io::retry_on_intr(|| {
                epoll::wait(&self.epoll, spare_capacity(&mut ready), timeout.as_ref())
            })?;
            let is_called = ready.iter().any(|event| !matches!(event.data.u64(), NETWORK | HOST_CHANGES));
            if is_called || !self.sessions.is_empty() || self.subnet.is_kept_up {
                last_busy = Instant::now();
            }
            for event in ready.drain(..) {
                match event.data.u64() {
                    LISTENER => self.accept(self.listener.accept()),
                    ALIAS => self.accept(self.alias.as_ref().map_or(Err(Errno::AGAIN), Listener::accept)),
                    HOST_CHANGES => {
                        self.host_changes.iter().for_each(Changes::clear);
                        self.subnet.follow_host();
                        self.publish_layout();
                    }
                    WARDS => self.wards.attend(),
                    NETWORK => self.receive_packets(),
                    process => self.attend(ProcessId(process as u32)),
                }
            }
            if last_round.elapsed() >= ROUND {
                last_round = Instant::now();
                self.make_round(last_round);
            }
            self.deliver();
        }
        Ok(())
    }

    fn receive_packets(&mut self) {
        let before = self.network.drops()[Discard::BadPKey];
        self.network.receive(&mut self.connections, &self.members, Instant::now());
        self.subnet.count_pkey_violations(self.network.drops()[Discard::BadPKey] - before);
    }

    fn accept(&mut self, accepted: Result<Socket, Errno>) {
        match accepted {
            Ok(socket) if socket.is_same_user() => {
                self.last_process.0 = self.last_process.0.checked_add(1).unwrap_or(1);
                if let Ok(session) = Session::new(socket, self.last_process, &self.epoll) {
                    self.sessions.insert(self.last_process, session);
                }
            }
            // The connection is still waiting, and would wake us again at once.
            Err(Errno::MFILE | Errno::NFILE) => std::thread::sleep(Duration::from_millis(1)),
            _ => {}
        }
    }

    /// Takes one message at a time from each process, so that none can starve the others.
    fn attend(&mut self, process: ProcessId) {
        let Some(session) = self.sessions.get_mut(&process) else { return };
        session.flush();
        while let Some((hint, descriptor)) = session.poll_hint() {
            match hint {
                // It is refused if the RTU has won the race.
                Hint::DataArrived(end) => {
                    _ = self.connections.command((process, end), Command::DataArrived, Instant::now())
                }
                Hint::Reached(mark) => session.reach(mark),
                Hint::Stream => descriptor.into_iter().for_each(|socket| self.wards.take(process, socket)),
            }
        }
        let outcome = match session.calls().receive() {
            Ok((message, carried)) if session.has_greeted() => self.answer(process, &message, carried),
            Ok((message, arena)) => self.greet(process, &message, arena),
            Err(Errno::AGAIN) => Ok(()),
            Err(errno) => Err(errno),
        };
        if outcome.is_err() {
            self.dismiss(process);
        }
    }

    fn greet(&mut self, process: ProcessId, hello: &[u8], arena: Option<OwnedFd>) -> Result<(), Errno> {
        let Hello(theirs) = messages::decode(hello)?;
        let (greeting, notices) = match Versions::OURS.overlap(theirs) {
            None => (Greeting::NoCommonVersion(Versions::OURS), None),
            Some(agreed) => {
                self.receive_guest(process, agreed, messages::decode::<(Hello, _)>(hello)?.1, arena)?
            }
        };
        let session = self.sessions.get(&process).ok_or(Errno::SRCH)?;
        session.calls().send(&messages::encode(&greeting), notices.as_ref().map(AsFd::as_fd))
    }

    fn receive_guest(
        &mut self,
        process: ProcessId,
        agreed: Versions,
        purpose: Purpose,
        arena: Option<OwnedFd>,
    ) -> Result<(Greeting, Option<Socket>), Errno> {
        let Purpose::Join { program, blueprint } = purpose else {
            self.sessions.get_mut(&process).ok_or(Errno::SRCH)?.become_console();
            return Ok((Greeting::AtYourService, None));
        };
        if self.members.len() >= self.capacity as usize {
            return Ok((Greeting::Full { processes: self.capacity }, None));
        }
        if let Err(cause) = self.begin_or_check(blueprint) {
            return Ok((Greeting::Impossible(cause), None));
        }
        let (near, far) = Socket::pair()?;
        self.members.admit(process, arena.ok_or(Errno::MFILE)?)?;
        self.sessions.get_mut(&process).ok_or(Errno::SRCH)?.become_member(
            program,
            near,
            process,
            &self.epoll,
        )?;
        Ok((Greeting::Welcome { agreed, process, layout: self.subnet.layout().as_ref().clone() }, Some(far)))
    }

    fn make_round(&mut self, now: Instant) {
        let silent = self
            .sessions
            .iter()
            .filter(|(_, session)| session.never_greeted(now))
            .map(|(process, _)| *process);
        for process in silent.collect::<Vec<_>>() {
            self.dismiss(process);
        }
        self.dismiss_dead();
        self.members.expire(now);
        self.wards.expire(now);
        self.connections.expire(now);
        self.connections.taps.expire(now);
        self.network.close_if_unused(self.connections.awaits_other_hosts(), now);
    }

    fn dismiss_dead(&mut self) {
        self.members
            .without_pulse()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|process| self.dismiss(process));
    }

    fn dismiss(&mut self, process: ProcessId) {
        let (now, session) = (Instant::now(), self.sessions.remove(&process));
        let Some(vitals) = self.members.vitals(process) else { return };
        self.subnet.keep_counts_of(vitals);
        self.connections.taps.dismiss(process, vitals.unfinished_capture.load(Relaxed), now);
        self.last_leaver = session.and_then(|session| Pid::from_raw(session.pid()?));
        if self.multicast.dismiss(process, self.subnet.layout()) {
            self.members.outdate_groups();
        }
        self.xrc.dismiss(process);
        self.wards.dismiss(process, now);
        self.members.dismiss(process, now);
        self.network.dismiss(process, &self.members, now);
        self.connections.destroy_all(process, now);
    }

    fn deliver(&mut self) {
        self.network.post(&mut self.connections, Instant::now());
        while let Some(peer) = self.network.poll_suspect() {
            self.sessions
                .values_mut()
                .for_each(|session| session.notify(&Notice::Complaint(nonic_wire::blame_nat(peer))));
        }
        while let Some((process, notice)) = self.connections.poll_notice() {
            if let Some(session) = self.sessions.get_mut(&process) {
                session.notify(&notice);
            }
        }
        while let Some(request) = self.network.poll_misdirected() {
            let holder = self.xrc.holder_of(request.target).and_then(|holder| self.sessions.get_mut(&holder));
            holder.into_iter().for_each(|session| session.notify(&Notice::Misdirected(request)));
        }
        while let Some((process, notice)) = self.xrc.poll_notice() {
            self.sessions.get_mut(&process).into_iter().for_each(|session| session.notify_and_mark(&notice));
        }
        while let Some((subnet, notice)) = self.multicast.poll_notice() {
            let subscribers = self.sessions.values_mut().filter(|session| session.is_subscribed);
            subscribers.for_each(|session| session.notify(&Notice::Subnet(subnet, notice)));
        }
    }
}

fn capacity() -> u32 {
    const FOR_EACH_PROCESS: u64 = 3;
    const SPARE: u64 = 32;
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors.saturating_sub(SPARE) / FOR_EACH_PROCESS).min(MAX_PROCESSES) as u32
}
