//! Posted receives, for one QP or for an SRQ.

use std::collections::VecDeque;

use nonic_os::Errno;

use super::work::Sge;
use crate::error::{Error, Result, require};

pub struct ReceiveQueue {
    pub depth: u32,
    pub max_sges: u32,
    /// Each request's ID, and how many of `sges` are its own.
    requests: VecDeque<(u64, usize)>,
    sges: VecDeque<Sge>,
}

impl ReceiveQueue {
    pub fn new(depth: u32, max_sges: u32) -> Self {
        Self { depth, max_sges, requests: VecDeque::new(), sges: VecDeque::new() }
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<()> {
        require(sges.len() <= self.max_sges as usize, "the request has more SGEs than the queue allows")?;
        if self.requests.len() >= self.depth as usize {
            return Err(Error::new(Errno::NOMEM, "the receive queue is full"));
        }
        self.requests.push_back((id, sges.len()));
        sges.iter().for_each(|sge| self.sges.push_back(*sge));
        Ok(())
    }

    /// Removes the oldest request, leaving its pieces in `sges`.
    #[inline]
    pub fn take(&mut self, sges: &mut Vec<Sge>) -> Option<u64> {
        let (id, count) = self.requests.pop_front()?;
        sges.clear();
        sges.extend(std::iter::from_fn(|| self.sges.pop_front()).take(count));
        Some(id)
    }
}
