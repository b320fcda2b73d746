//! Extended polling, which steps through completions and reads the fields of each by a call.

use nonic_os::clock;

use super::CompletionQueue;
use crate::abi::*;
use crate::entry::{Errno, insist};
use crate::handles;

/// The completion that an extended poll has reached.
#[derive(Default)]
pub struct Current {
    wc: ibv_wc,
    timestamp: u64,
}

/// The fields that no CQ can be made with have no slot.
pub fn slots() -> ibv_cq_ex {
    ibv_cq_ex {
        start_poll: traceable!(start_poll),
        next_poll: traceable!(next_poll),
        end_poll: Some(end_poll),
        ..reading_slots()
    }
}

data_path_slot!(
    /// If this fails, the program does not call `end_poll`.
    fn start_poll(cq: *mut ibv_cq_ex, options: *mut ibv_poll_cq_attr) -> ErrnoValue<()> {
        // SAFETY: the slot was found in this CQ, the options are null or a struct, and the cursor
        // is entered before it is moved or left.
        unsafe {
            insist(options.as_ref().is_none_or(|options| options.comp_mask == 0), "comp_mask is not 0")?;
            let cursor = &queue(cq).cursor;
            cursor.enter();
            advance(cq).inspect_err(|_| cursor.leave())
        }
    }

    fn next_poll(cq: *mut ibv_cq_ex) -> ErrnoValue<()> {
        // SAFETY: the caller has started a poll of this CQ.
        unsafe { advance(cq) }
    }

    fn end_poll(cq: *mut ibv_cq_ex) -> Void<()> {
        // SAFETY: the caller has started a poll of this CQ.
        unsafe { queue(cq).cursor.leave() };
        Ok(())
    }
);

/// # Safety
///
/// `cq` is live, and this thread is inside its cursor.
#[inline]
unsafe fn advance(cq: *mut ibv_cq_ex) -> Result<(), Errno> {
    // SAFETY: the caller's promise, which also gives this thread the two fields.
    let taken = unsafe {
        let queue = queue(cq);
        queue.cq.poll(1, |completion| {
            ((*cq).wr_id, (*cq).status) = (completion.id, completion.status as u32);
            queue.cursor.with(|current| {
                *current = Current { wc: completion.into(), timestamp: completion.timestamp }
            });
        })?
    };
    if taken == 0 { Err(Errno::NOENT) } else { Ok(()) }
}

/// # Safety
///
/// `cq` is live.
#[inline]
unsafe fn queue<'a>(cq: *mut ibv_cq_ex) -> &'a CompletionQueue {
    // SAFETY: the caller's promise, and the plain CQ is the head of the extended one.
    unsafe { handles::behind(cq.cast()) }
}

macro_rules! readers {
    ($($slot:ident: $type:ty = $read:expr;)+) => {
        data_path_slot!($(
            fn $slot(cq: *mut ibv_cq_ex) -> Zero<$type> {
                let read: fn(&mut Current) -> $type = $read;
                // SAFETY: the caller has started a poll of this CQ.
                Ok(unsafe { queue(cq).cursor.with(read) })
            }
        )+);

        fn reading_slots() -> ibv_cq_ex {
            ibv_cq_ex { $($slot: Some($slot),)+ ..ibv_cq_ex::default() }
        }
    };
}

readers! {
    read_opcode: u32 = |current| current.wc.opcode;
    read_vendor_err: u32 = |current| current.wc.vendor_err;
    read_byte_len: u32 = |current| current.wc.byte_len;
    read_imm_data: be32 = |current| current.wc.imm_data;
    read_qp_num: u32 = |current| current.wc.qp_num;
    read_src_qp: u32 = |current| current.wc.src_qp;
    read_wc_flags: u32 = |current| current.wc.wc_flags;
    read_slid: u32 = |current| current.wc.slid.into();
    read_sl: u8 = |current| current.wc.sl;
    read_dlid_path_bits: u8 = |current| current.wc.dlid_path_bits;
    read_completion_ts: u64 = |current| current.timestamp;
    read_completion_wallclock_ns: u64 = |current| clock::wall_time_of(current.timestamp);
}
