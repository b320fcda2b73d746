//! Whether `--net` means anything on this host.

use std::net::IpAddr;

use nonic_agent::{Attachment, MOST_NET_ADDRESSES};
use nonic_os::{Errno, interfaces};

use crate::error::{Error, Result, require};
use crate::settings::{Link, Settings};

impl Settings {
    #[doc(hidden)]
    pub fn check_net(&self) -> Result<()> {
        let Some(attachment) = self.blueprint().attachment else { return Ok(()) };
        require(
            self.link != Link::InfiniBand,
            "an InfiniBand link stays on one host: use --link roce or iwarp with --net",
        )?;
        let interface = Attachment::interface(&attachment);
        let interface =
            interface.ok_or_else(|| absent(format!("{} is not an address of this host", self.net)))?;
        let link_mtu = interfaces::mtu_of(&interface).map_err(|errno| match errno {
            Errno::NODEV => absent(format!("this host has no interface {interface:?}")),
            errno => Error::os("read the interface's MTU")(errno),
        })?;
        if attachment.addresses().is_empty() {
            return Err(absent(format!("the interface {interface:?} has no address")));
        }
        let too_small =
            || Error::invalid(format!("the MTU of {interface:?} is {link_mtu}, too small for RoCE"));
        nonic_wire::largest_mtu(link_mtu).map(drop).ok_or_else(too_small)
    }
}

fn absent(cause: String) -> Error {
    let addresses: Vec<_> =
        interfaces::addresses().iter().take(MOST_NET_ADDRESSES).map(IpAddr::to_string).collect();
    Error::new(Errno::ADDRNOTAVAIL, format!("{cause}: give --net one of {}", addresses.join(", ")))
}
