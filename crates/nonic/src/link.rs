//! Which link carries a QP's traffic.
//!
//! A connected QP gets its link as it enters RTR, by its peer's address. A datagram QP has no state
//! on the wire, and the same-host link hands over each datagram that is for another host.
//! On an iWARP device every QP gets a stream from the connection manager, wherever its peer is.

use nonic_proto::iwarp::Ending;
use nonic_proto::subnet::Port;

use crate::error::Result;
use crate::host::HostLink;
use crate::iwarp::IwarpLink;
use crate::verbs::qp::QpCore;
use crate::verbs::qp::attributes::{Attributes, State};
use crate::verbs::qp::intake::Intake;
use crate::verbs::qp::rules::Rules;
use crate::wire::WireLink;

#[derive(Default)]
pub struct QpLink {
    pub host: HostLink,
    pub wire: Option<Box<WireLink>>,
    pub iwarp: Option<Box<IwarpLink>>,
    /// It has a stream, or is about to get one.
    is_iwarp: bool,
    /// Why its stream has ended.
    pub ending: Option<Ending>,
}

/// Whether a QP that stops is still to acknowledge duplicates of what it received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    LeavesLastWord,
    /// Its peer may begin again with the same PSNs, which must not be taken for duplicates.
    Silent,
}

impl QpLink {
    /// The QP is being given a peer, or a new address for it.
    pub fn connect(&mut self, qp: &QpCore, port: &Port, attributes: &Attributes) -> Result<()> {
        self.is_iwarp = port.is_iwarp();
        if self.is_iwarp {
            return Ok(());
        }
        match (&mut self.wire, qp.node.route(port, &attributes.vector)?) {
            (Some(wire), route) => wire.reroute(qp, route, attributes)?,
            (None, Some(route)) if attributes.state == State::Rtr => {
                self.wire = Some(WireLink::new(qp, route, attributes)?)
            }
            (None, _) => self.host.connect(qp, attributes)?,
        }
        Ok(())
    }

    pub fn has_socket(&self) -> bool {
        self.wire.is_some() || self.is_iwarp
    }

    /// The QP's attributes or the layout have changed, and with them perhaps what it lets in.
    /// `has_moved` is whether its passage has.
    pub fn publish(&mut self, rules: &mut Rules, before: Option<Intake>, has_moved: bool) {
        match &mut self.wire {
            Some(wire) => {
                wire.adopt(rules.attributes(), rules.passage());
                wire.watch_endless_wait(rules);
            }
            None if self.is_iwarp => self.receive_posted(rules),
            None => self.host.publish(rules, before, has_moved),
        }
    }

    #[inline]
    pub fn transmit(&mut self, rules: &mut Rules) {
        match &mut self.wire {
            Some(wire) => wire.transmit(rules),
            None if self.is_iwarp => self.iwarp.iter_mut().for_each(|iwarp| iwarp.transmit(rules)),
            None => self.host.transmit(rules),
        }
    }

    /// Whether a message is waiting for a receive.
    #[inline(always)]
    pub fn is_stalled(&mut self) -> bool {
        self.host.is_stalled() || self.iwarp.as_ref().is_some_and(|iwarp| iwarp.is_stalled())
    }

    #[inline]
    pub fn receive_posted(&mut self, rules: &mut Rules) {
        match &mut self.iwarp {
            Some(iwarp) if iwarp.is_stalled() => _ = iwarp.serve(rules),
            _ => self.host.receive_posted(rules),
        }
    }

    /// Does all that there is to do: for a timer, a peer's death, or a QP about to stop.
    pub fn catch_up(&mut self, rules: &mut Rules) {
        match &mut self.wire {
            Some(wire) => wire.catch_up(rules),
            None if self.is_iwarp => self.iwarp.iter_mut().for_each(|iwarp| iwarp.catch_up(rules)),
            None => self.host.catch_up(rules),
        }
    }

    /// Once this returns, nothing touches memory through the QP, or for its sends.
    pub fn stop(&mut self, rules: &mut Rules, parting: Parting) {
        match self.wire.take() {
            Some(wire) => wire.stop(rules),
            None if self.is_iwarp => self.ending = self.iwarp.take().map(|iwarp| iwarp.stop(rules)),
            None => self.host.stop(rules),
        }
        if parting == Parting::Silent {
            rules.qp.node.forget_last_word(rules.qp.index);
        }
    }

    /// An unreliable send on the wire is over as soon as it begins, so only the host's can remain.
    pub fn stop_sending(&mut self, qp: &QpCore) {
        self.host.stop_sending(qp);
    }
}
