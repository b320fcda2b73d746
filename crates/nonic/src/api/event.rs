//! What a dispatcher delivers.

use super::completion::Completion;
use super::connection::ConnectionRequest;
use super::device::Device;
use super::error::Error;
use super::subnet::Notice;
use super::{Id, Safe};
use crate::raw::AsyncKind;
use crate::raw::dispatch::{self, Subject};

/// Something that has happened. The events of each of the [`EventKinds`](crate::EventKinds) come in order.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A request has finished.
    Completion(Completion),
    /// Somebody wants to connect to a [`ServicePoint`](crate::ServicePoint).
    Request(ConnectionRequest),
    /// A queue pair's connection stands. None of its receives complete before this.
    #[non_exhaustive]
    Established {
        /// Which one.
        queue_pair: Id,
        /// For the end that called, what the other accepted with, padded with zeroes.
        private_data: Vec<u8>,
    },
    /// A queue pair's connection has ended, or could not be made. Its requests have been flushed.
    #[non_exhaustive]
    Ended {
        /// Which one.
        queue_pair: Id,
        /// Its kind is [`Disconnected`](crate::ErrorKind::Disconnected) for an ordinary end.
        cause: Error,
    },
    /// News of the device or one of its objects.
    Device(DeviceEvent),
    /// News from a subnet's manager.
    #[non_exhaustive]
    Subnet {
        /// Which subnet, counted from 1.
        subnet: u8,
        /// What has changed.
        notice: Notice,
    },
    /// What a thread gave to [`Dispatcher::post`](crate::Dispatcher::post).
    #[non_exhaustive]
    Software {
        /// The number that was posted.
        payload: u64,
    },
}

/// An asynchronous event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// A dispatcher was full, and refused an event.
    #[non_exhaustive]
    Overflow {
        /// Which one.
        dispatcher: Id,
    },
    /// A queue pair has failed, for instance because its peer asked for what it may not.
    #[non_exhaustive]
    QueuePairFailed {
        /// Which one.
        queue_pair: Id,
    },
    /// A shared receive queue has fallen below its low mark.
    #[non_exhaustive]
    SharedQueueLow {
        /// Which one.
        queue: Id,
    },
    /// A port has become active.
    #[non_exhaustive]
    PortUp {
        /// Its number.
        port: u8,
    },
    /// A port has gone down.
    #[non_exhaustive]
    PortDown {
        /// Its number.
        port: u8,
    },
    /// A port has another LID.
    #[non_exhaustive]
    LidChanged {
        /// Its number.
        port: u8,
    },
    /// A port has other partition keys.
    #[non_exhaustive]
    PKeysChanged {
        /// Its number.
        port: u8,
    },
    /// A port has other GIDs.
    #[non_exhaustive]
    GidsChanged {
        /// Its number.
        port: u8,
    },
    /// Another manager has taken over a port's subnet.
    #[non_exhaustive]
    ManagerChanged {
        /// Its number.
        port: u8,
    },
    /// That manager has forgotten what the port's users had registered with the last.
    #[non_exhaustive]
    Reregister {
        /// Its number.
        port: u8,
    },
    /// The device has been removed, or has failed.
    Removed,
}

impl Event {
    /// Gives none for an event that nothing in this interface can bring about.
    #[inline]
    pub(super) fn new(event: dispatch::Event<Safe>, device: &Device) -> Option<Self> {
        Some(match event {
            dispatch::Event::Completed(completed) => Self::Completion(Completion::new(completed)),
            dispatch::Event::Request(request) => Self::Request(ConnectionRequest::new(request, device)),
            dispatch::Event::Connection { endpoint: queue_pair, change, cause } => {
                match Error::of_change(change) {
                    Ok(private_data) => Self::Established { queue_pair, private_data },
                    Err(error) => Self::Ended { queue_pair, cause: error.explained_by(cause.as_ref()) },
                }
            }
            dispatch::Event::Async { kind, subject } => Self::Device(DeviceEvent::new(kind, subject)?),
            dispatch::Event::Overflow(dispatcher) => Self::Device(DeviceEvent::Overflow { dispatcher }),
            dispatch::Event::Subnet(subnet, notice) => {
                Self::Subnet { subnet: subnet.0, notice: Notice::new(notice) }
            }
            dispatch::Event::Software(payload) => Self::Software { payload },
        })
    }
}

impl DeviceEvent {
    fn new(kind: AsyncKind, subject: Subject<Id>) -> Option<Self> {
        Some(match (subject, kind) {
            (Subject::Device, _) => Self::Removed,
            (Subject::Dispatcher(id), _) => Self::Overflow { dispatcher: id },
            // It is a step of a connection's end, which has an event of its own.
            (_, AsyncKind::LastWqeReached) => return None,
            (Subject::Endpoint(id), _) => Self::QueuePairFailed { queue_pair: id },
            (Subject::SharedQueue(id), _) => Self::SharedQueueLow { queue: id },
            (Subject::Port(port), AsyncKind::PortActive) => Self::PortUp { port },
            (Subject::Port(port), AsyncKind::PortError) => Self::PortDown { port },
            (Subject::Port(port), AsyncKind::LidChange) => Self::LidChanged { port },
            (Subject::Port(port), AsyncKind::PKeyChange) => Self::PKeysChanged { port },
            (Subject::Port(port), AsyncKind::GidChange) => Self::GidsChanged { port },
            (Subject::Port(port), AsyncKind::ManagerChange) => Self::ManagerChanged { port },
            (Subject::Port(port), AsyncKind::ClientReregister) => Self::Reregister { port },
            (Subject::Port(_), _) => return None,
        })
    }
}
