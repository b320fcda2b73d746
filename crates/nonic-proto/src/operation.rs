//! What a requester can ask of a responder, on any link.

use crate::RemoteKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send(Option<Tag>),
    Write(Remote, Option<Immediate>),
    Read(Remote),
    Atomic(Remote, Atomic),
}

impl Operation {
    /// Whether it gets a response of its own, which counts against the limit on outstanding READs.
    #[inline]
    pub fn fetches(self) -> bool {
        matches!(self, Self::Read(_) | Self::Atomic(..))
    }

    #[inline]
    pub fn takes_receive(self) -> bool {
        matches!(self, Self::Send(_) | Self::Write(_, Some(_)))
    }

    #[inline]
    pub fn tag(self) -> Option<Tag> {
        match self {
            Self::Send(tag) => tag,
            Self::Write(_, immediate) => immediate.map(Tag::Immediate),
            Self::Read(_) | Self::Atomic(..) => None,
        }
    }

    /// The responder's memory that it names.
    #[inline]
    pub fn remote(self) -> Option<Remote> {
        match self {
            Self::Send(_) => None,
            Self::Write(remote, _) | Self::Read(remote) | Self::Atomic(remote, _) => Some(remote),
        }
    }
}

/// The word that a message can carry besides its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Immediate(Immediate),
    Invalidate(RemoteKey),
}

/// Four bytes, in the order that they travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(align(4))]
pub struct Immediate(pub [u8; 4]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    pub address: u64,
    pub key: RemoteKey,
}

impl Remote {
    #[inline]
    pub fn plus(self, bytes: u32) -> Self {
        Self { address: self.address.wrapping_add(bytes.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    CompareSwap {
        compare: u64,
        swap: u64,
    },
    FetchAdd(u64),
    /// Stores the word whole. It is answered as the others are, but nothing comes back.
    Write(u64),
}

/// An operation as its responder sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub operation: Operation,
    pub length: u32,
    pub solicited: bool,
}

/// Why a reliable responder refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nak {
    InvalidRequest,
    AccessViolation,
    OperationalError,
}

/// Why a responder did not take a part of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No receive is posted. A reliable requester may try again.
    NotReady,
    /// The QP has dropped the message without a word. A reliable link must not acknowledge it.
    Dropped,
    /// The QP has halted. A reliable requester is to be told why.
    Fatal(Nak),
}
