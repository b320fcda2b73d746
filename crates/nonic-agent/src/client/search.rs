//! Finding a fabric's agent, and starting one if there is none.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_os::socket::Socket;
use nonic_os::uninherited::Uninherited;
use nonic_os::{Errno, claim};
use nonic_proto::subnet::Impossible;

use crate::FabricId;
use crate::messages::{self, Greeting, Hello, Purpose, Versions};

/// How long a new agent may take to answer, on a machine that is badly overloaded.
const START_LIMIT: Duration = Duration::from_secs(20);

/// A new agent may be killed, or find the address still taken and give up. So another is started, ever
/// less often.
const START_AGAIN: Duration = Duration::from_millis(50);

/// After this, a process starts an agent even if it is another's turn.
const TURN_LIMIT: Duration = Duration::from_secs(1);

/// No agent has its name for this long without taking calls, or waits this long for a program that is running.
const STALL_LIMIT: Duration = Duration::from_secs(5);

/// A process that takes longer over one attempt was stopped, which is not held against the agent.
const LONGEST_PASS: Duration = Duration::from_secs(1);

/// Starts an agent for a fabric. It is told how long the search has lasted.
pub type Launch = Arc<dyn Fn(&FabricId, Duration) -> Result<(), JoinError> + Send + Sync>;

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
        "something that takes no calls holds the fabric's socket (`ss -xap` shows what): choose another \
         name with --fabric"
    )]
    Held,
    #[error(
        "the fabric's agent was killed, and none of its programs has handed over to a new one: continue or \
         end those that are stopped. If none is left, something else holds its name (`ss -xap` shows what): \
         choose another with --fabric"
    )]
    Orphaned,
    #[error("the fabric's agent does not know this process")]
    Forgotten,
    #[error(
        "the program has closed descriptors that belong to its open device: close descriptors before \
         opening the device, or after closing it"
    )]
    Severed,
    #[error(
        "the fabric's agent speaks versions {} to {} and this nonic speaks {} to {}: \
         let the other programs end, or choose another name with --fabric",
        .0.lowest, .0.highest, Versions::OURS.lowest, Versions::OURS.highest
    )]
    NoCommonVersion(Versions),
    #[error(
        "the fabric is full, with {0} processes: raise the hard `ulimit -n` of its first program, or use another --fabric"
    )]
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
            Self::Held | Self::Orphaned => Errno::ADDRINUSE,
            Self::Forgotten => Errno::IO,
            Self::Severed => Errno::BADF,
            Self::NoCommonVersion(_) => Errno::PROTONOSUPPORT,
            Self::Full(_) => Errno::NOMEM,
            Self::Impossible(_) => Errno::INVAL,
            Self::Os(errno) => *errno,
        }
    }
}

pub fn launch_executable(executable: Option<PathBuf>) -> Launch {
    Arc::new(move |fabric, _| {
        let executable = executable.as_ref().ok_or(JoinError::NoAgent)?;
        nonic_os::spawn::orphan(executable, &["agent", "--", fabric.as_str()])
            .map_err(|errno| JoinError::CannotStart(executable.clone(), errno))
    })
}

/// Repeats `attempt` until it meets an agent.
pub(crate) fn with_agent<T>(
    fabric: &FabricId,
    launch: &Launch,
    attempt: impl Fn() -> Result<T, JoinError>,
) -> Result<T, JoinError> {
    let (mut waited, mut started, mut stalled) = (Duration::ZERO, None::<Duration>, None::<Duration>);
    // Of a thousand programs that find no agent, one starts it, unless that one is slow.
    let (mut turn, mut was_taken) = (None::<Uninherited>, false);
    while waited < START_LIMIT {
        let began = Instant::now();
        let is_due = started.is_none_or(|at| waited - at > START_AGAIN + waited / 4);
        let stall = match attempt() {
            Err(JoinError::Os(Errno::CONNREFUSED)) if is_due => {
                let is_taken = waited > STALL_LIMIT && fabric.is_socket_taken();
                if std::mem::replace(&mut was_taken, is_taken) && is_taken {
                    return Err(JoinError::Held);
                }
                turn = turn.or_else(|| claim::take(&fabric.turn_name()).ok());
                if turn.is_some() || waited > TURN_LIMIT {
                    launch(fabric, waited)?;
                    started = Some(waited);
                }
                None
            }
            Err(JoinError::Os(Errno::MFILE)) if turn.take().is_some() => None,
            Err(JoinError::Os(Errno::AGAIN)) => Some(JoinError::Held),
            Err(JoinError::Orphaned) => Some(JoinError::Orphaned),
            // The agent is still starting, was exiting as we came, or has yet to take a crowd's descriptors.
            Err(JoinError::Os(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE | Errno::TOOMANYREFS)) => {
                None
            }
            outcome => return outcome,
        };
        stalled = stall.as_ref().and(stalled.or(Some(waited)));
        if let Some(cause) = stall.filter(|_| stalled.is_some_and(|since| waited - since > STALL_LIMIT)) {
            return Err(cause);
        }
        std::thread::sleep(
            Duration::from_micros(300) + (waited - started.unwrap_or_default()).min(TURN_LIMIT) / 8,
        );
        waited += began.elapsed().min(LONGEST_PASS);
    }
    Err(JoinError::NoAnswer)
}

pub(crate) fn greet(
    fabric: &FabricId,
    purpose: Purpose,
    carried: Option<BorrowedFd>,
) -> Result<(Socket, Greeting, Option<Uninherited>), JoinError> {
    let by_alias = fabric.alias_socket_name().and_then(|name| Socket::connect(&name).ok());
    let socket =
        by_alias.filter(Socket::is_same_user).map_or_else(|| Socket::connect(&fabric.socket_name()), Ok)?;
    if !socket.is_same_user() {
        return Err(JoinError::OtherUser);
    }
    socket.send(&messages::encode(&(Hello(Versions::OURS), purpose)), carried)?;
    if !nonic_os::await_readable(&socket, START_LIMIT) {
        return Err(JoinError::NoAnswer);
    }
    let (greeting, descriptor) = socket.receive()?;
    match messages::decode(&greeting)? {
        Greeting::NoCommonVersion(theirs) => Err(JoinError::NoCommonVersion(theirs)),
        Greeting::Full { processes } => Err(JoinError::Full(processes)),
        Greeting::Impossible(cause) => Err(JoinError::Impossible(cause)),
        Greeting::AwaitsEstate => Err(JoinError::Orphaned),
        Greeting::Forgotten => Err(JoinError::Forgotten),
        greeting => Ok((socket, greeting, descriptor)),
    }
}
