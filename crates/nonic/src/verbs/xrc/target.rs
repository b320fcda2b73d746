//! A target QP, as those who have it open see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nonic_agent::messages::{self, Refusal, Reply};
use nonic_agent::xrc::{Request, TargetRecord};
use nonic_proto::subnet::{DeviceIndex, Layout, Passage};
use nonic_proto::transport::Baton;
use nonic_proto::{Qpn, Transport};
use serde::{Deserialize, Serialize};

use super::XrcDomain;
use crate::error::{Result, require};
use crate::node::Node;
use crate::verbs::context::{AsyncKind, Cookie, Reporter};
use crate::verbs::domain::PdNumber;
use crate::verbs::qp::QpSerial;
use crate::verbs::qp::attributes::{Attributes, Change, Mask, State};
use crate::verbs::qp::intake::{Intake, Life};
use crate::verbs::users::{User, is_at};

/// Linux lets a program set these on a target, and takes no notice.
const OF_SENDERS_ONLY: Mask = Mask::MAX_QP_RD_ATOMIC.union(Mask::RETRY_CNT).union(Mask::RNR_RETRY);

/// The target lasts until the last of these, in any process, is dropped.
pub struct XrcTarget {
    domain: Arc<XrcDomain>,
    qpn: Qpn,
    reporter: Arc<Reporter>,
    is_closed: AtomicBool,
}

/// What the agent keeps for it.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TargetState {
    pub device: DeviceIndex,
    /// How often it has been reset.
    resets: u32,
    pub has_heard_peer: bool,
    pub attributes: Attributes,
}

impl XrcTarget {
    /// It starts in RESET.
    pub fn new(domain: &Arc<XrcDomain>, cookie: Cookie) -> Result<Self> {
        let state = TargetState { device: domain.context.device().index(), ..TargetState::default() };
        Self::hold(domain, Request::CreateTarget(domain.id, messages::encode(&state)), cookie)
    }

    pub fn open(domain: &Arc<XrcDomain>, qpn: Qpn, cookie: Cookie) -> Result<Self> {
        Self::hold(domain, Request::OpenTarget(domain.id, qpn), cookie)
    }

    fn hold(domain: &Arc<XrcDomain>, request: Request, cookie: Cookie) -> Result<Self> {
        let (context, node) = (&domain.context, domain.context.node());
        context.device().check_usable()?;
        let (qpn, reporter) = (node.read_target(request)?.0.qpn, Arc::new(context.reporter(cookie)));
        node.xrc.holders.lock().entry(qpn).or_default().push(reporter.clone());
        Ok(Self { domain: domain.clone(), qpn, reporter, is_closed: false.into() })
    }

    pub fn number(&self) -> Qpn {
        self.qpn
    }

    pub fn query(&self) -> Result<Attributes> {
        Ok(self.open_node()?.find_xrc_target(self.qpn)?.1.attributes)
    }

    /// Once this returns, no running process serves a request on the old terms.
    pub fn modify(&self, change: &Change) -> Result<()> {
        let (node, mut outdates_servers) = (self.open_node()?, false);
        node.update_target(self.qpn, |state| {
            let (old, layout) = (state.attributes, node.layout());
            let new = change.applied_to(
                &old,
                Transport::Xrc,
                OF_SENDERS_ONLY,
                (&layout, state.device),
                node.limits.outstanding_reads,
            )?;
            if let Some(port) =
                layout.port_of(state.device, new.port).filter(|_| change.mask.contains(Mask::AV))
                && let Some((_, largest)) = node.route(port, &new.vector)?
            {
                require(new.mtu <= largest, "the path MTU is too large for the route")?;
            }
            // A peer on this host may turn to packets later.
            if (old.state, new.state) == (State::Init, State::Rtr) {
                node.baton_of(self.qpn)?.store(Baton::first(new.receive_psn).to_bits(), Release);
            }
            if new.state == State::Reset {
                (state.resets, state.has_heard_peer) = (state.resets.wrapping_add(1), false);
            }
            // A server can outlive a fault for a moment, so a reset from ERR counts too.
            outdates_servers = !matches!(old.state, State::Reset | State::Init) && terms(&old) != terms(&new);
            // It has no send queue, so that is drained at once.
            state.attributes = Attributes { announce_drained: false, ..new };
            Ok(new.announce_drained.then_some(AsyncKind::SendQueueDrained))
        })?;
        if outdates_servers {
            node.agent.settle();
        }
        Ok(())
    }

    /// Does all that dropping it would, but for freeing it.
    pub fn close(&self) {
        let Ok(node) = self.open_node() else { return };
        self.is_closed.store(true, Relaxed);
        let mut holders = node.xrc.holders.lock();
        holders.entry(self.qpn).or_default().retain(|other| !Arc::ptr_eq(other, &self.reporter));
        holders.get(&self.qpn).is_some_and(Vec::is_empty).then(|| holders.remove(&self.qpn));
        drop(holders);
        self.reporter.withdraw();
        _ = node.ask_of_xrc(Request::CloseTarget(self.qpn));
        node.agent.settle();
    }

    fn open_node(&self) -> Result<&Arc<Node>> {
        let node = self.domain.context.node();
        node.check_not_inherited()?;
        require(!self.is_closed.load(Relaxed), "the QP has been closed").map(|()| node)
    }
}

/// What a server goes by. The step to RTS sets only what a sender needs.
fn terms(attributes: &Attributes) -> Attributes {
    let state = if attributes.state.receives() { State::Rtr } else { attributes.state };
    let Attributes { send_psn, timeout, announce_drained, .. } = Attributes::default();
    Attributes { state, send_psn, timeout, announce_drained, ..*attributes }
}

impl Drop for XrcTarget {
    fn drop(&mut self) {
        self.close();
    }
}

impl TargetState {
    pub fn of(record: &TargetRecord) -> Option<Self> {
        messages::decode(&record.state).ok()
    }

    pub fn life(&self) -> Life {
        Life(self.resets)
    }

    /// What it lets in from this host. It has no PD, so this serves for no access to memory.
    pub fn intake(&self, qpn: Qpn, layout: &Layout) -> Option<Intake> {
        let attributes = &self.attributes;
        let port = layout.port_of(self.device, attributes.port)?;
        let to = layout.follow(port, &attributes.vector)?.id;
        let passage = Passage { from: port.id, to, pkey: port.pkey(attributes.pkey_index) };
        Intake::new(
            (qpn, QpSerial(u64::MAX), self.life()),
            Transport::Xrc,
            PdNumber(u32::MAX),
            attributes,
            passage,
        )
    }
}

impl Node {
    pub fn find_xrc_target(&self, qpn: Qpn) -> Result<(TargetRecord, TargetState)> {
        self.read_target(Request::FindTarget(qpn))
    }

    fn read_target(&self, request: Request) -> Result<(TargetRecord, TargetState)> {
        let Reply::Target(record) = self.ask_of_xrc(request)? else { return Err(Refusal::AgentLost.into()) };
        Ok(TargetState::of(&record).map(|state| (record, state)).ok_or(Refusal::AgentLost)?)
    }

    /// `change` gives the event for the target's holders. It runs again if another process got in first.
    fn update_target(
        &self,
        qpn: Qpn,
        mut change: impl FnMut(&mut TargetState) -> Result<Option<AsyncKind>>,
    ) -> Result<()> {
        loop {
            let (record, mut state) = self.find_xrc_target(qpn)?;
            let event = change(&mut state)?.map(|kind| kind as u8);
            let record = TargetRecord { state: messages::encode(&state), ..record };
            match self.ask_of_xrc(Request::ChangeTarget(record, event)) {
                Err(Refusal::WrongState) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
    }

    /// A request has met a fault in that life of the target.
    pub fn fail_target(&self, qpn: Qpn, life: Life, event: Option<AsyncKind>) {
        _ = self.update_target(qpn, |state| {
            require(state.life() == life && state.attributes.state.receives(), "it has already stopped")?;
            state.attributes.state = State::Error;
            Ok(event)
        });
    }

    pub fn note_target_has_heard(&self, qpn: Qpn, life: Life) {
        _ = self.update_target(qpn, |state| {
            let is_first = !std::mem::replace(&mut state.has_heard_peer, true);
            require(
                is_first && state.life() == life && state.attributes.state == State::Rtr,
                "it is no news",
            )?;
            Ok(Some(AsyncKind::CommunicationEstablished))
        });
    }
}

impl User for XrcTarget {
    fn uses(&self, address: usize) -> bool {
        is_at([&self.domain], address)
    }
}
