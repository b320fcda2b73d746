//! Memory regions.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::sync::Arc;

use nonic::raw::{Access, Extent, Pd, Region, Reregistration};

use crate::abi::*;
use crate::entry::{Errno, check_flags, require, set_errno};
use crate::handles::{self, Kind};

impl Kind for Region {
    type C = ibv_mr;
    type Whole = ibv_mr;

    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_mr, handle));

    fn check_unused(&self) -> Result<(), Errno> {
        Ok(Region::check_unused(self)?)
    }
}

export!(
    fn ibv_reg_mr(pd: *mut ibv_pd, start: *mut c_void, length: usize, access: u32) -> Null<*mut ibv_mr> {
        register(pd, extent_at(start, length), access)
    }

    fn ibv_reg_mr_iova(
        pd: *mut ibv_pd,
        start: *mut c_void,
        length: usize,
        iova: u64,
        access: u32,
    ) -> Null<*mut ibv_mr> {
        register(pd, Extent { iova, ..extent_at(start, length) }, access)
    }

    fn ibv_reg_mr_iova2(
        pd: *mut ibv_pd,
        start: *mut c_void,
        length: usize,
        iova: u64,
        access: u32,
    ) -> Null<*mut ibv_mr> {
        register(pd, Extent { iova, ..extent_at(start, length) }, access)
    }

    /// A malformed call gives `IBV_REREG_MR_ERR_INPUT`, which is -1, and a refused one `_ERR_CMD`.
    fn ibv_rereg_mr(
        mr: *mut ibv_mr,
        flags: u32,
        pd: *mut ibv_pd,
        start: *mut c_void,
        length: usize,
        access: u32,
    ) -> MinusOne<c_int> {
        let known = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
        require(!mr.is_null() && flags & !known == 0)?;
        let extent = (flags & IBV_REREG_MR_CHANGE_TRANSLATION != 0).then(|| extent_at(start, length));
        require(extent.is_none() || (!start.is_null() && length > 0))?;
        require(flags & IBV_REREG_MR_CHANGE_ACCESS != 0 || access == 0)?;
        let pd = (flags & IBV_REREG_MR_CHANGE_PD != 0).then_some(pd);
        let access = (flags & IBV_REREG_MR_CHANGE_ACCESS != 0).then_some(access);
        let outcome = require(flags != 0).and_then(|()| reregister(mr, pd, extent, access));
        Ok(outcome.map_err(set_errno).map_or(IBV_REREG_MR_ERR_CMD, |()| 0))
    }

    fn ibv_dereg_mr(mr: *mut ibv_mr) -> ErrnoValue<()> {
        handles::destroy::<Region>(mr)
    }
);

fn register(pd: *mut ibv_pd, extent: Extent, access: u32) -> Result<*mut ibv_mr, Errno> {
    let domain = handles::find::<Arc<Pd>>(pd)?;
    // SAFETY: a program that registers memory lends it to the device until it deregisters it.
    let region = unsafe { Region::register(&domain, extent, region_access(access)?)? };
    let mr = ibv_mr {
        context: domain.context(),
        pd,
        addr: extent.address as *mut c_void,
        length: extent.length,
        lkey: region.local_key().0,
        rkey: region.remote_key().0,
        ..ibv_mr::default()
    };
    handles::create(domain.context(), |_| Ok((mr, region)))
}

fn reregister(
    mr: *mut ibv_mr,
    pd: Option<*mut ibv_pd>,
    extent: Option<Extent>,
    access: Option<u32>,
) -> Result<(), Errno> {
    let region = handles::find::<Region>(mr)?;
    let domain = pd.map(handles::find::<Arc<Pd>>).transpose()?;
    let access = access.map(region_access).transpose()?;
    // SAFETY: the program lends the new memory as it did the old.
    unsafe { region.reregister(Reregistration { pd: domain.as_deref().cloned(), extent, access })? };
    if let Some(pd) = pd {
        // SAFETY: the region was found, so its struct is live.
        unsafe { (*mr).pd = pd };
    }
    if let Some(Extent { address, length, .. }) = extent {
        // SAFETY: likewise.
        unsafe { ((*mr).addr, (*mr).length) = (address as *mut c_void, length) };
    }
    Ok(())
}

fn extent_at(start: *mut c_void, length: usize) -> Extent {
    Extent { address: start as usize, length, iova: start as u64 }
}

fn region_access(flags: u32) -> Result<Access, Errno> {
    let hints = IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    let unsupported = IBV_ACCESS_ON_DEMAND | IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT;
    check_flags(flags, Access::all().bits() | hints, unsupported)?;
    Ok(Access::from_bits_truncate(flags))
}
