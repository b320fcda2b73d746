//! Making, resizing and destroying completion queues.

mod cursor;
pub(super) mod poll;

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::sync::Arc;
use std::time::Duration;

use nonic::raw::{CompletionChannel, Context, Cookie, Cq, CqOptions, Moderation};

use super::pd;
use super::section::Section;
use crate::abi::*;
use crate::entry::{Errno, check_flags, given, insist};
use crate::handles::{self, Kind};

const TIMESTAMPS: u64 = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
const UNSUPPORTED_FIELDS: u64 = IBV_WC_EX_WITH_CVLAN | IBV_WC_EX_WITH_FLOW_TAG | IBV_WC_EX_WITH_TM_INFO;

pub struct CompletionQueue {
    pub cq: Arc<Cq>,
    cursor: Section<cursor::Current>,
}

impl Kind for CompletionQueue {
    type C = ibv_cq;
    type Whole = ibv_cq_ex;

    const NOUN: &str = "CQ";
    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_cq, handle));

    fn check_unused(&self) -> Result<(), Errno> {
        handles::check_sole_owner(&self.cq)
    }

    fn stop(&self) {
        self.cq.withdraw_events();
    }

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(&*self.cq, address)
    }
}

export!(
    pub fn ibv_create_cq(
        context: *mut ibv_context,
        capacity: c_int,
        cq_context: *mut c_void,
        channel: *mut ibv_comp_channel,
        vector: c_int,
    ) -> Null<*mut ibv_cq> {
        let (cqe, comp_vector) = (capacity as u32, vector as u32);
        create(context, &ibv_cq_init_attr_ex { cqe, cq_context, channel, comp_vector, ..Default::default() })
    }

    fn ibv_resize_cq(cq: *mut ibv_cq, capacity: c_int) -> ErrnoValue<()> {
        let queue = handles::find::<CompletionQueue>(cq)?;
        queue.cq.resize(capacity as u32)?;
        // SAFETY: the CQ was found, so its struct is live.
        unsafe { (*cq).cqe = capacity };
        Ok(())
    }

    pub fn ibv_destroy_cq(cq: *mut ibv_cq) -> ErrnoValue<()> {
        handles::destroy::<CompletionQueue>(cq)
    }
);

slot!(
    pub fn create_cq_ex(
        context: *mut ibv_context,
        request: *mut ibv_cq_init_attr_ex,
    ) -> Null<*mut ibv_cq_ex> {
        // SAFETY: the caller passes null or a struct.
        Ok(create(context, given(unsafe { request.as_ref() })?)?.cast())
    }

    pub fn modify_cq(cq: *mut ibv_cq, request: *mut ibv_modify_cq_attr) -> ErrnoValue<()> {
        // SAFETY: the caller passes null or a struct.
        let ibv_modify_cq_attr { attr_mask, moderate } = *given(unsafe { request.as_ref() })?;
        insist(attr_mask == IBV_CQ_ATTR_MODERATE, "attr_mask is not IBV_CQ_ATTR_MODERATE")?;
        let moderation =
            Moderation { count: moderate.cq_count, period: Duration::from_micros(moderate.cq_period.into()) };
        Ok(handles::find::<CompletionQueue>(cq)?.cq.moderate(moderation)?)
    }
);

fn create(context: *mut ibv_context, request: &ibv_cq_init_attr_ex) -> Result<*mut ibv_cq, Errno> {
    let flags = checked_flags(request)?;
    let opened = handles::find::<Arc<Context>>(context)?;
    let ibv_cq_init_attr_ex { cqe, cq_context, channel, .. } = *request;
    let found = (!channel.is_null()).then(|| handles::find::<Arc<CompletionChannel>>(channel)).transpose()?;
    let parent = (request.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD != 0)
        .then(|| pd::find(request.parent_domain))
        .transpose()?;
    let is_shared = flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0
        && !parent.as_ref().is_some_and(|parent| parent.has_thread_domain());
    handles::create(context, |pointer| {
        let options = CqOptions {
            capacity: cqe,
            channel: found.as_deref().cloned(),
            vector: request.comp_vector,
            ignore_overrun: flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN != 0,
            has_timestamps: request.wc_flags & TIMESTAMPS != 0,
            parent_domain: parent.as_deref().cloned(),
            cookie: Cookie(pointer as usize),
        };
        let cursor = Section::new(is_shared);
        let queue = CompletionQueue { cq: Cq::new(&opened, options)?, cursor };
        Ok((ibv_cq_ex { context, channel, cq_context, cqe: cqe as c_int, ..cursor::slots() }, queue))
    })
}

fn checked_flags(request: &ibv_cq_init_attr_ex) -> Result<u32, Errno> {
    check_flags(request.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD, 0)?;
    check_flags(request.wc_flags, IBV_WC_STANDARD_FLAGS | TIMESTAMPS, UNSUPPORTED_FIELDS)?;
    let flags = if request.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0 { request.flags } else { 0 };
    check_flags(flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN, 0)?;
    Ok(flags)
}
