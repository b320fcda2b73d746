//! The agent's loop. Nothing leaves it before the ledger has what led to it, so it may be killed at any moment.

mod admission;
mod connections;
mod estate;
mod faulting;
mod group;
mod mail;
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

use std::collections::{HashMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nonic_os::interfaces::Changes;
use nonic_os::socket::Listener;
use nonic_os::watch::await_events;
use nonic_os::{Errno, standard_streams};
use nonic_proto::cm::Command;
use nonic_proto::transport::Discard;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{Pid, Resource, getrlimit, setrlimit};

use self::admission::Capacity;
use self::connections::Connections;
use self::estate::{Batch, Clerk, Estate, KeptValue, Records};
use self::mail::Mail;
use self::members::Members;
use self::multicast::Multicast;
pub use self::multicast::{MOST_ATTACHED, MOST_GROUPS};
use self::network::Network;
use self::session::{Role, Session};
use self::subnet::Subnet;
use self::wards::Wards;
use self::xrc::Xrc;
use crate::messages::{Hint, Notice, ProcessId};
use crate::{Blueprint, FabricId};

/// How often pulses and time-waits are looked at. A socket that closes is seen at once.
const ROUND: Duration = Duration::from_millis(100);

/// More than a socket holds, so that a request never overtakes a hint.
const HINTS_AT_ONCE: usize = 512;

/// What the listening socket is called in `epoll`. The others go by their process's ID.
const LISTENER: u64 = 0;
/// And every UDP socket.
const NETWORK: u64 = u64::MAX;
const ALIAS: u64 = NETWORK - 1;
const HOST_CHANGES: u64 = NETWORK - 2;
const WARDS: u64 = NETWORK - 3;

pub struct Agent {
    fabric: FabricId,
    listener: Listener,
}

impl Agent {
    /// Becomes the agent of `fabric`. Gives `ADDRINUSE` if it has one.
    pub fn bind(fabric: FabricId) -> Result<Self, Errno> {
        Ok(Self { listener: Listener::bind(&fabric.socket_name())?, fabric })
    }

    /// All that a process of its own does. It ends at once if another is serving `fabric`.
    pub fn serve_as_process(fabric: FabricId) -> Result<(), Errno> {
        /// Long enough that the programs of a script share one agent.
        const IDLE: Duration = Duration::from_secs(5);
        Self::raise_descriptor_limit();
        match Self::bind(fabric) {
            Err(Errno::ADDRINUSE) => Ok(()),
            bound => bound?.run(IDLE),
        }
    }

    /// Lets this process have as many descriptors as it may.
    pub fn raise_descriptor_limit() {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        _ = setrlimit(Resource::Nofile, limit);
    }

    /// Takes over from an agent that was killed, if any. Then serves until the fabric has had no process for `idle`.
    pub fn run(self, idle: Duration) -> Result<(), Errno> {
        let Some((estate, records)) = Estate::obtain(&self.fabric, &self.listener, idle)? else {
            return Ok(());
        };
        let mut server = Server::new(self, estate)?;
        if !records.is_empty() {
            server.resume(records)?;
        }
        server.serve(idle).inspect(|()| server.estate.wind_up())
    }
}

struct Server {
    fabric: FabricId,
    listener: Listener,
    alias: Option<Listener>,
    host_changes: Option<Changes>,
    epoll: OwnedFd,
    capacity: Capacity,
    estate: Estate,
    sessions: HashMap<ProcessId, Session>,
    /// Those whose session is not a member's, oldest first.
    visitors: VecDeque<ProcessId>,
    members: Members,
    mail: Mail,
    connections: Connections,
    network: Network,
    subnet: KeptValue<Subnet>,
    last_leaver: Option<Pid>,
    multicast: Multicast,
    xrc: Xrc,
    wards: Wards,
}

impl Server {
    fn new(Agent { fabric, listener }: Agent, estate: Estate) -> Result<Self, Errno> {
        let epoll = standard_streams::above(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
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
            subnet: subnet.into(),
            alias: None,
            last_leaver: None,
            multicast: Multicast::default(),
            xrc: Xrc::default(),
            network: Network::default(),
            fabric,
            listener,
            epoll,
            capacity: Capacity::of_this_process(),
            estate,
            sessions: HashMap::new(),
            visitors: VecDeque::new(),
            members: Members::new(seed),
            mail: Mail::default(),
        })
    }

    /// Everything that the ledger has. Its order and form are part of the version.
    fn show(&mut self, clerk: &mut Clerk) {
        clerk.see_one(&mut self.subnet);
        self.members.show(clerk);
        self.mail.show(clerk);
        self.connections.show(clerk);
        self.network.show(clerk);
        self.multicast.show(clerk);
        self.xrc.show(clerk);
    }

    fn resume(&mut self, records: Records) -> Result<(), Errno> {
        Clerk::load(&records, |clerk| self.show(clerk))?;
        let now = Instant::now();
        self.members.resume();
        self.mail.resume();
        self.connections.resume(self.subnet.layout().clone(), now);
        self.network.resume(&self.estate.harbour, &self.epoll, self.members.owners(), now)?;
        self.multicast.resume();
        self.xrc.resume();
        self.members.ids().for_each(|process| self.mail.notify_and_mark(process, Notice::Resumed));
        self.dismiss_dead();
        self.alias = self.listen_by_alias();
        self.follow_host();
        Ok(())
    }

    fn serve(&mut self, idle: Duration) -> Result<(), Errno> {
        let mut room = [MaybeUninit::uninit(); 256];
        let (mut last_round, mut last_busy) = (Instant::now(), Instant::now());
        loop {
            let delayed = self.connections.taps.poll_timeout();
            let timeout = delayed.map_or(ROUND, |due| ROUND.min(due - Instant::now()));
            let ready = match await_events(&self.epoll, &mut room, Some(timeout)) {
                Err(Errno::INTR) => continue,
                waited => waited?,
            };
            if self.is_busy() || ready.iter().any(|event| !matches!(event.data.u64(), NETWORK | HOST_CHANGES))
            {
                last_busy = Instant::now();
            }
            for event in ready {
                match event.data.u64() {
                    LISTENER => self.accept(self.listener.accept()),
                    ALIAS => self.accept(self.alias.as_ref().map_or(Err(Errno::AGAIN), Listener::accept)),
                    HOST_CHANGES => {
                        self.host_changes.iter().for_each(Changes::clear);
                        self.follow_host();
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
            let has_work = self.is_busy() || self.network.is_open() || !self.wards.is_empty();
            if !has_work && last_busy.elapsed() >= idle {
                return Ok(());
            }
        }
    }

    fn is_busy(&self) -> bool {
        !self.sessions.is_empty() || self.is_occupied()
    }

    fn follow_host(&mut self) {
        self.subnet.follow_host();
        self.publish_layout();
    }

    fn receive_packets(&mut self) {
        let before = self.network.drops()[Discard::BadPKey];
        self.network.receive(&mut self.connections, &self.members, Instant::now());
        if let violations @ 1.. = self.network.drops()[Discard::BadPKey] - before {
            self.subnet.count_pkey_violations(violations);
        }
    }

    /// Takes one request at a time from each process, so that none can starve the others.
    fn attend(&mut self, process: ProcessId) {
        self.mail.try_again(process);
        self.take_hints(process);
        let Some(session) = self.sessions.get(&process) else { return };
        let outcome = match session.calls.receive() {
            Ok((message, arena)) if matches!(session.role, Role::Stranger) => {
                self.greet(process, &message, arena)
            }
            Ok((message, carried)) => self.answer(process, &message, carried),
            Err(Errno::AGAIN) => Ok(()),
            Err(errno) => Err(errno),
        };
        if outcome.is_err() {
            self.hang_up(process);
        }
    }

    fn take_hints(&mut self, process: ProcessId) {
        let Some(session) = self.sessions.get_mut(&process) else { return };
        for _ in 0..HINTS_AT_ONCE {
            let Some((hint, descriptor)) = session.poll_hint() else { return };
            match hint {
                // It is refused if the RTU has won the race.
                Hint::DataArrived(end) => {
                    _ = self.connections.command((process, end), Command::DataArrived, Instant::now())
                }
                Hint::Listening => session.start_notices(),
                Hint::Reached(mark) => self.mail.reach(process, mark),
                Hint::Stream => descriptor.into_iter().for_each(|socket| self.wards.take(process, socket)),
            }
        }
        session.defer_hints(process, &self.epoll);
    }

    fn make_round(&mut self, now: Instant) {
        self.drop_silent_strangers(now);
        self.dismiss_dead();
        self.members.expire(now);
        self.wards.expire(now);
        self.connections.expire(now);
        self.connections.taps.expire(now);
        self.network.close_if_unused(&self.estate.harbour, self.connections.awaits_other_hosts(), now);
    }

    fn deliver(&mut self) {
        let now = Instant::now();
        let letters = self.connections.take_letters(now);
        self.gather_notices();
        let mut batch = Batch::default();
        Clerk::save(&mut batch, |clerk| self.show(clerk));
        self.estate.ledger.commit(&batch);
        self.network.post(letters, &self.connections);
        self.mail.flush(|process| self.sessions.get(&process)?.outlet());
    }

    fn gather_notices(&mut self) {
        while let Some(peer) = self.network.poll_suspect() {
            let complaint = Notice::Complaint(nonic_wire::blame_nat(peer));
            self.members.ids().for_each(|process| self.mail.notify(process, complaint.clone()));
        }
        while let Some((process, notice)) = self.connections.poll_notice() {
            if self.members.contains(process) {
                self.mail.notify(process, notice);
            }
        }
        while let Some(request) = self.network.poll_misdirected() {
            let holder = self.xrc.holder_of(request.target);
            holder.into_iter().for_each(|holder| self.mail.notify(holder, Notice::Misdirected(request)));
        }
        while let Some((process, notice)) = self.xrc.poll_notice() {
            if self.members.contains(process) {
                self.mail.notify_and_mark(process, notice);
            }
        }
        while let Some((subnet, notice)) = self.multicast.poll_notice() {
            let subscribers = self.members.subscribers();
            subscribers.for_each(|process| self.mail.notify(process, Notice::Subnet(subnet, notice)));
        }
    }
}
