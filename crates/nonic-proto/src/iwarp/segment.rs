//! What one DDP segment says. Its bytes are `nonic-wire`'s affair.

use super::Fault;
use crate::transport::Target;
use crate::{Atomic, Immediate, Remote, RemoteKey};

/// The most payload that is sent in one segment: the greatest power of two that MPA can count.
pub const SEGMENT_BYTES: u32 = 32 << 10;

/// A message sequence number. Each untagged queue counts its own, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Msn(pub u32);

impl Default for Msn {
    fn default() -> Self {
        Self(1)
    }
}

impl Msn {
    /// Gives this number, and moves on to the next.
    #[inline]
    pub fn advance(&mut self) -> Self {
        std::mem::replace(self, Self(self.0.wrapping_add(1)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub body: Body,
    pub is_last: bool,
    /// Of the user's bytes, which only the first three kinds carry.
    pub length: u32,
}

impl Segment {
    /// A whole message with no payload.
    #[inline]
    pub fn bare(body: Body) -> Self {
        Self { body, is_last: true, length: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Write(Remote),
    ReadResponse(Remote),
    Send {
        msn: Msn,
        offset: u32,
        solicited: bool,
        invalidate: Option<RemoteKey>,
    },
    /// The verbs have room for the first four of its eight bytes.
    Immediate {
        msn: Msn,
        solicited: bool,
        data: Immediate,
    },
    ReadRequest {
        msn: Msn,
        sink: Remote,
        source: Target,
    },
    AtomicRequest {
        msn: Msn,
        id: u32,
        word: Remote,
        atomic: MaskedAtomic,
    },
    AtomicResponse {
        msn: Msn,
        id: u32,
        original: u64,
    },
    /// It may name the READ or the atomic that was at fault.
    Terminate {
        fault: Fault,
        request: Option<Msn>,
    },
}

/// An atomic of RFC 7306, section 5.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaskedAtomic {
    /// Each bit of `boundaries` is the top of a field, from which nothing carries.
    FetchAdd {
        addend: u64,
        boundaries: u64,
    },
    CompareSwap {
        compare: u64,
        compare_mask: u64,
        swap: u64,
        swap_mask: u64,
    },
}

impl MaskedAtomic {
    /// iWARP has no atomic write.
    pub fn of(atomic: Atomic) -> Option<Self> {
        match atomic {
            Atomic::FetchAdd(addend) => Some(Self::FetchAdd { addend, boundaries: 0 }),
            Atomic::CompareSwap { compare, swap } => {
                Some(Self::CompareSwap { compare, compare_mask: !0, swap, swap_mask: !0 })
            }
            Atomic::Write(_) => None,
        }
    }

    /// The same atomic, if its masks change nothing.
    pub fn plain(self) -> Option<Atomic> {
        let plain = match self {
            Self::FetchAdd { addend, .. } => Atomic::FetchAdd(addend),
            Self::CompareSwap { compare, swap, .. } => Atomic::CompareSwap { compare, swap },
        };
        (Self::of(plain) == Some(self)).then_some(plain)
    }

    /// What a word that holds `old` becomes.
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::FetchAdd { addend, boundaries } => {
                (old & !boundaries).wrapping_add(addend & !boundaries) ^ (old ^ addend) & boundaries
            }
            Self::CompareSwap { compare, compare_mask, .. } if (old ^ compare) & compare_mask != 0 => old,
            Self::CompareSwap { swap, swap_mask, .. } => old & !swap_mask | swap & swap_mask,
        }
    }
}
