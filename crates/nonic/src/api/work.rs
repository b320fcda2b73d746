//! A request for a send queue.

use super::debug_by;
use super::error::{Error, Result};
use super::memory::{Buffer, RemoteRegion};
use super::queue_pair::Destination;
use crate::raw::{self, Atomic, Immediate, Operation, SendFlags, Tag};

/// Something for a queue pair to do, with the buffer that it is to use. Each gets one
/// [`Completion`](crate::Completion), which gives the buffer back.
#[must_use]
pub struct Work {
    pub(super) buffer: Buffer,
    pub(super) terms: Terms,
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    action: Action,
    immediate: Option<u32>,
    pub flags: SendFlags,
    pub destination: Option<raw::Destination>,
    pub token: u64,
}

#[derive(Clone, Copy)]
enum Action {
    Send,
    Write(RemoteRegion),
    Read(RemoteRegion),
    Atomic(RemoteRegion, Atomic),
}

impl Work {
    /// Sends the buffer's bytes, as one message, into the peer's next receive.
    #[inline]
    pub fn send(buffer: Buffer) -> Self {
        Self::new(buffer, Action::Send)
    }

    /// Writes the buffer's bytes to the start of `to`.
    #[inline]
    pub fn write(buffer: Buffer, to: RemoteRegion) -> Self {
        Self::new(buffer, Action::Write(to))
    }

    /// Fills the buffer, as far as its length, from the start of `from`.
    #[inline]
    pub fn read(buffer: Buffer, from: RemoteRegion) -> Self {
        Self::new(buffer, Action::Read(from))
    }

    /// Adds to the aligned word at the start of `word`. The buffer's length must be 8, and it gets
    /// the old value in this machine's byte order.
    #[inline]
    pub fn fetch_add(buffer: Buffer, word: RemoteRegion, addend: u64) -> Self {
        Self::new(buffer, Action::Atomic(word, Atomic::FetchAdd(addend)))
    }

    /// Stores `new` in the word if that holds `expected`. The buffer is as for [`fetch_add`](Self::fetch_add).
    #[inline]
    pub fn compare_swap(buffer: Buffer, word: RemoteRegion, expected: u64, new: u64) -> Self {
        Self::new(buffer, Action::Atomic(word, Atomic::CompareSwap { compare: expected, swap: new }))
    }

    #[inline]
    fn new(buffer: Buffer, action: Action) -> Self {
        let terms =
            Terms { action, immediate: None, flags: SendFlags::SIGNALED, destination: None, token: 0 };
        Self { buffer, terms }
    }

    /// A number of the program's choice, which comes back in the completion. The default is 0.
    #[inline]
    pub fn token(mut self, token: u64) -> Self {
        self.terms.token = token;
        self
    }

    /// Has a send or a write carry a number too. Such a write uses up one of the peer's receives.
    #[inline]
    pub fn immediate(mut self, immediate: u32) -> Self {
        self.terms.immediate = Some(immediate);
        self
    }

    /// Has it wait for the reads and atomics that were posted before it.
    #[inline]
    pub fn fenced(mut self) -> Self {
        self.terms.flags |= SendFlags::FENCE;
        self
    }

    /// Where a datagram goes.
    #[inline]
    pub fn to(mut self, destination: &Destination) -> Self {
        self.terms.destination = Some(destination.raw);
        self
    }

    /// Gives up the request, for its buffer.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }

    /// Refuses here what the device would refuse by breaking the connection.
    #[inline]
    pub(super) fn operation(&self) -> Result<Operation> {
        let immediate = self.terms.immediate.map(|number| Immediate(number.to_be_bytes()));
        let len = self.buffer.len();
        match self.terms.action {
            Action::Send => Ok(Operation::Send(immediate.map(Tag::Immediate))),
            Action::Write(to) => Ok(Operation::Write(to.reach(len)?, immediate)),
            _ if immediate.is_some() => Err(Error::invalid("only a send or a write carries an immediate")),
            Action::Read(from) => Ok(Operation::Read(from.reach(len)?)),
            Action::Atomic(..) if len != 8 => {
                Err(Error::invalid("an atomic needs a buffer whose length is 8"))
            }
            Action::Atomic(word, _) if word.address() % 8 != 0 => {
                Err(Error::invalid("an atomic needs an address that is a multiple of 8"))
            }
            Action::Atomic(word, atomic) => Ok(Operation::Atomic(word.reach(len)?, atomic)),
        }
    }
}

debug_by!(Work);
