//! Polling and arming a CQ.

use std::ffi::c_int;

use nonic::raw::{Arm, Completion, Tag};

use super::CompletionQueue;
use crate::abi::*;
use crate::entry::insist;
use crate::handles;

data_path_slot!(
    pub fn poll_cq(cq: *mut ibv_cq, room: c_int, entries: *mut ibv_wc) -> NegativeErrno<c_int> {
        insist(room == 0 || (room > 0 && !entries.is_null()), "num_entries is negative, or wc is null")?;
        // SAFETY: the caller came through this CQ's own context.
        let queue = unsafe { handles::behind::<CompletionQueue>(cq) };
        let mut next = entries;
        // SAFETY: the caller lends `room` entries, and the CQ hands over no more than that.
        let take = |completion: &Completion| unsafe {
            next.write(completion.into());
            next = next.add(1);
        };
        Ok(queue.cq.poll(room as usize, take)? as c_int)
    }

    pub fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> ErrnoValue<()> {
        // SAFETY: the caller came through this CQ's own context.
        let queue = unsafe { handles::behind::<CompletionQueue>(cq) };
        Ok(queue.cq.arm(if solicited_only == 0 { Arm::Any } else { Arm::Solicited })?)
    }
);

impl From<&Completion> for ibv_wc {
    #[inline]
    fn from(completion: &Completion) -> Self {
        let (imm_data, tag_flag) = match completion.tag {
            None => (0, 0),
            Some(Tag::Immediate(bytes)) => (u32::from_ne_bytes(bytes.0), IBV_WC_WITH_IMM),
            Some(Tag::Invalidate(key)) => (key.0, IBV_WC_WITH_INV),
        };
        Self {
            wr_id: completion.id,
            status: completion.status as u32,
            opcode: completion.opcode as u32,
            vendor_err: 0,
            byte_len: completion.length,
            imm_data,
            qp_num: completion.qpn.get(),
            src_qp: completion.source.get(),
            wc_flags: tag_flag | if completion.has_grh { IBV_WC_GRH } else { 0 },
            pkey_index: 0,
            slid: completion.source_lid.0,
            sl: completion.service_level,
            dlid_path_bits: completion.path_bits,
        }
    }
}
