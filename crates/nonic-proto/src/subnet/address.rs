//! How a packet is addressed, and which partition it is in.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::PortId;
use crate::{Gid, Lid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressVector {
    pub port: u8,
    pub lid: Lid,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub global: Option<GlobalRoute>,
}

impl AddressVector {
    /// The multicast group that it names.
    #[inline]
    pub fn group(&self) -> Option<Gid> {
        self.global.map(|route| route.destination).filter(|gid| gid.is_multicast())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GlobalRoute {
    pub destination: Gid,
    pub source_index: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// A partition in the low 15 bits, and above them whether this is full membership of it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PKey(pub u16);

impl PKey {
    pub const DEFAULT: Self = Self(0xffff);
    const FULL: u16 = 0x8000;

    pub const fn partition(self) -> u16 {
        self.0 & !Self::FULL
    }

    pub const fn is_valid(self) -> bool {
        self.partition() != 0
    }

    pub const fn is_full(self) -> bool {
        self.0 & Self::FULL != 0
    }

    pub const fn as_full(self) -> Self {
        Self(self.0 | Self::FULL)
    }

    /// Two limited members cannot talk to each other.
    #[inline]
    pub const fn admits(self, other: Self) -> bool {
        self.is_valid() && self.partition() == other.partition() && (self.is_full() || other.is_full())
    }
}

impl fmt::Debug for PKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#06x}", self.0)
    }
}

/// The ports that a QP's packets leave by and arrive at, and the key that they carry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passage {
    pub from: PortId,
    pub to: PortId,
    pub pkey: PKey,
}

impl Passage {
    /// Whether it joins the same two ports as `other`, the opposite way.
    #[inline]
    pub fn faces(self, other: Self) -> bool {
        (self.from, self.to) == (other.to, other.from)
    }

    #[inline]
    pub fn to_bits(self) -> u32 {
        (self.from.index() as u32) << 24 | (self.to.index() as u32) << 16 | u32::from(self.pkey.0)
    }

    #[inline]
    pub fn from_bits(bits: u32) -> Self {
        let [from, to, ..] = bits.to_be_bytes();
        Self { from: PortId::from_index(from), to: PortId::from_index(to), pkey: PKey(bits as u16) }
    }
}
