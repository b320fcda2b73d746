//! Posting data transfers. Nothing here allocates, and the segments are not even copied.

use std::ffi::c_int;
use std::mem::offset_of;

use nonic::raw::{
    Atomic, Immediate, Operation, Remote, RemoteKey, SendFlags, SendRequest, Sge, Tag, Work, limits,
};

use super::Ep;
use super::plan::COMPLETION_FLAGS;
use crate::dat::abi::*;
use crate::dat::entry::{self, given, require};
use crate::dat::event::{Posted, Purpose};
use crate::dat::failure::{Failure, LENGTH_ERROR, Outcome};
use crate::dat::handles;

const ATOMIC_BYTES: u32 = 8;

/// The arguments that every transfer has. The first three are in that order in each call.
pub struct Transfer {
    pub endpoint: Handle,
    pub count: c_int,
    pub first: *const dat_lmr_triplet,
    pub cookie: u64,
    pub flags: SendFlags,
}

data_path_calls!(
    pub fn receive(endpoint: Handle, count: c_int, first: *const dat_lmr_triplet, cookie: u64, flags: u32) {
        let post = |ep: &Ep| {
            // SAFETY: the consumer passes that many segments.
            let sges = unsafe { segments(first, count, ep.capacities.receive_sges) }?;
            require(flags & !COMPLETION_FLAGS == 0, 5)?;
            if ep.plan.ties.srq != NULL_HANDLE {
                return Err(Failure::state(DAT_INVALID_STATE_SRQ_IN_USE));
            }
            let posted = ep.endpoint.post_receive(sges, Posted { cookie, purpose: Purpose::Receive });
            posted.map_err(|refused| {
                ep.refusal(refused.error, ep.plan.ties.receives, DAT_INVALID_STATE_EP_EVD_RECV)
            })
        };
        // SAFETY: libdat2 came here through this handle.
        unsafe { handles::with(endpoint, post) }
    }

    pub fn send(endpoint: Handle, count: c_int, first: *const dat_lmr_triplet, cookie: u64, flags: u32) {
        // SAFETY: these are the consumer's arguments.
        unsafe { Transfer { endpoint, count, first, cookie, flags: send_flags(flags, 5)? }.send(None) }
    }

    pub fn send_with_invalidate(
        endpoint: Handle,
        count: c_int,
        first: *const dat_lmr_triplet,
        cookie: u64,
        flags: u32,
        invalidates: u32,
        context: u32,
    ) {
        let tag = (invalidates != 0).then_some(Tag::Invalidate(RemoteKey(context)));
        // SAFETY: these are the consumer's arguments.
        unsafe { Transfer { endpoint, count, first, cookie, flags: send_flags(flags, 5)? }.send(tag) }
    }

    pub fn write(
        endpoint: Handle,
        count: c_int,
        first: *const dat_lmr_triplet,
        cookie: u64,
        to: Option<&dat_rmr_triplet>,
        flags: u32,
    ) {
        // SAFETY: these are the consumer's arguments.
        unsafe {
            Transfer { endpoint, count, first, cookie, flags: send_flags(flags, 6)? }
                .write(given(to, 5)?, None)
        }
    }

    pub fn read(
        endpoint: Handle,
        count: c_int,
        first: *const dat_lmr_triplet,
        cookie: u64,
        from: Option<&dat_rmr_triplet>,
        flags: u32,
    ) {
        // SAFETY: these are the consumer's arguments.
        unsafe {
            Transfer { endpoint, count, first, cookie, flags: send_flags(flags, 6)? }.read(given(from, 5)?)
        }
    }
);

impl Transfer {
    /// # Safety
    ///
    /// libdat2 came here through `endpoint`, and `first` is null or has `count` segments.
    #[inline]
    unsafe fn send(self, tag: Option<Tag>) -> Outcome {
        // SAFETY: the caller's promise.
        unsafe { self.post(Operation::Send(tag), DAT_DTO_SEND, |length| length <= limits::MESSAGE_BYTES) }
    }

    /// # Safety
    ///
    /// As for [`Self::send`].
    #[inline]
    pub unsafe fn write(self, to: &dat_rmr_triplet, immediate: Option<Immediate>) -> Outcome {
        let name = if immediate.is_some() { DAT_IB_DTO_RDMA_WRITE_IMMED } else { DAT_DTO_RDMA_WRITE };
        let room = to.segment_length.min(limits::MESSAGE_BYTES);
        // SAFETY: the caller's promise.
        unsafe { self.post(Operation::Write(remote(to), immediate), name, |length| length <= room) }
    }

    /// Reads as much as both sides have.
    ///
    /// # Safety
    ///
    /// As for [`Self::send`].
    unsafe fn read(self, from: &dat_rmr_triplet) -> Outcome {
        let mut trimmed = [dat_lmr_triplet::default(); limits::SGES as usize];
        let mut left = from.segment_length;
        // SAFETY: the caller's promise.
        for (own, sge) in trimmed.iter_mut().zip(unsafe { segments(self.first, self.count, limits::SGES) }?) {
            let segment_length = sge.length.min(left);
            *own = dat_lmr_triplet { virtual_address: sge.address, segment_length, lmr_context: sge.key.0 };
            left -= segment_length;
        }
        let (transfer, operation) = (Self { first: trimmed.as_ptr(), ..self }, Operation::Read(remote(from)));
        // SAFETY: the caller's promise, and the copy has as many segments.
        unsafe { transfer.post(operation, DAT_DTO_RDMA_READ, |length| length <= limits::MESSAGE_BYTES) }
    }

    /// # Safety
    ///
    /// As for [`Self::send`].
    pub unsafe fn atomic(self, on: &dat_rmr_triplet, atomic: Atomic) -> Outcome {
        let name =
            if matches!(atomic, Atomic::FetchAdd(_)) { DAT_IB_DTO_FETCH_ADD } else { DAT_IB_DTO_CMP_SWAP };
        // SAFETY: the caller's promise.
        unsafe { self.post(Operation::Atomic(remote(on), atomic), name, |length| length == ATOMIC_BYTES) }
    }

    /// # Safety
    ///
    /// As for [`Self::send`].
    #[inline(always)]
    unsafe fn post(self, operation: Operation, name: u32, suits: impl FnOnce(u32) -> bool + Copy) -> Outcome {
        let post = |ep: &Ep| {
            // SAFETY: the caller's promise.
            let sges = unsafe { segments(self.first, self.count, ep.capacities.send_sges) }?;
            let length = sges.iter().try_fold(0u32, |sum, sge| sum.checked_add(sge.length));
            let purpose = Purpose::Transfer {
                operation: name,
                length: length.filter(|length| suits(*length)).ok_or(LENGTH_ERROR)?,
            };
            ep.post(Work::Transfer(operation), sges, self.flags, Posted { cookie: self.cookie, purpose })
        };
        // SAFETY: the caller's promise.
        unsafe { handles::with(self.endpoint, post) }
    }
}

impl Ep {
    #[inline]
    pub fn post(&self, work: Work, sges: &[Sge], flags: SendFlags, posted: Posted) -> Outcome {
        let request = SendRequest { id: 0, work, flags: flags - SendFlags::INLINE, sges, destination: None };
        // SAFETY: it is not inline, so the device checks every address against its key.
        let outcome = unsafe { self.endpoint.post_send(&request, posted) };
        outcome.map_err(|refused| {
            self.refusal(refused.error, self.plan.ties.requests, DAT_INVALID_STATE_EP_EVD_REQUEST)
        })
    }
}

/// The second and third arguments of a post. A triplet is laid out as an SGE is.
///
/// # Safety
///
/// `first` is null or has `count` segments, which outlive `'a`.
#[inline]
pub unsafe fn segments<'a>(first: *const dat_lmr_triplet, count: c_int, most: u32) -> Outcome<&'a [Sge]> {
    const {
        assert!(size_of::<dat_lmr_triplet>() == size_of::<Sge>());
        assert!(offset_of!(dat_lmr_triplet, segment_length) == offset_of!(Sge, length));
        assert!(offset_of!(dat_lmr_triplet, lmr_context) == offset_of!(Sge, key));
    }
    let count = entry::count(count, 0, most, 2)?;
    // SAFETY: the caller's promise.
    given(unsafe { crate::entry::array(first.cast(), count as usize, most) }.ok(), 3)
}

#[inline]
pub fn send_flags(flags: u32, position: u32) -> Outcome<SendFlags> {
    require(flags & !COMPLETION_FLAGS == 0, position)?;
    let mut own = SendFlags::empty();
    own.set(SendFlags::SIGNALED, flags & DAT_COMPLETION_SUPPRESS_FLAG == 0);
    own.set(SendFlags::SOLICITED, flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0);
    own.set(
        SendFlags::FENCE,
        flags & (DAT_COMPLETION_BARRIER_FENCE_FLAG | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG) != 0,
    );
    Ok(own)
}

#[inline]
fn remote(triplet: &dat_rmr_triplet) -> Remote {
    Remote { address: triplet.virtual_address, key: RemoteKey(triplet.rmr_context) }
}
