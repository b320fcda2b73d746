//! What `--net` means on this host.

use std::net::IpAddr;

use nonic_os::{Errno, interfaces};
use nonic_proto::Mtu;

use crate::error::{Error, Result};
use crate::settings::{Link, Net, Settings};

/// Each takes a socket in every process.
const MOST_ADDRESSES: usize = 8;

#[derive(Clone, Debug)]
pub struct Attachment {
    /// At least one. An IPv4 address comes first.
    pub addresses: Vec<IpAddr>,
    pub mtu: Mtu,
}

impl Attachment {
    /// None for a device that stays on its host.
    pub fn find(settings: &Settings) -> Result<Option<Self>> {
        let absent = |cause: String| Error::new(Errno::ADDRNOTAVAIL, cause);
        let (interface, mut addresses) = match &settings.net {
            Net::Off => return Ok(None),
            _ if settings.link == Link::InfiniBand => {
                return Err(Error::invalid(
                    "an InfiniBand link stays on one host: use --link roce with --net",
                ));
            }
            Net::Address(address) => {
                let foreign = || absent(format!("{address} is not an address of this host: {}", choices()));
                (interfaces::name_of(*address).ok_or_else(foreign)?, vec![*address])
            }
            Net::Interface(name) => (name.clone(), interfaces::addresses_of(name)),
        };
        let link_mtu = interfaces::mtu_of(&interface).map_err(|errno| match errno {
            Errno::NODEV => absent(format!("this host has no interface {interface:?}: {}", choices())),
            errno => Error::os("read the interface's MTU")(errno),
        })?;
        if addresses.is_empty() {
            return Err(absent(format!("the interface {interface:?} has no address: {}", choices())));
        }
        addresses.truncate(MOST_ADDRESSES);
        let too_small =
            || Error::invalid(format!("the MTU of {interface:?} is {link_mtu}, too small for RoCE"));
        Ok(Some(Self { addresses, mtu: nonic_wire::largest_mtu(link_mtu).ok_or_else(too_small)? }))
    }
}

fn choices() -> String {
    let addresses: Vec<_> =
        interfaces::addresses().iter().take(MOST_ADDRESSES).map(IpAddr::to_string).collect();
    format!("give --net one of {}", addresses.join(", "))
}
