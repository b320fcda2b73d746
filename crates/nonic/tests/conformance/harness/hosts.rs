//! Addresses on the loopback interface, each of which stands for a host.
//!
//! With `WIRE_FAMILY=6` they are IPv6 addresses, which have to be added. That takes a network
//! namespace of the test's own, as in `.ci/wire`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::process::Command;
use std::sync::LazyLock;

use nonic::settings::Net;

use super::{is_readable, unique, until};

pub fn new_host() -> Net {
    Net::Address(new_address())
}

pub fn new_address() -> IpAddr {
    // Runs side by side are unlikely to meet.
    static FIRST: LazyLock<u32> = LazyLock::new(|| (std::process::id() % 200 + 1) << 16);
    let host = *FIRST + unique() as u32;
    if std::env::var("WIRE_FAMILY").as_deref() != Ok("6") {
        return Ipv4Addr::from(127 << 24 | host).into();
    }
    let address = Ipv6Addr::from(0xfd00 << 112 | u128::from(host));
    let added =
        Command::new("ip").args(["address", "add", &format!("{address}/128"), "dev", "lo", "nodad"]).status();
    assert!(added.unwrap().success(), "cannot add {address}");
    // The kernel adds its route a moment later.
    until("the new address", || {
        let socket = UdpSocket::bind((address, 0)).ok()?;
        socket.send_to(&[], socket.local_addr().ok()?).ok()?;
        is_readable(socket).then_some(())
    });
    address.into()
}
