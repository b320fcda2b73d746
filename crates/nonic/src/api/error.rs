//! What went wrong, as a kind to match on and a cause in words.

use std::borrow::Cow;
use std::{fmt, io};

use crate::explain::Case;
use crate::raw::cm::RejectReason;
use crate::raw::dispatch::ConnectionChange;
use crate::raw::{self, Errno, Explanation, Status};

/// The result of a call into nonic.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call or a request failed. Displaying it gives the cause in words.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: Cow<'static, str>,
    private_data: Box<[u8]>,
}

/// The kinds of failure that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is out of range, or belongs with another object.
    InvalidInput,
    /// The object cannot do that in its present state.
    WrongState,
    /// Another object or another thread is using it.
    InUse,
    /// A queue is full, or the device or the process has no more of something.
    Full,
    /// The time ran out.
    TimedOut,
    /// The dispatcher was made unwaitable.
    Unwaitable,
    /// The device was aborted or removed.
    Closed,
    /// Somebody is listening at that address.
    AddressInUse,
    /// No device has that address.
    AddressUnavailable,
    /// The peer refused the connection, or nobody listens there.
    Rejected,
    /// There is no way to the peer, or it has stopped answering.
    Unreachable,
    /// One end has disconnected or exited. A request with this error was flushed.
    Disconnected,
    /// The connection ended in a fault.
    Broken,
    /// The peer's key, bounds or rights did not allow the access.
    RemoteAccess,
    /// A message did not fit its receive, or the path.
    TooLong,
    /// None of the others. A later version may give such a failure a kind of its own.
    Other,
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the peer sent with its rejection, padded with zeroes. Other errors have none.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    pub(super) fn new(kind: ErrorKind, cause: impl Into<Cow<'static, str>>) -> Self {
        Self { kind, cause: cause.into(), private_data: Box::default() }
    }

    pub(super) fn invalid(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::InvalidInput, cause)
    }

    /// The device's own account, where there is one, says more than a status can.
    #[cold]
    pub(super) fn explained_by(self, explanation: Option<&Explanation>) -> Self {
        let cause = match explanation {
            None => return self,
            Some(explanation) if self.kind == ErrorKind::Disconnected => {
                format!("{}: {explanation}", self.cause)
            }
            Some(explanation) => explanation.to_string(),
        };
        Self { cause: cause.into(), ..self }
    }

    #[cold]
    pub(super) fn of_failure(status: Status, case: Case) -> Self {
        Self::of_status(status).explained_by(case.explanation().as_ref())
    }

    fn of_status(status: Status) -> Self {
        use ErrorKind::*;
        let (kind, cause) = match status {
            Status::Flushed => (Disconnected, "the connection ended before the request completed"),
            Status::LocalLength => (TooLong, "the message is longer than its buffer or its path allows"),
            Status::RemoteInvalidRequest => {
                (TooLong, "the peer found the request invalid: a message must fit its receive")
            }
            Status::RemoteAccess => {
                (RemoteAccess, "the peer's key, bounds or rights do not allow the access")
            }
            Status::RetryExceeded => (Unreachable, "the peer does not answer"),
            Status::RnrRetryExceeded => (Broken, "the peer posted no receive in time"),
            Status::RemoteOperation => (Broken, "the peer could not carry out the request"),
            Status::BadResponse => (Broken, "the peer's response makes no sense"),
            Status::LocalAccess => (Broken, "the peer asked for an access that is not allowed"),
            _ => return Self::new(Broken, format!("the request failed with the status {status:?}")),
        };
        Self::new(kind, cause)
    }

    /// The private data of a connection that stands, or else why it has ended.
    pub(super) fn of_change(change: ConnectionChange) -> Result<Vec<u8>> {
        use ErrorKind::*;
        Err(match change {
            ConnectionChange::Established { private_data } => return Ok(private_data),
            ConnectionChange::Rejected { reason, private_data } => {
                Self { private_data: private_data.into(), ..Self::new(Rejected, explain(reason)) }
            }
            ConnectionChange::Unreachable(error) => Self::new(Unreachable, error.to_string()),
            ConnectionChange::TimedOut => {
                Self::new(TimedOut, "the peer did not accept the connection in time")
            }
            ConnectionChange::AcceptFailed => {
                Self::new(Broken, "the caller gave up before the connection stood")
            }
            ConnectionChange::Disconnected => Self::new(Disconnected, "the connection has ended"),
            ConnectionChange::Broken => Self::broken(),
        })
    }

    pub(super) fn broken() -> Self {
        Self::new(ErrorKind::Broken, "the connection broke: a request, the handshake or the device failed")
    }
}

fn explain(reason: RejectReason) -> Cow<'static, str> {
    match reason {
        RejectReason::Consumer => "the peer rejected the connection".into(),
        RejectReason::InvalidServiceId => "nobody listens at that address".into(),
        RejectReason::NoResources => "the peer has too many connection requests waiting".into(),
        RejectReason::InvalidMtu => "the peer has a smaller MTU than this host".into(),
        other => format!("the peer's connection manager rejected the connection: {other:?}").into(),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<raw::Error> for Error {
    #[cold]
    fn from(error: raw::Error) -> Self {
        let kind = match error.errno() {
            Errno::INVAL => ErrorKind::InvalidInput,
            Errno::BADFD => ErrorKind::WrongState,
            Errno::BUSY => ErrorKind::InUse,
            Errno::NOSPC | Errno::NOMEM | Errno::MFILE | Errno::NFILE => ErrorKind::Full,
            Errno::TIMEDOUT => ErrorKind::TimedOut,
            Errno::CANCELED => ErrorKind::Unwaitable,
            Errno::SHUTDOWN | Errno::IO => ErrorKind::Closed,
            Errno::ADDRINUSE => ErrorKind::AddressInUse,
            Errno::ADDRNOTAVAIL => ErrorKind::AddressUnavailable,
            Errno::NETUNREACH | Errno::HOSTUNREACH => ErrorKind::Unreachable,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error.into_cause())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::InvalidInput | ErrorKind::TooLong => io::ErrorKind::InvalidInput,
            ErrorKind::InUse => io::ErrorKind::ResourceBusy,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Closed => io::ErrorKind::ConnectionAborted,
            ErrorKind::AddressInUse => io::ErrorKind::AddrInUse,
            ErrorKind::AddressUnavailable => io::ErrorKind::AddrNotAvailable,
            ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::Disconnected | ErrorKind::Broken => io::ErrorKind::ConnectionReset,
            ErrorKind::RemoteAccess => io::ErrorKind::PermissionDenied,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

/// A call that would have taken a value was refused or has failed, and gives it back. `?` turns it
/// into an [`Error`] or an [`io::Error`].
pub struct Refused<T> {
    error: Error,
    returned: T,
}

impl<T> Refused<T> {
    pub(super) fn new(error: impl Into<Error>, returned: T) -> Self {
        Self { error: error.into(), returned }
    }

    /// Why the call was refused.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The value that the call would have taken.
    pub fn into_inner(self) -> T {
        self.returned
    }

    /// The error and the value.
    pub fn into_parts(self) -> (Error, T) {
        (self.error, self.returned)
    }
}

/// An error with nothing to give back.
impl<T> From<Error> for Refused<Option<T>> {
    fn from(error: Error) -> Self {
        Self { error, returned: None }
    }
}

impl<T> From<Refused<T>> for io::Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error.into()
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Refused").field(&self.error).finish()
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for Refused<T> {}
