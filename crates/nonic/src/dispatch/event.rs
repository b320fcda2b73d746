//! What a dispatcher delivers.

use nonic_proto::cm::RejectReason;
use nonic_proto::subnet::{SubnetId, SubnetNotice};

use super::service_point::ConnectionRequest;
use crate::error::Error;
use crate::explain::Explanation;
use crate::verbs::completion::Completion;
use crate::verbs::context::AsyncKind;

/// Names the types that a user of dispatchers attaches to things. Dropping or cloning one of them
/// must not call into the hub.
pub trait Consumer: Sized + 'static {
    /// Given to each object, and carried by the events that concern it.
    type Tag: Clone + Send + Sync;
    /// Given to each work request, which owns it until the device has let go of the request's memory.
    type Cookie: Send;
    type Software: Send;
    /// For its connections on iWARP.
    const LENIENCY: crate::iwarp::Leniency = crate::iwarp::Leniency::empty();
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Streams: u32 {
        const COMPLETIONS = 1;
        const REQUESTS = 1 << 1;
        const CONNECTIONS = 1 << 2;
        /// Every dispatcher that picks it hears of each asynchronous event and each overflow.
        const ASYNC = 1 << 3;
        const SUBNET = 1 << 4;
        const SOFTWARE = 1 << 5;
    }
}

pub enum Event<C: Consumer> {
    Completed(Completed<C>),
    Request(Box<ConnectionRequest<C>>),
    Connection {
        endpoint: C::Tag,
        change: ConnectionChange,
        /// Why it failed, if that is known.
        cause: Option<Explanation>,
    },
    Async {
        kind: AsyncKind,
        subject: Subject<C::Tag>,
    },
    /// The dispatcher with this tag was full, and refused an event.
    Overflow(C::Tag),
    Subnet(SubnetId, SubnetNotice),
    Software(C::Software),
}

pub struct Completed<C: Consumer> {
    pub endpoint: C::Tag,
    pub cookie: C::Cookie,
    /// Its `id` means nothing to the user, and of a datagram's address it has only the `source`.
    /// If it has failed, that is the [`Case`](crate::explain::Case) which says why.
    pub completion: Completion,
}

/// All but the first leave the endpoint disconnected, with its requests flushed. Private data is
/// padded with zeroes to the size of its field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionChange {
    /// Only the active end gets private data.
    Established {
        private_data: Vec<u8>,
    },
    /// `Consumer` means that the peer's program refused.
    Rejected {
        reason: RejectReason,
        private_data: Vec<u8>,
    },
    Unreachable(Error),
    TimedOut,
    /// The active end went away before the connection stood.
    AcceptFailed,
    Disconnected,
    /// A request failed, or the device did.
    Broken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject<Tag> {
    Device,
    Port(u8),
    Dispatcher(Tag),
    Endpoint(Tag),
    SharedQueue(Tag),
}

/// A post that was refused, with what it would have owned.
pub struct Refused<T> {
    pub error: Error,
    pub returned: T,
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> std::fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.error.fmt(f)
    }
}
