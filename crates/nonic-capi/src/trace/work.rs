//! Work requests and completions, as text.

use std::cell::Cell;
use std::iter::successors;

use nonic::raw::limits;

use super::contents::text;
use super::{Outcome, Value};
use crate::abi::*;
use crate::entry::array;
use crate::helpers::names;

/// A longer list is cut short, as one that leads round in a circle has to be.
const SHOWN: usize = 64;

thread_local! {
    /// The list that this thread is posting.
    static LIST: Cell<String> = const { Cell::new(String::new()) };
}

/// # Safety
///
/// If `value` points to work requests, they are readable.
pub unsafe fn remember_list(value: Value) {
    // SAFETY: the caller's promise.
    let text = unsafe {
        value.pointer().map(|first| sends(&*first)).or(value.pointer().map(|first| receives(&*first)))
    };
    text.into_iter().for_each(|text| LIST.set(text));
}

pub fn remembered_list() -> String {
    LIST.take()
}

/// # Safety
///
/// The list is readable.
unsafe fn sends(first: &ibv_send_wr) -> String {
    // SAFETY: the caller's promise. Any bytes are a valid member of the union.
    let describe = |request: &ibv_send_wr| unsafe {
        let (memory, target) = (|| memory(request.sg_list, request.num_sge), request.wr);
        let remote =
            |address: u64, key: u32| format!("{}, remote_addr={address:#x}, rkey={key:#x}", memory());
        let rest = match request.opcode {
            IBV_WR_SEND | IBV_WR_SEND_WITH_IMM | IBV_WR_SEND_WITH_INV => memory(),
            IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM | IBV_WR_RDMA_READ | IBV_WR_ATOMIC_WRITE => {
                remote(target.rdma.remote_addr, target.rdma.rkey)
            }
            IBV_WR_ATOMIC_CMP_AND_SWP | IBV_WR_ATOMIC_FETCH_AND_ADD => {
                remote(target.atomic.remote_addr, target.atomic.rkey)
            }
            IBV_WR_LOCAL_INV => format!(", rkey={:#x}", request.imm_data),
            IBV_WR_BIND_MW => format!(", rkey={:#x}", request.bind_mw.rkey),
            _ => String::new(),
        };
        let opcode = text(names::ibv_wr_opcode_str(request.opcode));
        format!("{{{opcode}, wr_id={}, send_flags={:#x}{rest}}}", request.wr_id, request.send_flags)
    };
    // SAFETY: the caller's promise.
    bracket(successors(Some(first), |request| unsafe { request.next.as_ref() }).map(describe))
}

/// # Safety
///
/// The list is readable.
unsafe fn receives(first: &ibv_recv_wr) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let describe = |request: &ibv_recv_wr| {
            format!("{{wr_id={}{}}}", request.wr_id, memory(request.sg_list, request.num_sge))
        };
        bracket(successors(Some(first), |request| request.next.as_ref()).map(describe))
    }
}

/// # Safety
///
/// The SGEs are readable, unless there are more than any QP takes.
unsafe fn memory(first: *const ibv_sge, count: i32) -> String {
    let describe = |sge: &ibv_sge| format!("{} at {:#x} by {:#x}", sge.length, sge.addr, sge.lkey);
    // SAFETY: the caller's promise.
    match unsafe { array(first, count as usize, limits::SGES) } {
        Ok(sges) => format!(", sg_list={}", bracket(sges.iter().map(describe))),
        Err(_) => format!(", num_sge={count}"),
    }
}

/// # Safety
///
/// `call` is an `ibv_poll_cq` that has just succeeded.
pub unsafe fn polled(call: &Outcome) -> String {
    let (Some(first), Value::Number(count)) = (call.pointer::<ibv_wc>(), call.result) else {
        return String::new();
    };
    // SAFETY: the call has written so many.
    let completions = unsafe { std::slice::from_raw_parts(first, count as usize) };
    bracket(completions.iter().map(|wc| {
        let rest = match wc.status {
            IBV_WC_SUCCESS => format!("{}, byte_len={}", opcode(wc.opcode), wc.byte_len),
            other => format!("status={}", status(other)),
        };
        format!("{{QP {:#08x}, wr_id={}, {rest}}}", wc.qp_num, wc.wr_id)
    }))
}

pub fn status(status: u32) -> String {
    // SAFETY: it takes any number, and gives a constant.
    unsafe { text(names::ibv_wc_status_str(status)) }
}

fn opcode(opcode: u32) -> &'static str {
    match opcode {
        IBV_WC_SEND => "send",
        IBV_WC_RDMA_WRITE => "rdma-write",
        IBV_WC_RDMA_READ => "rdma-read",
        IBV_WC_COMP_SWAP => "atomic-cmp-and-swp",
        IBV_WC_FETCH_ADD => "atomic-fetch-and-add",
        IBV_WC_BIND_MW => "bind-mw",
        IBV_WC_LOCAL_INV => "local-inv",
        IBV_WC_ATOMIC_WRITE => "atomic-write",
        IBV_WC_RECV => "recv",
        IBV_WC_RECV_RDMA_WITH_IMM => "recv-rdma-with-imm",
        _ => "unknown",
    }
}

fn bracket(mut items: impl Iterator<Item = String>) -> String {
    let mut shown: Vec<_> = items.by_ref().take(SHOWN).collect();
    shown.extend(items.next().map(|_| "...".into()));
    format!("[{}]", shown.join(", "))
}
