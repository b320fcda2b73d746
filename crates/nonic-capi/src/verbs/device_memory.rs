//! Device memory.

use std::ffi::c_void;
use std::mem::offset_of;
use std::slice;
use std::sync::Arc;

use nonic::raw::{Context, DeviceMemory};

use crate::abi::*;
use crate::entry::{given, insist};
use crate::handles;
use crate::handles::shared::{self, Importable};

impl Importable for DeviceMemory {
    type C = ibv_dm;

    const NOUN: &str = "device memory";
    const HANDLE_AT: usize = offset_of!(ibv_dm, handle);
}

slot!(
    pub fn alloc_dm(context: *mut ibv_context, request: *mut ibv_alloc_dm_attr) -> Null<*mut ibv_dm> {
        // SAFETY: the caller passes null or a struct.
        let request = given(unsafe { request.as_ref() })?;
        // Its addresses count from 0, which has any alignment.
        insist(
            request.comp_mask == 0 && request.log_align_req < u64::BITS,
            "comp_mask is not 0, or log_align_req is over 63",
        )?;
        // SAFETY: the slot was found in this context. A forked child's registry does not list it.
        let opened = unsafe { handles::behind::<Arc<Context>>(context) };
        shared::create((context, opened), |_| {
            Ok((describe(context), DeviceMemory::new(opened, request.length)?))
        })
    }

    pub fn free_dm(dm: *mut ibv_dm) -> ErrnoValue<()> {
        shared::destroy::<DeviceMemory>(dm)
    }

    fn memcpy_to_dm(dm: *mut ibv_dm, offset: u64, source: *const c_void, length: usize) -> ErrnoValue<()> {
        insist(
            !source.is_null() && length <= isize::MAX as usize,
            "the source is null, or the length is absurd",
        )?;
        // SAFETY: the caller lends that many bytes.
        let bytes = unsafe { slice::from_raw_parts(source.cast(), length) };
        Ok(shared::find::<DeviceMemory>(dm)?.write(offset, bytes)?)
    }

    fn memcpy_from_dm(target: *mut c_void, dm: *mut ibv_dm, offset: u64, length: usize) -> ErrnoValue<()> {
        insist(
            !target.is_null() && length <= isize::MAX as usize,
            "the target is null, or the length is absurd",
        )?;
        // SAFETY: the caller lends that many bytes.
        let bytes = unsafe { slice::from_raw_parts_mut(target.cast(), length) };
        Ok(shared::find::<DeviceMemory>(dm)?.read(offset, bytes)?)
    }
);

export!(
    fn ibv_import_dm(context: *mut ibv_context, handle: u32) -> Null<*mut ibv_dm> {
        shared::import::<DeviceMemory>(context, handle, |_| Ok(describe(context)))
    }

    fn ibv_unimport_dm(dm: *mut ibv_dm) -> Void<()> {
        shared::unimport::<DeviceMemory>(dm)
    }
);

fn describe(context: *mut ibv_context) -> ibv_dm {
    ibv_dm {
        context,
        memcpy_to_dm: Some(memcpy_to_dm),
        memcpy_from_dm: Some(memcpy_from_dm),
        comp_mask: IBV_DM_MASK_HANDLE,
        ..ibv_dm::default()
    }
}
