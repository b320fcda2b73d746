//! A stream's handshake, signals and table.

use nonic_proto::rsocket::{AREA_SLOTS, Area, Hello, Mapping, Signal};
use nonic_proto::{Remote, RemoteKey};

/// A request by `AF_IB` has this much room for an IP header before its hello.
pub const GID_REQUEST_PADDING: usize = 36;

const VERSION: u8 = 1;
const BIG_ENDIAN: u8 = 1;
const HAS_MAPS: u8 = 2;

/// The count of map slots takes one byte. Up to this it is exact, and above it is in steps.
const MOST_EXACT: u8 = 128;
const STEP: u16 = 256;
pub const MOST_MAP_SLOTS: u16 = (u8::MAX - MOST_EXACT) as u16 * STEP;

/// The least count that a hello can carry and that is no less than `wanted`, up to the limit.
pub fn round_map_slots(wanted: u32) -> u16 {
    let wanted = wanted.min(MOST_MAP_SLOTS.into()) as u16;
    if wanted <= MOST_EXACT.into() { wanted } else { wanted.next_multiple_of(STEP) }
}

pub fn encode_hello(hello: &Hello) -> Vec<u8> {
    let flags = HAS_MAPS | if hello.is_big_endian { BIG_ENDIAN } else { 0 };
    let map_slots = match u8::try_from(hello.map_slots) {
        Ok(exact @ ..=MOST_EXACT) => exact,
        _ => MOST_EXACT | (hello.map_slots / STEP) as u8,
    };
    let ([high, low], table) =
        (hello.credits.to_be_bytes(), Area { start: hello.table, length: hello.area_slots });
    [
        &[VERSION, flags, high, low, 0, 0, 0, map_slots][..],
        &area_bytes(table, true),
        &area_bytes(hello.first, true),
    ]
    .concat()
}

/// None if the peer is no rsocket, or one that no stream could flow to.
pub fn decode_hello(private_data: &[u8]) -> Option<Hello> {
    let (&[version, flags, high, low, _, _, _, map_slots], rest) = private_data.split_first_chunk()?;
    let (table, rest) = rest.split_first_chunk()?;
    let (table, first) = (area_of(table, true), area_of(rest.first_chunk()?, true));
    let map_slots = match map_slots {
        _ if flags & HAS_MAPS == 0 => 0,
        ..=MOST_EXACT => map_slots.into(),
        _ => u16::from(map_slots - MOST_EXACT) * STEP,
    };
    let hello = Hello {
        is_big_endian: flags & BIG_ENDIAN != 0,
        credits: u16::from_be_bytes([high, low]),
        table: table.start,
        area_slots: table.length,
        map_slots,
        first,
    };
    (version == VERSION && hello.credits > 0 && table.length >= AREA_SLOTS && first.length > 0)
        .then_some(hello)
}

const VALUE_BITS: u32 = 29;
const DATA: u32 = 0;
const CREDIT: u32 = 4;
const MAPPED: u32 = 6;
const CONTROL: u32 = 7;

/// As immediate data the word is big-endian. In a SEND it is in the host's own order.
pub fn encode_signal(signal: Signal) -> u32 {
    let (kind, value) = match signal {
        Signal::Data(bytes) => (DATA, bytes),
        Signal::Credit(limit) => (CREDIT, limit.into()),
        Signal::Mapped(slot) => (MAPPED, slot.into()),
        Signal::Disconnect => (CONTROL, 0),
        Signal::Keepalive => (CONTROL, 1),
        Signal::Shutdown => (CONTROL, 2),
    };
    kind << VALUE_BITS | value
}

pub fn decode_signal(word: u32) -> Option<Signal> {
    Some(match (word >> VALUE_BITS, word % (1 << VALUE_BITS)) {
        (DATA, bytes) => Signal::Data(bytes),
        // rdma-core lets the sum carry past its 16 bits.
        (CREDIT, limit) => Signal::Credit(limit as u16),
        (MAPPED, slot) => Signal::Mapped(slot as u16),
        (CONTROL, 0) => Signal::Disconnect,
        (CONTROL, 1) => Signal::Keepalive,
        (CONTROL, 2) => Signal::Shutdown,
        _ => return None,
    })
}

/// Where the slots of a table lie. Each ends in a word that has its key and length, and is empty if that is zero.
#[derive(Clone, Copy)]
pub struct Table {
    pub area_slots: u32,
}

impl Table {
    pub fn area_at(self, slot: u32) -> u64 {
        u64::from(slot) * 16
    }

    pub fn mapping_at(self, slot: u16) -> u64 {
        self.area_at(self.area_slots) + u64::from(slot) * 24
    }

    pub fn mapping_length_at(self, slot: u16) -> u64 {
        self.mapping_at(slot) + 16
    }
}

pub fn area_bytes(Area { start, length }: Area, is_big_endian: bool) -> [u8; 16] {
    let (address, key, length) = (u128::from(start.address), u128::from(start.key.0), u128::from(length));
    if is_big_endian {
        (address << 64 | key << 32 | length).to_be_bytes()
    } else {
        (address | key << 64 | length << 96).to_le_bytes()
    }
}

pub fn area_of(bytes: &[u8; 16], is_big_endian: bool) -> Area {
    let (big, little) = (u128::from_be_bytes(*bytes), u128::from_le_bytes(*bytes));
    let (address, key, length) =
        if is_big_endian { (big >> 64, big >> 32, big) } else { (little, little >> 64, little >> 96) };
    Area { start: Remote { address: address as u64, key: RemoteKey(key as u32) }, length: length as u32 }
}

pub fn mapping_bytes(Mapping { offset, area }: Mapping, is_big_endian: bool) -> [u8; 24] {
    let mut bytes = [0; 24];
    bytes[..8].copy_from_slice(&if is_big_endian { offset.to_be_bytes() } else { offset.to_le_bytes() });
    bytes[8..].copy_from_slice(&area_bytes(area, is_big_endian));
    bytes
}
