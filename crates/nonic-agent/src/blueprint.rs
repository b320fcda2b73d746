//! What a fabric is started from, and what the host gives its first port.

use std::net::IpAddr;

use nonic_os::{interfaces, udp};
use nonic_proto::subnet::{Hosting, Impossible, Layout, LinkLayer, Wish};
use nonic_proto::{Guid, Mtu};
use serde::{Deserialize, Serialize};

/// Each takes a socket in every process.
pub const MOST_NET_ADDRESSES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blueprint {
    pub layer: LinkLayer,
    pub wish: Wish,
    pub attachment: Option<Attachment>,
}

/// Where a fabric reaches other hosts from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Attachment {
    Address(IpAddr),
    Interface(String),
}

impl Blueprint {
    pub fn layout(&self, guid: Guid) -> Result<Layout, Impossible> {
        let mut layout = Layout::new(self.wish.topology(self.layer)?, self.layer, guid);
        layout.host(&self.hosting());
        Ok(layout)
    }

    pub(crate) fn hosting(&self) -> Hosting {
        let Some(attachment) = &self.attachment else {
            let addresses = interfaces::addresses();
            return Hosting { addresses, mtu: Mtu::B4096, has_carrier: true, is_on_network: false };
        };
        let interface = attachment.interface();
        let link_mtu = interface.as_ref().and_then(|name| interfaces::mtu_of(name).ok());
        let mtu = link_mtu.and_then(nonic_wire::largest_mtu);
        Hosting {
            addresses: if interface.is_some() { attachment.addresses() } else { Vec::new() },
            mtu: mtu.unwrap_or_default(),
            has_carrier: mtu.is_some() && interface.is_some_and(|name| interfaces::has_carrier(&name)),
            is_on_network: true,
        }
    }
}

impl Attachment {
    /// None if no interface has the address.
    pub fn interface(&self) -> Option<String> {
        match self {
            Self::Address(address) => interfaces::name_of(*address),
            Self::Interface(name) => Some(name.clone()),
        }
    }

    /// IPv4 addresses come first.
    pub fn addresses(&self) -> Vec<IpAddr> {
        match self {
            Self::Address(address) => vec![*address],
            Self::Interface(name) => {
                // A new IPv6 address cannot be bound until the host has checked that it is unique.
                let is_ready =
                    |address: &IpAddr| address.is_ipv4() || udp::check_free((*address, 0).into()).is_ok();
                interfaces::addresses_of(name).into_iter().filter(is_ready).take(MOST_NET_ADDRESSES).collect()
            }
        }
    }
}
