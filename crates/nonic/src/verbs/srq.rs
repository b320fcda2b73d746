//! Receive queues that several QPs share.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use nonic_os::biased::BiasedMutex;
use nonic_proto::Srqn;
use nonic_proto::fault::Call;

use super::context::{AsyncKind, Cookie, Pd, PdNumber, Reporter};
use super::cq::Cq;
use super::domain::Resource;
use super::qp::QpCore;
use super::receive_queue::ReceiveQueue;
use super::users::{User, is_at};
use super::work::Sge;
use super::xrc::XrcDomain;
use crate::error::{Result, at_most, require};
use crate::node::QpNumber;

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
    xrc: Option<XrcTies>,
    pub(crate) core: Arc<SrqCore>,
}

struct XrcTies {
    number: QpNumber,
    domain: Arc<XrcDomain>,
    cq: Arc<Cq>,
}

/// The part of an SRQ that its QPs use.
pub struct SrqCore {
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
        Self::make(pd, depth, max_sges, cookie).map(Arc::new)
    }

    /// One that any target QP of `domain` can take receives from, which then complete on `cq`.
    pub fn new_xrc(
        pd: &Arc<Pd>,
        (domain, cq): (&Arc<XrcDomain>, &Arc<Cq>),
        depth: u32,
        max_sges: u32,
        cookie: Cookie,
    ) -> Result<Arc<Self>> {
        let are_own = Arc::ptr_eq(domain.context(), pd.context()) && Arc::ptr_eq(cq.context(), pd.context());
        require(are_own, "the XRC domain or the CQ belongs to another context")?;
        let mut srq = Self::make(pd, depth, max_sges, cookie)?;
        let number = pd.node().take_qp_number()?;
        pd.node().begin_serving(Srqn(number.qpn), domain.id, &srq.core, &cq.core);
        srq.xrc = Some(XrcTies { number, domain: domain.clone(), cq: cq.clone() });
        Ok(Arc::new(srq))
    }

    fn make(pd: &Arc<Pd>, depth: u32, max_sges: u32, cookie: Cookie) -> Result<Self> {
        pd.context().device().check_usable()?;
        pd.node().tap.check(Call::CreateSrq)?;
        check_depth(depth, pd)?;
        at_most("max_sge", max_sges, pd.node().limits.sges)?;
        let requests = pd.new_queue(depth, Resource::SharedReceiveQueue)?;
        let id = pd.node().take_id(|node| &node.srqs)?;
        let state = State {
            queue: ReceiveQueue::new(depth, max_sges.max(1), requests),
            limit: 0,
            starved: VecDeque::new(),
        };
        let core = SrqCore {
            pd: pd.number(),
            reporter: pd.context().reporter(cookie),
            state: BiasedMutex::new(state),
        };
        Ok(Self { pd: pd.clone(), id, xrc: None, core: Arc::new(core) })
    }

    pub fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    /// Only an XRC SRQ has one.
    pub fn number(&self) -> Option<Srqn> {
        self.xrc.as_ref().map(|xrc| Srqn(xrc.number.qpn))
    }

    pub fn post(&self, id: u64, sges: &[Sge]) -> Result<()> {
        let node = self.pd.node();
        node.check_not_inherited()?;
        node.tap.check(Call::PostSrqRecv)?;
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
        depth.map(|depth| check_depth(depth, &self.pd)).transpose()?;
        // It outlives the lock, since dropping a loan calls the program.
        let mut room = depth
            .map(|depth| self.pd.borrow_room(depth, Resource::SharedReceiveQueue))
            .transpose()?
            .flatten();
        let mut state = self.core.state.lock();
        let (depth, limit) = (depth.unwrap_or(state.queue.depth), limit.unwrap_or(state.limit));
        require(state.queue.len() <= depth as usize, "the SRQ holds more receives than the new size")?;
        require(limit <= depth, "the limit is above the SRQ's size")?;
        (state.queue.depth, state.limit) = (depth, limit);
        let left_over = room.take().and_then(|room| room.house(&mut state.queue.requests));
        drop((state, left_over));
        Ok(())
    }

    pub fn query(&self) -> Result<SrqAttributes> {
        self.pd.node().check_not_inherited()?;
        let state = self.core.state.lock();
        Ok(SrqAttributes { depth: state.queue.depth, max_sges: state.queue.max_sges, limit: state.limit })
    }

    /// Stops serving XRC targets and takes back its unread events, as dropping it would.
    pub fn withdraw_events(&self) {
        self.pd.node().unless_inherited(|node| {
            self.number().into_iter().for_each(|number| node.stop_serving(number));
            self.core.reporter.withdraw();
        });
    }
}

fn check_depth(depth: u32, pd: &Pd) -> Result<()> {
    require(depth > 0, "max_wr is 0, and an SRQ needs at least 1 entry")?;
    at_most("max_wr", depth, pd.node().limits.srq_depth)
}

impl Drop for Srq {
    fn drop(&mut self) {
        self.withdraw_events();
        self.pd.node().unless_inherited(|node| {
            node.srqs.give_back(self.id);
            let loan = self.core.state.lock().queue.requests.vacate();
            drop(loan);
        });
    }
}

impl SrqCore {
    pub fn depth(&self) -> u32 {
        self.state.lock().queue.depth
    }

    pub fn overlaps(&self, sges: &[Sge]) -> bool {
        self.state.lock().queue.overlaps(sges)
    }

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

impl User for Srq {
    fn uses(&self, address: usize) -> bool {
        let is_tie = |xrc: &XrcTies| is_at([&xrc.domain], address) || is_at([&xrc.cq], address);
        is_at([&self.pd], address) || self.xrc.as_ref().is_some_and(is_tie)
    }
}
