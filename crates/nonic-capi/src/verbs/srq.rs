//! Shared receive queues.

use std::ffi::c_void;
use std::mem::offset_of;
use std::sync::Arc;

use nonic::raw::{Cookie, Srq, SrqAttributes, Srqn, XrcDomain};

use super::cq::CompletionQueue;
use super::pd;
use crate::abi::*;
use crate::entry::{Errno, check_flags, given, insist, meaningless};
use crate::handles::{self, Kind};

impl Kind for Arc<Srq> {
    type C = ibv_srq;
    type Whole = ibv_srq;

    const NOUN: &str = "SRQ";
    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_srq, handle));

    fn check_unused(&self) -> Result<(), Errno> {
        handles::check_sole_owner(self)
    }

    fn stop(&self) {
        self.withdraw_events();
    }

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(&**self, address)
    }
}

export!(
    pub fn ibv_create_srq(pd: *mut ibv_pd, request: Option<&mut ibv_srq_init_attr>) -> Null<*mut ibv_srq> {
        let request = given(request)?;
        create(pd, request.srq_context, &mut request.attr, None)
    }

    fn ibv_modify_srq(srq: *mut ibv_srq, values: Option<&ibv_srq_attr>, mask: u32) -> ErrnoValue<()> {
        check_flags(mask, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 0)?;
        let values = given(values)?;
        let depth = (mask & IBV_SRQ_MAX_WR != 0).then_some(values.max_wr);
        let limit = (mask & IBV_SRQ_LIMIT != 0).then_some(values.srq_limit);
        Ok(handles::find::<Arc<Srq>>(srq)?.modify(depth, limit)?)
    }

    fn ibv_query_srq(srq: *mut ibv_srq, values: Option<&mut ibv_srq_attr>) -> ErrnoValue<()> {
        let SrqAttributes { depth, max_sges, limit } = handles::find::<Arc<Srq>>(srq)?.query()?;
        *given(values)? = ibv_srq_attr { max_wr: depth, max_sge: max_sges, srq_limit: limit };
        Ok(())
    }

    pub fn ibv_destroy_srq(srq: *mut ibv_srq) -> ErrnoValue<()> {
        handles::destroy::<Arc<Srq>>(srq)
    }
);

slot!(
    pub fn create_srq_ex(
        context: *mut ibv_context,
        request: *mut ibv_srq_init_attr_ex,
    ) -> Null<*mut ibv_srq> {
        // SAFETY: the caller passes null or a struct.
        let request = given(unsafe { request.as_mut() })?;
        let is_xrc = is_xrc(request)?;
        insist(request.comp_mask & IBV_SRQ_INIT_ATTR_PD != 0, "comp_mask lacks IBV_SRQ_INIT_ATTR_PD")?;
        insist(pd::find(request.pd)?.context() == context, "the PD belongs to another context")?;
        create(
            request.pd,
            request.srq_context,
            &mut request.attr,
            is_xrc.then_some((request.xrcd, request.cq)),
        )
    }

    pub fn get_srq_num(srq: *mut ibv_srq, number: *mut u32) -> ErrnoValue<()> {
        let Srqn(own) = handles::find::<Arc<Srq>>(srq)?.number().ok_or(Errno::OPNOTSUPP)?;
        // SAFETY: the caller passes null or a place for it.
        *given(unsafe { number.as_mut() })? = own.get();
        Ok(())
    }
);

fn is_xrc(request: &ibv_srq_init_attr_ex) -> Result<bool, Errno> {
    // A basic SRQ has no use for these, and drivers ignore them.
    let of_xrc = IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    check_flags(
        request.comp_mask,
        IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | of_xrc,
        IBV_SRQ_INIT_ATTR_TM,
    )?;
    match (request.comp_mask & IBV_SRQ_INIT_ATTR_TYPE != 0).then_some(request.srq_type) {
        None | Some(IBV_SRQT_BASIC) => Ok(false),
        Some(IBV_SRQT_XRC) => insist(
            request.comp_mask & of_xrc == of_xrc,
            "an XRC SRQ needs IBV_SRQ_INIT_ATTR_XRCD and IBV_SRQ_INIT_ATTR_CQ",
        )
        .map(|()| true),
        Some(IBV_SRQT_TM) => Err(Errno::OPNOTSUPP),
        Some(other) => Err(meaningless("srq_type", other)),
    }
}

/// Leaves in `sizes` what the SRQ got. Its limit counts only in a modify.
fn create(
    pd: *mut ibv_pd,
    srq_context: *mut c_void,
    sizes: &mut ibv_srq_attr,
    xrc: Option<(*mut ibv_xrcd, *mut ibv_cq)>,
) -> Result<*mut ibv_srq, Errno> {
    let domain = pd::find(pd)?;
    let context = domain.context();
    handles::create(context, |pointer| {
        let (depth, max_sges, cookie) = (sizes.max_wr, sizes.max_sge, Cookie(pointer as usize));
        let srq = match xrc {
            None => Srq::new(&domain, depth, max_sges, cookie)?,
            Some((xrcd, cq)) => {
                let (xrcd, queue) =
                    (handles::find::<Arc<XrcDomain>>(xrcd)?, handles::find::<CompletionQueue>(cq)?);
                Srq::new_xrc(&domain, (&xrcd, &queue.cq), depth, max_sges, cookie)?
            }
        };
        let granted = srq.query()?;
        (sizes.max_wr, sizes.max_sge) = (granted.depth, granted.max_sges);
        Ok((ibv_srq { context, srq_context, pd, ..ibv_srq::default() }, srq))
    })
}
