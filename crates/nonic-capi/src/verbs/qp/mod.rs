//! Making and destroying queue pairs.

pub mod attributes;
mod builder;
mod draft;
pub(super) mod send;

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;
use std::sync::Arc;

use nonic::raw::{Capacities, Cookie, Gid, Lid, Qp, QpOptions, Srq, Transport, XrcTarget};

use self::attributes::AnyQp;
use self::draft::Draft;
use super::cq::CompletionQueue;
use super::section::Section;
use super::{pd, xrc};
use crate::abi::*;
use crate::entry::{Errno, check_flags, given, insist, meaningless};
use crate::handles::{self, Kind};

const SUPPORTED_FIELDS: u32 = IBV_QP_INIT_ATTR_PD
    | IBV_QP_INIT_ATTR_XRCD
    | IBV_QP_INIT_ATTR_CREATE_FLAGS
    | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
const UNSUPPORTED_FIELDS: u32 =
    IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH;
const UNSUPPORTED_CREATE_FLAGS: u32 = IBV_QP_CREATE_SCATTER_FCS
    | IBV_QP_CREATE_CVLAN_STRIPPING
    | IBV_QP_CREATE_SOURCE_QPN
    | IBV_QP_CREATE_PCI_WRITE_END_PADDING;

pub struct QueuePair {
    pub qp: Qp,
    /// The program asked for the `ibv_wr_*` calls.
    is_extended: bool,
    draft: Section<Draft>,
}

impl QueuePair {
    /// The data path's way in. An XRC target has no queues, and gives EINVAL.
    ///
    /// # Safety
    ///
    /// `qp` is live, and outlives the reference.
    #[inline]
    pub unsafe fn behind<'a>(qp: *mut ibv_qp) -> Result<&'a Self, Errno> {
        // SAFETY: the caller's promise, and every other type of QP is of this kind.
        unsafe {
            insist((*qp).qp_type != IBV_QPT_XRC_RECV, "an XRC target has no queues to post to")
                .map(|()| handles::behind(qp))
        }
    }
}

/// What a QP is asked for beyond the plain request.
#[derive(Clone, Copy, Default)]
struct Extensions {
    has_builder: bool,
    blocks_own_multicast: bool,
}

impl Kind for QueuePair {
    type C = ibv_qp;
    type Whole = ibv_qp_ex;

    const NOUN: &str = "QP";
    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_qp, handle));

    fn check_unused(&self) -> Result<(), Errno> {
        Ok(self.qp.check_unused()?)
    }

    fn stop(&self) {
        self.qp.stop();
    }

    fn name(&self) -> Option<String> {
        Some(format!("{:?}", self.qp.number()))
    }

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(&self.qp, address)
    }
}

export!(
    pub fn ibv_create_qp(pd: *mut ibv_pd, request: Option<&mut ibv_qp_init_attr>) -> Null<*mut ibv_qp> {
        create(pd, given(request)?, Extensions::default())
    }

    fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> Null<*mut ibv_qp_ex> {
        match AnyQp::find(qp)? {
            AnyQp::WithQueues(found) if found.is_extended => Ok(qp.cast()),
            _ => Err(Errno::OPNOTSUPP),
        }
    }

    /// Only a message's last bytes are sure to land last, and no flag says as little as that.
    fn ibv_query_qp_data_in_order(_qp: *mut ibv_qp, _opcode: u32, _flags: u32) -> Zero<c_int> {
        Ok(0)
    }

    fn ibv_attach_mcast(qp: *mut ibv_qp, group: Option<&[u8; 16]>, lid: u16) -> ErrnoValue<()> {
        Ok(handles::find::<QueuePair>(qp)?.qp.attach(Gid(*given(group)?), Lid(lid))?)
    }

    fn ibv_detach_mcast(qp: *mut ibv_qp, group: Option<&[u8; 16]>, lid: u16) -> ErrnoValue<()> {
        Ok(handles::find::<QueuePair>(qp)?.qp.detach(Gid(*given(group)?), Lid(lid))?)
    }

    pub fn ibv_destroy_qp(qp: *mut ibv_qp) -> ErrnoValue<()> {
        let is_target = handles::find::<XrcTarget>(qp).is_ok();
        if is_target { handles::destroy::<XrcTarget>(qp) } else { handles::destroy::<QueuePair>(qp) }
    }
);

slot!(
    pub fn create_qp_ex(context: *mut ibv_context, request: *mut ibv_qp_init_attr_ex) -> Null<*mut ibv_qp> {
        // SAFETY: the caller passes null or a struct.
        let extended = given(unsafe { request.as_mut() })?;
        let extensions =
            extensions(extended, super::context::device_of(context)?.layout()?.first_port().is_iwarp())?;
        if extended.qp_type == IBV_QPT_XRC_RECV {
            return xrc::create_target(context, extended);
        }
        let pd = extended.pd;
        insist(extended.comp_mask & IBV_QP_INIT_ATTR_PD != 0, "comp_mask lacks IBV_QP_INIT_ATTR_PD")?;
        insist(pd::find(pd)?.context() == context, "the PD belongs to another context")?;
        // SAFETY: the extended request begins as the plain one does.
        create(pd, unsafe { &mut *request.cast() }, extensions)
    }
);

fn extensions(request: &ibv_qp_init_attr_ex, is_iwarp: bool) -> Result<Extensions, Errno> {
    let transport = transport(request.qp_type)?;
    check_flags(request.comp_mask, SUPPORTED_FIELDS, UNSUPPORTED_FIELDS)?;
    let flags = if request.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 { request.create_flags } else { 0 };
    check_flags(flags, IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, UNSUPPORTED_CREATE_FLAGS)?;
    let has_builder = request.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
    if has_builder {
        builder::check_operations(request.send_ops_flags, transport, is_iwarp)?;
    }
    Ok(Extensions { has_builder, blocks_own_multicast: flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB != 0 })
}

/// Leaves in `request` the capacities that the QP got.
fn create(
    pd: *mut ibv_pd,
    request: &mut ibv_qp_init_attr,
    extensions: Extensions,
) -> Result<*mut ibv_qp, Errno> {
    insist(request.qp_type != IBV_QPT_XRC_RECV, "an XRC target needs ibv_create_qp_ex and an XRC domain")?;
    let domain = pd::find(pd)?;
    let context = domain.context();
    handles::create(context, |pointer| {
        let qp = Qp::new(&domain, options(request, extensions, Cookie(pointer as usize))?)?;
        request.cap = qp.options().capacities.into();
        let ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, qp_type, .. } = *request;
        let qp_num = qp.number().get();
        let qp_base =
            ibv_qp { context, qp_context, pd, send_cq, recv_cq, srq, qp_num, qp_type, ..ibv_qp::default() };
        Ok((
            ibv_qp_ex { qp_base, ..builder::slots() },
            QueuePair {
                qp,
                is_extended: extensions.has_builder,
                draft: Section::new(!domain.has_thread_domain()),
            },
        ))
    })
}

fn options(request: &ibv_qp_init_attr, extensions: Extensions, cookie: Cookie) -> Result<QpOptions, Errno> {
    let cq = |cq| handles::find::<CompletionQueue>(cq).map(|queue| queue.cq.clone());
    let srq = |srq| handles::find::<Arc<Srq>>(srq).map(|srq| Arc::clone(&srq));
    let transport = transport(request.qp_type)?;
    // An XRC sender has no receiving side, and what the request says of that is not looked at.
    let (recv_cq, shared) = if transport == Transport::Xrc {
        (request.send_cq, ptr::null_mut())
    } else {
        (request.recv_cq, request.srq)
    };
    Ok(QpOptions {
        transport,
        send_cq: cq(request.send_cq)?,
        receive_cq: cq(recv_cq)?,
        srq: (!shared.is_null()).then(|| srq(shared)).transpose()?,
        capacities: request.cap.into(),
        signal_all: request.sq_sig_all != 0,
        blocks_own_multicast: extensions.blocks_own_multicast,
        cookie,
    })
}

pub fn transport(qp_type: u32) -> Result<Transport, Errno> {
    match qp_type {
        IBV_QPT_RC => Ok(Transport::Rc),
        IBV_QPT_UC => Ok(Transport::Uc),
        IBV_QPT_UD => Ok(Transport::Ud),
        IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV => Ok(Transport::Xrc),
        IBV_QPT_RAW_PACKET | IBV_QPT_DRIVER => Err(Errno::OPNOTSUPP),
        other => Err(meaningless("qp_type", other)),
    }
}

impl From<ibv_qp_cap> for Capacities {
    fn from(cap: ibv_qp_cap) -> Self {
        Self {
            sends: cap.max_send_wr,
            receives: cap.max_recv_wr,
            send_sges: cap.max_send_sge,
            receive_sges: cap.max_recv_sge,
            inline_bytes: cap.max_inline_data,
        }
    }
}

impl From<Capacities> for ibv_qp_cap {
    fn from(capacities: Capacities) -> Self {
        Self {
            max_send_wr: capacities.sends,
            max_recv_wr: capacities.receives,
            max_send_sge: capacities.send_sges,
            max_recv_sge: capacities.receive_sges,
            max_inline_data: capacities.inline_bytes,
        }
    }
}
