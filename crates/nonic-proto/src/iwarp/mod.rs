//! iWARP: what its frames mean, and the engines that send and answer them. MPA is in RFC 5044 and
//! RFC 6581, DDP in RFC 5041, and RDMAP in RFC 5040 and RFC 7306.

mod fault;
mod greeting;
mod requester;
mod responder;
mod segment;
mod stream;

pub use fault::{Ending, Fault, Reach};
pub use greeting::{Depths, Greeting, MOST_PRIVATE_BYTES, Ready, ReadyOptions, Revision, Role, Terms};
pub use segment::{Body, MaskedAtomic, Msn, SEGMENT_BYTES, Segment};
pub use stream::{Halt, Host, Source, Stream, Transmit};
