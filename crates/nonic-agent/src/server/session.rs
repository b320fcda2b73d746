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

pub struct Session {
    calls: Socket,
    notices: Option<Socket>,
    /// Bounded by the limit on a process's connection manager IDs, each of which has few events.
    unsent: VecDeque<Vec<u8>>,
    connected: Instant,
}

impl Session {
    pub fn new(calls: Socket, process: ProcessId, epoll: &OwnedFd) -> Result<Self, Errno> {
        epoll::add(epoll, &calls, EventData::new_u64(process.0.into()), EventFlags::IN)?;
        Ok(Self { calls, notices: None, unsent: VecDeque::new(), connected: Instant::now() })
    }

    pub fn open_notices(
        &mut self,
        notices: Socket,
        process: ProcessId,
        epoll: &OwnedFd,
    ) -> Result<(), Errno> {
        epoll::add(
            epoll,
            &notices,
            EventData::new_u64(process.0.into()),
            EventFlags::IN | EventFlags::OUT | EventFlags::ET,
        )?;
        self.notices = Some(notices);
        Ok(())
    }

    pub fn calls(&self) -> &Socket {
        &self.calls
    }

    pub fn never_greeted(&self, now: Instant) -> bool {
        self.notices.is_none() && now > self.connected + HELLO_LIMIT
    }

    pub fn poll_hint(&self) -> Option<Hint> {
        self.notices.as_ref()?.receive().and_then(|(hint, _)| messages::decode(&hint)).ok()
    }

    pub fn notify(&mut self, notice: &Notice) {
        self.unsent.push_back(messages::encode(notice));
        self.flush();
    }

    pub fn flush(&mut self) {
        while let (Some(socket), Some(notice)) = (&self.notices, self.unsent.front())
            && socket.send(notice, None).is_ok()
        {
            self.unsent.pop_front();
        }
    }
}
