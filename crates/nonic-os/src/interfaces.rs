//! This host's addresses.

use std::net::{IpAddr, Ipv4Addr};

/// Every address of the host. The first is the primary IPv4 address, or loopback if there is no
/// other, and any other loopback addresses come last.
pub fn addresses() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let mut found: Vec<IpAddr> = interfaces.iter().map(if_addrs::Interface::ip).collect();
    found.push(Ipv4Addr::LOCALHOST.into());
    found.sort_by_key(|address| (address.is_loopback(), address.is_ipv6()));
    let primary = found.iter().copied().find(IpAddr::is_ipv4);
    let mut ordered = Vec::new();
    for address in primary.into_iter().chain(found) {
        if !ordered.contains(&address) {
            ordered.push(address);
        }
    }
    ordered
}

/// The interface that has `address`.
pub fn index_of(address: IpAddr) -> Option<u32> {
    if_addrs::get_if_addrs().ok()?.into_iter().find(|interface| interface.ip() == address)?.index
}
