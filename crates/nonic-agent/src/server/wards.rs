//! Copies of the processes' iWARP sockets.
//!
//! A send completes once its bytes are in the socket. If the process then ended with anything unread,
//! the kernel would reset the connection and drop them, and a child of a bare `clone` would keep the
//! connection open. So the agent holds a copy, and closes it in good order when the process has gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::stream::Stream;
use nonic_os::uninherited::Uninherited;
use nonic_os::watch::{Interest, Watch, Watched};
use rustix::process::{Resource, getrlimit};

use crate::messages::ProcessId;

/// How long a peer has to read what a process left, and to close its own side.
const LINGER: Duration = Duration::from_secs(60);

pub struct Wards {
    pub watch: Arc<Watch>,
    /// By inode, since a process may hand one in twice.
    sockets: HashMap<u64, (Watched<Stream>, Keeper)>,
    /// The other descriptors are for processes.
    most: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeper {
    Process(ProcessId),
    Agent { until: Instant },
}

impl Wards {
    pub fn new() -> Result<Self, Errno> {
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        Ok(Self { watch: Watch::new()?, sockets: HashMap::new(), most })
    }

    /// It is held until both directions have ended.
    pub fn take(&mut self, process: ProcessId, socket: Uninherited) {
        let Ok(inode) = rustix::fs::fstat(&socket).map(|file| file.st_ino) else { return };
        let mut socket = Watched::new(Stream::from(socket));
        if (self.sockets.len() as u64) < self.most
            && !self.sockets.contains_key(&inode)
            && socket.watch(&self.watch, inode, Interest::HUP).is_ok()
        {
            self.sockets.insert(inode, (socket, Keeper::Process(process)));
        }
    }

    pub fn dismiss(&mut self, process: ProcessId, now: Instant) {
        for (token, (socket, keeper)) in &mut self.sockets {
            if *keeper == Keeper::Process(process) {
                socket.socket.finish();
                _ = socket.watch(&self.watch, *token, Interest::IN);
                *keeper = Keeper::Agent { until: now + LINGER };
            }
        }
    }

    pub fn attend(&mut self) {
        for token in self.watch.ready() {
            let goes_on = self.sockets.get(&token).is_some_and(|(socket, keeper)| {
                matches!(keeper, Keeper::Agent { .. })
                    && matches!(socket.socket.receive(&mut [0; 16 << 10]), Ok(1..) | Err(Errno::AGAIN))
            });
            if !goes_on {
                self.sockets.remove(&token);
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.sockets.retain(|_, (_, keeper)| !matches!(keeper, Keeper::Agent { until } if *until <= now));
    }

    pub fn is_empty(&self) -> bool {
        self.sockets.is_empty()
    }
}
