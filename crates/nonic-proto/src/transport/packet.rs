//! What one packet says. Its bytes are `nonic-wire`'s affair.

use crate::subnet::PKey;
use crate::{Atomic, Immediate, Nak, Psn, QKey, Qpn, Remote, RnrTimer, Srqn, Tag, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub transport: Transport,
    pub destination: Qpn,
    /// Only an XRC request carries one.
    pub srq: Srqn,
    pub pkey: PKey,
    pub psn: Psn,
    pub asks_ack: bool,
    pub solicited: bool,
    pub body: Body,
    /// The length of the payload, without its padding.
    pub length: u32,
}

impl Packet {
    pub fn new(transport: Transport, destination: Qpn, psn: Psn, body: Body) -> Self {
        let (srq, pkey) = (Srqn::default(), PKey::DEFAULT);
        Self { transport, destination, srq, pkey, psn, asks_ack: false, solicited: false, body, length: 0 }
    }

    #[inline]
    pub fn names_srq(&self) -> bool {
        self.transport == Transport::Xrc && !self.body.is_response()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// Only a message's last packet has a tag.
    Send {
        position: Position,
        tag: Option<Tag>,
    },
    /// A message's first packet has the target, and only its last has immediate data.
    Write {
        position: Position,
        target: Option<Target>,
        immediate: Option<Immediate>,
    },
    Read(Target),
    Atomic(Remote, Atomic),
    Datagram {
        source: Qpn,
        qkey: QKey,
        immediate: Option<Immediate>,
    },
    /// A middle packet has no MSN, and it reads as zero.
    ReadResponse {
        position: Position,
        msn: Msn,
    },
    AtomicResponse {
        original: u64,
        msn: Msn,
    },
    Acknowledge {
        syndrome: Syndrome,
        msn: Msn,
    },
    /// A request with an opcode that is reserved, or that this device does not have.
    Unknown {
        opcode: u8,
    },
}

impl Body {
    /// Whether it is for the requester of the QP that it goes to.
    pub fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse { .. } | Self::AtomicResponse { .. } | Self::Acknowledge { .. })
    }
}

/// Where a packet lies in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    pub fn new(is_first: bool, is_last: bool) -> Self {
        match (is_first, is_last) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    pub fn is_first(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub fn is_last(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

/// The responder's memory that a whole WRITE or READ covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub remote: Remote,
    pub length: u32,
}

impl Target {
    /// What is left past its first `bytes`.
    #[inline]
    pub fn after(self, bytes: u32) -> Self {
        let address = self.remote.address.wrapping_add(bytes.into());
        Self { remote: Remote { address, ..self.remote }, length: self.length - bytes }
    }
}

/// What an acknowledgement says of the packet with its PSN. Any of them acknowledges all before that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    /// It gives no credit count, which turns end-to-end flow control off.
    Ack,
    NotReady(RnrTimer),
    /// That packet is the one expected, and a later one came.
    OutOfSequence,
    Refused(Nak),
}

/// A message sequence number: how many requests a responder has completed, in 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Msn(u32);

impl Msn {
    pub const fn truncate(value: u32) -> Self {
        Self(value & 0xff_ffff)
    }

    pub const fn get(self) -> u32 {
        self.0
    }

    pub const fn next(self) -> Self {
        Self::truncate(self.0 + 1)
    }
}
