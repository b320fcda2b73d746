//! Stream sockets.

mod carrier;
mod connection;
mod handshake;
mod listener;

pub use self::connection::{Connection, errno_of};
pub use self::handshake::Handshake;
pub use self::listener::Listener;
