//! The connection manager's datagrams (specification, 12.6 and 12.11), which travel between two QPs 1.

mod fields;
mod ip_header;
mod read;
mod write;

use nonic_proto::cm::{Letter, PortSpace};
use nonic_proto::transport::{Body, Packet};
use nonic_proto::{Lid, Psn, QKey, Qpn, Transport};

pub use self::ip_header::{add_ip_header, take_ip_header};

pub const MANAGER: Qpn = Qpn::truncate(1);
const MANAGER_QKEY: QKey = QKey(0x8001_0000);

/// Base version 1, the class of communication management in its version 2, and the method Send.
const PREAMBLE: [u8; 4] = [1, 7, 2, 3];

/// The upper 48 bits of a service ID, whose lower 16 are a port.
const SPACES: [(PortSpace, u64); 4] =
    [(PortSpace::Ipoib, 0x2), (PortSpace::Tcp, 0x106), (PortSpace::Udp, 0x111), (PortSpace::Ib, 0x13f)];

pub fn encode(letter: &Letter) -> (Packet, Vec<u8>) {
    let body = Body::Datagram { source: MANAGER, qkey: MANAGER_QKEY, immediate: None };
    (Packet::new(Transport::Ud, MANAGER, Psn::default(), body), write::letter(letter).0.into())
}

/// Has a REQ name the ends of an InfiniBand path: its caller's, then its listener's.
pub fn name_lids(payload: &mut [u8], [caller, listener]: [Lid; 2]) {
    let Ok(mut mad) = payload.try_into().map(|bytes: &mut [u8; 256]| fields::Mad(*bytes)) else { return };
    if mad.get(fields::ATTRIBUTE) == fields::req::ID {
        mad.put(fields::req::LIDS, u32::from(caller.0) << 16 | u32::from(listener.0));
        payload.copy_from_slice(&mad.0);
    }
}

/// None if it is not one of the connection manager's datagrams that this device takes part in.
pub fn decode(packet: &Packet, payload: &[u8]) -> Option<Letter> {
    let is_for_manager =
        matches!(packet.body, Body::Datagram { qkey: MANAGER_QKEY, .. }) && packet.destination == MANAGER;
    read::letter(&fields::Mad(
        payload.try_into().ok().filter(|_| is_for_manager && payload.starts_with(&PREAMBLE))?,
    ))
}
