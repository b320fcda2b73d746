//! Fast registration: one reservation, and then any number of mappings, none with a system call.

use std::sync::Arc;

use nonic_proto::{LocalKey, RemoteKey};

use super::{Extent, check_terms, grant};
use crate::error::{Result, require};
use crate::verbs::domain::Pd;
use crate::verbs::key_table::{Access, Grant, Shared};

/// A mapping also ends by a local invalidation of its key, or by a peer's SEND with invalidate.
pub struct FastRegion {
    pd: Arc<Pd>,
    /// Any of its keys names it to the book.
    first_key: u32,
}

impl FastRegion {
    /// It counts as a region, and starts with nothing mapped.
    pub fn reserve(pd: &Arc<Pd>) -> Result<Self> {
        pd.context().device().check_usable()?;
        Ok(Self { first_key: pd.node().reserve_key(pd.number())?, pd: pd.clone() })
    }

    /// Ends the mapping that it had, and gives the new one's keys. A key comes back after 2,048 mappings.
    ///
    /// # Safety
    ///
    /// As for [`super::Region::register`], until this mapping ends. The memory is not checked, so
    /// unless it is on demand it must also be mapped now, and writable if `access` lets it be written.
    pub unsafe fn map(&self, extent: Extent, access: Access) -> Result<(LocalKey, RemoteKey)> {
        self.pd.context().device().check_usable()?;
        require(!access.contains(Access::WINDOW_BIND), "no window can be bound to a fast region")?;
        self.pd.node().prepare_for(access)?;
        check_terms(extent, access, &self.pd)?;
        let shared =
            if self.pd.node().sharing.has_allocated(extent, access) { Shared::All } else { Shared::None };
        let key = self
            .pd
            .node()
            .map_reserved(self.first_key, |key| Grant { shared, ..grant(key, &self.pd, extent, access) });
        Ok((LocalKey(key), RemoteKey(key)))
    }

    /// Once this returns, no access is in flight and none follows.
    pub fn invalidate(&self) -> Result<()> {
        self.pd.node().check_not_inherited().map(|()| self.pd.node().unmap_reserved(self.first_key))
    }
}

impl Drop for FastRegion {
    fn drop(&mut self) {
        self.pd.node().unless_inherited(|node| node.remove_region(self.first_key));
    }
}
