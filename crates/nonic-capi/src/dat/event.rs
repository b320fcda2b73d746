//! The dispatchers' events in their DAT form.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use nonic::raw::cm::RejectReason;
use nonic::raw::dispatch::{ACCEPT_DATA_BYTES, Completed, ConnectionChange, Event, Subject};
use nonic::raw::{AsyncKind, Immediate, Opcode, Status, Tag};

use super::abi::*;
use super::adapter::Adapter;
use super::endpoint::Ep;
use super::request::{self, REJECT_HEADER};
use super::{Dat, handles};

/// What is kept of a request until it completes.
pub struct Posted {
    pub cookie: u64,
    pub purpose: Purpose,
}

/// A completion need not say what failed, nor how long a send was.
#[derive(Clone, Copy)]
pub enum Purpose {
    Receive,
    Transfer { operation: u32, length: u32 },
    Bind(Handle),
}

#[inline]
pub fn write_completion(evd: Handle, completed: &Completed<Dat>, event: &mut dat_event) {
    let Completed { endpoint, cookie: Posted { cookie, purpose }, completion } = completed;
    let (status, user_cookie) = (status_of(completion.status), *cookie);
    event.evd_handle = evd;
    let (operation, length, tagged) = match (*purpose, completion.tag) {
        (Purpose::Transfer { operation, length }, _) => (operation, length, 0),
        (Purpose::Receive, None) => (DAT_DTO_RECEIVE, completion.length, 0),
        (Purpose::Receive, Some(Tag::Invalidate(key))) => {
            (DAT_DTO_RECEIVE_WITH_INVALIDATE, completion.length, key.0)
        }
        (Purpose::Receive, Some(Tag::Immediate(Immediate(bytes)))) => {
            let is_write = completion.opcode == Opcode::ReceiveWrite;
            let operation = if is_write { DAT_IB_DTO_RECV_IMMED } else { DAT_IB_DTO_RECV_MSG_IMMED };
            (operation, completion.length, u32::from_ne_bytes(bytes))
        }
        (Purpose::Bind(rmr_handle), _) => {
            event.event_number = DAT_RMR_BIND_COMPLETION_EVENT;
            event.event_data.rmr_completion_event_data =
                dat_rmr_bind_completion_event_data { rmr_handle, user_cookie, status };
            return;
        }
    };
    event.event_data.dto_completion_event_data = dat_dto_completion_event_data {
        ep_handle: *endpoint,
        user_cookie,
        status,
        transfered_length: if status == DAT_DTO_SUCCESS { length } else { 0 },
        operation,
        rmr_context: if operation == DAT_DTO_RECEIVE_WITH_INVALIDATE { tagged } else { 0 },
    };
    event.event_number = DAT_DTO_COMPLETION_EVENT;
    if let Some(r#type) = extension_of(operation) {
        let status = if status == DAT_DTO_SUCCESS { DAT_OP_SUCCESS } else { DAT_IB_OP_ERR };
        event.event_number = DAT_IB_DTO_EVENT;
        event.event_extension_data =
            dat_ib_extension_event_data { r#type, status, val: tagged, ..Default::default() };
    }
}

#[inline]
fn extension_of(operation: u32) -> Option<u32> {
    match operation {
        DAT_IB_DTO_RDMA_WRITE_IMMED => Some(DAT_IB_RDMA_WRITE_IMMED),
        DAT_IB_DTO_RECV_IMMED => Some(DAT_IB_RDMA_WRITE_IMMED_DATA),
        DAT_IB_DTO_RECV_MSG_IMMED => Some(DAT_IB_RECV_IMMED_DATA),
        DAT_IB_DTO_FETCH_ADD => Some(DAT_IB_FETCH_AND_ADD),
        DAT_IB_DTO_CMP_SWAP => Some(DAT_IB_CMP_AND_SWAP),
        _ => None,
    }
}

#[inline]
fn status_of(status: Status) -> u32 {
    match status {
        Status::Success => DAT_DTO_SUCCESS,
        Status::Flushed => DAT_DTO_ERR_FLUSHED,
        Status::LocalLength => DAT_DTO_ERR_LOCAL_LENGTH,
        Status::LocalQpOperation | Status::Fatal | Status::General => DAT_DTO_ERR_LOCAL_EP,
        Status::LocalProtection | Status::LocalAccess => DAT_DTO_ERR_LOCAL_PROTECTION,
        Status::WindowBind => DAT_RMR_OPERATION_FAILED,
        Status::BadResponse => DAT_DTO_ERR_BAD_RESPONSE,
        Status::RemoteAccess => DAT_DTO_ERR_REMOTE_ACCESS,
        Status::RemoteInvalidRequest | Status::RemoteOperation | Status::RemoteAbort => {
            DAT_DTO_ERR_REMOTE_RESPONDER
        }
        Status::RetryExceeded | Status::ResponseTimeout => DAT_DTO_ERR_TRANSPORT,
        Status::RnrRetryExceeded => DAT_DTO_ERR_RECEIVER_NOT_READY,
    }
}

/// Gives false, and writes nothing, for an event that DAT has no word for.
pub fn write(adapter: &Arc<Adapter>, evd: Handle, taken: Event<Dat>, event: &mut dat_event) -> bool {
    let translated = match taken {
        Event::Completed(completed) => {
            write_completion(evd, &completed, event);
            return true;
        }
        Event::Request(request) => request::receive(adapter, *request)
            .ok()
            .map(|arrival| (DAT_CONNECTION_REQUEST_EVENT, dat_event_data { cr_arrival_event_data: arrival })),
        Event::Connection { endpoint, change, .. } => Some(connection_event(endpoint, &change)),
        Event::Async { kind, subject } => async_event(adapter, kind, subject),
        Event::Overflow(full) => {
            Some(error_event(DAT_ASYNC_ERROR_EVD_OVERFLOW, full, DAT_EVD_OVERFLOW_ERROR))
        }
        Event::Software(pointer) => {
            Some((DAT_SOFTWARE_EVENT, dat_event_data { software_event_data: pointer }))
        }
        Event::Subnet(..) => None,
    };
    let Some((event_number, event_data)) = translated else { return false };
    *event = dat_event { event_number, evd_handle: evd, event_data, ..dat_event::default() };
    true
}

fn connection_event(ep_handle: Handle, change: &ConnectionChange) -> (u32, dat_event_data) {
    let (number, bytes): (_, &[u8]) = match change {
        ConnectionChange::Established { private_data } => (DAT_CONNECTION_EVENT_ESTABLISHED, private_data),
        ConnectionChange::Rejected { reason: RejectReason::Consumer, private_data } => {
            (DAT_CONNECTION_EVENT_PEER_REJECTED, private_data.get(REJECT_HEADER.len()..).unwrap_or_default())
        }
        ConnectionChange::Rejected { .. } => (DAT_CONNECTION_EVENT_NON_PEER_REJECTED, &[]),
        ConnectionChange::Unreachable(_) => (DAT_CONNECTION_EVENT_UNREACHABLE, &[]),
        ConnectionChange::TimedOut => (DAT_CONNECTION_EVENT_TIMED_OUT, &[]),
        ConnectionChange::AcceptFailed => (DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR, &[]),
        ConnectionChange::Disconnected => (DAT_CONNECTION_EVENT_DISCONNECTED, &[]),
        ConnectionChange::Broken => (DAT_CONNECTION_EVENT_BROKEN, &[]),
    };
    // The endpoint keeps the private data, unless it has been freed meanwhile.
    let keeper = (!bytes.is_empty()).then(|| handles::find::<Ep>(ep_handle).ok()).flatten();
    let (private_data_size, private_data) = keeper.map_or((0, ptr::null_mut()), |endpoint| {
        (bytes.len().min(ACCEPT_DATA_BYTES) as c_int, endpoint.keep_private_data(bytes))
    });
    let data = dat_connection_event_data { ep_handle, private_data_size, private_data };
    (number, dat_event_data { connect_event_data: data })
}

fn async_event(
    adapter: &Adapter,
    kind: AsyncKind,
    subject: Subject<Handle>,
) -> Option<(u32, dat_event_data)> {
    let (number, handle, reason) = match (kind, subject) {
        (AsyncKind::DeviceFatal, _) => {
            (DAT_ASYNC_ERROR_IA_CATASTROPHIC, adapter.consumers_handle(), DAT_IA_CATASTROPHIC_ERROR)
        }
        (AsyncKind::PortError, Subject::Port(port)) if port == adapter.site.port.id.number() => {
            (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, adapter.consumers_handle(), DAT_IA_OTHER_ERROR)
        }
        (AsyncKind::CqOverrun, Subject::Dispatcher(evd)) => {
            (DAT_ASYNC_ERROR_EVD_OVERFLOW, evd, DAT_EVD_OVERFLOW_ERROR)
        }
        (
            AsyncKind::QpFatal | AsyncKind::QpInvalidRequest | AsyncKind::QpAccessViolation,
            Subject::Endpoint(endpoint),
        ) => (DAT_ASYNC_ERROR_EP_BROKEN, endpoint, DAT_EP_OTHER_ERROR),
        // As in libdaplofa. Programs wait for this before they free an endpoint of an SRQ.
        (AsyncKind::LastWqeReached, Subject::Endpoint(endpoint)) => {
            (DAT_ASYNC_ERROR_EP_BROKEN, endpoint, DAT_EP_OTHER_ERROR)
        }
        // DAT gives a watermark a reason, but no event number of its own.
        (AsyncKind::SrqLimitReached, Subject::SharedQueue(srq)) => {
            (DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, srq, DAT_SRQ_LOW_WATERMARK_EVENT)
        }
        _ => return None,
    };
    Some(error_event(number, handle, reason))
}

fn error_event(number: u32, dat_handle: Handle, reason: c_int) -> (u32, dat_event_data) {
    (number, dat_event_data { asynch_error_event_data: dat_asynch_error_event_data { dat_handle, reason } })
}
