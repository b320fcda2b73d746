//! One process's membership of a fabric: everything that its contexts share.

mod control;
mod device;
mod ids;
mod membership;
mod qp_table;
mod service;
mod subnet;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use nonic_agent::messages::ProcessId;
use nonic_agent::{Client, JoinError};
use nonic_os::Errno;
use nonic_os::fork::Tenure;
use nonic_os::mappings::Mappings;
use nonic_os::segment::Held;

pub use self::device::Device;
use self::ids::Ids;
use self::qp_table::QpTable;
pub use self::qp_table::{QP_INDICES, QpNumber};
use self::service::Service;
use self::subnet::Subnet;
pub use self::subscription::Subscription;
use self::subscription::Subscriptions;
use crate::cm::Ends;
use crate::error::{Error, Result};
use crate::host::{Arena, Host};
use crate::iwarp::Iwarp;
use crate::settings::Limits;
use crate::strict::Audit;
use crate::tap::Tap;
use crate::verbs::keys::Keys;
use crate::verbs::memory::Sharing;
use crate::verbs::multicast::Groups;
use crate::verbs::pass::Gates;
use crate::verbs::xrc::Xrc;
use crate::wire::{Parted, Roads, TrayDesk, Wire};

/// Locks are taken in this order: a CM ID, a QP's attachments, the offers or a CQ's poller or the wire's sockets or the tray, the XRC SRQs, a QP,
/// the book of keys, an SRQ, a CQ's entries. Nothing is locked under any other. Shared pages are moved under a
/// region's lock, and then hold every gate.
pub struct Node {
    tenure: Tenure,
    pub id: ProcessId,
    /// The data path finds it here in one step.
    arena: Held<Arena>,
    pub agent: Client,
    subnet: Subnet,
    subscriptions: Subscriptions,
    pub groups: Groups,
    pub host: Host,
    pub wire: Option<Wire>,
    pub iwarp: Option<Iwarp>,
    pub roads: Roads,
    pub parted: Parted,
    pub tray_desk: TrayDesk,
    pub tap: Tap,
    pub keys: Keys,
    pub gates: Gates,
    pub sharing: Sharing,
    pub xrc: Xrc,
    pub mappings: Arc<Mappings>,
    pub service: Service,
    pub ends: Ends,
    pub audit: Option<Box<Audit>>,
    pub limits: Limits,
    /// What an adapter would have pinned for the process's regions.
    pub pinned_bytes: AtomicU64,
    qps: QpTable,
    pub pds: Ids,
    pub cqs: Ids,
    pub srqs: Ids,
    pub address_handles: Ids,
}

impl Node {
    #[inline]
    pub fn arena(&self) -> &Arena {
        self.arena.first()
    }

    /// A forked child shares its parent's arena and event descriptors, but has none of its threads. So
    /// whatever it did with an inherited object would be done to the parent. A process that has closed
    /// the descriptors is refused in the same way.
    #[inline]
    pub fn check_not_inherited(&self) -> Result<()> {
        if self.tenure.is_over() { Err(self.why_not_own()) } else { Ok(()) }
    }

    #[cold]
    fn why_not_own(&self) -> Error {
        if self.tenure.is_given_up() {
            return JoinError::Severed.into();
        }
        Error::new(Errno::ACCESS, "the object belongs to the parent process: open the device again")
    }

    /// Gives EOPNOTSUPP on a device that `lacks` something for being iWARP.
    pub fn check_not_iwarp(&self, lacks: &str) -> Result<()> {
        self.iwarp
            .as_ref()
            .map_or(Ok(()), |_| Err(Error::new(Errno::OPNOTSUPP, format!("iWARP has no {lacks}"))))
    }

    pub fn unless_inherited(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>)) {
        if !self.tenure.is_over() {
            work(self);
        }
    }

    /// Deals with every packet that has arrived, as an adapter would have by now. No QP may be locked.
    pub fn catch_up_with_wire(self: &Arc<Self>) {
        self.wire.iter().for_each(|wire| wire.catch_up(self));
        self.catch_up_with_tray();
    }

    pub fn take_id(&self, kind: impl FnOnce(&Self) -> &Ids) -> Result<u32> {
        self.check_not_inherited()?;
        kind(self).take()
    }
}
