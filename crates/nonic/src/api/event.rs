//! What a dispatcher delivers.

use super::completion::Completion;
use super::connection::ConnectionRequest;
use super::device::Device;
use super::error::Error;
use super::subnet::Notice;
use super::{Id, Safe};
use crate::raw::AsyncKind;
use crate::raw::dispatch::{self, Subject};

/// Something that has happened. The events of each of the [`Streams`](crate::Streams) come in order.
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
    Software(u64),
}

/// An asynchronous event. Those of a port carry its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// This dispatcher was full, and refused an event.
    Overflow(Id),
    /// This queue pair has failed, for instance because its peer asked for what it may not.
    QueuePairFailed(Id),
    /// This shared receive queue has fallen below its low mark.
    SharedQueueLow(Id),
    /// The port has become active.
    PortUp(u8),
    /// The port has gone down.
    PortDown(u8),
    /// The port has another LID.
    LidChanged(u8),
    /// The port has other partition keys.
    PKeysChanged(u8),
    /// The port has other GIDs.
    GidsChanged(u8),
    /// Another manager has taken over the port's subnet.
    ManagerChanged(u8),
    /// That manager has forgotten what the port's users had registered with the last.
    Reregister(u8),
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
            dispatch::Event::Connection { endpoint: queue_pair, change } => match Error::of_change(change) {
                Ok(private_data) => Self::Established { queue_pair, private_data },
                Err(cause) => Self::Ended { queue_pair, cause },
            },
            dispatch::Event::Async { kind, subject } => Self::Device(DeviceEvent::new(kind, subject)?),
            dispatch::Event::Overflow(dispatcher) => Self::Device(DeviceEvent::Overflow(dispatcher)),
            dispatch::Event::Subnet(subnet, notice) => {
                Self::Subnet { subnet: subnet.0, notice: Notice::new(notice) }
            }
            dispatch::Event::Software(payload) => Self::Software(payload),
        })
    }
}

impl DeviceEvent {
    fn new(kind: AsyncKind, subject: Subject<Id>) -> Option<Self> {
        Some(match (subject, kind) {
            (Subject::Device, _) => Self::Removed,
            (Subject::Dispatcher(id), _) => Self::Overflow(id),
            // It is a step of a connection's end, which has an event of its own.
            (_, AsyncKind::LastWqeReached) => return None,
            (Subject::Endpoint(id), _) => Self::QueuePairFailed(id),
            (Subject::SharedQueue(id), _) => Self::SharedQueueLow(id),
            (Subject::Port(port), AsyncKind::PortActive) => Self::PortUp(port),
            (Subject::Port(port), AsyncKind::PortError) => Self::PortDown(port),
            (Subject::Port(port), AsyncKind::LidChange) => Self::LidChanged(port),
            (Subject::Port(port), AsyncKind::PKeyChange) => Self::PKeysChanged(port),
            (Subject::Port(port), AsyncKind::GidChange) => Self::GidsChanged(port),
            (Subject::Port(port), AsyncKind::ManagerChange) => Self::ManagerChanged(port),
            (Subject::Port(port), AsyncKind::ClientReregister) => Self::Reregister(port),
            (Subject::Port(_), _) => return None,
        })
    }
}
