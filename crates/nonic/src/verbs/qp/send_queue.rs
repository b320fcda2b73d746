//! Posted sends, from the checks at posting until their completion.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nonic_os::Errno;
use nonic_os::deque::Deque;
use nonic_os::span::Span;
use nonic_os::sync::Padded;
use nonic_proto::{Atomic, Srqn, Transport};

use super::pacing::Pacer;
use super::{Capacities, QpCore};
use crate::error::{Error, Result, require, within_queue};
use crate::explain::words;
use crate::limits;
use crate::verbs::completion::Status;
use crate::verbs::cq::Seat;
use crate::verbs::work::{self, Destination, Operation, SendFlags, SendRequest, Sge, Work};

pub struct SendQueue {
    pub(super) capacities: Capacities,
    /// Its port's MTU.
    pub(super) datagram_bytes: u32,
    /// Not yet complete, oldest first.
    pub(super) entries: Deque<SendEntry>,
    pub(super) pacer: Pacer,
    /// How many of them the link has sent whole.
    pub(super) issued: usize,
    /// How many of them it has ever been handed.
    pub(super) started: usize,
    /// How many of the issued are READs or atomics.
    pub(super) fetching: usize,
    pub(super) completed: u64,
    /// How many requests have given their slots back.
    pub(super) freed: Arc<Padded<AtomicU64>>,
    /// Taken at its first completion.
    pub(super) seat: Option<Seat>,
    // These are indexed by slot, and grow only as far as the queue has ever been filled.
    sges: Vec<Sge>,
    inline: Vec<Cell<u8>>,
    destinations: Vec<Destination>,
}

#[derive(Clone, Copy, Debug)]
pub struct SendEntry {
    pub id: u64,
    pub work: Work,
    pub flags: SendFlags,
    pub length: u32,
    /// The error that it gets once it is the oldest.
    pub doom: Option<Status>,
    pub payload: Payload,
    pub srq: Srqn,
}

/// Where a request's SGEs or inline bytes are kept.
#[derive(Clone, Copy, Debug)]
pub struct Payload {
    slot: u16,
    sge_count: u8,
    pub is_inline: bool,
}

impl SendQueue {
    pub fn new(capacities: Capacities, entries: Deque<SendEntry>) -> Self {
        let (pacer, freed, sges, inline, destinations) = Default::default();
        Self {
            capacities,
            datagram_bytes: 0,
            entries,
            pacer,
            issued: 0,
            started: 0,
            fetching: 0,
            completed: 0,
            freed,
            seat: None,
            sges,
            inline,
            destinations,
        }
    }

    /// # Safety
    ///
    /// If the request is inline, its SGEs name readable memory.
    #[inline]
    pub unsafe fn push(&mut self, request: &SendRequest, srq: Srqn, qp: &QpCore) -> Result<()> {
        let SendRequest { id, work, mut flags, destination, .. } = *request;
        let sges = if work.has_memory() { request.sges } else { &[] };
        let length = work::total_length(sges);
        if !work.is_offered_by_iwarp() {
            qp.node.check_not_iwarp("SEND with immediate data, and no atomic write")?;
        }
        self.check(request, sges, length, qp)?;
        if qp.signal_all {
            flags |= SendFlags::SIGNALED;
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.keep(id, work, flags, sges, destination, srq) };
        if work.has_memory() && !self.is_legal_length(work, length, qp.transport) {
            self.entries
                .get_mut(self.entries.len() - 1)
                .into_iter()
                .for_each(|entry| entry.doom = Some(Status::LocalLength));
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for `push`, whose checks the request has passed.
    #[inline(always)]
    pub(super) unsafe fn keep(
        &mut self,
        id: u64,
        work: Work,
        flags: SendFlags,
        sges: &[Sge],
        destination: Option<&Destination>,
        srq: Srqn,
    ) {
        let (length, is_inline) =
            (work::total_length(sges), flags.contains(SendFlags::INLINE) && work.has_memory());
        let slot = self.next_slot();
        if is_inline {
            // SAFETY: the caller's promise is the same.
            unsafe { self.keep_inline(slot, sges, length as usize) };
        } else {
            let kept =
                place(&mut self.sges, slot * self.capacities.send_sges as usize, sges.len(), Sge::default);
            kept.iter_mut().zip(sges).for_each(|(kept, sge)| *kept = *sge);
        }
        if let Some(destination) = destination {
            place(&mut self.destinations, slot, 1, || *destination)[0] = *destination;
        }
        let length =
            if matches!(work, Work::Transfer(Operation::Atomic(_, Atomic::Write(_)))) { 8 } else { length };
        let payload = Payload { slot: slot as u16, sge_count: sges.len() as u8, is_inline };
        self.entries.push_back(SendEntry {
            id,
            work,
            flags,
            length: length as u32,
            doom: None,
            payload,
            srq,
        });
    }

    #[inline]
    fn check(&self, request: &SendRequest, sges: &[Sge], length: u64, qp: &QpCore) -> Result<()> {
        let transport = qp.transport;
        if !request.work.is_offered_by(transport) {
            return Err(not_offered(request.work, transport));
        }
        require(
            request.destination.is_some() || transport.is_connected(),
            "a datagram needs an address handle",
        )?;
        within_queue("SGEs", sges.len() as u64, "max_send_sge", self.capacities.send_sges)?;
        if request.flags.contains(SendFlags::INLINE) {
            let fetches = matches!(request.work, Work::Transfer(operation) if operation.fetches());
            require(!fetches || !request.work.has_memory(), "a READ or an atomic cannot be inline")?;
            within_queue("inline bytes", length, "max_inline_data", self.capacities.inline_bytes)?;
        }
        if self.has_room() { Ok(()) } else { Err(self.fullness(qp)) }
    }

    #[cold]
    fn fullness(&self, qp: &QpCore) -> Error {
        let is_signaled =
            |place| self.entries.get(place).is_some_and(|entry| entry.flags.contains(SendFlags::SIGNALED));
        let is_stuck = qp.send_cq.is_empty() && !(0..self.entries.len()).any(is_signaled) && !self.has_room();
        let why = if is_stuck {
            "none of its requests is signalled, so no completion will give their slots back"
        } else {
            "its slots come back as completions are polled"
        };
        Error::new(
            Errno::NOMEM,
            format!("the send queue is full, at its max_send_wr of {}: {why}", self.capacities.sends),
        )
    }

    #[inline(always)]
    pub(super) fn has_room(&self) -> bool {
        let posted = self.completed + self.entries.len() as u64;
        posted - self.freed.load(Ordering::Relaxed) < self.capacities.sends.into()
    }

    #[inline]
    fn next_slot(&self) -> usize {
        let after_newest = self.entries.back().map_or(0, |newest| usize::from(newest.payload.slot) + 1);
        if after_newest == self.capacities.sends as usize { 0 } else { after_newest }
    }

    /// # Safety
    ///
    /// The SGEs name readable memory.
    #[inline(always)]
    unsafe fn keep_inline(&mut self, slot: usize, sges: &[Sge], length: usize) {
        let start = slot * self.capacities.inline_bytes as usize;
        let mut room = Span::of_cells(place(&mut self.inline, start, length, Cell::default));
        for sge in sges.iter().filter(|sge| sge.length > 0) {
            // SAFETY: the caller vouches for the range, which is only read.
            room.copy_from(unsafe { Span::new(sge.address as usize, sge.length as usize) });
            room = room.split(sge.length as usize).1;
        }
    }

    /// Removes the newest `count` requests, which no link has seen.
    pub fn take_back(&mut self, count: usize) {
        self.entries.truncate(self.entries.len() - count);
    }

    #[inline]
    pub fn sges(&self, payload: Payload) -> &[Sge] {
        let start = usize::from(payload.slot) * self.capacities.send_sges as usize;
        &self.sges[start..start + usize::from(payload.sge_count)]
    }

    #[inline]
    pub fn inline_bytes(&self, payload: Payload, range: std::ops::Range<u32>) -> Span<'_> {
        let start = usize::from(payload.slot) * self.capacities.inline_bytes as usize;
        Span::of_cells(&self.inline[start + range.start as usize..start + range.end as usize])
    }

    #[inline]
    pub fn destination(&self, payload: Payload) -> &Destination {
        &self.destinations[usize::from(payload.slot)]
    }

    #[inline]
    fn is_legal_length(&self, work: Work, length: u64, transport: Transport) -> bool {
        match work {
            Work::Transfer(Operation::Atomic(..)) => length == 8,
            _ if transport.is_connected() => length <= limits::MESSAGE_BYTES.into(),
            _ => length <= self.datagram_bytes.into(),
        }
    }
}

#[cold]
fn not_offered(work: Work, transport: Transport) -> Error {
    Error::invalid(format!("{} QPs have no {}", words::transport(transport), words::work(work)))
}

#[inline(always)]
fn place<T>(store: &mut Vec<T>, start: usize, count: usize, filler: impl FnMut() -> T) -> &mut [T] {
    if store.len() < start + count {
        grow(store, start + count, filler);
    }
    &mut store[start..start + count]
}

#[cold]
#[inline(never)]
fn grow<T>(store: &mut Vec<T>, len: usize, filler: impl FnMut() -> T) {
    store.resize_with(len, filler);
}
