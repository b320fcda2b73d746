//! What a process holds so that it can bring its fabric to a new agent.

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::socket::Socket;
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;

use super::{JoinError, Launch, greet, with_agent};
use crate::FabricId;
use crate::messages::{self, Badge, Hint, ProcessId, Purpose};

/// For so long, another process may yet start the agent that this one cannot.
const GRACE: Duration = Duration::from_secs(2);

pub struct Comeback {
    pub fabric: FabricId,
    pub launch: Launch,
    pub member: (ProcessId, Badge),
    pub worn: Uninherited,
    pub keeper: Uninherited,
    pub arena: OwnedFd,
    pub inbox: Arc<Inbox>,
}

impl Comeback {
    /// Returns the socket for requests.
    pub fn perform(&self) -> Result<Socket, JoinError> {
        let own = self.launch.clone();
        let launch: Launch = Arc::new(move |fabric, waited| {
            own(fabric, waited).or_else(|error| if waited < GRACE { Ok(()) } else { Err(error) })
        });
        self.inbox.spare.lock().take();
        let began = Instant::now();
        let (calls, notices) = loop {
            match with_agent(&self.fabric, &launch, || self.try_once()) {
                // Another thread may have the last descriptor for a moment.
                Err(JoinError::Os(Errno::MFILE)) if began.elapsed() < GRACE => self.inbox.pause(GRACE / 100),
                outcome => break outcome?,
            }
        };
        _ = notices.try_send(&messages::encode(&Hint::Listening), None);
        self.inbox.sockets.lock().push_back(Arc::new(notices));
        Ok(calls)
    }

    fn try_once(&self) -> Result<(Socket, Socket), JoinError> {
        if self.inbox.is_closed.load(SeqCst) {
            return Err(JoinError::Forgotten);
        }
        match greet(&self.fabric, Purpose::Return(self.member.0, self.member.1), Some(self.arena.as_fd())) {
            Ok((calls, _, notices)) => Ok((calls, notices.ok_or(Errno::MFILE)?.into())),
            Err(JoinError::Orphaned) => {
                _ = greet(&self.fabric, Purpose::HandOver, Some(self.keeper.as_fd()));
                Err(JoinError::Orphaned)
            }
            Err(error) => Err(error),
        }
    }
}

/// The sockets that notices come by, one for each agent that may have left any unread.
pub struct Inbox {
    /// It is never empty.
    sockets: Mutex<VecDeque<Arc<Socket>>>,
    /// It keeps a number for the next, should the program use up all the others.
    spare: Mutex<Option<Uninherited>>,
    pub is_closed: AtomicBool,
}

impl Inbox {
    pub fn new(first: Socket) -> Self {
        let sockets = Mutex::new([Arc::new(first)].into());
        let inbox = Self { sockets, spare: Mutex::default(), is_closed: false.into() };
        inbox.keep_spare();
        inbox
    }

    pub fn keep_spare(&self) {
        let mut spare = self.spare.lock();
        *spare = spare.take().or_else(|| Uninherited::copy_of(self.newest()).ok());
    }

    pub fn oldest(&self) -> Arc<Socket> {
        self.sockets.lock()[0].clone()
    }

    pub fn newest(&self) -> Arc<Socket> {
        let sockets = self.sockets.lock();
        sockets[sockets.len() - 1].clone()
    }

    /// Drops the oldest, and returns true, if there is another.
    pub fn turn_to_next(&self) -> bool {
        let mut sockets = self.sockets.lock();
        sockets.len() > 1 && sockets.pop_front().is_some()
    }

    /// It ends early if the inbox is closed.
    pub fn pause(&self, length: Duration) {
        let began = Instant::now();
        while began.elapsed() < length && !self.is_closed.load(SeqCst) {
            std::thread::sleep(length / 50);
        }
    }

    pub fn close(&self, owns_sockets: bool) {
        self.is_closed.store(true, SeqCst);
        self.sockets.lock().iter().filter(|_| owns_sockets).for_each(|socket| socket.shut_down());
    }
}
