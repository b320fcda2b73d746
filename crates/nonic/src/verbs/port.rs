//! The device's port: its addresses, and which addresses it can reach.

use std::net::IpAddr;

use nonic_agent::messages::PortFacts;
use nonic_proto::{Gid, Guid, Lid, Mtu};

use super::address::{AddressVector, GlobalRoute};
use crate::error::{Error, Result, require};
use crate::limits;
use crate::settings::Link;
use crate::wire::Attachment;

pub struct Port {
    link: Link,
    guid: Guid,
    lid: Lid,
    gids: Vec<Gid>,
    mtu: Mtu,
    is_on_network: bool,
}

impl Port {
    pub const NUMBER: u8 = 1;
    /// The one entry of the P_Key table: full membership of the default partition.
    pub const P_KEY: u16 = 0xffff;

    pub(crate) fn new(link: Link, facts: PortFacts, attachment: Option<Attachment>) -> Self {
        let is_on_network = attachment.is_some();
        let Attachment { addresses, mtu } =
            attachment.unwrap_or(Attachment { addresses: facts.addresses, mtu: limits::MTU });
        let gids = std::iter::once(Gid::link_local(facts.guid))
            .chain(addresses.into_iter().map(Gid::from))
            .collect();
        let lid = if link == Link::InfiniBand { facts.lid } else { Lid(0) };
        Self { link, guid: facts.guid, lid, gids, mtu, is_on_network }
    }

    /// The largest that its interface allows.
    pub fn mtu(&self) -> Mtu {
        self.mtu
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

    /// The entries in use: link-local, the primary IPv4 address, then the device's other addresses.
    pub fn gids(&self) -> &[Gid] {
        &self.gids
    }

    /// The length of the GID table, counting its empty entries.
    pub fn gid_table_len(&self) -> usize {
        self.gids.len().next_multiple_of(16)
    }

    pub(crate) fn gid_index(&self, gid: Gid) -> Option<u8> {
        let exact = self.gids.iter().position(|own| *own == gid);
        exact
            .or_else(|| gid.to_ip().is_loopback().then(|| self.stand_in_for_loopback(gid))?)
            .map(|index| index as u8)
    }

    /// A device that is itself on a loopback address reaches the others through the network.
    fn stand_in_for_loopback(&self, gid: Gid) -> Option<usize> {
        let is_loopback = |own: &Gid| own.to_ip().is_loopback();
        if self.is_on_network {
            self.gids
                .iter()
                .position(|own| is_v4(*own) == is_v4(gid))
                .filter(|_| !self.gids.iter().any(is_loopback))
        } else {
            self.gids.iter().position(|own| is_loopback(own) && is_v4(*own) == is_v4(gid))
        }
    }

    /// The address that packets to `destination` leave from.
    pub(crate) fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        let mut addresses = self.gids[1..].iter().map(|gid| gid.to_ip());
        addresses.find(|own| own.is_ipv4() == destination.is_ipv4())
    }

    /// The vector's route, if that leads to another host.
    #[inline]
    pub(crate) fn remote_route<'a>(&self, vector: &'a AddressVector) -> Option<&'a GlobalRoute> {
        vector
            .global
            .as_ref()
            .filter(|route| self.is_on_network && self.gid_index(route.destination).is_none())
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
