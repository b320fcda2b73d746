//! The agent's loop: who connects, what they ask, and when they have gone.

mod connections;
mod group;
mod members;
mod network;
mod ports;
mod session;

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::socket::{Listener, Socket};
use nonic_proto::Lid;
use nonic_proto::cm::Command;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{Resource, getrlimit, setrlimit};

use self::connections::Connections;
use self::members::Members;
use self::network::Network;
use self::session::Session;
use crate::FabricId;
use crate::messages::{
    self, Greeting, Hello, Hint, Notice, PortFacts, ProcessId, Refusal, Reply, Request, Versions,
};

/// The most processes on one fabric, where the agent may have enough descriptors.
const MAX_PROCESSES: u64 = 2048;
const MAX_ADDRESSES: usize = 255;
const PORT_LID: Lid = Lid(1);

/// How often pulses and time-waits are looked at. A socket that closes is seen at once.
const ROUND: Duration = Duration::from_millis(100);

/// What the listening socket is called in `epoll`. The others go by their process's ID.
const LISTENER: u64 = 0;
/// And every UDP socket.
const NETWORK: u64 = u64::MAX;

pub struct Agent {
    fabric: FabricId,
    listener: Listener,
    epoll: OwnedFd,
    capacity: u32,
    last_process: ProcessId,
    sessions: HashMap<ProcessId, Session>,
    members: Members,
    connections: Connections,
    network: Network,
}

impl Agent {
    /// Becomes the agent of `fabric`. Gives `ADDRINUSE` if it has one.
    pub fn bind(fabric: FabricId) -> Result<Self, Errno> {
        let listener = Listener::bind(&fabric.socket_name())?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        let seed = nonic_os::random()?;
        Ok(Self {
            connections: Connections::new(seed, fabric.guid()),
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
        while last_busy.elapsed() < idle || !self.sessions.is_empty() || self.network.is_open() {
            let timeout = ROUND.try_into().ok();
            rustix::io::retry_on_intr(|| {
                epoll::wait(&self.epoll, spare_capacity(&mut ready), timeout.as_ref())
            })?;
            if ready.iter().any(|event| event.data.u64() != NETWORK) || !self.sessions.is_empty() {
                last_busy = Instant::now();
            }
            for event in ready.drain(..) {
                match event.data.u64() {
                    LISTENER => self.accept(),
                    NETWORK => self.network.receive(&mut self.connections, &self.members, Instant::now()),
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

    fn accept(&mut self) {
        match self.listener.accept() {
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
        while let Some(Hint::DataArrived(end)) = session.poll_hint() {
            // It is refused if the RTU has won the race.
            _ = self.connections.command((process, end), Command::DataArrived, Instant::now());
        }
        let outcome = match session.calls().receive() {
            Ok((message, _)) if self.members.contains(process) => self.answer(process, &message),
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
        let session = self.sessions.get_mut(&process).ok_or(Errno::SRCH)?;
        let refusal = match Versions::OURS.overlap(theirs) {
            None => Greeting::NoCommonVersion(Versions::OURS),
            Some(_) if self.members.len() >= self.capacity as usize => {
                Greeting::Full { processes: self.capacity }
            }
            Some(agreed) => {
                let (near, far) = Socket::pair()?;
                self.members.admit(process, arena.ok_or(Errno::MFILE)?)?;
                session.open_notices(near, process, &self.epoll)?;
                let mut addresses = nonic_os::interfaces::addresses();
                addresses.truncate(MAX_ADDRESSES);
                let port = PortFacts { guid: self.fabric.guid(), lid: PORT_LID, addresses };
                let welcome = Greeting::Welcome { agreed, process, port };
                return session.calls().send(&messages::encode(&welcome), Some(far.as_fd()));
            }
        };
        session.calls().send(&messages::encode(&refusal), None)
    }

    fn answer(&mut self, process: ProcessId, request: &[u8]) -> Result<(), Errno> {
        let request = messages::decode(request)?;
        let reply = self.perform(process, Request::clone(&request));
        // A user who has been told that a call is done expects its effects to be on their way.
        self.deliver();
        let descriptor = match (&reply, request) {
            (Ok(Reply::Found { process, .. }), _) => self.members.arena(*process),
            (Ok(_), Request::TakeSocket(address)) => self.network.socket_of(process, address),
            (Ok(_), Request::TakeKeeper) => self.network.keeper(),
            _ => None,
        };
        self.sessions.get(&process).ok_or(Errno::SRCH)?.calls().send(&messages::encode(&reply), descriptor)
    }

    fn perform(&mut self, process: ProcessId, request: Request) -> Result<Reply, Refusal> {
        let (now, connections) = (Instant::now(), &mut self.connections);
        match request {
            Request::TakeSlot { is_needed } => self
                .members
                .take_slot(process, is_needed, |owners| self.network.steer(owners))
                .map(Reply::Slot),
            Request::TakeSocket(address) => {
                self.network.admit(process, address, &self.epoll).map(|()| Reply::Done)
            }
            Request::TakeKeeper => Ok(Reply::Done),
            Request::CountDrops => Ok(Reply::Drops(self.network.drops())),
            Request::FindSlot(slot) => self.members.describe(self.members.owner(slot)?),
            Request::FindProcess(other) => self.members.describe(other),
            Request::Bind { end, binding } => {
                connections.bind((process, end), binding).map(|port| Reply::Bound { port })
            }
            Request::Listen { end, transport, one_family, has_ip_header } => {
                connections.listen((process, end), transport, one_family, has_ip_header).map(|()| Reply::Done)
            }
            Request::Connect { end, path, offer } => {
                connections.connect((process, end), path, offer, now).map(Reply::Phase)
            }
            Request::Command { end, command } => {
                connections.command((process, end), command, now).map(Reply::Phase)
            }
            Request::Destroy { end } => Ok(Reply::Phase(connections.destroy((process, end), now))),
        }
    }

    fn make_round(&mut self, now: Instant) {
        let silent = self
            .sessions
            .iter()
            .filter(|(_, session)| session.never_greeted(now))
            .map(|(process, _)| *process);
        for process in silent.chain(self.members.without_pulse()).collect::<Vec<_>>() {
            self.dismiss(process);
        }
        self.members.expire(now);
        self.connections.expire(now);
        self.network.close_if_unused(self.connections.awaits_other_hosts(), now);
    }

    fn dismiss(&mut self, process: ProcessId) {
        let now = Instant::now();
        self.sessions.remove(&process);
        self.members.dismiss(process, now);
        self.network.dismiss(process, &self.members, now);
        self.connections.destroy_all(process, now);
    }

    fn deliver(&mut self) {
        self.network.post(&mut self.connections);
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
    }
}

fn capacity() -> u32 {
    const FOR_EACH_PROCESS: u64 = 3;
    const SPARE: u64 = 32;
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (descriptors.saturating_sub(SPARE) / FOR_EACH_PROCESS).min(MAX_PROCESSES) as u32
}
