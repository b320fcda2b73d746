//! Events in their C form.

use std::ffi::c_int;
use std::ptr;

use nonic::raw::cm::{DatagramService, Event, EventKind, Parameters, Pending, RejectReason, Request};
use nonic::raw::{Cookie, Transport};

use super::id::{self, Handle};
use crate::abi::*;
use crate::entry::{Errno, insist};
use crate::handles::{self, Kind};

/// The status codes of a SIDR_REP.
const SERVICE_UNSUPPORTED: c_int = 1;
const SERVICE_REJECTED: c_int = 2;

/// An event that the program has yet to acknowledge.
struct Delivered {
    /// The ID that cannot be destroyed until then.
    counted_on: usize,
    _private_data: Vec<u8>,
}

impl Kind for Delivered {
    type C = rdma_cm_event;
    type Whole = rdma_cm_event;

    const NOUN: &str = "CM event";
}

export!(
    fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> MinusOne<()> {
        acknowledge(event)
    }

    fn rdma_write_cm_event(id: *mut rdma_cm_id, event: u32, status: c_int, argument: u64) -> MinusOne<()> {
        insist(event == RDMA_CM_EVENT_USER, "a program can write only RDMA_CM_EVENT_USER")?;
        Ok(Handle::find(id)?.id().post(event, status, argument)?)
    }
);

pub fn acknowledge(event: *mut rdma_cm_event) -> Result<(), Errno> {
    let counted_on = handles::find::<Delivered>(event)?.counted_on;
    handles::destroy::<Delivered>(event)?;
    handles::acknowledge(counted_on, 1);
    Ok(())
}

/// Opens an event that has been counted on its ID. There is none for a request that could not be
/// given an ID, and that request has been rejected.
pub fn deliver(pending: Pending, channel: *mut rdma_event_channel) -> Option<*mut rdma_cm_event> {
    let counted_on = pending.cookie.0;
    let made = translate(pending, channel).and_then(|(event, private_data)| {
        handles::create(ptr::null_mut(), |_| {
            Ok((event, Delivered { counted_on, _private_data: private_data }))
        })
    });
    made.inspect_err(|_| handles::acknowledge(counted_on, 1)).ok()
}

fn translate(pending: Pending, channel: *mut rdma_event_channel) -> Result<(rdma_cm_event, Vec<u8>), Errno> {
    let id = pending.cookie.0 as *mut rdma_cm_id;
    // Another thread may be destroying the ID, and waiting for this event.
    let handle = Handle::find(id).ok();
    handle.iter().try_for_each(|handle| handle.with_qp().map(drop))?;
    let Event { kind, mut parameters } = pending.open();
    parameters.iter_mut().for_each(|parameters| fit(&mut parameters.private_data));
    let (code, mut status) = code_and_status(&kind);
    if let (EventKind::Rejected(_) | EventKind::Disconnected, Some(handle)) = (&kind, &handle) {
        status = handle.id().ending_errno().map_or(status, |errno| -errno.raw_os_error());
    }
    let mut event = rdma_cm_event { id, event: code, status, ..rdma_cm_event::default() };
    event.param.conn = parameters.as_ref().map(connection_parameters).unwrap_or_default();
    match (kind, &handle) {
        (EventKind::ConnectRequest(request), _) => {
            (event.listen_id, event.id) =
                (id, adopt(request, handle.as_ref().ok_or(Errno::INVAL)?, channel)?);
        }
        (EventKind::DatagramServiceFound(service), _) => {
            event.param.ud = datagram_parameters(service, parameters.as_ref())
        }
        (EventKind::MulticastJoined(group, Cookie(context)), _) => {
            event.param.ud = rdma_ud_param { private_data: context as _, ..datagram_parameters(group, None) }
        }
        (EventKind::MulticastError(_, Cookie(context)), _) => {
            event.param.ud = rdma_ud_param { private_data: context as _, ..Default::default() }
        }
        (EventKind::Posted { argument, .. }, _) => event.param.arg = argument,
        (EventKind::AddressResolved | EventKind::RouteResolved, Some(handle)) => handle.show_route()?,
        _ => {}
    }
    handle.iter().for_each(Handle::show_qp_state);
    Ok((event, parameters.map(|parameters| parameters.private_data).unwrap_or_default()))
}

/// An event can count 255 bytes. As in librdmacm, a program that reads past fewer finds zeroes.
fn fit(private_data: &mut Vec<u8>) {
    let length = private_data.len();
    private_data.resize(u8::MAX.into(), 0);
    private_data.truncate(length);
}

fn code_and_status(kind: &EventKind) -> (u32, c_int) {
    match kind {
        EventKind::AddressResolved => (RDMA_CM_EVENT_ADDR_RESOLVED, 0),
        EventKind::AddressError(errno) => (RDMA_CM_EVENT_ADDR_ERROR, -errno.raw_os_error()),
        EventKind::RouteResolved => (RDMA_CM_EVENT_ROUTE_RESOLVED, 0),
        EventKind::RouteError(errno) => (RDMA_CM_EVENT_ROUTE_ERROR, -errno.raw_os_error()),
        EventKind::DeviceRemoval => (RDMA_CM_EVENT_DEVICE_REMOVAL, 0),
        EventKind::AddressChanged => (RDMA_CM_EVENT_ADDR_CHANGE, 0),
        EventKind::MulticastJoined(..) => (RDMA_CM_EVENT_MULTICAST_JOIN, 0),
        EventKind::MulticastError(errno, _) => (RDMA_CM_EVENT_MULTICAST_ERROR, -errno.raw_os_error()),
        EventKind::ConnectRequest(_) => (RDMA_CM_EVENT_CONNECT_REQUEST, 0),
        EventKind::ConnectResponse => (RDMA_CM_EVENT_CONNECT_RESPONSE, 0),
        EventKind::ConnectError(errno) => (RDMA_CM_EVENT_CONNECT_ERROR, -errno.raw_os_error()),
        EventKind::Unreachable(errno) => (RDMA_CM_EVENT_UNREACHABLE, -errno.raw_os_error()),
        EventKind::Rejected(reason) => (RDMA_CM_EVENT_REJECTED, reason.code().into()),
        EventKind::Established | EventKind::DatagramServiceFound(_) => (RDMA_CM_EVENT_ESTABLISHED, 0),
        EventKind::DatagramServiceRefused(RejectReason::InvalidServiceId) => {
            (RDMA_CM_EVENT_UNREACHABLE, SERVICE_UNSUPPORTED)
        }
        EventKind::DatagramServiceRefused(_) => (RDMA_CM_EVENT_UNREACHABLE, SERVICE_REJECTED),
        EventKind::Disconnected => (RDMA_CM_EVENT_DISCONNECTED, 0),
        EventKind::TimeWaitOver => (RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
        EventKind::Posted { code, status, .. } => (*code, *status),
    }
}

/// The new ID is like its listener. Its own events flow only once it is complete.
fn adopt(
    request: Request,
    listener: &Handle,
    channel: *mut rdma_event_channel,
) -> Result<*mut rdma_cm_id, Errno> {
    let qp_type = match request.transport() {
        Transport::Rc => IBV_QPT_RC,
        Transport::Uc => IBV_QPT_UC,
        Transport::Ud => IBV_QPT_UD,
        Transport::Xrc => return Err(Errno::OPNOTSUPP),
    };
    let channel = if listener.extras().is_synchronous { ptr::null_mut() } else { channel };
    let fields = listener.c(|c| rdma_cm_id {
        channel,
        context: c.context,
        ps: c.ps,
        qp_type,
        ..rdma_cm_id::default()
    });
    let id = id::wrap(fields, |_, _| request.into_silent_id())?;
    let complete = |handle: Handle| {
        handle.show_route()?;
        Ok(handle.id().migrate(&super::channel::find(handle.c(|c| c.channel))?, Cookie(id as usize))?)
    };
    Handle::find(id).and_then(complete).map(|()| id).inspect_err(|_| _ = id::destroy(id))
}

fn connection_parameters(parameters: &Parameters) -> rdma_conn_param {
    rdma_conn_param {
        private_data: parameters
            .private_data
            .first()
            .map_or(ptr::null(), |_| parameters.private_data.as_ptr().cast()),
        private_data_len: parameters.private_data.len() as u8,
        responder_resources: parameters.responder_resources.unwrap_or_default(),
        initiator_depth: parameters.initiator_depth.unwrap_or_default(),
        flow_control: parameters.flow_control.into(),
        retry_count: parameters.retry_count,
        rnr_retry_count: parameters.rnr_retry,
        srq: parameters.has_srq.into(),
        qp_num: parameters.qpn.get(),
    }
}

fn datagram_parameters(service: DatagramService, parameters: Option<&Parameters>) -> rdma_ud_param {
    let rdma_conn_param { private_data, private_data_len, .. } =
        parameters.map(connection_parameters).unwrap_or_default();
    rdma_ud_param {
        private_data,
        private_data_len,
        ah_attr: service.vector.into(),
        qp_num: service.qpn.get(),
        qkey: service.qkey.0,
    }
}
