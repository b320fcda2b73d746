//! Shared receive queues.

use std::ffi::c_int;
use std::sync::Arc;

use nonic::raw::dispatch::SharedQueue;
use nonic::raw::{Errno, limits};

use super::Dat;
use super::abi::*;
use super::adapter::Adapter;
use super::endpoint::post::segments;
use super::entry::{count, given, query_result};
use super::event::{Posted, Purpose};
use super::failure::{Failure, Outcome, meaning};
use super::handles::{self, Kind, Object};
use super::zone::Zone;

const IN_USE: Failure = Failure::state(DAT_INVALID_STATE_SRQ_IN_USE);

pub struct Srq {
    pub queue: Arc<SharedQueue<Dat>>,
    most_segments: u32,
    zone: Arc<Zone>,
}

impl Object for Srq {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_SRQ
    }

    fn adapter(&self) -> &Adapter {
        &self.zone.adapter
    }

    fn check_unused(&self) -> Outcome {
        self.queue.check_unused().map_err(meaning(Errno::BUSY, IN_USE))
    }
}

impl Kind for Srq {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_SRQ);
}

data_path_calls!(
    pub fn post(handle: Handle, count: c_int, first: *const dat_lmr_triplet, cookie: u64) {
        let post = |srq: &Srq| {
            // SAFETY: the consumer passes that many segments.
            let sges = unsafe { segments(first, count, srq.most_segments) }?;
            let full = meaning(Errno::NOMEM, Failure::new(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_SRQ));
            srq.queue
                .post(sges, Posted { cookie, purpose: Purpose::Receive })
                .map_err(|refused| full(refused.error))
        };
        // SAFETY: libdat2 came here through this handle.
        unsafe { handles::with(handle, post) }
    }
);

control_calls!(
    pub fn create(adapter: Handle, zone: Handle, wanted: Option<&dat_srq_attr>, made: Option<&mut Handle>) {
        let (zone, wanted, made) = (Zone::find_in(adapter, zone)?, given(wanted, 3)?, given(made, 4)?);
        let depth = count(wanted.max_recv_dtos, 1, limits::QUEUE_DEPTH, 3)?;
        let most_segments = count(wanted.max_recv_iov, 0, limits::SGES, 3)?.max(1);
        let watermark = count(wanted.low_watermark, 0, depth, 3)?;
        *made = handles::create(|handle| {
            let queue = SharedQueue::new(zone.adapter.hub()?, &zone.pd, depth, most_segments, handle)?;
            queue.modify(None, Some(watermark))?;
            Ok(Srq { queue, most_segments, zone })
        })?;
        Ok(())
    }

    pub fn query(handle: Handle, mask: u32, result: Option<&mut dat_srq_param>) {
        let srq = handles::find::<Srq>(handle)?;
        let (result, attributes) = (query_result(mask, DAT_SRQ_FIELD_ALL, result)?, srq.queue.query()?);
        *result = dat_srq_param {
            ia_handle: srq.adapter().consumers_handle(),
            srq_state: DAT_SRQ_STATE_OPERATIONAL,
            pz_handle: srq.zone.handle,
            max_recv_dtos: attributes.depth as c_int,
            max_recv_iov: srq.most_segments as c_int,
            low_watermark: attributes.limit as c_int,
            available_dto_count: DAT_VALUE_UNKNOWN,
            outstanding_dto_count: srq.queue.outstanding()? as c_int,
        };
        Ok(())
    }

    /// It is refused below the receives that are posted, or the low watermark.
    pub fn resize(handle: Handle, depth: c_int) {
        let srq = handles::find::<Srq>(handle)?;
        srq.queue
            .modify(Some(count(depth, 1, limits::QUEUE_DEPTH, 2)?), None)
            .map_err(meaning(Errno::INVAL, IN_USE))
    }

    pub fn set_low_watermark(handle: Handle, watermark: c_int) {
        let (srq, watermark) = (handles::find::<Srq>(handle)?, count(watermark, 0, limits::QUEUE_DEPTH, 2)?);
        srq.queue.modify(None, Some(watermark)).map_err(meaning(Errno::INVAL, Failure::argument(2)))
    }

    pub fn free(handle: Handle) {
        handles::free::<Srq>(handle)
    }
);
