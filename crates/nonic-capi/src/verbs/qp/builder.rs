//! The `ibv_wr_*` calls of an extended QP, which build sends piece by piece.

use std::ffi::c_void;

use nonic::raw::{
    Atomic, LocalKey, Operation, Qpn, Remote, RemoteKey, Sge, Srqn, Tag, Transport, Work, limits,
};

use super::QueuePair;
use super::draft::Draft;
use super::send::{destination, immediate, remote, send_flags, word_at};
use crate::abi::*;
use crate::entry::{Errno, array, check_flags, concerns, given};
use crate::handles;
use crate::verbs::{window, work_list};

/// Refuses `send_ops_flags` that ask for more than a QP of this transport can do.
pub fn check_operations(asked: u64, transport: Transport, is_iwarp: bool) -> Result<(), Errno> {
    let (remote, key) = (Remote::default(), RemoteKey::default());
    let transfer = Work::Transfer;
    let examples = [
        (IBV_QP_EX_WITH_SEND, transfer(Operation::Send(None))),
        (IBV_QP_EX_WITH_SEND_WITH_IMM, transfer(Operation::Send(Some(Tag::Immediate(immediate(0)))))),
        (IBV_QP_EX_WITH_SEND_WITH_INV, transfer(Operation::Send(Some(Tag::Invalidate(key))))),
        (
            IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
            transfer(Operation::Write(remote, None)),
        ),
        (IBV_QP_EX_WITH_RDMA_READ, transfer(Operation::Read(remote))),
        (
            IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
            transfer(Operation::Atomic(remote, Atomic::FetchAdd(0))),
        ),
        (IBV_QP_EX_WITH_ATOMIC_WRITE, transfer(Operation::Atomic(remote, Atomic::Write(0)))),
        (IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW, Work::Invalidate(key)),
    ];
    let (mut offered, mut lacking) = (0, IBV_QP_EX_WITH_TSO | IBV_QP_EX_WITH_FLUSH);
    for (flags, work) in examples {
        let is_offered = work.is_offered_by(transport) && (!is_iwarp || work.is_offered_by_iwarp());
        *(if is_offered { &mut offered } else { &mut lacking }) |= flags;
    }
    check_flags(asked, offered, lacking)
}

pub fn slots() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_start: traceable!(wr_start),
        wr_complete: traceable!(wr_complete),
        wr_abort: traceable!(wr_abort),
        ..step_slots()
    }
}

data_path_slot!(
    fn wr_start(qp: *mut ibv_qp_ex) -> Void<()> {
        // SAFETY: the slot was found in this QP, and the draft is entered before it is used.
        unsafe {
            let draft = &queue_pair(qp).draft;
            draft.enter();
            draft.with(Draft::clear);
        }
        Ok(())
    }

    fn wr_complete(qp: *mut ibv_qp_ex) -> ErrnoValue<()> {
        // SAFETY: the caller has called `ibv_wr_start` on this QP.
        unsafe {
            let (pointer, QueuePair { qp, draft, .. }) = (qp, queue_pair(qp));
            let outcome = draft.with(|draft| draft.post(qp));
            draft.leave();
            outcome.inspect_err(|_| concerns(pointer.cast()))
        }
    }

    fn wr_abort(qp: *mut ibv_qp_ex) -> Void<()> {
        // SAFETY: the caller has called `ibv_wr_start` on this QP.
        unsafe { queue_pair(qp).draft.leave() };
        Ok(())
    }
);

/// # Safety
///
/// `qp` is live.
#[inline]
unsafe fn queue_pair<'a>(qp: *mut ibv_qp_ex) -> &'a QueuePair {
    // SAFETY: the caller's promise, and the plain QP is the head of the extended one.
    unsafe { handles::behind(qp.cast()) }
}

/// What one call adds to the draft, with the ID and flags that the program has put in its QP.
struct Step<'a> {
    draft: &'a mut Draft,
    id: u64,
    flags: u32,
}

impl Step<'_> {
    #[inline]
    fn begin(self, work: Work) -> Result<(), Errno> {
        self.draft.begin(self.id, work, send_flags(self.flags)?);
        Ok(())
    }

    #[inline]
    fn transfer(self, operation: Operation) -> Result<(), Errno> {
        self.begin(Work::Transfer(operation))
    }
}

/// Declares the slots that come between start and complete. Each body is unsafe code, and may rely
/// on the pointers among its arguments being null or live.
macro_rules! steps {
    ($($slot:ident($step:pat $(, $parameter:ident: $type:ty)*) => $body:expr;)+) => {
        data_path_slot!($(
            fn $slot(qp: *mut ibv_qp_ex $(, $parameter: $type)*) -> Void<()> {
                // SAFETY: the caller has called `ibv_wr_start` on this QP, and vouches for its pointers.
                unsafe {
                    let (id, flags) = ((*qp).wr_id, (*qp).wr_flags);
                    let change = |$step: Step| $body;
                    queue_pair(qp).draft.with(|draft| draft.edit(|draft| change(Step { draft, id, flags })));
                }
                Ok(())
            }
        )+);

        fn step_slots() -> ibv_qp_ex {
            ibv_qp_ex { $($slot: traceable!($slot),)+ ..ibv_qp_ex::default() }
        }
    };
}

steps! {
    wr_send(step) => step.transfer(Operation::Send(None));
    wr_send_imm(step, data: be32) => step.transfer(Operation::Send(Some(Tag::Immediate(immediate(data)))));
    wr_send_inv(step, key: u32) => step.transfer(Operation::Send(Some(Tag::Invalidate(RemoteKey(key)))));
    wr_rdma_write(step, key: u32, address: u64) => step.transfer(Operation::Write(remote(key, address), None));
    wr_rdma_write_imm(step, key: u32, address: u64, data: be32) =>
        step.transfer(Operation::Write(remote(key, address), Some(immediate(data))));
    wr_rdma_read(step, key: u32, address: u64) => step.transfer(Operation::Read(remote(key, address)));
    wr_atomic_cmp_swp(step, key: u32, address: u64, compare: u64, swap: u64) =>
        step.transfer(Operation::Atomic(remote(key, address), Atomic::CompareSwap { compare, swap }));
    wr_atomic_fetch_add(step, key: u32, address: u64, addend: u64) =>
        step.transfer(Operation::Atomic(remote(key, address), Atomic::FetchAdd(addend)));
    wr_atomic_write(step, key: u32, address: u64, value: *const c_void) =>
        step.transfer(Operation::Atomic(remote(key, address), Atomic::Write(word_at(value)?)));
    wr_local_inv(step, key: u32) => step.begin(Work::Invalidate(RemoteKey(key)));
    wr_bind_mw(step, mw: *mut ibv_mw, key: u32, range: *const ibv_mw_bind_info) =>
        step.begin(window::posted_bind(mw, key, given(range.as_ref())?)?);

    wr_set_ud_addr(step, ah: *mut ibv_ah, qpn: u32, qkey: u32) =>
        step.draft.set_destination(destination(ah, qpn, qkey)?);
    wr_set_xrc_srqn(step, number: u32) => step.draft.set_srq(Srqn(Qpn::truncate(number)));
    wr_set_sge(step, key: u32, address: u64, length: u32) =>
        step.draft.set_sges(&[Sge { address, length, key: LocalKey(key) }]);
    wr_set_sge_list(step, count: usize, first: *const ibv_sge) =>
        step.draft.set_sges(work_list::sges(first, count)?);
    wr_set_inline_data(step, start: *mut c_void, length: usize) =>
        step.draft.set_inline([inline_bytes(start, length)]);
    wr_set_inline_data_list(step, count: usize, first: *const ibv_data_buf) => {
        let pieces = array(first, count, u32::MAX)?;
        step.draft.set_inline(pieces.iter().map(|piece| inline_bytes(piece.addr, piece.length)))
    };

    wr_send_tso(_, _header: *mut c_void, _header_size: u16, _segment_size: u16) => Err(Errno::OPNOTSUPP);
    wr_flush(_, _key: u32, _address: u64, _length: usize, _kind: u8, _level: u8) => Err(Errno::OPNOTSUPP);
}

/// # Safety
///
/// As for [`array`].
#[inline]
unsafe fn inline_bytes<'a>(start: *const c_void, length: usize) -> Result<&'a [u8], Errno> {
    // SAFETY: the caller's promise.
    unsafe { array(start.cast(), length, limits::INLINE_BYTES) }
}
