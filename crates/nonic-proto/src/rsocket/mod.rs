//! rsockets, the protocol by which librdmacm carries sockets.
//!
//! A stream's reader offers the two halves of its ring in turn, by writing each into a table of its
//! peer's. The writer fills them with WRITEs, and follows each with a [`Signal`]. Every signal takes
//! a receive, so the reader also grants credits.

mod acquaintance;
mod flow;
mod inflow;
mod maps;
mod outflow;

use std::ops::Range;

pub use self::acquaintance::Acquaintance;
pub use self::flow::{Failure, Flow, SPARE_RECEIVES};
use crate::Remote;

/// How many areas this end's table holds.
pub const AREA_SLOTS: u32 = 2;

/// Memory that its owner lets the peer write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Area {
    pub start: Remote,
    pub length: u32,
}

impl Area {
    /// What is left of it after `bytes`.
    pub fn after(self, bytes: u32) -> Self {
        let address = self.start.address.wrapping_add(bytes.into());
        Self { start: Remote { address, ..self.start }, length: self.length.saturating_sub(bytes) }
    }
}

/// A buffer of the program's, which the peer writes by naming an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub offset: u64,
    pub area: Area,
}

impl Mapping {
    /// The part from `offset` on, if it has that offset.
    pub fn from(self, offset: u64) -> Option<Area> {
        let skipped = u32::try_from(offset.checked_sub(self.offset)?).ok()?;
        (skipped < self.area.length).then(|| self.area.after(skipped))
    }
}

/// What each end says in the private data of the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Its table is to be written in this order.
    pub is_big_endian: bool,
    pub credits: u16,
    /// It has slots for areas, and then slots for mappings.
    pub table: Remote,
    pub area_slots: u32,
    pub map_slots: u16,
    /// The first half of its ring, which counts as offered in the first slot.
    pub first: Area,
}

/// The word that goes with a WRITE, or alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// This many bytes have been added to the ring.
    Data(u32),
    /// The count of data signals may rise to this. The table may also have a new area.
    Credit(u16),
    /// The table has a new mapping in this slot. It costs a credit.
    Mapped(u16),
    Keepalive,
    /// The sender will write no more.
    Shutdown,
    /// Nor will it read.
    Disconnect,
}

/// What a flow wants sent. Each is to complete once, and in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Post {
    /// A WRITE from the staging ring, with [`Signal::Data`].
    Data {
        staged: Range<u32>,
        to: Remote,
    },
    /// The same into a mapping, with no signal.
    Direct {
        staged: Range<u32>,
        to: Remote,
    },
    /// A WRITE into the peer's table, with [`Signal::Credit`].
    Offer {
        slot: u32,
        area: Area,
        credit: u16,
    },
    /// A WRITE into the peer's table. It has no signal: rdma-core reads its table without one, and
    /// never gives back the credit that [`Signal::Mapped`] costs.
    Map {
        slot: u16,
        mapping: Mapping,
    },
    /// A WRITE that makes the slot's length zero.
    Unmap {
        slot: u16,
    },
    Signal(Signal),
    /// An empty WRITE, which fails if the peer has gone.
    Probe,
}
