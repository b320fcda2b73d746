//! The blocks of a capture file (draft-ietf-opsawg-pcapng, sections 3 and 4).
//!
//! A file has one section and one interface, so any process can add a packet with no knowledge of the rest.

use nonic_proto::subnet::LinkLayer;

const SECTION_HEADER: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const ENHANCED_PACKET: u32 = 6;
const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;

const COMMENT: u16 = 1;
const INTERFACE_NAME: u16 = 2;
const TIME_RESOLUTION: u16 = 9;
const PACKET_FLAGS: u16 = 2;

const LINKTYPE_RAW: u32 = 101;
/// Wireshark 4.0 reads InfiniBand only inside this format, which is also what `ibdump` writes.
const LINKTYPE_ERF: u32 = 197;

/// A block's type and length. The length comes again at its end.
pub const BLOCK_HEAD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In = 1,
    Out = 2,
}

/// The frames of an Ethernet port begin at their IP header.
pub fn file_header(layer: LinkLayer) -> Vec<u8> {
    const VERSION: u32 = 1;
    const UNKNOWN_LENGTH: u32 = u32::MAX;
    const NANOSECONDS: u8 = 9;
    let link_type = if layer != LinkLayer::InfiniBand { LINKTYPE_RAW } else { LINKTYPE_ERF };
    let section =
        block(SECTION_HEADER, &[BYTE_ORDER_MAGIC, VERSION, UNKNOWN_LENGTH, UNKNOWN_LENGTH], &[], &[]);
    let options: [(_, &[u8]); 2] = [(INTERFACE_NAME, b"nonic"), (TIME_RESOLUTION, &[NANOSECONDS])];
    [section, block(INTERFACE, &[link_type, 0], &[], &options)].concat()
}

/// `time` is in nanoseconds since 1970.
pub fn packet(
    layer: LinkLayer,
    time: u64,
    frame: Vec<u8>,
    direction: Direction,
    comment: Option<&str>,
) -> Vec<u8> {
    let frame = if layer == LinkLayer::InfiniBand { erf_record(time, &frame) } else { frame };
    let (length, flags) = (frame.len() as u32, (direction as u32).to_le_bytes());
    let mut options = vec![(PACKET_FLAGS, &flags[..])];
    options.extend(comment.map(|comment| (COMMENT, comment.as_bytes())));
    block(ENHANCED_PACKET, &[0, (time >> 32) as u32, time as u32, length, length], &frame, &options)
}

fn erf_record(time: u64, frame: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: u16 = 16;
    const INFINIBAND: u8 = 21;
    const VARYING_LENGTH: u8 = 4;
    let (fixed_point, length) = (((u128::from(time) << 32) / 1_000_000_000) as u64, frame.len() as u16);
    let lengths = [HEADER_BYTES + length, 0, length].map(u16::to_be_bytes);
    [&fixed_point.to_le_bytes(), &[INFINIBAND, VARYING_LENGTH][..], lengths.as_flattened(), frame].concat()
}

/// Whether a file that begins so is pcapng, or pcap with either unit of time.
pub fn is_capture(start: &[u8]) -> bool {
    let magics = [SECTION_HEADER, 0xa1b2_c3d4, 0xa1b2_3c4d];
    start.first_chunk().is_some_and(|word| magics.contains(&u32::from_le_bytes(*word)))
}

/// The length that a block claims, if it is of a kind that is written here.
pub fn claimed_length(head: [u8; BLOCK_HEAD]) -> Option<u32> {
    let head = u64::from_le_bytes(head);
    let (kind, length) = (head as u32, (head >> 32) as u32);
    ([SECTION_HEADER, INTERFACE, ENHANCED_PACKET].contains(&kind) && length > BLOCK_HEAD as u32)
        .then_some(length)
}

fn block(kind: u32, fields: &[u32], data: &[u8], options: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(data.len() + 128);
    let mut add = |piece: &[u8]| {
        bytes.extend(piece);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    };
    [kind, 0].iter().chain(fields).for_each(|word| add(&word.to_le_bytes()));
    add(data);
    for (code, value) in options.iter().chain(options.first().map(|_| &(0, &[] as &[u8]))) {
        add(&(u32::from(*code) | (value.len() as u32) << 16).to_le_bytes());
        add(value);
    }
    let length = (bytes.len() as u32 + 4).to_le_bytes();
    bytes[4..BLOCK_HEAD].copy_from_slice(&length);
    bytes.extend(length);
    bytes
}
