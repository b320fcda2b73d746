//! A QP that stands in for an XRC target, towards one SRQ.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use nonic_proto::{Qpn, Srqn, Transport};

use super::Capacities;
use super::attributes::{Attributes, State};
use super::core::{Locked, QpCore, Role};
use super::placement::Placement;
use super::rules::{Queues, Rules, Stores};
use crate::error::{Error, Result, require};
use crate::link::{Parting, QpLink};
use crate::node::QpNumber;
use crate::verbs::cq::CqCore;
use crate::verbs::srq::SrqCore;
use crate::verbs::xrc::{Server, TargetState};

impl QpCore {
    pub fn server(
        number: &QpNumber,
        server: Server,
        (target, state): (Qpn, &TargetState),
        srq: &Arc<SrqCore>,
        cq: &Arc<CqCore>,
    ) -> Self {
        let queues = Queues::new(Capacities::default(), Stores::default(), number.node.layout());
        Self {
            node: number.node.clone(),
            qpn: target,
            serial: number.serial,
            index: number.index,
            transport: Transport::Xrc,
            device: state.device,
            pd: srq.pd,
            signal_all: false,
            blocks_own_multicast: false,
            has_plain_receives: false.into(),
            attachments: Default::default(),
            send_cq: cq.clone(),
            receive_cq: cq.clone(),
            srq: Some(srq.clone()),
            role: Role::Server(server),
            dossier: Default::default(),
            locked: Locked::new(Queues { life: server.life, ..queues }),
        }
    }

    #[inline]
    pub fn served_srq(&self) -> Option<Srqn> {
        if let Role::Server(server) = &self.role { Some(server.srq) } else { None }
    }

    /// For a server whose peer sends packets.
    #[inline]
    pub fn baton(&self) -> Option<&AtomicU64> {
        self.served_srq().and_then(|_| self.node.baton_of(self.qpn).ok())
    }

    /// Takes on the target's attributes. After an error it is of no more use.
    pub fn stand_in_for(self: &Arc<Self>, target: &TargetState) -> Result<()> {
        let mut locked = self.lock();
        let (old, new, layout) = (locked.queues.attributes, target.attributes, locked.queues.layout.clone());
        require(
            locked.queues.life == target.life() && old.state != State::Error,
            "the target has begun again",
        )?;
        if old.state == State::Reset || old.vector != new.vector {
            let port =
                layout.port_of(self.device, new.port).ok_or_else(|| Error::invalid("the port has gone"))?;
            let state = if old.state == State::Reset { State::Rtr } else { State::Rts };
            locked.link.connect(self, port, &Attributes { state, ..new })?;
            if locked.link.wire.is_some() {
                self.node.baton_of(self.qpn)?;
            }
        }
        let state = if new.state == State::Rtr && !target.has_heard_peer { State::Rtr } else { State::Rts };
        locked.queues.attributes = Attributes { state, ..new };
        locked.publish(self);
        Ok(())
    }

    /// Stops without failing its target. Its completions stay, and a receive that it had begun is flushed.
    pub fn retire(self: &Arc<Self>) {
        let _number = self.node.remove_qp(self);
        let mut locked = self.lock();
        locked.drive(self, QpLink::catch_up);
        let Locked { queues, link, .. } = &mut *locked;
        let mut rules = Rules { qp: self, queues };
        (rules.queues.intake, rules.queues.attributes.state) = (None, State::Error);
        link.stop(&mut rules, Parting::Silent);
        rules.flush();
        rules.move_to(Placement::default());
    }
}
