//! Who may connect and join, who comes back after an agent's death, and who has gone.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::socket::Socket;
use nonic_os::uninherited::Uninherited;
use rustix::process::{Pid, Resource, getrlimit};

use super::Server;
use super::session::{Role, Session};
use crate::Blueprint;
use crate::messages::{self, Badge, Greeting, Hello, ProcessId, Purpose, Versions};

/// The most processes on one fabric, where the agent may have enough descriptors.
const MOST_PROCESSES: u64 = 2048;
/// The most connections that are not a member's. Past them, the oldest is closed.
const MOST_VISITORS: u64 = 256;

/// A process that is dropped for being slower than this simply connects again.
const HELLO_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub struct Capacity {
    processes: u32,
    visitors: usize,
}

impl Capacity {
    pub fn of_this_process() -> Self {
        const FOR_EACH_PROCESS: u64 = 3;
        const SPARE: u64 = 40;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let visitors = (descriptors / 16).clamp(1, MOST_VISITORS);
        let processes = (descriptors.saturating_sub(SPARE + visitors) / FOR_EACH_PROCESS).min(MOST_PROCESSES);
        Self { processes: processes as u32, visitors: visitors as usize }
    }
}

impl Server {
    pub(super) fn accept(&mut self, accepted: Result<Socket, Errno>) {
        match accepted {
            Ok(socket) if socket.is_same_user() => {
                self.make_room_for_visitor();
                let process = self.members.new_id();
                if let Ok(session) = Session::new(socket, process, &self.epoll) {
                    self.sessions.insert(process, session);
                    self.visitors.push_back(process);
                }
            }
            // The connection is still waiting, and would wake us again at once.
            Err(Errno::MFILE | Errno::NFILE) => std::thread::sleep(Duration::from_millis(1)),
            _ => {}
        }
    }

    fn make_room_for_visitor(&mut self) {
        if self.visitors.len() >= self.capacity.visitors {
            let is_stranger = |visitor: &&ProcessId| {
                self.sessions.get(visitor).is_some_and(|session| matches!(session.role, Role::Stranger))
            };
            // A stranger connects again, where a console fails. So consoles go only if they hold most places.
            let has_many_strangers =
                2 * self.visitors.iter().filter(is_stranger).count() > self.visitors.len();
            let oldest = self.visitors.iter().find(|visitor| is_stranger(visitor) == has_many_strangers);
            oldest.copied().into_iter().for_each(|visitor| self.hang_up(visitor));
        }
    }

    pub(super) fn greet(
        &mut self,
        visitor: ProcessId,
        hello: &[u8],
        arena: Option<Uninherited>,
    ) -> Result<(), Errno> {
        let Hello(theirs) = messages::decode(hello)?;
        let Some(agreed) = Versions::OURS.overlap(theirs) else {
            return self.say(visitor, &Greeting::NoCommonVersion(Versions::OURS), None);
        };
        match messages::decode::<(Hello, _)>(hello)?.1 {
            Purpose::Join { program, blueprint, badge } => {
                self.enrol(visitor, agreed, (program, badge), blueprint, arena.ok_or(Errno::MFILE)?)
            }
            Purpose::Return(process, badge) if self.members.is_known(process, badge) => {
                self.take_back(visitor, process, arena.ok_or(Errno::MFILE)?)
            }
            Purpose::Return(..) => self.say(visitor, &Greeting::Forgotten, None),
            Purpose::Manage | Purpose::HandOver => {
                self.sessions.get_mut(&visitor).ok_or(Errno::SRCH)?.role = Role::Console;
                self.say(visitor, &Greeting::AtYourService, None)
            }
        }
    }

    fn enrol(
        &mut self,
        process: ProcessId,
        agreed: Versions,
        (program, badge): (String, Badge),
        blueprint: Blueprint,
        arena: Uninherited,
    ) -> Result<(), Errno> {
        if self.members.len() >= self.capacity.processes as usize {
            return self.say(process, &Greeting::Full { processes: self.capacity.processes }, None);
        }
        if let Err(cause) = self.begin_or_check(blueprint) {
            return self.say(process, &Greeting::Impossible(cause), None);
        }
        let session = self.sessions.get_mut(&process).ok_or(Errno::SRCH)?;
        let notices = session.become_member(process, &self.epoll)?;
        session.start_notices();
        self.members.admit(process, &program, badge, session.calls.peer_pid(), arena)?;
        self.visitors.retain(|visitor| *visitor != process);
        let (layout, fabric) = (self.subnet.layout().as_ref().clone(), self.fabric.as_str().into());
        self.say(process, &Greeting::Welcome { agreed, process, layout, fabric }, Some(notices))
    }

    fn take_back(&mut self, visitor: ProcessId, process: ProcessId, arena: Uninherited) -> Result<(), Errno> {
        self.visitors.retain(|other| *other != visitor);
        let mut session = self.sessions.remove(&visitor).ok_or(Errno::SRCH)?;
        let notices = session.become_member(process, &self.epoll)?;
        self.members.take_back(process, session.calls.peer_pid(), arena)?;
        self.sessions.insert(process, session);
        self.say(process, &Greeting::WelcomeBack, Some(notices))
    }

    fn say(&mut self, process: ProcessId, greeting: &Greeting, notices: Option<Socket>) -> Result<(), Errno> {
        self.deliver();
        let session = self.sessions.get(&process).ok_or(Errno::SRCH)?;
        session.calls.send(&messages::encode(greeting), notices.as_ref().map(AsFd::as_fd))
    }

    pub(super) fn drop_silent_strangers(&mut self, now: Instant) {
        let is_silent = |visitor: &ProcessId| {
            let stranger =
                self.sessions.get(visitor).filter(|session| matches!(session.role, Role::Stranger));
            stranger.is_some_and(|session| now > session.since + HELLO_LIMIT)
        };
        let silent: Vec<_> = self.visitors.iter().copied().filter(is_silent).collect();
        silent.into_iter().for_each(|visitor| self.hang_up(visitor));
    }

    /// A member that is still alive keeps all that it has, and may come back.
    pub(super) fn hang_up(&mut self, process: ProcessId) {
        self.visitors.retain(|visitor| *visitor != process);
        self.sessions.remove(&process);
        if self.members.has_gone(process, false) {
            self.dismiss(process);
        }
    }

    pub(super) fn dismiss_dead(&mut self) {
        let has_gone =
            |process: &ProcessId| self.members.has_gone(*process, self.sessions.contains_key(process));
        let dead: Vec<_> = self.members.ids().filter(has_gone).collect();
        dead.into_iter().for_each(|process| self.dismiss(process));
    }

    fn dismiss(&mut self, process: ProcessId) {
        // It may have entrusted a socket just before it ended.
        self.take_hints(process);
        self.sessions.remove(&process);
        let (now, vitals) = (Instant::now(), self.members.vitals(process));
        vitals.into_iter().for_each(|vitals| self.subnet.keep_counts_of(vitals));
        let unfinished = vitals.map_or(0, |vitals| vitals.unfinished_capture.load(Relaxed));
        self.connections.taps.dismiss(process, unfinished, now);
        self.last_leaver = self.members.pid(process).and_then(Pid::from_raw);
        if self.multicast.dismiss(process, self.subnet.layout()) {
            self.members.outdate_groups();
        }
        self.xrc.dismiss(process);
        self.wards.dismiss(process, now);
        self.members.dismiss(process, now);
        self.network.dismiss(process, &self.members, now);
        self.connections.destroy_all(process, now);
        self.mail.dismiss(process);
    }
}
