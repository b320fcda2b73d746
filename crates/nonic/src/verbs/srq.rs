//! Receive queues that several QPs share.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use nonic_os::biased::BiasedMutex;

use super::context::{AsyncKind, Cookie, Pd, PdNumber, Reporter};
use super::qp::QpCore;
use super::receive_queue::ReceiveQueue;
use super::work::Sge;
use crate::error::{Result, require};
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SrqAttributes {
    pub depth: u32,
    pub max_sges: u32,
    /// An event is raised, once, when fewer receives than this are left.
    pub limit: u32,
}

pub struct Srq {
    pd: Arc<Pd>,
    id: u32,
    pub(crate) core: Arc<SrqCore>,
}

/// The part of an SRQ that its QPs use.
pub(crate) struct SrqCore {
    pub pd: PdNumber,
    reporter: Reporter,
    state: BiasedMutex<State>,
}

struct State {
    queue: ReceiveQueue,
    limit: u32,
    /// QPs that have a message waiting for a receive.
    starved: VecDeque<Weak<QpCore>>,
}

impl Srq {
    pub fn new(pd: &Arc<Pd>, depth: u32, max_sges: u32, cookie: Cookie) -> Result<Arc<Self>> {
        pd.context().device().check_usable()?;
        check_depth(depth)?;
        require(max_sges <= limits::SGES, "the SRQ asks for more SGEs than the device allows")?;
        let id = pd.node().take_id(|node| &node.srqs)?;
        let state =
            State { queue: ReceiveQueue::new(depth, max_sges.max(1)), limit: 0, starved: VecDeque::new() };
        let core = SrqCore {
            pd: pd.number(),
            reporter: pd.context().reporter(cookie),
            state: BiasedMutex::new(state),
        };
        Ok(Arc::new(Self { pd: pd.clone(), id, core: Arc::new(core) }))
    }

    pub fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    pub fn post(&self, id: u64, sges: &[Sge]) -> Result<()> {
        self.pd.node().check_not_inherited()?;
        let mut state = self.core.state.lock();
        state.queue.post(id, sges)?;
        while state.queue.len() > 0
            && let Some(starved) = state.starved.pop_front()
        {
            // A QP is locked before its SRQ.
            drop(state);
            starved.upgrade().inspect(QpCore::srq_refilled);
            state = self.core.state.lock();
        }
        Ok(())
    }

    /// Changes both or neither.
    pub fn modify(&self, depth: Option<u32>, limit: Option<u32>) -> Result<()> {
        self.pd.node().check_not_inherited()?;
        let mut state = self.core.state.lock();
        let (depth, limit) = (depth.unwrap_or(state.queue.depth), limit.unwrap_or(state.limit));
        check_depth(depth)?;
        require(state.queue.len() <= depth as usize, "the SRQ holds more receives than the new size")?;
        require(limit <= depth, "the limit is above the SRQ's size")?;
        (state.queue.depth, state.limit) = (depth, limit);
        Ok(())
    }

    pub fn query(&self) -> Result<SrqAttributes> {
        self.pd.node().check_not_inherited()?;
        let state = self.core.state.lock();
        Ok(SrqAttributes { depth: state.queue.depth, max_sges: state.queue.max_sges, limit: state.limit })
    }

    /// Takes back its unread events, as dropping it would.
    pub fn withdraw_events(&self) {
        self.pd.node().unless_inherited(|_| self.core.reporter.withdraw());
    }
}

fn check_depth(depth: u32) -> Result<()> {
    require((1..=limits::QUEUE_DEPTH).contains(&depth), "the SRQ's size is out of the device's range")
}

impl Drop for Srq {
    fn drop(&mut self) {
        self.withdraw_events();
        self.pd.node().unless_inherited(|node| node.srqs.give_back(self.id));
    }
}

impl SrqCore {
    /// Takes a receive. If there is none, `waiter` is told when there is.
    pub fn take(&self, sges: &mut Vec<Sge>, waiter: Option<&Arc<QpCore>>) -> Option<u64> {
        let mut state = self.state.lock();
        let Some(id) = state.queue.take(sges) else {
            state.starved.extend(waiter.map(Arc::downgrade));
            return None;
        };
        if state.queue.len() < state.limit as usize {
            state.limit = 0;
            self.reporter.raise(AsyncKind::SrqLimitReached);
        }
        Some(id)
    }
}
