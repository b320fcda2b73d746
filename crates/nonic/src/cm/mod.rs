//! The connection manager, as a process sees it. The agent runs each connection's life cycle, and
//! this side applies its phases to the QP and turns its news into events.

mod addressing;
mod disconnects;
mod end;
mod ends;
mod event;
mod failures;
mod handshake;
mod id;
mod multicast;
mod qp_setup;
mod streams;

pub(crate) use self::addressing::HOP_LIMIT;
pub use self::ends::Ends;
pub(crate) use self::qp_setup::WIRE_ACK_TIMEOUT;

pub mod api {
    pub use nonic_proto::cm::{Ece, PortSpace, RejectReason};
    pub use nonic_proto::iwarp::{Ending, Fault, Reach};

    pub use super::addressing::{IdOption, Route};
    pub use super::event::{Channel, DatagramService, Event, EventKind, Parameters, Pending, Request};
    pub use super::id::Id;
    pub use super::qp_setup::DATAGRAM_QKEY;
    pub use crate::iwarp::Leniency;
}
