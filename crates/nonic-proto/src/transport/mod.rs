//! The InfiniBand transport, as RoCEv2 carries it: what its packets mean, and the engines that
//! send and answer them.

mod last_word;
mod packet;

pub use last_word::LastWord;
pub use packet::{Body, Msn, Packet, Position, Syndrome, Target};
