//! A process's connection to its agent.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::cancel::NoCancel;
use nonic_os::socket::Socket;
use nonic_os::sync::Mutex;
use nonic_proto::subnet::{Impossible, Layout};

use crate::messages::{
    self, Greeting, Hello, Hint, Notice, Order, ProcessId, Purpose, Refusal, Reply, Request, Versions,
};
use crate::{Blueprint, FabricId};

/// How long a new agent may take to listen, on a machine that is badly overloaded.
const START_LIMIT: Duration = Duration::from_secs(20);

/// An agent that is started just as the last one exits finds the address taken, and gives up.
const START_AGAIN: Duration = Duration::from_secs(1);

/// Changes that never stop coming must not hold a caller for ever.
const SETTLE_LIMIT: Duration = Duration::from_secs(2);

/// The socket on which the agent answers requests.
pub struct Calls(Mutex<Socket>);

pub struct Client {
    calls: Calls,
    hints: Arc<Socket>,
}

impl std::ops::Deref for Client {
    type Target = Calls;

    fn deref(&self) -> &Calls {
        &self.calls
    }
}

pub struct Notices(Arc<Socket>);

pub struct Joined {
    pub client: Client,
    pub notices: Notices,
    pub process: ProcessId,
    pub layout: Layout,
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("the fabric has no agent, and NONIC_AGENT is not set: start the program with `nonic run`")]
    NoAgent,
    #[error("cannot run {0:?} as the fabric's agent: {1}")]
    CannotStart(PathBuf, Errno),
    #[error("the fabric's agent did not answer within {} s", START_LIMIT.as_secs())]
    NoAnswer,
    #[error("another user holds the fabric's socket: choose another name with --fabric")]
    OtherUser,
    #[error(
        "the fabric's agent speaks versions {} to {} and this nonic speaks {} to {}: \
         let the other programs end, or choose another name with --fabric",
        .0.lowest, .0.highest, Versions::OURS.lowest, Versions::OURS.highest
    )]
    NoCommonVersion(Versions),
    #[error("the fabric is full, with {0} processes")]
    Full(u32),
    #[error("{}", .0.0)]
    Impossible(Impossible),
    #[error("cannot reach the fabric's agent: {0}")]
    Os(#[from] Errno),
}

impl JoinError {
    pub fn errno(&self) -> Errno {
        match self {
            Self::NoAgent | Self::CannotStart(..) => Errno::NODEV,
            Self::NoAnswer => Errno::TIMEDOUT,
            Self::OtherUser => Errno::ACCESS,
            Self::NoCommonVersion(_) => Errno::PROTONOSUPPORT,
            Self::Full(_) => Errno::NOMEM,
            Self::Impossible(_) => Errno::INVAL,
            Self::Os(errno) => *errno,
        }
    }
}

impl Client {
    /// Joins `fabric` with the shared memory `arena`, whose pulse must be beating. If the fabric
    /// has no agent, `executable` is run as one.
    pub fn join(
        fabric: &FabricId,
        blueprint: &Blueprint,
        arena: BorrowedFd,
        executable: Option<&Path>,
    ) -> Result<Joined, JoinError> {
        let purpose = || Purpose::Join { program: program_name(), blueprint: blueprint.clone() };
        let (calls, Greeting::Welcome { process, layout, .. }, notices) =
            with_agent(fabric, executable, || greet(fabric, purpose(), Some(arena)))?
        else {
            return Err(Errno::PROTO.into());
        };
        let notices = Notices(Arc::new(notices.ok_or(Errno::MFILE)?.into()));
        Ok(Joined { client: Self { calls, hints: notices.0.clone() }, notices, process, layout })
    }

    pub fn hint(&self, hint: &Hint) {
        _ = self.hints.try_send(&messages::encode(hint), None);
    }

    /// Has the agent close an iWARP socket in good order, should this process end first.
    pub fn entrust(&self, socket: BorrowedFd) {
        _ = self.hints.try_send(&messages::encode(&Hint::Stream), Some(socket));
    }

    pub fn leave(&self) {
        self.calls.0.lock().shut_down();
    }
}

/// The last part of `argv[0]`. The kernel's name for a process keeps only 15 bytes of it.
pub fn program_name() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().chars().take(48).collect()
}

/// Repeats `attempt` until it meets an agent, and runs `executable` as one if there is none.
pub(crate) fn with_agent<T>(
    fabric: &FabricId,
    executable: Option<&Path>,
    attempt: impl Fn() -> Result<T, JoinError>,
) -> Result<T, JoinError> {
    let began = Instant::now();
    let mut started: Option<Instant> = None;
    while began.elapsed() < START_LIMIT {
        match attempt() {
            Err(JoinError::Os(Errno::CONNREFUSED)) if started.is_none_or(|at| at.elapsed() > START_AGAIN) => {
                let executable = executable.ok_or(JoinError::NoAgent)?;
                nonic_os::spawn::orphan(executable, &["agent", "--", fabric.as_str()])
                    .map_err(|errno| JoinError::CannotStart(executable.into(), errno))?;
                started = Some(Instant::now());
            }
            // The agent is still starting, or was exiting as we came.
            Err(JoinError::Os(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE)) => {
                std::thread::sleep(Duration::from_micros(300) + began.elapsed() / 8);
            }
            outcome => return outcome,
        }
    }
    Err(JoinError::NoAnswer)
}

pub(crate) fn greet(
    fabric: &FabricId,
    purpose: Purpose,
    arena: Option<BorrowedFd>,
) -> Result<(Calls, Greeting, Option<OwnedFd>), JoinError> {
    let by_alias = fabric.alias_socket_name().and_then(|name| Socket::connect(&name).ok());
    let calls = by_alias.map_or_else(|| Socket::connect(&fabric.socket_name()), Ok)?;
    if !calls.is_same_user() {
        return Err(JoinError::OtherUser);
    }
    calls.send(&messages::encode(&(Hello(Versions::OURS), purpose)), arena)?;
    if !nonic_os::await_readable(&calls, START_LIMIT) {
        return Err(JoinError::NoAnswer);
    }
    let (greeting, descriptor) = calls.receive()?;
    match messages::decode(&greeting)? {
        Greeting::NoCommonVersion(theirs) => Err(JoinError::NoCommonVersion(theirs)),
        Greeting::Full { processes } => Err(JoinError::Full(processes)),
        Greeting::Impossible(cause) => Err(JoinError::Impossible(cause)),
        greeting => Ok((Calls(Mutex::new(calls)), greeting, descriptor)),
    }
}

impl Calls {
    pub fn call(&self, request: &Request) -> Result<Reply, Refusal> {
        self.call_for_descriptor(request).map(|(reply, _)| reply)
    }

    pub fn call_for_descriptor(&self, request: &Request) -> Result<(Reply, Option<OwnedFd>), Refusal> {
        self.call_with(request, None)
    }

    pub fn call_with(
        &self,
        request: &Request,
        descriptor: Option<BorrowedFd>,
    ) -> Result<(Reply, Option<OwnedFd>), Refusal> {
        let _no_cancel = NoCancel::begin();
        let exchange = || -> Result<(Result<Reply, Refusal>, _), Errno> {
            let socket = self.0.lock();
            socket.send(&messages::encode(request), descriptor)?;
            let (reply, descriptor) = socket.receive()?;
            Ok((messages::decode(&reply)?, descriptor))
        };
        let (reply, descriptor) = exchange().map_err(|_| Refusal::AgentLost)?;
        Ok((reply?, descriptor))
    }

    pub fn order(&self, order: Order) -> Result<Reply, Refusal> {
        self.call(&Request::Manage(order))
    }

    /// Returns once every process that is running has acted on the changes made so far.
    pub fn settle(&self) {
        let (_no_cancel, began) = (NoCancel::begin(), Instant::now());
        while began.elapsed() < SETTLE_LIMIT
            && matches!(self.order(Order::CountLagging), Ok(Reply::Count(1..)))
        {
            std::thread::sleep(Duration::from_micros(50) + began.elapsed() / 8);
        }
    }
}

impl Notices {
    /// Waits for the next notice. There is none once the agent has gone or `stop` was called.
    pub fn next(&self) -> Option<Notice> {
        self.0.receive().and_then(|(notice, _)| messages::decode(&notice)).ok()
    }

    pub fn stop(&self) {
        self.0.shut_down();
    }
}
