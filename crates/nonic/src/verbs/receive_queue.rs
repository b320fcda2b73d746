//! Posted receives, for one QP or for an SRQ.

use std::collections::VecDeque;

use nonic_os::Errno;
use nonic_os::deque::Deque;

use super::work::Sge;
use crate::error::{Error, Result, within_queue};

pub struct ReceiveQueue {
    pub depth: u32,
    pub max_sges: u32,
    pub requests: Deque<Posted>,
    /// The SGEs after each request's first.
    further_sges: VecDeque<Sge>,
}

#[derive(Clone, Copy)]
pub struct Posted {
    id: u64,
    /// Empty for a request that has none.
    first_sge: Sge,
    further_sges: usize,
}

impl ReceiveQueue {
    pub fn new(depth: u32, max_sges: u32, requests: Deque<Posted>) -> Self {
        Self { depth, max_sges, requests, further_sges: VecDeque::new() }
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    #[inline(always)]
    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<()> {
        within_queue("SGEs", sges.len() as u64, "limit", self.max_sges)?;
        if self.requests.len() >= self.depth as usize {
            return Err(self.fullness());
        }
        let (first, further) =
            sges.split_first().map_or((Sge::default(), &[][..]), |(first, further)| (*first, further));
        self.requests.push_back(Posted { id, first_sge: first, further_sges: further.len() });
        if !further.is_empty() {
            self.further_sges.extend(further);
        }
        Ok(())
    }

    /// Whether any request has some of the same memory.
    pub fn overlaps(&self, sges: &[Sge]) -> bool {
        let firsts =
            (0..self.len()).filter_map(|place| self.requests.get(place)).map(|posted| &posted.first_sge);
        !sges.is_empty() && firsts.chain(&self.further_sges).any(|own| own.overlaps_any(sges))
    }

    #[cold]
    fn fullness(&self) -> Error {
        Error::new(
            Errno::NOMEM,
            format!("the receive queue is full: it was made for {} requests", self.depth),
        )
    }

    /// Removes the oldest request, leaving its pieces in `sges`.
    #[inline(always)]
    pub fn take(&mut self, sges: &mut Vec<Sge>) -> Option<u64> {
        let posted = self.requests.pop_front()?;
        sges.clear();
        sges.push(posted.first_sge);
        if posted.further_sges > 0 {
            self.take_further(posted.further_sges, sges);
        }
        Some(posted.id)
    }

    #[inline(never)]
    fn take_further(&mut self, count: usize, sges: &mut Vec<Sge>) {
        sges.extend(self.further_sges.drain(..count));
    }
}
