//! Packets that Linux sent, read as tshark reads them, and written again with the same bytes.

use std::net::IpAddr;

use nonic_proto::cm::*;
use nonic_proto::transport::*;
use nonic_proto::*;
use nonic_wire::{Envelope, cm, decode, header};

struct Captured {
    envelope: Envelope,
    ipv4_id: u16,
    datagram: Vec<u8>,
}

fn captured(name: &str) -> Captured {
    let line =
        include_str!("soft_roce.txt").lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let expand = |word: &str| match word.strip_prefix('*') {
        Some(count) => vec![0; count.parse().unwrap()],
        None => {
            (0..word.len()).step_by(2).map(|at| u8::from_str_radix(&word[at..at + 2], 16).unwrap()).collect()
        }
    };
    let ip: Vec<u8> = line.unwrap().split(' ').flat_map(expand).collect();
    let (source, destination, udp): (IpAddr, IpAddr, _) = match ip[0] >> 4 {
        4 => (array::<4>(&ip[12..]).into(), array::<4>(&ip[16..]).into(), &ip[20..]),
        _ => (array::<16>(&ip[8..]).into(), array::<16>(&ip[24..]).into(), &ip[40..]),
    };
    let envelope = Envelope { source: (source, u16::from_be_bytes(array(udp))).into(), destination };
    Captured { envelope, ipv4_id: u16::from_be_bytes(array(&ip[4..])), datagram: udp[8..].into() }
}

fn array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().unwrap()
}

fn packet(name: &str) -> (Packet, Vec<u8>) {
    let Captured { envelope, ipv4_id, datagram } = captured(name);
    let (packet, payload) = decode(&envelope, 0, &datagram).unwrap();
    let mut ours = header(&packet);
    // Linux leaves out the bit that says that no path migration is under way.
    ours[1] &= !0x40;
    let trailer = envelope.trailer(ipv4_id, &ours, payload.len(), |add| add(payload));
    assert_eq!([&ours[..], payload, &trailer].concat(), datagram);
    (packet, payload.into())
}

fn letter(name: &str) -> Letter {
    let (packet, payload) = packet(name);
    cm::decode(&packet, &payload).unwrap()
}

#[test]
fn transport_packets() {
    let (ack, _) = packet("ack");
    let body = Body::Acknowledge { syndrome: Syndrome::Ack, msn: Msn::truncate(1) };
    assert_eq!(ack, Packet::new(Transport::Rc, Qpn::truncate(0xbfa000), Psn::truncate(0x0e24c7), body));

    let target = |address, key| Target { remote: Remote { address, key: RemoteKey(key) }, length: 100 };
    let (read, _) = packet("read");
    assert_eq!((read.body, read.asks_ack), (Body::Read(target(0x55cb_05d0_6710, 0xc000_04ee)), true));

    let (write, payload) = packet("write");
    let target = Some(target(0x55cb_05d0_4310, 0xc000_03ee));
    assert_eq!(write.body, Body::Write { position: Position::Only, target, immediate: None });
    assert!(payload.starts_with(b"rdma-ping-0: ABC") && payload.len() == 100);

    let (response, fetched) = packet("read_response");
    assert_eq!(
        (response.body, fetched),
        (Body::ReadResponse { position: Position::Only, msn: Msn::truncate(1) }, payload)
    );
}

#[test]
fn a_request_over_either_family() {
    for (name, qpn, port) in [("request", 0x12, 0xbfb1), ("request_ipv6", 0x13, 0xe397)] {
        let (Content::Request(call), envelope) = (letter(name).content, captured(name).envelope) else {
            panic!()
        };
        assert_eq!(call.service, Service { space: Some(PortSpace::Tcp), port: 7174 });
        assert_eq!(call.gids, [envelope.source.ip().into(), envelope.destination.into()]);
        assert_eq!(
            (call.guid, call.mtu, call.ack_timeout.code()),
            (Guid(0x5054_00ff_fe12_3456), Mtu::B4096, 17)
        );
        let Offer { transport, responder_resources, initiator_depth, retry_count, rnr_retry, .. } =
            call.offer;
        assert_eq!((transport, call.offer.qpn.get()), (Transport::Rc, qpn));
        assert_eq!([responder_resources, initiator_depth, retry_count.get(), rnr_retry.get()], [1, 1, 7, 7]);
        assert_eq!(cm::take_ip_header(&call.offer.private_data), Some((port, &[0; 56][..])));
        let ours = cm::add_ip_header((envelope.source.ip(), port).into(), envelope.destination, &[0; 56]);
        assert_eq!(ours, call.offer.private_data);
    }
}

#[test]
fn the_other_datagrams_of_a_connection() {
    let reply = letter("reply");
    assert_eq!(
        (reply.transaction, reply.sender, reply.receiver),
        (0xc3b3_55df_9949_69d7, CommId(0xe2dd_b31a), CommId(0x844a_f88b))
    );
    let Content::Reply(offer, _) = reply.content else { panic!() };
    assert_eq!((offer.qpn.get(), offer.starting_psn.get(), offer.rnr_retry.get()), (0x11, 0x0e24c7, 7));
    assert_eq!(letter("disconnect").content, Content::DisconnectRequest(Qpn::truncate(0xbfb000)));
    let Content::Reject(rejection, ..) = letter("timeout_ipv6").content else { panic!() };
    assert_eq!(rejection.reason, RejectReason::Timeout);
    for name in ["reply", "disconnect", "timeout_ipv6"] {
        assert_eq!(cm::encode(&letter(name)).1, packet(name).1, "{name}");
    }
}
