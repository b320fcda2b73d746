//! The header with which a request's private data begins when IP addresses are used (annex A11.4).

use std::net::{IpAddr, SocketAddr};

const BYTES: usize = 36;

pub fn add_ip_header(source: SocketAddr, destination: IpAddr, private_data: &[u8]) -> Vec<u8> {
    let widen = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
        IpAddr::V6(address) => address.octets(),
    };
    let versions = [0, if source.is_ipv4() { 0x40 } else { 0x60 }];
    [&versions[..], &source.port().to_be_bytes(), &widen(source.ip()), &widen(destination), private_data]
        .concat()
}

/// The caller's port, and the user's own data. The addresses are taken from the packet instead.
pub fn take_ip_header(private_data: &[u8]) -> Option<(u16, &[u8])> {
    let ([version, ip_version, high, low, ..], rest) = private_data.split_first_chunk::<BYTES>()?;
    (version >> 4 == 0 && matches!(ip_version >> 4, 4 | 6))
        .then_some((u16::from_be_bytes([*high, *low]), rest))
}
