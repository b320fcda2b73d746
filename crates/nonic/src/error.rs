//! Why a call was refused.

use std::borrow::Cow;

use nonic_agent::JoinError;
use nonic_agent::messages::Refusal;
use nonic_os::Errno;
use nonic_proto::subnet::Impossible;

pub type Result<T> = std::result::Result<T, Error>;

/// The errno that an adapter's driver would give, and the cause in words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Error {
    errno: Errno,
    cause: Cow<'static, str>,
}

impl Error {
    pub fn new(errno: Errno, cause: impl Into<Cow<'static, str>>) -> Self {
        Self { errno, cause: cause.into() }
    }

    pub(crate) fn invalid(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::new(Errno::INVAL, cause)
    }

    /// A system call failed while the device was `doing` something.
    pub(crate) fn os(doing: &'static str) -> impl Fn(Errno) -> Self {
        move |errno| Self::new(errno, format!("cannot {doing}: {errno}"))
    }

    pub fn errno(&self) -> Errno {
        self.errno
    }

    pub(crate) fn into_cause(self) -> Cow<'static, str> {
        self.cause
    }
}

/// Refuses with EINVAL unless `holds`.
#[inline]
pub(crate) fn require(holds: bool, cause: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(cause)) }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.errno(), refusal.to_string())
    }
}

impl From<Impossible> for Error {
    fn from(Impossible(cause): Impossible) -> Self {
        Self::invalid(cause)
    }
}

impl From<JoinError> for Error {
    fn from(error: JoinError) -> Self {
        Self::new(error.errno(), error.to_string())
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        error.errno
    }
}
