//! Connecting, answering and disconnecting.

use std::ffi::{c_int, c_void};

use nonic::raw::cm::{Ece, Id, IdOption, Parameters, RejectReason};
use nonic::raw::{Qpn, State};

use super::id::Handle;
use super::synchronous;
use crate::abi::*;
use crate::entry::{Errno, MinusOne, answer, array, explained, given, guard, insist};

blocking_export!(
    fn rdma_connect(id: *mut rdma_cm_id, parameters: Option<&rdma_conn_param>) -> MinusOne<()> {
        let sent = guard(|| {
            explained::call(concat!(module_path!(), "::rdma_connect"), || offer(id, parameters, Id::connect))
        });
        answer::<MinusOne, ()>(sent.and_then(|_| synchronous::complete(id)))
    }

    fn rdma_accept(id: *mut rdma_cm_id, parameters: Option<&rdma_conn_param>) -> MinusOne<()> {
        let accept = || {
            explained::call(concat!(module_path!(), "::rdma_accept"), || offer(id, parameters, Id::accept))
        };
        answer::<MinusOne, ()>(match guard(accept) {
            // Nothing comes back to a datagram service.
            Ok(IBV_QPT_UD) => guard(|| synchronous::own_channel(id).map(drop)),
            Ok(_) => synchronous::complete(id),
            Err(errno) => Err(errno),
        })
    }
);

export!(
    fn rdma_reject(id: *mut rdma_cm_id, private_data: *const c_void, length: u8) -> MinusOne<()> {
        // SAFETY: the caller lends `length` bytes.
        Ok(Handle::find(id)?.id().reject(RejectReason::Consumer, unsafe { bytes(private_data, length) })?)
    }

    fn rdma_reject_ece(id: *mut rdma_cm_id, private_data: *const c_void, length: u8) -> MinusOne<()> {
        // SAFETY: the caller lends `length` bytes.
        Ok(Handle::find(id)?
            .id()
            .reject(RejectReason::VendorOption, unsafe { bytes(private_data, length) })?)
    }

    fn rdma_establish(id: *mut rdma_cm_id) -> MinusOne<()> {
        Ok(Handle::find(id)?.with_qp()?.establish()?)
    }

    fn rdma_notify(id: *mut rdma_cm_id, event: u32) -> MinusOne<()> {
        insist(event == IBV_EVENT_COMM_EST, "the only event that it takes is IBV_EVENT_COMM_EST")?;
        Ok(Handle::find(id)?.id().notify_data_arrived()?)
    }

    fn rdma_disconnect(id: *mut rdma_cm_id) -> MinusOne<()> {
        let handle = Handle::find(id)?;
        handle.with_qp()?.disconnect().inspect_err(|_| handle.show_qp_state())?;
        handle.show_qp_state();
        let awaits_end = handle.id().awaits_end()?;
        drop(handle);
        if awaits_end { synchronous::complete(id) } else { Ok(()) }
    }

    fn rdma_init_qp_attr(
        id: *mut rdma_cm_id,
        values: Option<&mut ibv_qp_attr>,
        mask: Option<&mut c_int>,
    ) -> MinusOne<()> {
        let (values, mask) = (given(values)?, given(mask)?);
        let change = Handle::find(id)?.id().qp_change(given(State::from_code(values.qp_state))?)?;
        (*values, *mask) = (change.values.into(), change.mask.bits() as c_int);
        Ok(())
    }

    fn rdma_set_local_ece(id: *mut rdma_cm_id, ece: Option<&ibv_ece>) -> MinusOne<()> {
        let (handle, ece) = (Handle::find(id)?, given(ece)?);
        insist(
            handle.c(|c| c.qp.is_null()) && ece.vendor_id != 0 && ece.comp_mask == 0,
            "the ID has a QP, vendor_id is 0, or comp_mask is not",
        )?;
        Ok(handle.id().set_option(IdOption::Ece(Ece { vendor: ece.vendor_id, options: ece.options }))?)
    }

    fn rdma_get_remote_ece(id: *mut rdma_cm_id, ece: Option<&mut ibv_ece>) -> MinusOne<()> {
        let handle = Handle::find(id)?;
        insist(handle.c(|c| c.qp.is_null()), "the ID has a QP")?;
        let Ece { vendor, options } = handle.id().peer_ece()?;
        *given(ece)? = ibv_ece { vendor_id: vendor, options, comp_mask: 0 };
        Ok(())
    }
);

/// Connects or accepts, and returns the ID's QP type.
fn offer(
    id: *mut rdma_cm_id,
    given: Option<&rdma_conn_param>,
    send: fn(&Id, &Parameters) -> nonic::raw::Result<()>,
) -> Result<u32, Errno> {
    let handle = Handle::find(id)?;
    insist(
        given.is_some() || handle.c(|c| !c.qp.is_null() || c.ps != RDMA_PS_TCP),
        "the ID has no QP, and conn_param is null",
    )?;
    let parameters = given.map_or_else(Parameters::default, |given| Parameters {
        // SAFETY: the program lends that many bytes.
        private_data: unsafe { bytes(given.private_data, given.private_data_len) }.to_vec(),
        responder_resources: Some(given.responder_resources).filter(|count| *count != RDMA_MAX_RESP_RES),
        initiator_depth: Some(given.initiator_depth).filter(|count| *count != RDMA_MAX_INIT_DEPTH),
        flow_control: given.flow_control != 0,
        retry_count: given.retry_count,
        rnr_retry: given.rnr_retry_count,
        qpn: Qpn::truncate(given.qp_num),
        has_srq: given.srq != 0,
    });
    let qp_type = handle.c(|c| c.qp_type);
    let sent = send(handle.with_qp()?, &parameters);
    handle.show_qp_state();
    Ok(sent.map(|()| qp_type)?)
}

/// # Safety
///
/// `data` is null, which means none, or has `length` readable bytes.
unsafe fn bytes<'a>(data: *const c_void, length: u8) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { array(data.cast(), length.into(), u8::MAX.into()) }.unwrap_or_default()
}
