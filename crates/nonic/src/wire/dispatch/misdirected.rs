//! Answering for an XRC target, when a request names an SRQ that it does not have.

use std::sync::atomic::Ordering::Acquire;

use nonic_agent::messages::Misdirected;
use nonic_os::span::Spans;
use nonic_proto::transport::{Baton, Body, Packet, Syndrome};
use nonic_proto::{Nak, Transport};

use crate::host::Label;
use crate::node::Node;
use crate::verbs::context::AsyncKind;
use crate::wire::outbox::{Outbox, Stage};
use crate::wire::route::{Route, Way};

impl Node {
    /// None if the target takes no notice of the packet.
    pub fn answer_misdirected(&self, request: Misdirected, label: Option<&Label>) -> Option<()> {
        let (state, layout) = (self.find_xrc_target(request.target).ok()?.1, self.layout());
        let attributes = Some(state.attributes).filter(|attributes| attributes.state.receives())?;
        let port = layout.port_of(state.device, attributes.port).filter(|port| port.is_active())?;
        let route = match label {
            Some(label) => (label.sender == attributes.peer).then(|| Route::back(self, label))?,
            None => {
                let way = Way::of(layout.route_abroad(port, &attributes.vector)?);
                self.wire
                    .as_ref()?
                    .route_to(way.filter(|way| way.destination == request.source)?, attributes.peer)?
            }
        };
        let baton = Baton::from_bits(self.baton_of(request.target).ok()?.load(Acquire));
        let (psn, syndrome) = match request.psn.since(baton.expected) {
            0 => (request.psn, Syndrome::Refused(Nak::InvalidRequest)),
            // It was served before its SRQ went.
            ..0 if baton.has_taken(request.psn) => (request.psn, Syndrome::Ack),
            _ => return None,
        };
        if syndrome != Syndrome::Ack {
            self.fail_target(request.target, state.life(), Some(AsyncKind::QpInvalidRequest));
        }
        let answer =
            Packet::new(Transport::Xrc, attributes.peer, psn, Body::Acknowledge { syndrome, msn: baton.msn });
        let answer = Packet { pkey: port.pkey(attributes.pkey_index), ..answer };
        Outbox::new(&mut Stage::take(), self, &route).push_copy(&answer, &Spans::new())
    }
}
