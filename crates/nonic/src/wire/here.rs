//! Routes to the QPs of this host, whose packets go through shared memory.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use nonic_os::udp::Marks;
use nonic_proto::Qpn;
use nonic_proto::subnet::{AddressVector, Heading, Passage};
use nonic_wire::Envelope;

use super::route::{Exit, Route, Way};
use crate::host::{Label, Recipient};
use crate::node::Node;
use crate::verbs::qp::rules::Rules;

/// What stands for this host where another has its address.
pub const HERE: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

pub struct Delivery {
    label: Label,
    /// A group's packet has several, and a wrong address none.
    recipients: Vec<Recipient>,
    is_for_group: bool,
}

impl Route {
    /// `passage` is absent if the vector leads nowhere. The packets are then only captured.
    pub(super) fn here(
        rules: &Rules,
        (vector, receiver): (&AddressVector, Qpn),
        passage: Option<Passage>,
        recipients: Vec<Recipient>,
    ) -> Self {
        let port = rules.port().filter(|port| port.is_active());
        let arrival = passage.and_then(|passage| rules.layout().port(passage.to)).map(|port| port.lid);
        let label = Label {
            heading: port
                .map(|port| Heading::new(port, vector, arrival.unwrap_or_default()))
                .unwrap_or_default(),
            passage: passage.unwrap_or_default(),
            sender: rules.qp.qpn,
            receiver,
            recorded_in: rules.qp.node.tap.capture_id(),
        };
        let recipients = if passage.is_some() { recipients } else { Vec::new() };
        let route = Self::of(Delivery { label, recipients, is_for_group: vector.group().is_some() });
        Self { is_cut: port.is_none(), flow: rules.qp.serial.0, ..route }
    }

    /// For the answer to a packet that no QP takes.
    pub(super) fn back(node: &Node, label: &Label) -> Self {
        let label = Label { recorded_in: node.tap.capture_id(), ..label.reversed() };
        let recipients = node.find_recipient(label.receiver).into_iter().collect();
        Self::of(Delivery { label, recipients, is_for_group: false })
    }

    fn of(delivery: Delivery) -> Self {
        let way = Way { origin: 0, destination: HERE, marks: Marks::default() };
        Self { way, exit: Exit::Trays(Arc::new(delivery)), is_cut: false, flow: 0 }
    }
}

impl Delivery {
    pub fn heading(&self) -> &Heading {
        &self.label.heading
    }

    pub fn deliver(&self, node: &Node, datagram: &[u8]) {
        for recipient in &self.recipients {
            let receiver = if self.is_for_group { recipient.number } else { self.label.receiver };
            if recipient.is_alive() {
                recipient.leave(&Label { receiver, ..self.label }, datagram);
            } else {
                self.answer_for_dead(node, recipient, datagram);
            }
        }
    }

    /// Programs exit right after their last receive, and its ACK may have been lost.
    fn answer_for_dead(&self, node: &Node, recipient: &Recipient, datagram: &[u8]) -> Option<()> {
        let (packet, _) = nonic_wire::decode(&Envelope::HERE, 0, datagram).ok()?;
        let ack = recipient
            .last_word()?
            .answer(HERE, &packet)
            .filter(|ack| ack.destination == self.label.sender)?;
        node.stand_in_for(ack.destination)
            .leave(&self.label.reversed(), &nonic_wire::encode(&Envelope::HERE, &ack, &[]));
        Some(())
    }
}

/// A connected QP's peer on this host.
#[derive(Default)]
pub struct Neighbour {
    /// It is kept after its death, for its last word.
    recipient: Option<Recipient>,
    /// What the peer's tray held when an answer became overdue, and then what this process's did.
    tickets: [Option<u32>; 2],
}

impl Neighbour {
    /// `srq` is that of an XRC sender's requests. This process refuses one that nobody has.
    pub fn route(&mut self, rules: &Rules, srq: Option<Qpn>) -> Route {
        let (node, attributes) = (&rules.qp.node, rules.attributes());
        let number = srq.unwrap_or(attributes.peer);
        let known = self.recipient.take().filter(|known| known.number == number);
        self.recipient = node.find_recipient(number).or(known).or(srq.map(|srq| node.stand_in_for(srq)));
        let recipients = self.recipient.iter().cloned().collect();
        Route::here(rules, (&attributes.vector, attributes.peer), rules.passage(), recipients)
    }

    /// Whether an overdue answer may only be waiting for a process to run. A peer that is stopped or
    /// starved so uses up no retries, and only a fault loses a packet.
    pub fn is_behind(&mut self, node: &Node, is_overdue: bool) -> bool {
        let own = node.stand_in_for(Qpn::default());
        let mut trays = self.recipient.iter().chain([&own]).zip(&mut self.tickets);
        let is_behind = is_overdue
            && trays
                .any(|(tray, ticket)| tray.has_yet_to_serve(*ticket.get_or_insert_with(|| tray.ticket())));
        if !is_behind {
            self.tickets = Default::default();
        }
        is_behind
    }
}
