//! One place to wait for everything: dispatchers, and the connections that report to them.
//!
//! | Errno | Means |
//! |---|---|
//! | `INVAL` | an argument is out of range, or belongs to another hub |
//! | `BADFD` | the object is in the wrong state for the call |
//! | `BUSY` | the object is in use, or another thread is waiting on it |
//! | `NOSPC` | the dispatcher is full |
//! | `NOMEM` | a work queue is full, or the device has no more of such objects |
//! | `TIMEDOUT`, `CANCELED`, `SHUTDOWN` | the wait timed out, was made unwaitable, or met a close |
//!
//! Locks are taken in this order: an endpoint's link, a dispatcher, a notifier or a ledger.

mod dispatcher;
mod endpoint;
mod event;
mod hub;
mod ledger;
mod notifier;
mod pump;
mod service_point;
mod shared_queue;

/// 0.64 ms. A peer that finds no receive would otherwise wait 655 ms before it tries again.
pub const RNR_TIMER: nonic_proto::RnrTimer = nonic_proto::RnrTimer::new(12).unwrap();

pub mod api {
    pub use super::dispatcher::{Dispatcher, DispatcherStatus, MOST_EVENTS};
    pub use super::endpoint::{
        ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, Endpoint, EndpointOptions, EndpointStatus, Manner, Phase,
    };
    pub use super::event::{Completed, ConnectionChange, Consumer, Event, Refused, Streams, Subject};
    pub use super::hub::Hub;
    pub use super::notifier::{Notifier, Trigger};
    pub use super::service_point::{ConnectionRequest, REJECT_DATA_BYTES, ServicePoint};
    pub use super::shared_queue::SharedQueue;
}
