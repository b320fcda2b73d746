//! Memory regions and memory windows.

mod device;
mod fast;
mod pinning;
mod prefetch;
mod sharing;

use std::ops::Range;
use std::sync::Arc;

use nonic_os::Errno;
use nonic_os::mappings::Need;
use nonic_os::sync::Mutex;
use nonic_proto::fault::Call;
use nonic_proto::{LocalKey, RemoteKey};

pub use self::device::DeviceMemory;
pub use self::fast::FastRegion;
use self::pinning::Pin;
pub use self::prefetch::Prefetch;
use self::sharing::Share;
pub use self::sharing::{Allocation, Sharing};
use super::domain::Pd;
use super::key_table::{Access, Grant, Shared};
use super::users::{User, is_at};
use crate::error::{Error, Result, at_most, require};
use crate::node::Node;

/// The memory that a region covers, and the address by which requests name its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub address: usize,
    pub length: usize,
    pub iova: u64,
}

impl Extent {
    /// The whole address space, for a region that is on demand.
    pub const IMPLICIT: Self = Self { address: 0, length: usize::MAX, iova: 0 };
}

/// What to change about a region. It keeps its keys.
#[derive(Clone, Default)]
pub struct Reregistration {
    pub pd: Option<Arc<Pd>>,
    pub extent: Option<Extent>,
    pub access: Option<Access>,
}

/// Registered memory. Once it is dropped, no access is in flight and none follows.
pub struct Region {
    node: Arc<Node>,
    key: u32,
    terms: Mutex<(Terms, Share, Option<Arc<Pin>>)>,
}

#[derive(Clone)]
struct Terms {
    pd: Arc<Pd>,
    extent: Extent,
    access: Access,
    backing: Backing,
}

#[derive(Clone)]
enum Backing {
    Program,
    Device { kept: Arc<DeviceMemory> },
    Nothing,
}

impl Region {
    /// Copies nothing and touches no page.
    ///
    /// # Safety
    ///
    /// Until the region is dropped, the device and its peers may read the memory, and write it if
    /// `access` allows, at any moment. Unless it is on demand, it stays mapped as it is.
    pub unsafe fn register(pd: &Arc<Pd>, extent: Extent, access: Access) -> Result<Self> {
        Self::new(Terms { pd: pd.clone(), extent, access, backing: Backing::Program })
    }

    /// Its addresses count from `offset`, so `access` must say `ZERO_BASED`. As on mlx5, it may be empty.
    pub fn over(
        pd: &Arc<Pd>,
        memory: &Arc<DeviceMemory>,
        offset: u64,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        require(Arc::ptr_eq(memory.context(), pd.context()), "the device memory belongs to another context")?;
        require(access.contains(Access::ZERO_BASED), "a region over device memory must be zero-based")?;
        require(!access.contains(Access::ON_DEMAND), "a region over device memory cannot be on demand")?;
        let address =
            memory.part(offset, length).map_err(|error| Error::invalid(error.to_string()))?.address();
        let (extent, backing) =
            (Extent { address, length, iova: address as u64 }, Backing::Device { kept: memory.clone() });
        Self::new(Terms { pd: pd.clone(), extent, access, backing })
    }

    /// At any address it reads as zeroes, and forgets what is written. Only its local key is of use.
    pub fn null(pd: &Arc<Pd>) -> Result<Self> {
        pd.context().device().check_usable()?;
        let extent = Extent { address: pd.node().void_address()?, length: 0, iova: u64::MAX };
        Self::new(Terms { pd: pd.clone(), extent, access: Access::LOCAL_WRITE, backing: Backing::Nothing })
    }

    fn new(terms: Terms) -> Result<Self> {
        let node = terms.pd.node().clone();
        terms.pd.context().device().check_usable()?;
        node.tap.check(Call::RegMr)?;
        terms.check()?;
        let pin = terms.pin()?;
        // SAFETY: whoever gave the terms vouches for the memory.
        let share = unsafe { Share::of(&node, terms.extent, terms.access) };
        let key = node.add_region(|key| terms.grant(key, &share))?;
        terms.show_to_audit(key);
        Ok(Self { key, node, terms: Mutex::new((terms, share, pin)) })
    }

    /// If this fails, the region is as it was.
    ///
    /// # Safety
    ///
    /// As for [`Self::register`], with the new extent and access.
    pub unsafe fn reregister(&self, change: Reregistration) -> Result<()> {
        self.node.check_not_inherited()?;
        let mut current = self.terms.lock();
        let terms = &current.0;
        require(
            matches!(terms.backing, Backing::Program),
            "only a region of the program's memory can be changed",
        )?;
        let new = Terms {
            backing: Backing::Program,
            pd: change.pd.unwrap_or_else(|| terms.pd.clone()),
            extent: change.extent.unwrap_or(terms.extent),
            access: change.access.unwrap_or(terms.access),
        };
        require(Arc::ptr_eq(new.pd.context(), terms.pd.context()), "the new PD belongs to another context")?;
        new.check()?;
        let pin = if new.pinned() == terms.pinned() { current.2.clone() } else { new.pin()? };
        // SAFETY: the caller's promise.
        let share = unsafe { Share::of(&self.node, new.extent, new.access) };
        self.node.replace_region(&new.grant(self.key, &share))?;
        self.node.audit.iter().for_each(|audit| audit.release_region(self.key));
        new.show_to_audit(self.key);
        *current = (new, share, pin);
        Ok(())
    }

    pub fn pd(&self) -> Arc<Pd> {
        self.terms.lock().0.pd.clone()
    }

    pub fn length(&self) -> usize {
        let terms = &self.terms.lock().0;
        if matches!(terms.backing, Backing::Nothing) { usize::MAX } else { terms.extent.length }
    }

    pub fn local_key(&self) -> LocalKey {
        LocalKey(self.key)
    }

    pub fn remote_key(&self) -> RemoteKey {
        RemoteKey(self.key)
    }

    /// Gives EBUSY while a window is bound to the region. Dropping it anyway closes such windows.
    pub fn check_unused(&self) -> Result<()> {
        self.node.check_not_inherited()?;
        self.node.check_no_windows(self.key)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.node.unless_inherited(|node| {
            node.audit.iter().for_each(|audit| audit.release_region(self.key));
            node.remove_region(self.key);
        });
    }
}

fn check_terms(extent @ Extent { address, length, iova }: Extent, access: Access, pd: &Pd) -> Result<()> {
    let page = nonic_os::page_size();
    check_access(access)?;
    if extent == Extent::IMPLICIT {
        return require(
            access.contains(Access::ON_DEMAND),
            "a region of the whole address space must be on demand",
        );
    }
    require(
        iova as usize % page == address % page,
        "the IOVA and the address differ in their offset into a page",
    )?;
    let wraps = address.checked_add(length).and(iova.checked_add(length as u64)).is_none();
    require(!wraps, "the region wraps round the address space")?;
    at_most("the length", length as u64, pd.node().limits.region_bytes)?;
    require(length > 0 || address % page != 0, "the region covers no page")
}

fn check_access(access: Access) -> Result<()> {
    let may_change = access.contains(Access::LOCAL_WRITE) || !access.intersects(Access::REMOTE_CHANGES);
    require(may_change, "IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_ATOMIC need IBV_ACCESS_LOCAL_WRITE")
}

fn grant(key: u32, pd: &Pd, Extent { address, length, iova }: Extent, access: Access) -> Grant {
    let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
    Grant {
        key,
        pd: pd.number(),
        access,
        is_window: false,
        is_null: false,
        shared: Shared::None,
        qp: None,
        iova,
        length: length as u64,
        address,
    }
}

impl Terms {
    fn check(&self) -> Result<()> {
        let (Extent { address, length, .. }, access) = (self.extent, self.access);
        if !matches!(self.backing, Backing::Program) {
            return check_access(access);
        }
        check_terms(self.extent, access, &self.pd)?;
        if access.contains(Access::ON_DEMAND) {
            return self.pd.node().prepare_for(access);
        }
        // A window may later give write access, so the kernel too asks for it now.
        let need = if access.intersects(Access::LOCAL_WRITE | Access::WINDOW_BIND) {
            Need::Write
        } else {
            Need::Read
        };
        self.pd.node().mappings.check(address..address + length, need).map_err(|errno| match errno {
            Errno::FAULT => {
                let fault =
                    if need == Need::Write { "unmapped or not writable" } else { "unmapped or not readable" };
                Error::new(errno, format!("some of the {length} bytes at {address:#x} are {fault}"))
            }
            errno => Error::os("read this process's mappings in /proc")(errno),
        })
    }

    /// What an adapter would pin.
    fn pinned(&self) -> Option<Range<usize>> {
        let Extent { address, length, .. } = self.extent;
        let is_pinned = matches!(self.backing, Backing::Program) && !self.access.contains(Access::ON_DEMAND);
        is_pinned.then(|| address..address + length)
    }

    fn pin(&self) -> Result<Option<Arc<Pin>>> {
        self.pinned().map(|range| Pin::take(self.pd.node(), range).map(Arc::new)).transpose()
    }

    fn show_to_audit(&self, key: u32) {
        self.pd
            .node()
            .audit
            .iter()
            .zip(self.pinned())
            .for_each(|(audit, range)| audit.watch_region(key, range));
    }

    fn grant(&self, key: u32, share: &Share) -> Grant {
        Grant {
            shared: share.extent(),
            is_null: matches!(self.backing, Backing::Nothing),
            ..grant(key, &self.pd, self.extent, self.access)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// Open to every QP of its PD, and can be bound again at any time.
    Type1,
    /// Open only to the QP that bound it, and must be invalidated before it is bound again.
    Type2,
}

pub struct Window {
    pd: Arc<Pd>,
    first_key: RemoteKey,
}

impl Window {
    pub fn new(pd: &Arc<Pd>, kind: WindowKind) -> Result<Self> {
        pd.context().device().check_usable()?;
        pd.node().tap.check(Call::AllocMw)?;
        Ok(Self { first_key: pd.node().add_window(pd.number(), kind)?, pd: pd.clone() })
    }

    /// Its key before any bind.
    pub fn first_key(&self) -> RemoteKey {
        self.first_key
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.pd.node().unless_inherited(|node| node.remove_window(self.first_key));
    }
}

impl User for Region {
    fn uses(&self, address: usize) -> bool {
        // The caller holds a lock that must be the innermost.
        self.terms.try_lock().is_some_and(|terms| {
            is_at([&terms.0.pd], address)
                || matches!(&terms.0.backing, Backing::Device { kept } if is_at([kept], address))
        })
    }
}

impl User for Window {
    fn uses(&self, address: usize) -> bool {
        is_at([&self.pd], address)
    }
}
