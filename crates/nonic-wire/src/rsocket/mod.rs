//! The byte formats of rsockets, as rdma-core has them.

mod datagram;
mod stream;

pub use self::datagram::{DATAGRAM_BYTES, Introduction, add_source, largest_payload, take_source};
pub use self::stream::{
    GID_REQUEST_PADDING, MOST_MAP_SLOTS, Table, area_bytes, area_of, decode_hello, decode_signal,
    encode_hello, encode_signal, mapping_bytes, round_map_slots,
};
