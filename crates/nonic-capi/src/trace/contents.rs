//! Which pointers are followed, and what is shown of what they lead to.

use std::ffi::{CStr, c_char};

use nonic::raw::Qpn;

use super::{Outcome, Value, attributes, work};
use crate::abi::*;
use crate::cm::address::Address;
use crate::handles;
use crate::helpers::names;
use crate::verbs::qp::QueuePair;

/// Has a QP go by its number, as it does in explanations.
pub fn identify(value: &mut Value) {
    let qp = value.pointer::<ibv_qp>().or(value.pointer::<ibv_qp_ex>().map(|extended| extended.cast()));
    if let Some(qp) = qp
        && let Ok(_found) = handles::find::<QueuePair>(qp.cast_mut())
    {
        // SAFETY: the QP was found, so its struct is live.
        *value = Value::Qp(Qpn::truncate(unsafe { (*qp).qp_num }));
    }
}

/// Gives the text of the first arm whose type `$value` points to.
macro_rules! follow {
    ($value:expr, $($name:ident: $type:ty $(where $condition:expr)? => $text:expr,)+) => {$(
        if let Some($name) = $value.pointer::<$type>() $(&& $condition)? {
            let $name = &*$name;
            return $text;
        }
    )+};
}

/// # Safety
///
/// `value` is an argument of `call`, which has just returned.
pub unsafe fn of_argument(call: &Outcome, name: &str, value: Value) -> String {
    if value.pointer::<ibv_send_wr>().is_some() || value.pointer::<ibv_recv_wr>().is_some() {
        return work::remembered_list();
    }
    let has_succeeded = call.failure.is_none();
    // SAFETY: the program vouched for what the call reads, and for what it has written by succeeding.
    unsafe {
        follow!(value,
            _first: ibv_wc where call.name == "ibv_poll_cq" && has_succeeded => work::polled(call),
            cq: ibv_cq_ex where call.name.ends_with("_poll") && has_succeeded =>
                format!("{value} {{wr_id={}, status={}}}", cq.wr_id, work::status(cq.status)),
            values: ibv_qp_attr where call.name == "ibv_modify_qp" =>
                attributes::changed(values, call.number("mask").unwrap_or_default() as u32),
            asked: ibv_qp_init_attr where call.name.ends_with("create_qp") =>
                attributes::of_new_qp(asked.qp_type, &asked.cap),
            asked: ibv_qp_init_attr_ex => attributes::of_new_qp(asked.qp_type, &asked.cap),
            path: ibv_ah_attr where call.name == "ibv_create_ah" => attributes::path(path),
            terms: rdma_conn_param => attributes::of_connection(terms),
            event: ibv_async_event where has_succeeded => format!("{{{}}}", text(names::ibv_event_type_str(event.event_type))),
            event: *mut rdma_cm_event where has_succeeded => cm_event(&**event),
            id: *mut rdma_cm_id where has_succeeded => format!("[{:p}]", *id),
            cq: *mut ibv_cq where has_succeeded => format!("[{:p}]", *cq),
        );
        match (value, value.pointer().and_then(|address| Address::read(address).ok())) {
            (_, Some(address)) => address.socket.to_string(),
            (Value::Number(number), _)
                if ["access", "mask", "flags", "key", "address", "iova"].contains(&name) =>
            {
                format!("{number:#x}")
            }
            _ => value.to_string(),
        }
    }
}

/// # Safety
///
/// `call` has just succeeded.
pub unsafe fn of_result(call: &Outcome) -> String {
    let mut result = call.result;
    identify(&mut result);
    // SAFETY: the call has just made what it gives.
    unsafe {
        follow!(result, region: ibv_mr => format!("{result} {{lkey={:#x}, rkey={:#x}}}", region.lkey, region.rkey),);
        result.pointer().map_or_else(|| result.to_string(), |name| format!("{:?}", text(name)))
    }
}

fn cm_event(event: &rdma_cm_event) -> String {
    // SAFETY: it takes any number, and gives a constant.
    let name = unsafe { text(names::rdma_event_str(event.event)) };
    format!("[{event:p} {{{name}, id={:p}, status={}}}]", event.id, event.status)
}

/// # Safety
///
/// `name` is a C string.
pub unsafe fn text(name: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(name) }.to_string_lossy().into()
}
