//! The sockets to one process. The agent never blocks on them, so a stopped process stalls nobody.

use std::os::fd::OwnedFd;
use std::time::Instant;

use nonic_os::Errno;
use nonic_os::socket::Socket;
use nonic_os::uninherited::Uninherited;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::messages::{self, Hint, ProcessId};

const OF_NOTICES: EventFlags = EventFlags::IN.union(EventFlags::OUT).union(EventFlags::ET);

pub struct Session {
    pub calls: Socket,
    pub role: Role,
    pub since: Instant,
}

pub enum Role {
    Stranger,
    Console,
    Member { notices: Socket, is_listening: bool },
}

impl Session {
    pub fn new(calls: Socket, process: ProcessId, epoll: &OwnedFd) -> Result<Self, Errno> {
        epoll::add(epoll, &calls, token(process), EventFlags::IN)?;
        Ok(Self { calls, role: Role::Stranger, since: Instant::now() })
    }

    /// Returns the process's end of the socket for notices.
    pub fn become_member(&mut self, process: ProcessId, epoll: &OwnedFd) -> Result<Socket, Errno> {
        let (notices, far) = Socket::pair()?;
        epoll::add(epoll, &notices, token(process), OF_NOTICES)?;
        epoll::modify(epoll, &self.calls, token(process), EventFlags::IN)?;
        self.role = Role::Member { notices, is_listening: false };
        Ok(far)
    }

    pub fn start_notices(&mut self) {
        if let Role::Member { is_listening, .. } = &mut self.role {
            *is_listening = true;
        }
    }

    pub fn outlet(&self) -> Option<&Socket> {
        self.notices().filter(|_| matches!(self.role, Role::Member { is_listening: true, .. }))
    }

    fn notices(&self) -> Option<&Socket> {
        if let Role::Member { notices, .. } = &self.role { Some(notices) } else { None }
    }

    pub fn poll_hint(&self) -> Option<(Hint, Option<Uninherited>)> {
        let (hint, descriptor) = self.notices()?.receive().ok()?;
        Some((messages::decode(&hint).ok()?, descriptor))
    }

    /// Has `epoll` report the hints that are left.
    pub fn defer_hints(&self, process: ProcessId, epoll: &OwnedFd) {
        _ = self.notices().map(|notices| epoll::modify(epoll, notices, token(process), OF_NOTICES));
    }
}

fn token(process: ProcessId) -> EventData {
    EventData::new_u64(process.0.into())
}
