//! What a user can ask a QP to do.

pub use nonic_proto::{Atomic, Immediate, Message, Operation, Remote, Tag};
use nonic_proto::{LocalKey, QKey, Qpn, RemoteKey, Transport};

use super::address::AddressVector;
use super::key_table::Access;

/// One piece of a request's local memory. It has the layout of an `ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    pub address: u64,
    pub length: u32,
    pub key: LocalKey,
}

impl Sge {
    pub(crate) fn overlaps_any(&self, others: &[Sge]) -> bool {
        let end = |sge: &Sge| sge.address.saturating_add(sge.length.into());
        others.iter().any(|other| self.address.max(other.address) < end(self).min(end(other)))
    }
}

#[inline]
pub fn total_length(sges: &[Sge]) -> u64 {
    match sges {
        [only] => only.length.into(),
        _ => sges.iter().map(|sge| u64::from(sge.length)).sum(),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub id: u64,
    pub work: Work,
    pub flags: SendFlags,
    pub sges: &'a [Sge],
    /// For a UD QP.
    pub destination: Option<&'a Destination>,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendFlags: u32 {
        /// Wait for earlier READs and atomics.
        const FENCE = 1;
        const SIGNALED = 1 << 1;
        const SOLICITED = 1 << 2;
        /// Copy the data now. Its keys are not looked at.
        const INLINE = 1 << 3;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destination {
    pub vector: AddressVector,
    pub qpn: Qpn,
    pub qkey: QKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Transfer(Operation),
    Bind(Bind),
    Invalidate(RemoteKey),
}

impl Work {
    /// Whether its request's SGEs count.
    #[inline]
    pub fn has_memory(self) -> bool {
        matches!(self, Self::Transfer(operation) if !matches!(operation, Operation::Atomic(_, Atomic::Write(_))))
    }

    pub fn is_offered_by(self, transport: Transport) -> bool {
        match self {
            Self::Transfer(Operation::Send(None | Some(Tag::Immediate(_)))) => true,
            Self::Transfer(operation) if operation.fetches() => transport.is_reliable(),
            _ => transport.is_connected(),
        }
    }

    #[inline]
    pub fn is_offered_by_iwarp(self) -> bool {
        !matches!(
            self,
            Self::Transfer(Operation::Send(Some(Tag::Immediate(_))) | Operation::Atomic(_, Atomic::Write(_)))
        )
    }
}

/// Opens a window onto part of a region. A length of zero closes a window of type 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bind {
    /// The window, under any of its tags.
    pub window: RemoteKey,
    /// The key that it is to have.
    pub new_key: RemoteKey,
    pub region: LocalKey,
    pub address: u64,
    pub length: u64,
    pub access: Access,
}
