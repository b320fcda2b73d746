//! Endpoints: a synchronous ID, resolved and given a QP in one call.

use super::address::Address;
use super::id::{self, Handle};
use super::{channel, event, queues, resolve, synchronous};
use crate::abi::*;
use crate::entry::{Errno, MinusOne, answer, explained, given, guard, insist, tidying_up};

export!(
    fn rdma_create_ep(
        endpoint: Option<&mut *mut rdma_cm_id>,
        info: Option<&rdma_addrinfo>,
        pd: *mut ibv_pd,
        request: Option<&mut ibv_qp_init_attr>,
    ) -> MinusOne<()> {
        let (endpoint, info) = (given(endpoint)?, given(info)?);
        let id = id::create(rdma_cm_id {
            ps: info.ai_port_space as u32,
            qp_type: info.ai_qp_type as u32,
            ..Default::default()
        })?;
        let prepared = if info.ai_flags & RAI_PASSIVE != 0 {
            prepare_passive(id, info, pd, request.as_deref())
        } else {
            prepare_active(id, info, pd, request)
        };
        prepared.map(|()| *endpoint = id).inspect_err(|_| tidying_up(|| _ = destroy(id)))
    }

    fn rdma_destroy_ep(id: *mut rdma_cm_id) -> Void<()> {
        destroy(id)
    }
);

blocking_export!(
    fn rdma_get_request(listener: *mut rdma_cm_id, id: Option<&mut *mut rdma_cm_id>) -> MinusOne<()> {
        answer::<MinusOne, ()>(given(id).and_then(|id| {
            let event = channel::next(given(guard(|| synchronous::own_channel(listener))?)?)?;
            guard(|| {
                explained::call(concat!(module_path!(), "::rdma_get_request"), || {
                    take_request(listener, event)
                })
            })
            .map(|new| *id = new)
        }))
    }
);

fn prepare_passive(
    id: *mut rdma_cm_id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    request: Option<&ibv_qp_init_attr>,
) -> Result<(), Errno> {
    let handle = Handle::find(id)?;
    handle.c(|c| c.pd = pd);
    handle.extras().qp_template =
        request.map(|request| ibv_qp_init_attr { qp_type: info.ai_qp_type as u32, ..*request });
    // SAFETY: the program passes an address or null.
    resolve::bind(id, unsafe { Address::read(info.ai_src_addr)? })
}

fn prepare_active(
    id: *mut rdma_cm_id,
    info: &rdma_addrinfo,
    pd: *mut ibv_pd,
    request: Option<&mut ibv_qp_init_attr>,
) -> Result<(), Errno> {
    // SAFETY: the program passes addresses or null.
    unsafe {
        resolve::resolve_address(
            id,
            Address::read_optional(info.ai_src_addr)?,
            Address::read(info.ai_dst_addr)?,
        )?
    };
    resolve::resolve_route(id)?;
    request.into_iter().try_for_each(|request| {
        request.qp_type = info.ai_qp_type as u32;
        queues::create_plain_qp(id, pd, request)
    })
}

/// The new ID keeps the event, so that the program can read the request's private data.
fn take_request(listener: *mut rdma_cm_id, event: *mut rdma_cm_event) -> Result<*mut rdma_cm_id, Errno> {
    // SAFETY: the event is live until it is acknowledged.
    let rdma_cm_event { id, event: kind, .. } = unsafe { *event };
    insist(kind == RDMA_CM_EVENT_CONNECT_REQUEST, "the listener's next event is not a connection request")
        .inspect_err(|_| _ = event::acknowledge(event))?;
    Handle::find(id)?.c(|c| c.event = event);
    let give_qp = |listener: Handle| {
        let (template, pd) = (listener.extras().qp_template, listener.c(|c| c.pd));
        template.into_iter().try_for_each(|mut request| queues::create_plain_qp(id, pd, &mut request))
    };
    Handle::find(listener).and_then(give_qp).map(|()| id).inspect_err(|_| tidying_up(|| _ = destroy(id)))
}

fn destroy(id: *mut rdma_cm_id) -> Result<(), Errno> {
    queues::destroy_qp(id)?;
    queues::destroy_srq(id)?;
    id::destroy(id)
}
