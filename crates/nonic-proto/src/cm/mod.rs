//! The connection manager's messages and life cycle.

mod connection;
mod exchange;
mod letter;
mod message;

pub use connection::{Command, Connection, Event, Output, Phase, Silence, TIME_WAIT, WrongState};
pub use exchange::{Exchange, LISTENER_GRACE, PATIENCE};
pub use letter::{Call, CommId, Content, Letter, Service, Subject};
pub use message::{Ece, Message, Offer, PortSpace, PrivateData, RejectReason, Rejection};
