//! UD over the wire. A datagram is one packet, and its QP keeps nothing for it.

use std::net::IpAddr;

use nonic_os::span::Spans;
use nonic_os::udp::Marks;
use nonic_proto::subnet::{Heading, LinkLayer, Passage, PortId};
use nonic_proto::transport::{Body, Discard, Packet};
use nonic_proto::{Message, Operation, Qpn, Tag, Transport};

use super::dispatch::Arrival;
use super::outbox::{Outbox, Stage};
use super::route::{Route, Way};
use crate::verbs::address::GlobalRoute;
use crate::verbs::completion::Status;
use crate::verbs::grh::{self, GRH_BYTES};
use crate::verbs::qp::intake::Sender;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::responder::{Datagram, Part};
use crate::verbs::qp::rules::Rules;
use crate::verbs::work::Destination;

/// Sends the next datagram, which goes to `to` on another host, and those after it that go there too.
/// It sends none if there is no way there.
pub fn send_datagrams(rules: &mut Rules, to: &Destination) -> Option<()> {
    let (wire, way) = (rules.qp.node.wire.as_ref()?, Way::of(to.vector.global.as_ref()?)?);
    let (route, mut stage) =
        (Route { flow: rules.qp.serial.0, ..wire.route_to(way, to.qpn)? }, Stage::take());
    wire.reception.expect(rules.qp, way.origin);
    let (mut outbox, mut sent) = (Outbox::new(&mut stage, &rules.qp.node, &route), 0);
    while let Some(outgoing) = rules.next_outgoing().filter(|outgoing| rules.destination(outgoing) == *to) {
        if copy_into(&mut outbox, rules, &outgoing, to).is_none() {
            rules.doom_outgoing(Status::LocalProtection);
            break;
        }
        rules.issue(&outgoing);
        sent += 1;
        // The next has to reach the group's members on this host first.
        if way.destination.is_multicast() {
            break;
        }
    }
    drop(outbox);
    (0..sent).for_each(|_| rules.complete_oldest());
    Some(())
}

/// Sends a datagram as one packet to those QPs of this host. It sends none if its memory is no good.
#[cold]
pub fn send_datagram_here(
    rules: &Rules,
    outgoing: &Outgoing,
    to: &Destination,
    passage: Option<Passage>,
    receivers: &[Qpn],
) -> Option<()> {
    let (node, qpn) = (&rules.qp.node, if to.vector.group().is_some() { Qpn::MULTICAST } else { to.qpn });
    let recipients = receivers.iter().filter_map(|qpn| node.find_recipient(*qpn)).collect();
    let route = Route::here(rules, (&to.vector, qpn), passage, recipients);
    copy_into(
        &mut Outbox::new(&mut Stage::take(), node, &route),
        rules,
        outgoing,
        &Destination { qpn, ..*to },
    )
}

fn copy_into(outbox: &mut Outbox, rules: &Rules, outgoing: &Outgoing, to: &Destination) -> Option<()> {
    let Message { operation, length, solicited } = outgoing.message;
    let immediate = if let Some(Tag::Immediate(data)) = operation.tag() { Some(data) } else { None };
    let body = Body::Datagram { source: rules.qp.qpn, qkey: to.qkey, immediate };
    let (pass, mut memory) = (rules.qp.node.pass(), Spans::new());
    rules.local_memory(&pass, outgoing, 0..length, &mut memory)?;
    outbox.push_copy(
        &Packet {
            length,
            solicited,
            pkey: rules.passage()?.pkey,
            ..Packet::new(Transport::Ud, to.qpn, rules.datagram_psn(), body)
        },
        &memory,
    )
}

/// The receive is complete once the caller has called `deliver`.
pub(super) fn receive(arrival: &Arrival, destination: IpAddr, rules: &mut Rules) -> Result<(), Discard> {
    let Arrival { packet, payload, .. } = *arrival;
    let Body::Datagram { source: qpn, qkey, immediate } = packet.body else { return Err(Discard::Malformed) };
    let port = rules.port().filter(|port| packet.length <= port.mtu.bytes()).ok_or(Discard::Malformed)?;
    let (heading, passage) = arrival.label.map_or_else(
        || {
            (
                heading_of(arrival, destination),
                Passage { from: PortId::FIRST, to: PortId::FIRST, pkey: packet.pkey },
            )
        },
        |label| (label.heading, label.passage),
    );
    let route = heading.global.as_ref().map(|(_, route)| route);
    let grh = heading.global.map(|(source, route)| {
        grh::compose(port, source, &route, packet.length + immediate.map_or(0, |_| 4))
    });
    let message = Message {
        operation: Operation::Send(immediate.map(Tag::Immediate)),
        length: GRH_BYTES as u32 + packet.length,
        solicited: packet.solicited,
    };
    let datagram = Some(Datagram {
        qkey,
        service_level: grh::arrival_level(port, heading.service_level, route),
        has_grh: grh.is_some(),
        is_multicast: arrival.label.is_some() && route.is_some_and(|route| route.destination.is_multicast()),
        passage,
        source_lid: heading.source_lid,
        path_bits: port.path_bits_of(heading.destination_lid).unwrap_or_default(),
    });
    let (sender, start) =
        (Sender { qpn, ..rules.sender() }, if grh.is_some() { 0 } else { GRH_BYTES as u32 });
    let mut part = Part { message, range: start..start, is_first: true, datagram };
    for bytes in grh.iter().map(|grh| &grh[..]).chain([payload]) {
        let (pass, mut memory) = (rules.qp.node.pass(), Spans::new());
        part.range = part.range.end..part.range.end + bytes.len() as u32;
        rules.open(&pass, &sender, &part, &mut memory).map_err(|_| Discard::Refused)?;
        if part.is_first && rules.qp.node.tap.has_script() {
            rules.meet_receive_faults(qpn, message.operation).map_err(|_| Discard::Refused)?;
        }
        if memory.scatter_bytes(bytes).is_none() {
            rules.refuse_memory(message.operation);
            return Err(Discard::Refused);
        }
        part.is_first = false;
    }
    rules.finish(&sender, &part).map_err(|_| Discard::Refused)
}

/// What the IP header of a packet from another host said.
fn heading_of(
    &Arrival { source, marks: Marks { traffic_class, hop_limit }, .. }: &Arrival,
    destination: IpAddr,
) -> Heading {
    let route =
        GlobalRoute { destination: destination.into(), traffic_class, hop_limit, ..GlobalRoute::default() };
    Heading { layer: LinkLayer::Ethernet, global: Some((source.into(), route)), ..Heading::default() }
}
