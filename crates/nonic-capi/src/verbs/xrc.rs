//! XRC domains and their target QPs.

use std::ffi::c_void;
use std::mem::offset_of;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::Arc;

use nonic::raw::{self, Context, Cookie, Creation, Qpn, XrcDomain, XrcTarget};

use crate::abi::*;
use crate::entry::{Errno, check_flags, given, insist, refuse};
use crate::handles::{self, Kind};

impl Kind for Arc<XrcDomain> {
    type C = ibv_xrcd;
    type Whole = ibv_xrcd;

    const NOUN: &str = "XRC domain";

    fn check_unused(&self) -> Result<(), Errno> {
        handles::check_sole_owner(self)
    }
}

impl Kind for XrcTarget {
    type C = ibv_qp;
    type Whole = ibv_qp;

    const NOUN: &str = "QP";
    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_qp, handle));

    fn stop(&self) {
        self.close();
    }

    fn name(&self) -> Option<String> {
        Some(format!("{:?}", self.number()))
    }

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(self, address)
    }
}

slot!(
    pub fn open_xrcd(context: *mut ibv_context, request: *mut ibv_xrcd_init_attr) -> Null<*mut ibv_xrcd> {
        // SAFETY: the caller passes null or a struct.
        let ibv_xrcd_init_attr { comp_mask, fd, oflags } = *given(unsafe { request.as_ref() })?;
        insist(
            comp_mask == IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
            "comp_mask must be IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS",
        )?;
        let (file, creation) = match fd {
            ..-1 => return Err(refuse(Errno::BADF, "fd is negative, and not -1")),
            -1 => (None, Creation::Always),
            // SAFETY: it is used only during this call, and one that is not open gives EBADF.
            _ => (Some(unsafe { BorrowedFd::borrow_raw(fd) }), creation(oflags)),
        };
        let opened = handles::find::<Arc<Context>>(context)?;
        handles::create(context, |_| Ok((ibv_xrcd { context }, XrcDomain::open(&opened, file, creation)?)))
    }

    pub fn close_xrcd(xrcd: *mut ibv_xrcd) -> ErrnoValue<()> {
        handles::destroy::<Arc<XrcDomain>>(xrcd)
    }

    pub fn open_qp(context: *mut ibv_context, request: *mut ibv_qp_open_attr) -> Null<*mut ibv_qp> {
        // SAFETY: the caller passes null or a struct.
        let ibv_qp_open_attr { comp_mask, qp_num, xrcd, qp_context, qp_type } =
            *given(unsafe { request.as_ref() })?;
        let needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
        check_flags(comp_mask, needed | IBV_QP_OPEN_ATTR_CONTEXT, 0)?;
        insist(
            comp_mask & needed == needed && qp_type == IBV_QPT_XRC_RECV,
            "it needs a qp_num, an XRC domain and the type IBV_QPT_XRC_RECV, each in comp_mask",
        )?;
        let qp_context = if comp_mask & IBV_QP_OPEN_ATTR_CONTEXT != 0 { qp_context } else { ptr::null_mut() };
        let qpn = given(Qpn::new(qp_num))?;
        hold_target(context, xrcd, qp_context, |domain, cookie| XrcTarget::open(domain, qpn, cookie))
    }
);

fn creation(oflags: i32) -> Creation {
    match (oflags & libc::O_CREAT != 0, oflags & libc::O_EXCL != 0) {
        (false, _) => Creation::Never,
        (true, false) => Creation::IfAbsent,
        (true, true) => Creation::Always,
    }
}

/// A target has no queues, so the capacities that it asks for count for nothing.
pub fn create_target(
    context: *mut ibv_context,
    request: &mut ibv_qp_init_attr_ex,
) -> Result<*mut ibv_qp, Errno> {
    insist(request.comp_mask & IBV_QP_INIT_ATTR_XRCD != 0, "comp_mask lacks IBV_QP_INIT_ATTR_XRCD")?;
    hold_target(context, request.xrcd, request.qp_context, XrcTarget::new)
        .inspect(|_| request.cap = ibv_qp_cap::default())
}

fn hold_target(
    context: *mut ibv_context,
    xrcd: *mut ibv_xrcd,
    qp_context: *mut c_void,
    hold: impl FnOnce(&Arc<XrcDomain>, Cookie) -> raw::Result<XrcTarget>,
) -> Result<*mut ibv_qp, Errno> {
    let domain = handles::find::<Arc<XrcDomain>>(xrcd)?;
    insist(domain.context() == context, "the XRC domain belongs to another context")?;
    handles::create(context, |pointer| {
        let target = hold(&domain, Cookie(pointer as usize))?;
        let (qp_num, state) = (target.number().get(), target.query()?.state as u32);
        Ok((
            ibv_qp { context, qp_context, qp_num, state, qp_type: IBV_QPT_XRC_RECV, ..ibv_qp::default() },
            target,
        ))
    })
}
