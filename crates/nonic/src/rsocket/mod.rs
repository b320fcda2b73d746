//! rsockets: sockets that are carried by QPs, as librdmacm has them.
//!
//! No call here blocks. One that would gives a [`Step::Sleep`](call::Step), which its caller takes outside
//! every lock before it tries again. So a program's thread can be interrupted or cancelled as in a system call.
//!
//! Locks are taken in this order: a poll set, a listener, any other socket, the stack's own, the device's.

mod call;
mod datagram;
mod descriptors;
mod memory;
mod opening;
mod options;
mod poll;
mod poll_set;
mod socket;
mod stack;
mod stream;
mod transfer;

/// A socket's refusals are part of its interface, and need no words.
type Result<T> = std::result::Result<T, nonic_os::Errno>;

pub mod api {
    pub use super::call::{Call, Step};
    pub use super::descriptors::{close, find_socket};
    pub use super::opening::{Family, Kind};
    pub use super::options::{Options, Sizes};
    pub use super::poll::poll;
    pub use super::poll_set::{Interest, PollSet};
    pub use super::socket::Socket;
    pub use super::stack::Stack;
    pub use super::transfer::{Pieces, ReadFlags, Received};
}
