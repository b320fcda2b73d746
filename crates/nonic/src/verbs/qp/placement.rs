//! Where a QP sits on the fabric: its port, the way to its peer, and the counters that its traffic moves.

use nonic_agent::counters::{self, Counter, Metering};
use nonic_os::vitals::LAST_WORDS;
use nonic_proto::subnet::{Layout, Passage, Port};
use nonic_proto::{Atomic, Lid, Message, Operation, Transport};

use super::attributes::State;
use super::rules::Rules;

/// It is worked out again whenever the attributes or the layout change.
#[derive(Clone, Copy, Default)]
pub struct Placement {
    /// Absent while the QP's packets could go nowhere.
    passage: Option<Passage>,
    pub peer_lid: Lid,
    metering: Option<Metering>,
    /// A packet holds two to this power of bytes.
    packet_bits: u32,
    /// It is in RTS with no rate limit or fault of the verbs, and has a passage to one peer on this host.
    pub is_open_to_express: bool,
    /// It is known to take sends, and neither `--strict` nor a fault has to see them.
    pub takes_sends_freely: bool,
}

impl Rules<'_> {
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.queues.layout
    }

    /// A QP in RESET has none.
    #[inline]
    pub fn port(&self) -> Option<&Port> {
        self.layout().port_of(self.qp.device, self.queues.attributes.port)
    }

    /// A datagram QP's leads back to its own port, and so does one to another host.
    #[inline]
    pub fn passage(&self) -> Option<Passage> {
        self.queues.placement.passage
    }

    pub(super) fn has_peer_abroad(&self) -> bool {
        self.queues.placement.metering.is_some_and(|metering| metering.peer.is_none())
    }

    pub(super) fn place(&mut self, is_on_wire: bool) {
        let (attributes, port) = (&self.queues.attributes, self.port().filter(|port| port.is_active()));
        let has_peer_here = self.qp.transport.is_connected() && !is_on_wire;
        let has_source = |port: &&Port| {
            attributes.vector.global.is_none_or(|route| port.gid(route.source_index).is_some())
        };
        // A partition stops a stream as an outage does.
        let host = attributes.vector.global.map(|route| route.destination.to_ip());
        let port = port.filter(|port| !port.is_iwarp() || !self.qp.node.tap.cuts_off(host));
        let peer = port.filter(has_source).and_then(|port| match has_peer_here {
            true => self.layout().follow(port, &attributes.vector),
            false => Some(port),
        });
        let passage = port.zip(peer).map(|(port, peer)| Passage {
            from: port.id,
            to: peer.id,
            pkey: port.pkey(attributes.pkey_index),
        });
        let metering = passage.map(|way| Metering { port: way.from, peer: has_peer_here.then_some(way.to) });
        // A request that was carried out just before an outage may complete during it.
        let metering =
            metering.or(self.queues.placement.metering.filter(|_| self.qp.transport.is_reliable()));
        let (peer_lid, mtu) = (peer.map_or(Lid(0), |peer| peer.lid), self.port().map(|port| port.mtu));
        let packet_bits =
            if self.qp.transport == Transport::Ud { 31 } else { attributes.mtu.bytes().trailing_zeros() };
        let is_watched = self.qp.node.audit.is_some() || self.qp.node.tap.has_script();
        let is_open_to_express = has_peer_here
            && passage.is_some()
            && self.qp.transport != Transport::Xrc
            && !is_watched
            && attributes.state == State::Rts
            && attributes.rate_limit.kilobits_per_second == 0;
        let takes_sends_freely = attributes.state.takes_sends() && !is_watched;
        self.queues.sends.datagram_bytes = mtu.unwrap_or_default().bytes();
        self.move_to(Placement {
            passage,
            peer_lid,
            metering,
            packet_bits,
            is_open_to_express,
            takes_sends_freely,
        });
    }

    pub(super) fn move_to(&mut self, placement: Placement) {
        if std::mem::replace(&mut self.queues.placement, placement).metering != placement.metering {
            counters::begin_metering(&self.qp.node.arena().vitals, self.qp.index, placement.metering);
        }
    }

    /// One of this QP's own requests has been carried out.
    #[inline]
    pub(super) fn count_request(&self, operation: Operation, length: u32) {
        self.count(!brings_data_back(operation), length);
    }

    /// A peer's request has been. A peer on this host has counted for both.
    #[inline]
    pub fn count_arrival(&self, message: &Message, header_bytes: u32) {
        if self.queues.placement.metering.is_some_and(|metering| metering.peer.is_none()) {
            self.count(brings_data_back(message.operation), message.length.saturating_sub(header_bytes));
        }
    }

    #[inline]
    fn count(&self, is_sent: bool, bytes: u32) {
        let (bytes_dial, packets_dial) = match is_sent {
            true => (Counter::SentBytes, Counter::SentPackets),
            false => (Counter::ReceivedBytes, Counter::ReceivedPackets),
        };
        let further_packets = bytes.saturating_sub(1) >> self.queues.placement.packet_bits;
        let meter = &self.qp.node.arena().vitals.qp_meters[self.qp.index as usize % LAST_WORDS];
        meter.advance(bytes_dial as usize, bytes.into());
        meter.advance(packets_dial as usize, u64::from(further_packets) + 1);
    }
}

#[inline]
fn brings_data_back(operation: Operation) -> bool {
    operation.fetches() && !matches!(operation, Operation::Atomic(_, Atomic::Write(_)))
}
