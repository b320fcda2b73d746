//! Addresses on the loopback interface, each of which stands for a host.
//!
//! With `WIRE_FAMILY=6` they are IPv6 addresses, which have to be added, and to an interface that can
//! carry IPv6 multicast. That takes a network namespace of the test's own, as in `.ci/wire`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::process::Command;
use std::sync::LazyLock;

use nonic::settings::Net;

use super::{is_readable, unique, until};

pub fn new_host() -> Net {
    Net::Address(new_address())
}

/// A multicast address of the same family as `host`, which no other case uses.
pub fn new_group(host: IpAddr) -> IpAddr {
    match host {
        IpAddr::V4(_) => Ipv4Addr::from(239 << 24 | new_number()).into(),
        IpAddr::V6(_) => Ipv6Addr::from(0xff15 << 112 | u128::from(new_number())).into(),
    }
}

pub fn new_address() -> IpAddr {
    let host = new_number();
    if std::env::var("WIRE_FAMILY").as_deref() != Ok("6") {
        return Ipv4Addr::from(127 << 24 | host).into();
    }
    let address = Ipv6Addr::from(0xfd00 << 112 | u128::from(host));
    let added = Command::new("ip")
        .args(["address", "add", &format!("{address}/128"), "dev", "wire0", "nodad"])
        .status();
    assert!(added.unwrap().success(), "cannot add {address}");
    // The kernel adds its route a moment later.
    until("the new address", || {
        let socket = UdpSocket::bind((address, 0)).ok()?;
        socket.send_to(&[], socket.local_addr().ok()?).ok()?;
        is_readable(socket).then_some(())
    });
    address.into()
}

/// It fits 24 bits. Runs side by side are unlikely to meet.
fn new_number() -> u32 {
    static FIRST: LazyLock<u32> = LazyLock::new(|| (std::process::id() % 200 + 1) << 16);
    *FIRST + unique() as u32
}
