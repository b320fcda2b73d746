//! A finished request.

use super::error::{Error, Result};
use super::memory::Buffer;
use super::{Id, Safe, debug_by};
use crate::explain::Case;
use crate::raw::dispatch::Completed;
use crate::raw::{self, Opcode, Qpn, Status, Tag};

/// What a request owns while it is posted.
pub(super) struct Posted {
    pub buffer: Buffer,
    pub token: u64,
    /// How much of a receive's length is a datagram's routing header, which lands elsewhere.
    pub header: u32,
}

/// What a request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A send.
    Send,
    /// A write.
    Write,
    /// A read.
    Read,
    /// A fetch-and-add.
    FetchAdd,
    /// A compare-and-swap.
    CompareSwap,
    /// A receive. After success, its buffer holds the message.
    Receive,
    /// A receive that the peer's write with an immediate used up. Its buffer is left empty.
    ReceiveWrite,
}

/// A request that has finished, well or badly, with the buffer that it owned.
pub struct Completion {
    queue_pair: Id,
    posted: Posted,
    status: Status,
    opcode: Opcode,
    length: u32,
    tag: Option<Tag>,
    source: Qpn,
}

impl Completion {
    #[inline(always)]
    pub(super) fn new(Completed { endpoint, cookie: mut posted, completion }: Completed<Safe>) -> Self {
        let raw::Completion { status, opcode, tag, source, .. } = completion;
        let length = completion.length.saturating_sub(posted.header);
        match opcode {
            Opcode::Receive => posted.buffer.clamp_len(length),
            Opcode::ReceiveWrite => posted.buffer.clamp_len(0),
            _ => {}
        }
        Self { queue_pair: endpoint, posted, status, opcode, length, tag, source }
    }

    /// The queue pair that did it.
    #[inline]
    pub fn queue_pair(&self) -> Id {
        self.queue_pair
    }

    /// The number that it was posted with.
    #[inline]
    pub fn token(&self) -> u64 {
        self.posted.token
    }

    /// What it was.
    #[inline]
    pub fn operation(&self) -> Operation {
        match self.opcode {
            Opcode::Write => Operation::Write,
            Opcode::Read => Operation::Read,
            Opcode::FetchAdd => Operation::FetchAdd,
            Opcode::CompareSwap => Operation::CompareSwap,
            Opcode::Receive => Operation::Receive,
            Opcode::ReceiveWrite => Operation::ReceiveWrite,
            _ => Operation::Send,
        }
    }

    /// How many bytes it moved, or why it failed. A failure ends a connected queue pair's connection.
    #[inline]
    pub fn result(&self) -> Result<usize> {
        match self.status {
            Status::Success => Ok(self.length as usize),
            status => Err(Error::of_failure(status, Case(self.source))),
        }
    }

    /// The number that the peer's send or write carried.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        match self.tag? {
            Tag::Immediate(immediate) => Some(u32::from_be_bytes(immediate.0)),
            Tag::Invalidate(_) => None,
        }
    }

    /// For a datagram that was received, the number of the queue pair that sent it.
    pub fn source(&self) -> Option<u32> {
        (self.posted.header > 0 && self.status == Status::Success).then(|| self.source.get())
    }

    /// A look at the buffer.
    #[inline]
    pub fn buffer(&self) -> &Buffer {
        &self.posted.buffer
    }

    /// The buffer, whether or not the request succeeded.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        self.posted.buffer
    }
}

debug_by!(Completion: queue_pair, token, operation, result);
