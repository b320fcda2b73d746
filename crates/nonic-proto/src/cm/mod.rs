//! The connection manager's messages and life cycle.

mod connection;
mod message;

pub use connection::{Command, Connection, Event, Output, Phase, TIME_WAIT, WrongState};
pub use message::{Ece, Message, Offer, PortSpace, PrivateData, RejectReason, Rejection};
