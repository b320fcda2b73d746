//! The QP, SRQ and CQs that librdmacm makes for an ID.

use std::ffi::c_int;
use std::ptr;

use super::id::Handle;
use super::made;
use crate::abi::*;
use crate::entry::{Errno, given, insist, tidying_up};
use crate::handles;
use crate::verbs::qp::{self, QueuePair};
use crate::verbs::{channel, cq, srq};

export!(
    fn rdma_create_qp(
        id: *mut rdma_cm_id,
        pd: *mut ibv_pd,
        request: Option<&mut ibv_qp_init_attr>,
    ) -> MinusOne<()> {
        create_plain_qp(id, pd, given(request)?)
    }

    fn rdma_create_qp_ex(id: *mut rdma_cm_id, request: Option<&mut ibv_qp_init_attr_ex>) -> MinusOne<()> {
        create_qp(id, given(request)?)
    }

    fn rdma_destroy_qp(id: *mut rdma_cm_id) -> Void<()> {
        destroy_qp(id)
    }

    fn rdma_create_srq(
        id: *mut rdma_cm_id,
        pd: *mut ibv_pd,
        request: Option<&mut ibv_srq_init_attr>,
    ) -> MinusOne<()> {
        let request = given(request)?;
        let (srq_context, attr, comp_mask) =
            (request.srq_context, request.attr, IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD);
        let mut extended = ibv_srq_init_attr_ex {
            srq_context,
            attr,
            comp_mask,
            srq_type: IBV_SRQT_BASIC,
            pd,
            ..Default::default()
        };
        create_srq(id, &mut extended).map(|()| request.attr = extended.attr)
    }

    fn rdma_create_srq_ex(id: *mut rdma_cm_id, request: Option<&mut ibv_srq_init_attr_ex>) -> MinusOne<()> {
        create_srq(id, given(request)?)
    }

    fn rdma_destroy_srq(id: *mut rdma_cm_id) -> Void<()> {
        destroy_srq(id)
    }
);

pub fn create_plain_qp(
    id: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    request: &mut ibv_qp_init_attr,
) -> Result<(), Errno> {
    let mut extended = ibv_qp_init_attr_ex { comp_mask: IBV_QP_INIT_ATTR_PD, pd, ..Default::default() };
    // SAFETY: the extended request begins as the plain one does, but uses its final padding.
    let plain = unsafe { &mut *(&raw mut extended).cast::<ibv_qp_init_attr>() };
    *plain = *request;
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    create_qp(id, &mut extended)?;
    (request.send_cq, request.recv_cq, request.srq, request.cap) =
        (extended.send_cq, extended.recv_cq, extended.srq, extended.cap);
    Ok(())
}

/// What the request leaves out comes from the ID, which gets CQs and channels of its own if need be.
fn create_qp(id: *mut rdma_cm_id, request: &mut ibv_qp_init_attr_ex) -> Result<(), Errno> {
    let handle = Handle::find(id)?;
    super::transport(request.qp_type)?;
    let mut fields = handle.c(|c| *c);
    let agree = |given: *mut ibv_cq, own: *mut ibv_cq| given.is_null() || own.is_null() || given == own;
    insist(fields.qp.is_null(), "the ID already has a QP")?;
    insist(
        !fields.verbs.is_null(),
        "the ID has no device yet: bind it to an address of one, or resolve an address",
    )?;
    let do_agree = agree(request.send_cq, fields.send_cq) && agree(request.recv_cq, fields.recv_cq);
    insist(do_agree, "the ID already has other CQs")?;
    request.pd = or(request.pd, request.comp_mask & IBV_QP_INIT_ATTR_PD != 0, fields.pd);
    request.srq = or(request.srq, true, fields.srq);
    request.comp_mask |= IBV_QP_INIT_ATTR_PD;
    let asked = *request;
    let made = provide_cqs(id, &mut fields, request).and_then(|()| {
        // SAFETY: the request is whole, and its handles are checked there.
        let qp = made(unsafe { qp::create_qp_ex(fields.verbs, request) })?;
        let number = handles::find::<QueuePair>(qp)?.qp.number();
        handle
            .id()
            .manage(number)
            .map(|()| qp)
            .map_err(Errno::from)
            .inspect_err(|_| _ = handles::destroy::<QueuePair>(qp))
    });
    let qp = made.inspect_err(|_| {
        tidying_up(|| destroy_cqs(&mut fields));
        *request = asked;
    });
    handle.c(|c| copy_cqs(c, &fields));
    let qp = qp?;
    handle.c(|c| (c.qp, c.pd) = (qp, request.pd));
    handle.extras().known_qp = qp;
    handle.show_qp_state();
    Ok(())
}

fn or<T>(given: *mut T, is_given: bool, otherwise: *mut T) -> *mut T {
    if is_given && !given.is_null() { given } else { otherwise }
}

/// A CQ made here has its ID as its context, which `rdma_get_send_comp` and its twin assert.
fn provide_cqs(
    id: *mut rdma_cm_id,
    fields: &mut rdma_cm_id,
    request: &mut ibv_qp_init_attr_ex,
) -> Result<(), Errno> {
    for (given, own, own_channel, depth) in [
        (&mut request.send_cq, &mut fields.send_cq, &mut fields.send_cq_channel, request.cap.max_send_wr),
        (&mut request.recv_cq, &mut fields.recv_cq, &mut fields.recv_cq_channel, request.cap.max_recv_wr),
    ] {
        if given.is_null() && own.is_null() && depth > 0 {
            // SAFETY: these check the handles that they are given.
            unsafe {
                *own_channel = made(channel::ibv_create_comp_channel(fields.verbs))?;
                *own = made(cq::ibv_create_cq(fields.verbs, depth as c_int, id.cast(), *own_channel, 0))?;
            }
        }
        *given = or(*given, true, *own);
    }
    Ok(())
}

fn destroy_cqs(fields: &mut rdma_cm_id) {
    for (own, own_channel) in
        [(fields.send_cq, fields.send_cq_channel), (fields.recv_cq, fields.recv_cq_channel)]
    {
        // SAFETY: these check the handles that they are given, null included.
        unsafe {
            cq::ibv_destroy_cq(own);
            channel::ibv_destroy_comp_channel(own_channel);
        }
    }
    copy_cqs(fields, &rdma_cm_id::default());
}

fn copy_cqs(to: &mut rdma_cm_id, from: &rdma_cm_id) {
    (to.send_cq, to.send_cq_channel) = (from.send_cq, from.send_cq_channel);
    (to.recv_cq, to.recv_cq_channel) = (from.recv_cq, from.recv_cq_channel);
}

pub fn destroy_qp(id: *mut rdma_cm_id) -> Result<(), Errno> {
    let handle = Handle::find(id)?;
    let mut fields = handle.c(|c| *c);
    _ = handles::destroy::<QueuePair>(fields.qp);
    destroy_cqs(&mut fields);
    handle.c(|c| {
        c.qp = ptr::null_mut();
        copy_cqs(c, &fields);
    });
    Ok(())
}

fn create_srq(id: *mut rdma_cm_id, request: &mut ibv_srq_init_attr_ex) -> Result<(), Errno> {
    let handle = Handle::find(id)?;
    let (context, pd) = handle.c(|c| (c.verbs, c.pd));
    insist(request.comp_mask & IBV_SRQ_INIT_ATTR_TYPE != 0, "comp_mask lacks IBV_SRQ_INIT_ATTR_TYPE")?;
    request.pd = or(request.pd, request.comp_mask & IBV_SRQ_INIT_ATTR_PD != 0, pd);
    request.comp_mask |= IBV_SRQ_INIT_ATTR_PD;
    // SAFETY: the request is whole, and its handles are checked there.
    let srq = made(unsafe { srq::create_srq_ex(context, request) })?;
    handle.c(|c| c.srq = srq);
    Ok(())
}

pub fn destroy_srq(id: *mut rdma_cm_id) -> Result<(), Errno> {
    let srq = Handle::find(id)?.c(|c| std::mem::replace(&mut c.srq, ptr::null_mut()));
    // SAFETY: this checks the handle that it is given, null included.
    unsafe { srq::ibv_destroy_srq(srq) };
    Ok(())
}
