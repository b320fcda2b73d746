//! The headers of a datagram, between QPs and by UDP.

use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;
use nonic_proto::Qpn;

/// What rdma-core has room for, with the header.
pub const DATAGRAM_BYTES: usize = 2048;

const TAG: [u8; 4] = [0x55; 4];
const DATA: u8 = 0;
const ANSWER: u8 = 7;

type Header = ArrayVec<u8, 28>;

/// The most that fits whichever way it goes.
pub fn largest_payload(source: IpAddr) -> usize {
    DATAGRAM_BYTES - Introduction { qpn: Qpn::default(), has_data: true }.encode(source).len()
}

/// The header between QPs, which names the sender's socket.
pub fn add_source(source: SocketAddr) -> Header {
    let mut header = Header::new();
    header.extend(if source.is_ipv4() { [4, 8] } else { [6, 24] });
    header.extend(source.port().to_be_bytes());
    match source.ip() {
        IpAddr::V4(address) => header.extend(address.octets()),
        // The flow label comes first.
        IpAddr::V6(address) => header.extend([0; 4].into_iter().chain(address.octets())),
    }
    header
}

pub fn take_source(datagram: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let (&[version, length, high, low], rest) = datagram.split_first_chunk()?;
    let (address, payload) = match (version, length) {
        (4, 8) => rest.split_first_chunk::<4>().map(|(address, rest)| (IpAddr::from(*address), rest))?,
        (6, 24) => {
            rest.get(4..)?.split_first_chunk::<16>().map(|(address, rest)| ((*address).into(), rest))?
        }
        _ => return None,
    };
    Some(((address, u16::from_be_bytes([high, low])).into(), payload))
}

/// The header by UDP. One that has data is answered by one that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Introduction {
    pub qpn: Qpn,
    pub has_data: bool,
}

impl Introduction {
    pub fn encode(self, source: IpAddr) -> Header {
        let (version, length) = if source.is_ipv4() { (4, 16) } else { (6, 28) };
        let mut header = Header::from_iter(TAG);
        header.extend([version, if self.has_data { DATA } else { ANSWER }, length, 0]);
        header.extend(self.qpn.get().to_be_bytes());
        match source {
            IpAddr::V4(address) => header.extend(address.octets()),
            IpAddr::V6(address) => header.extend(address.octets()),
        }
        header
    }

    /// The sender's address is taken from the packet instead.
    pub fn decode(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (&[version, kind, length, _], rest) = datagram.strip_prefix(&TAG)?.split_first_chunk()?;
        let qpn = Qpn::truncate(u32::from_be_bytes(*rest.first_chunk()?));
        let is_known = matches!((version, length), (4, 16) | (6, 28)) && matches!(kind, DATA | ANSWER);
        let payload = datagram.get(length.into()..).filter(|_| is_known)?;
        Some((Self { qpn, has_data: kind == DATA }, payload))
    }
}
