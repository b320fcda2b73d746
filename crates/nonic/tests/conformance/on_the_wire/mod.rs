//! What only a wire has, checked against a peer that is a plain socket and sends what it is told to.

mod connecting;
mod requesting;
mod responding;
mod sharing;
mod subnet;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use nonic_os::udp::{self, Inbox, Marks, Sender};
use nonic_os::uninherited::Uninherited;
use nonic_proto::transport::{Body, Msn, Packet, Position, Syndrome};
use nonic_wire::{Envelope, UDP_PORT};

use crate::harness::*;

const PUPPET_QPN: Qpn = Qpn::truncate(0x77);
/// Where both directions begin.
const FIRST: Psn = Psn::truncate(0xff_fffe);

fn member() -> Member {
    Testbed::new(|settings| (settings.link, settings.net) = (Link::Roce, new_host())).member()
}

struct Puppet {
    address: IpAddr,
    device: IpAddr,
    socket: Uninherited,
    sender: Sender,
    inbox: Inbox,
    heard: VecDeque<Heard>,
}

#[derive(Debug)]
struct Heard {
    packet: Packet,
    payload: Vec<u8>,
    marks: Marks,
    port: u16,
}

impl Puppet {
    fn facing(member: &Member) -> Self {
        let address = new_address();
        let (socket, sender) =
            (udp::join_group((address, UDP_PORT).into()).unwrap(), Sender::open(address).unwrap());
        Self { address, device: member.ip(), socket, sender, inbox: Inbox::default(), heard: VecDeque::new() }
    }

    /// A QP in RTS that is connected to a new puppet.
    fn with_qp(transport: Transport, adjust: impl FnOnce(&mut Attributes)) -> (Self, Endpoint) {
        let qp = member().endpoint(transport);
        let puppet = Self::facing(&qp);
        let mut path = Attributes {
            vector: puppet.vector(),
            peer: PUPPET_QPN,
            receive_psn: FIRST,
            send_psn: FIRST,
            ..qp.path_to(&qp)
        };
        adjust(&mut path);
        qp.climb(State::Rts, path);
        (puppet, qp)
    }

    fn vector(&self) -> AddressVector {
        let route =
            GlobalRoute { destination: self.address.into(), source_index: 1, ..GlobalRoute::default() };
        AddressVector { port: 1, global: Some(route), ..AddressVector::default() }
    }

    fn envelope(&self) -> Envelope {
        Envelope { source: self.sender.source(), destination: self.device }
    }

    fn send(&self, packet: Packet, payload: &[u8]) {
        self.send_bytes(nonic_wire::encode(&self.envelope(), &packet, payload));
    }

    fn send_bytes(&self, mut datagram: Vec<u8>) {
        self.sender.send_one((self.device, UDP_PORT).into(), Marks::default(), &mut datagram).unwrap();
    }

    fn poll(&mut self) -> Option<Heard> {
        self.inbox.receive(&self.socket);
        for datagram in self.inbox.datagrams() {
            let envelope = Envelope { source: datagram.source, destination: self.address };
            let (packet, payload) = nonic_wire::decode(&envelope, datagram.nth, datagram.bytes).unwrap();
            self.heard.push_back(Heard {
                packet,
                payload: payload.into(),
                marks: datagram.marks,
                port: datagram.source.port(),
            });
        }
        self.heard.pop_front()
    }

    #[track_caller]
    fn hear(&mut self) -> Heard {
        until("a packet", || self.poll())
    }

    #[track_caller]
    fn assert_verdict(&mut self, nth: u32, expected: Syndrome) {
        let Packet { psn, body, destination, .. } = self.hear().packet;
        let Body::Acknowledge { syndrome, .. } = body else { panic!("expected a verdict, got {body:?}") };
        assert_eq!((destination, psn.since(FIRST), syndrome), (PUPPET_QPN, nth as i32, expected));
    }

    #[track_caller]
    fn assert_hears_nothing(&mut self) {
        std::thread::sleep(Duration::from_millis(30));
        assert!(self.poll().is_none());
    }
}

/// The `nth` packet of the connection to `qp`.
fn packet(qp: &Endpoint, nth: u32, body: Body) -> Packet {
    Packet { asks_ack: true, ..Packet::new(qp.qp.options().transport, qp.number(), FIRST.plus(nth), body) }
}

fn sending(position: Position) -> Body {
    Body::Send { position, tag: None }
}

fn verdict(syndrome: Syndrome) -> Body {
    Body::Acknowledge { syndrome, msn: Msn::default() }
}

#[track_caller]
fn await_drops(member: &Member, reason: Discard, count: u64) {
    until(&format!("{count} drops as {reason:?}"), || {
        (member.device.drops().unwrap()[reason] >= count).then_some(())
    });
    assert_eq!(member.device.drops().unwrap()[reason], count, "{reason:?}");
}
