//! Memory windows.

use std::mem::offset_of;

use nonic::raw::{Access, Bind, LocalKey, RemoteKey, SendRequest, Window, WindowKind, Work};

use super::pd;
use super::qp::QueuePair;
use super::qp::send::send_flags;
use crate::abi::*;
use crate::entry::{Errno, concerns, given, insist, meaningless};
use crate::handles::{self, Kind};

impl Kind for Window {
    type C = ibv_mw;
    type Whole = ibv_mw;

    const NOUN: &str = "window";
    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_mw, handle));

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(self, address)
    }
}

slot!(
    pub fn alloc_mw(pd: *mut ibv_pd, r#type: u32) -> Null<*mut ibv_mw> {
        let kind = match r#type {
            IBV_MW_TYPE_1 => WindowKind::Type1,
            IBV_MW_TYPE_2 => WindowKind::Type2,
            other => return Err(meaningless("the window's type", other)),
        };
        let domain = pd::find(pd)?;
        let (context, window) = (domain.context(), Window::new(&domain, kind)?);
        let mw = ibv_mw { context, pd, rkey: window.first_key().0, r#type, ..ibv_mw::default() };
        handles::create(context, |_| Ok((mw, window)))
    }

    pub fn dealloc_mw(mw: *mut ibv_mw) -> ErrnoValue<()> {
        handles::destroy::<Window>(mw)
    }
);

data_path_slot!(
    /// Binds a window of type 1, whose next key is the library's to choose.
    pub fn bind_mw(qp: *mut ibv_qp, mw: *mut ibv_mw, request: *mut ibv_mw_bind) -> ErrnoValue<()> {
        // SAFETY: the caller passes null or live objects.
        let (window, request) = unsafe { (given(mw.as_ref())?, given(request.as_ref())?) };
        insist(!qp.is_null(), "the QP is null")?;
        insist(window.r#type == IBV_MW_TYPE_1, "a window of type 2 is bound by posting IBV_WR_BIND_MW")?;
        let new_key = RemoteKey(window.rkey).next_tag();
        // SAFETY: likewise for the region.
        let work = unsafe { bind(window, new_key, &request.bind_info) };
        let flags = send_flags(request.send_flags)?;
        let request = SendRequest { id: request.wr_id, work, flags, sges: &[], destination: None };
        // SAFETY: the QP and the window are live, and the request names no memory.
        unsafe {
            QueuePair::behind(qp)?.qp.sends()?.push(&request).inspect_err(|_| concerns(qp))?;
            (*mw).rkey = new_key.0;
        }
        Ok(())
    }
);

/// A bind that is posted like any other request, which only a window of type 2 can have.
///
/// # Safety
///
/// `mw` and the region in `range` are null or live.
pub unsafe fn posted_bind(mw: *mut ibv_mw, new_key: u32, range: &ibv_mw_bind_info) -> Result<Work, Errno> {
    // SAFETY: the caller's promise.
    let window = given(unsafe { mw.as_ref() })?;
    insist(window.r#type == IBV_MW_TYPE_2, "a window of type 1 is bound by ibv_bind_mw")?;
    // SAFETY: the caller's promise.
    Ok(unsafe { bind(window, RemoteKey(new_key), range) })
}

/// # Safety
///
/// The region in `range` is null or live.
unsafe fn bind(window: &ibv_mw, new_key: RemoteKey, range: &ibv_mw_bind_info) -> Work {
    Work::Bind(Bind {
        window: RemoteKey(window.rkey),
        new_key,
        // SAFETY: the caller's promise.
        region: unsafe { range.mr.as_ref() }.map(|mr| LocalKey(mr.lkey)).unwrap_or_default(),
        address: range.addr,
        length: range.length,
        access: Access::from_bits_truncate(range.mw_access_flags),
    })
}
