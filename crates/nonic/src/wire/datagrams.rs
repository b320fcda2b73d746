//! UD over the wire. A datagram is one packet, and its QP keeps nothing for it.

use std::net::IpAddr;

use nonic_os::span::Spans;
use nonic_os::udp::Marks;
use nonic_proto::subnet::{Passage, PortId};
use nonic_proto::transport::{Body, Discard, Packet};
use nonic_proto::{Lid, Message, Operation, Tag, Transport};

use super::dispatch::Arrival;
use super::outbox::{Outbox, Stage};
use super::route::Way;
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
    let (route, mut stage) = (wire.route_to(way, to.qpn)?, Stage::take());
    wire.reception.expect(rules.qp, way.origin);
    let (mut outbox, mut sent) = (Outbox::new(&mut stage, &route), 0);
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
    let Arrival { packet, payload, source, marks: Marks { traffic_class, hop_limit }, .. } = *arrival;
    let Body::Datagram { source: qpn, qkey, immediate } = packet.body else { return Err(Discard::Malformed) };
    let port = rules.layout().first_port();
    if packet.length > port.mtu.bytes() {
        return Err(Discard::Malformed);
    }
    let route =
        GlobalRoute { destination: destination.into(), traffic_class, hop_limit, ..GlobalRoute::default() };
    let grh = grh::compose(port, source.into(), &route, packet.length + immediate.map_or(0, |_| 4));
    let length = GRH_BYTES as u32 + packet.length;
    let message = Message {
        operation: Operation::Send(immediate.map(Tag::Immediate)),
        length,
        solicited: packet.solicited,
    };
    let datagram = Some(Datagram {
        qkey,
        service_level: grh::arrival_level(port, 0, Some(&route)),
        has_grh: true,
        is_multicast: false,
        passage: Passage { from: PortId::FIRST, to: PortId::FIRST, pkey: packet.pkey },
        source_lid: Lid(0),
        path_bits: 0,
    });
    let sender = Sender { qpn, ..rules.sender() };
    let mut part = Part { message, range: 0..0, is_first: true, datagram };
    for bytes in [&grh, payload] {
        let (pass, mut memory) = (rules.qp.node.pass(), Spans::new());
        part.range = part.range.end..part.range.end + bytes.len() as u32;
        rules.open(&pass, &sender, &part, &mut memory).map_err(|_| Discard::Refused)?;
        if memory.scatter_bytes(bytes).is_none() {
            rules.refuse_memory(message.operation);
            return Err(Discard::Refused);
        }
        part.is_first = false;
    }
    rules.finish(&sender, &part).map_err(|_| Discard::Refused)
}
