//! The InfiniBand transport, as RoCEv2 carries it: what its packets mean, and the engines that
//! send and answer them.

mod packet;

pub use packet::{Body, Msn, Packet, Position, Syndrome, Target};
