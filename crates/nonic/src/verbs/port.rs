//! The device's port: its addresses, and which addresses it can reach.

use std::net::IpAddr;

use nonic_agent::messages::PortFacts;
use nonic_proto::{Gid, Guid, Lid};

use super::address::AddressVector;
use crate::error::{Error, Result, require};
use crate::settings::Link;

pub struct Port {
    link: Link,
    guid: Guid,
    lid: Lid,
    gids: Vec<Gid>,
}

impl Port {
    pub const NUMBER: u8 = 1;
    /// The one entry of the P_Key table: full membership of the default partition.
    pub const P_KEY: u16 = 0xffff;

    pub(crate) fn new(link: Link, facts: PortFacts) -> Self {
        let addresses = facts.addresses.into_iter().map(Gid::from);
        let gids = std::iter::once(Gid::link_local(facts.guid)).chain(addresses).collect();
        Self { link, guid: facts.guid, lid: if link == Link::InfiniBand { facts.lid } else { Lid(0) }, gids }
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn guid(&self) -> Guid {
        self.guid
    }

    /// Zero on Ethernet.
    pub fn lid(&self) -> Lid {
        self.lid
    }

    /// The entries in use: link-local, the primary IPv4 address, then the host's other addresses.
    pub fn gids(&self) -> &[Gid] {
        &self.gids
    }

    /// The length of the GID table, counting its empty entries.
    pub fn gid_table_len(&self) -> usize {
        self.gids.len().next_multiple_of(16)
    }

    pub(crate) fn gid_index(&self, gid: Gid) -> Option<u8> {
        let loopback =
            || self.gids.iter().position(|own| own.to_ip().is_loopback() && is_v4(*own) == is_v4(gid));
        let exact = self.gids.iter().position(|own| *own == gid);
        exact.or_else(|| gid.to_ip().is_loopback().then(loopback)?).map(|index| index as u8)
    }

    pub(crate) fn has_address(&self, address: IpAddr) -> bool {
        self.gid_index(address.into()).is_some()
    }

    /// Refuses a vector that no packet could be built from.
    pub(crate) fn check(&self, vector: &AddressVector) -> Result<()> {
        require(vector.port == Self::NUMBER, "the address names a port that the device does not have")?;
        let Some(route) = &vector.global else {
            return require(self.link == Link::InfiniBand, "an address on an Ethernet port needs a GID");
        };
        let source = self.gids.get(usize::from(route.source_index));
        let source = source.ok_or_else(|| Error::invalid("the source GID index names an empty entry"))?;
        let is_mixed = self.link == Link::Roce && is_v4(*source) != is_v4(route.destination);
        require(!is_mixed, "one of the source and destination GIDs is IPv4 and the other is not")
    }

    /// Whether a packet sent by `vector` would arrive on this host. Programs written for RoCE give
    /// a GID and no LID, and that works on either link.
    pub(crate) fn reaches(&self, vector: &AddressVector) -> bool {
        let lid_fits = self.link == Link::Roce || vector.lid == self.lid;
        match &vector.global {
            Some(route) => (lid_fits || vector.lid == Lid(0)) && self.gid_index(route.destination).is_some(),
            None => lid_fits,
        }
    }
}

fn is_v4(gid: Gid) -> bool {
    gid.to_ip().is_ipv4()
}
