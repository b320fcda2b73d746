//! Why a call failed, as a `DAT_RETURN`.

use std::num::NonZeroU32;

use nonic::raw::{Errno, Error};

use super::abi::*;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure(NonZeroU32);

pub const INTERNAL_ERROR: Failure = Failure::new(DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE);
pub const LENGTH_ERROR: Failure = Failure::new(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE);
pub const MODEL_NOT_SUPPORTED: Failure = Failure::new(DAT_MODEL_NOT_SUPPORTED, DAT_NO_SUBTYPE);
pub const NOT_IMPLEMENTED: Failure = Failure::new(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
/// It has no class, as in the OpenFabrics providers, because programs compare the whole value.
pub const QUEUE_EMPTY: Failure = Failure(NonZeroU32::new(DAT_QUEUE_EMPTY).unwrap());

impl Failure {
    pub const fn new(kind: u32, subtype: u32) -> Self {
        Self(NonZeroU32::new(DAT_CLASS_ERROR | kind | subtype).expect("the class is not zero"))
    }

    /// The subtypes name only the first ten arguments.
    pub const fn argument(position: u32) -> Self {
        Self::new(DAT_INVALID_PARAMETER, DAT_INVALID_ARG1 + position - 1)
    }

    pub const fn handle(subtype: u32) -> Self {
        Self::new(DAT_INVALID_HANDLE, subtype)
    }

    pub const fn state(subtype: u32) -> Self {
        Self::new(DAT_INVALID_STATE, subtype)
    }

    pub const fn code(self) -> u32 {
        self.0.get()
    }
}

/// For `map_err`, where a call knows better what one errno means.
pub fn meaning(errno: Errno, failure: Failure) -> impl Fn(Error) -> Failure {
    move |error| {
        let (is_it, general) = (error.errno() == errno, error.into());
        if is_it { failure } else { general }
    }
}

impl From<Errno> for Failure {
    #[cold]
    fn from(errno: Errno) -> Self {
        let (kind, subtype) = match errno {
            Errno::INVAL => (DAT_INVALID_PARAMETER, DAT_NO_SUBTYPE),
            Errno::BADFD | Errno::BUSY => (DAT_INVALID_STATE, DAT_NO_SUBTYPE),
            Errno::NOMEM => (DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_MEMORY),
            Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOSPC | Errno::NODEV => {
                (DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_DEVICE)
            }
            Errno::TIMEDOUT => (DAT_TIMEOUT_EXPIRED, DAT_NO_SUBTYPE),
            Errno::CANCELED => (DAT_INVALID_STATE, DAT_INVALID_STATE_EVD_UNWAITABLE),
            Errno::SHUTDOWN => (DAT_ABORT, DAT_NO_SUBTYPE),
            Errno::ADDRNOTAVAIL | Errno::NETUNREACH | Errno::HOSTUNREACH => {
                (DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE)
            }
            _ => (DAT_INTERNAL_ERROR, DAT_NO_SUBTYPE),
        };
        Self::new(kind, subtype)
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        // The others are answers, such as that a wait has timed out.
        if matches!(error.errno(), Errno::INVAL | Errno::BADFD | Errno::BUSY | Errno::NOMEM) {
            nonic::raw::explain_call(None, None, format!("a uDAPL call was refused: {error}"));
        }
        error.errno().into()
    }
}
