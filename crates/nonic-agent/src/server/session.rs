//! The sockets to one process. The agent never blocks on them, so a stopped process stalls nobody.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::socket::Socket;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::messages::{self, Hint, Notice, ProcessId};

/// A process that is dropped for being slower than this simply connects again.
const HELLO_LIMIT: Duration = Duration::from_secs(10);

/// A process that takes longer than this to act on a change is stopped, and is not waited for.
const LAG_LIMIT: Duration = Duration::from_secs(1);

/// A process that is this far behind gets only the latest layout, and misses notices that it can do without.
const LONG_BACKLOG: usize = 256;

pub struct Session {
    calls: Socket,
    role: Role,
    /// With whether each is a layout. The rest are bounded by the limits on a process's objects.
    unsent: VecDeque<(Vec<u8>, bool)>,
    marks_sent: u64,
    /// When the last mark was sent, until the process has reached it.
    lags_since: Option<Instant>,
    pub is_subscribed: bool,
}

enum Role {
    Stranger { since: Instant },
    Console,
    Member { name: String, notices: Socket },
}

impl Session {
    pub fn new(calls: Socket, process: ProcessId, epoll: &OwnedFd) -> Result<Self, Errno> {
        epoll::add(epoll, &calls, EventData::new_u64(process.0.into()), EventFlags::IN)?;
        let role = Role::Stranger { since: Instant::now() };
        Ok(Self {
            calls,
            role,
            unsent: VecDeque::new(),
            marks_sent: 0,
            lags_since: None,
            is_subscribed: false,
        })
    }

    pub fn become_console(&mut self) {
        self.role = Role::Console;
    }

    pub fn become_member(
        &mut self,
        name: String,
        notices: Socket,
        process: ProcessId,
        epoll: &OwnedFd,
    ) -> Result<(), Errno> {
        let flags = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(epoll, &notices, EventData::new_u64(process.0.into()), flags)?;
        self.role = Role::Member { name, notices };
        Ok(())
    }

    pub fn calls(&self) -> &Socket {
        &self.calls
    }

    /// None if the process is outside the agent's PID namespace.
    pub fn pid(&self) -> Option<i32> {
        self.calls.peer_pid()
    }

    pub fn program_name(&self) -> Option<&str> {
        if let Role::Member { name, .. } = &self.role { Some(name) } else { None }
    }

    pub fn has_greeted(&self) -> bool {
        !matches!(self.role, Role::Stranger { .. })
    }

    pub fn never_greeted(&self, now: Instant) -> bool {
        matches!(self.role, Role::Stranger { since } if now > since + HELLO_LIMIT)
    }

    pub fn poll_hint(&self) -> Option<(Hint, Option<OwnedFd>)> {
        let (hint, descriptor) = self.notices()?.receive().ok()?;
        Some((messages::decode(&hint).ok()?, descriptor))
    }

    pub fn notify(&mut self, notice: &Notice) {
        let is_layout = matches!(notice, Notice::Layout(_));
        let is_dispensable = matches!(notice, Notice::Mark(_) | Notice::Subnet(..) | Notice::Misdirected(_));
        let is_far_behind = self.unsent.len() >= LONG_BACKLOG;
        if is_far_behind && is_layout {
            self.unsent.retain(|(_, is_layout)| !is_layout);
        }
        if self.notices().is_some() && !(is_far_behind && is_dispensable) {
            self.unsent.push_back((messages::encode(notice), is_layout));
            self.flush();
        }
    }

    /// The process lags until it has acted on this.
    pub fn notify_and_mark(&mut self, notice: &Notice) {
        self.marks_sent += 1;
        self.lags_since = self.notices().map(|_| Instant::now());
        self.notify(notice);
        self.notify(&Notice::Mark(self.marks_sent));
    }

    pub fn reach(&mut self, mark: u64) {
        self.lags_since.take_if(|_| mark == self.marks_sent);
    }

    pub fn is_lagging(&self, now: Instant) -> bool {
        self.lags_since.is_some_and(|since| now < since + LAG_LIMIT)
    }

    pub fn flush(&mut self) {
        while let (Some(socket), Some((notice, _))) = (self.notices(), self.unsent.front())
            && socket.send(notice, None).is_ok()
        {
            self.unsent.pop_front();
        }
    }

    fn notices(&self) -> Option<&Socket> {
        if let Role::Member { notices, .. } = &self.role { Some(notices) } else { None }
    }
}
