//! Extended polling, which steps through completions and reads the fields of each by a call.

use super::CompletionQueue;
use crate::abi::*;
use crate::entry::{Errno, require};
use crate::handles;

/// The fields that no CQ can be made with have no slot.
pub fn slots() -> ibv_cq_ex {
    ibv_cq_ex {
        start_poll: Some(start_poll),
        next_poll: Some(next_poll),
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
            require(options.as_ref().is_none_or(|options| options.comp_mask == 0))?;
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
            queue.cursor.with(|current| *current = completion.into());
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
    ($($slot:ident: $field:ident as $type:ty,)+) => {
        data_path_slot!($(
            fn $slot(cq: *mut ibv_cq_ex) -> Zero<$type> {
                // SAFETY: the caller has started a poll of this CQ.
                Ok(unsafe { queue(cq).cursor.with(|current| current.$field) }.into())
            }
        )+);

        fn reading_slots() -> ibv_cq_ex {
            ibv_cq_ex { $($slot: Some($slot),)+ ..ibv_cq_ex::default() }
        }
    };
}

readers! {
    read_opcode: opcode as u32,
    read_vendor_err: vendor_err as u32,
    read_byte_len: byte_len as u32,
    read_imm_data: imm_data as be32,
    read_qp_num: qp_num as u32,
    read_src_qp: src_qp as u32,
    read_wc_flags: wc_flags as u32,
    read_slid: slid as u32,
    read_sl: sl as u8,
    read_dlid_path_bits: dlid_path_bits as u8,
}
