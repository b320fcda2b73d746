//! The formats of rsockets, against the bytes that rdma-core's description of them gives.

use std::net::SocketAddr;

use nonic_proto::rsocket::{Area, Hello, Mapping, Signal};
use nonic_proto::{Qpn, Remote, RemoteKey};
use nonic_wire::rsocket::*;

const AREA: Area =
    Area { start: Remote { address: 0x0102_0304_0506_0708, key: RemoteKey(0x0a0b_0c0d) }, length: 0x1_0000 };
const HELLO: Hello = Hello {
    is_big_endian: false,
    credits: 384,
    table: Remote { address: 0x1000, key: RemoteKey(0x21) },
    area_slots: 2,
    map_slots: 512,
    first: AREA,
};

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

#[test]
fn a_hello_is_big_endian_and_is_refused_when_cut_or_useless() {
    let bytes =
        hex("01 02 0180 000000 82  0000000000001000 00000021 00000002  0102030405060708 0a0b0c0d 00010000");
    assert_eq!((encode_hello(&HELLO), decode_hello(&bytes)), (bytes.clone(), Some(HELLO)));
    assert!((0..bytes.len()).all(|length| decode_hello(&bytes[..length]).is_none()));
    assert_eq!(decode_hello(&[0; 56]), None);
    let empty = Area { length: 0, ..AREA };
    for useless in
        [Hello { credits: 0, ..HELLO }, Hello { area_slots: 1, ..HELLO }, Hello { first: empty, ..HELLO }]
    {
        assert_eq!(decode_hello(&encode_hello(&useless)), None);
    }
}

#[test]
fn every_rounded_count_of_map_slots_survives() {
    for wanted in 0..40_000 {
        let hello = Hello { map_slots: round_map_slots(wanted), ..HELLO };
        assert!(u32::from(hello.map_slots) >= wanted.min(MOST_MAP_SLOTS.into()));
        assert_eq!(decode_hello(&encode_hello(&hello)), Some(hello));
    }
}

#[test]
fn a_signal_has_its_kind_in_the_top_three_bits() {
    let known = [
        (Signal::Data(0x1_0000), 0x0001_0000),
        (Signal::Credit(384), 0x8000_0180),
        (Signal::Mapped(3), 0xc000_0003),
        (Signal::Disconnect, 0xe000_0000),
        (Signal::Shutdown, 0xe000_0002),
    ];
    assert!(
        known
            .iter()
            .all(|(signal, word)| encode_signal(*signal) == *word && decode_signal(*word) == Some(*signal))
    );
    assert_eq!([0x8001_0005, 0x4000_0000].map(decode_signal), [Some(Signal::Credit(5)), None]);
}

#[test]
fn a_table_is_written_in_its_owners_order() {
    let mapping = Mapping { offset: 9, area: AREA };
    assert_eq!(mapping_bytes(mapping, false)[..], hex("0900000000000000 0807060504030201 0d0c0b0a 00000100"));
    assert_eq!(mapping_bytes(mapping, true)[..], hex("0000000000000009 0102030405060708 0a0b0c0d 00010000"));
    assert_eq!(area_of(&area_bytes(AREA, false), false), AREA);
}

#[test]
fn a_datagram_names_its_sender_either_way() {
    let six = "fd000000000000000000000000000001";
    let known = [
        ("10.0.0.1:7174", hex("04 08 1c06 0a000001"), hex("55555555 04 00 10 00 00123456 0a000001")),
        (
            "[fd00::1]:7174",
            hex(&format!("06 18 1c06 00000000 {six}")),
            hex(&format!("55555555 06 00 1c 00 00123456 {six}")),
        ),
    ];
    let introduction = Introduction { qpn: Qpn::truncate(0x12_3456), has_data: true };
    for (source, between_qps, by_udp) in known {
        let source: SocketAddr = source.parse().unwrap();
        assert_eq!(
            (&add_source(source)[..], &introduction.encode(source.ip())[..]),
            (&between_qps[..], &by_udp[..])
        );
        assert_eq!(take_source(&[&between_qps[..], b"hi"].concat()), Some((source, &b"hi"[..])));
        assert_eq!(Introduction::decode(&[&by_udp[..], b"hi"].concat()), Some((introduction, &b"hi"[..])));
        assert!((0..between_qps.len()).all(|length| take_source(&between_qps[..length]).is_none()));
        assert!((0..by_udp.len()).all(|length| Introduction::decode(&by_udp[..length]).is_none()));
    }
}
