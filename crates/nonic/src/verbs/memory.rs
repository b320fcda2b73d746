//! Memory regions and memory windows.

use std::sync::Arc;

use nonic_os::Errno;
use nonic_os::mappings::Need;
use nonic_os::sync::Mutex;
use nonic_proto::{LocalKey, RemoteKey};

use super::context::Pd;
use super::key_table::{Access, Grant};
use crate::error::{Error, Result, require};
use crate::limits;
use crate::node::Node;

/// The memory that a region covers, and the address by which requests name its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub address: usize,
    pub length: usize,
    pub iova: u64,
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
    terms: Mutex<Terms>,
}

#[derive(Clone)]
struct Terms {
    pd: Arc<Pd>,
    extent: Extent,
    access: Access,
}

impl Region {
    /// Copies nothing and touches no page.
    ///
    /// # Safety
    ///
    /// Until the region is dropped, the memory stays mapped as it is, and the device and its peers
    /// may read it, and write it if `access` allows, at any moment.
    pub unsafe fn register(pd: &Arc<Pd>, extent: Extent, access: Access) -> Result<Self> {
        let node = pd.node().clone();
        pd.context().device().check_usable()?;
        let terms = Terms { pd: pd.clone(), extent, access };
        terms.check()?;
        Ok(Self { key: node.add_region(|key| terms.grant(key))?, node, terms: Mutex::new(terms) })
    }

    /// If this fails, the region is as it was.
    ///
    /// # Safety
    ///
    /// As for [`Self::register`], with the new extent and access.
    pub unsafe fn reregister(&self, change: Reregistration) -> Result<()> {
        self.node.check_not_inherited()?;
        let mut terms = self.terms.lock();
        let new = Terms {
            pd: change.pd.unwrap_or_else(|| terms.pd.clone()),
            extent: change.extent.unwrap_or(terms.extent),
            access: change.access.unwrap_or(terms.access),
        };
        require(Arc::ptr_eq(new.pd.context(), terms.pd.context()), "the new PD belongs to another context")?;
        new.check()?;
        self.node.replace_region(&new.grant(self.key))?;
        *terms = new;
        Ok(())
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
        self.node.unless_inherited(|node| node.remove_region(self.key));
    }
}

impl Terms {
    fn check(&self) -> Result<()> {
        let (Extent { address, length, iova }, access) = (self.extent, self.access);
        let page = nonic_os::page_size();
        let may_change = access.contains(Access::LOCAL_WRITE) || !access.intersects(Access::REMOTE_CHANGES);
        require(may_change, "remote write and atomic access need local write access")?;
        require(
            iova as usize % page == address % page,
            "the IOVA and the address differ in their offset into a page",
        )?;
        let end = address.checked_add(length).filter(|_| iova.checked_add(length as u64).is_some());
        let end = end.ok_or_else(|| Error::invalid("the region wraps round the address space"))?;
        require(length as u64 <= limits::REGION_BYTES, "the region is longer than the device allows")?;
        require(length > 0 || address % page != 0, "the region covers no page")?;
        // A window may later give write access, so the kernel too asks for it now.
        let need = if access.intersects(Access::LOCAL_WRITE | Access::WINDOW_BIND) {
            Need::Write
        } else {
            Need::Read
        };
        self.pd.node().mappings.check(address..end, need).map_err(|errno| match errno {
            Errno::FAULT => {
                Error::new(errno, "part of the region is unmapped, or protected against the access")
            }
            errno => Error::os("read this process's mappings in /proc")(errno),
        })
    }

    fn grant(&self, key: u32) -> Grant {
        let Extent { address, length, iova } = self.extent;
        let iova = if self.access.contains(Access::ZERO_BASED) { 0 } else { iova };
        Grant {
            key,
            pd: self.pd.number(),
            access: self.access,
            is_window: false,
            qp: None,
            iova,
            length: length as u64,
            address,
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
