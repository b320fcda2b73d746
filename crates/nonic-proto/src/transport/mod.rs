//! The InfiniBand transport, as RoCEv2 carries it: what its packets mean, and the engines that
//! send and answer them.

mod answers;
mod completer;
mod drops;
mod last_word;
mod packet;
mod requester;
mod responder;
mod retry_clock;
mod shared_window;
mod terms;
mod window;

pub use answers::{Answer, OUTSTANDING_READS};
pub use drops::{Discard, Drops, SuspectPeers};
pub use last_word::LastWord;
pub use packet::{Body, Msn, Packet, Position, Syndrome, Target};
pub use requester::{Failure, Requester, Transmit};
pub use responder::{Baton, Executor, MESSAGE_BYTES, Piece, Responder};
pub use shared_window::{Share, SharedWindow, Usage};
pub use terms::Terms;
pub use window::MOST_PACKETS;
