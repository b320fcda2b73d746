//! One port, as its subnet manager has set it up.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{PKey, Topology};
use crate::{Gid, Guid, Lid, Mtu};

/// A device's place in the list of its fabric, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceIndex(pub u8);

/// Names one port of one device. The default is the first, which has the host's own addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortId(u8);

impl PortId {
    pub const FIRST: Self = Self(0);
    pub const COUNT: usize = Topology::MOST_DEVICES as usize * Topology::MOST_PORTS as usize;

    /// A device's ports are numbered from 1.
    pub fn new(device: DeviceIndex, number: u8) -> Option<Self> {
        (device.0 < Topology::MOST_DEVICES && (1..=Topology::MOST_PORTS).contains(&number))
            .then(|| Self(device.0 * Topology::MOST_PORTS + number - 1))
    }

    #[inline]
    pub fn device(self) -> DeviceIndex {
        DeviceIndex(self.0 / Topology::MOST_PORTS)
    }

    #[inline]
    pub fn number(self) -> u8 {
        self.0 % Topology::MOST_PORTS + 1
    }

    /// It is less than [`Self::COUNT`].
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }

    #[inline]
    pub fn from_index(index: u8) -> Self {
        Self(index % Self::COUNT as u8)
    }
}

/// Counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SubnetId(pub u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkLayer {
    #[default]
    InfiniBand,
    Ethernet,
    /// Ethernet too, where connections are byte streams.
    Iwarp,
}

/// A subnet's manager. Each takeover begins a new term, even at the same LID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manager {
    pub lid: Lid,
    pub term: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    pub guid: Guid,
    pub layer: LinkLayer,
    pub subnet: SubnetId,
    /// Nobody has taken it down.
    pub is_enabled: bool,
    pub has_carrier: bool,
    pub is_removed: bool,
    /// The first of the `1 << lmc` that it answers to. On Ethernet it is zero, and so is the manager's.
    pub lid: Lid,
    pub lmc: u8,
    pub manager: Manager,
    /// The entries in use, which come first in the table.
    pub pkeys: Vec<PKey>,
    /// The GUID's, then the IP addresses. An address that has gone leaves an empty entry.
    pub gids: Vec<Gid>,
    pub mtu: Mtu,
    /// It reaches other hosts.
    pub is_on_network: bool,
}

impl Port {
    pub const PKEY_TABLE_LEN: usize = 32;

    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_enabled && self.has_carrier && !self.is_removed
    }

    #[inline]
    pub fn is_ethernet(&self) -> bool {
        self.layer != LinkLayer::InfiniBand
    }

    #[inline]
    pub fn is_iwarp(&self) -> bool {
        self.layer == LinkLayer::Iwarp
    }

    /// Which of its LIDs `lid` is.
    #[inline]
    pub fn path_bits_of(&self, lid: Lid) -> Option<u8> {
        (lid.0 >> self.lmc == self.lid.0 >> self.lmc).then(|| (lid.0 - self.lid.0) as u8)
    }

    /// Bits that the LMC does not cover are ignored, as by an adapter.
    #[inline]
    pub fn lid_with(&self, path_bits: u8) -> Lid {
        Lid(self.lid.0 | (u16::from(path_bits) % (1 << self.lmc)))
    }

    /// An empty entry has the invalid key, 0.
    #[inline]
    pub fn pkey(&self, index: u16) -> PKey {
        self.pkeys.get(usize::from(index)).copied().unwrap_or_default()
    }

    pub fn pkey_index(&self, pkey: PKey) -> Option<u16> {
        self.pkeys.iter().position(|own| *own == pkey).map(|index| index as u16)
    }

    /// The first key that `suits`. A limited one comes only after every full one.
    pub fn pick_pkey(&self, suits: impl Fn(PKey) -> bool) -> Option<PKey> {
        self.pkeys.iter().copied().filter(|pkey| suits(*pkey)).min_by_key(|pkey| !pkey.is_full())
    }

    /// The key under which it hears a packet that carries `theirs`.
    pub fn pkey_for(&self, theirs: PKey) -> Option<PKey> {
        self.pick_pkey(|own| own.admits(theirs))
    }

    #[inline]
    pub fn gid(&self, index: u8) -> Option<Gid> {
        self.gids.get(usize::from(index)).copied().filter(|gid| !gid.is_empty())
    }

    /// The entries in use, with their indices.
    pub fn gid_entries(&self) -> impl Iterator<Item = (u8, Gid)> {
        (0..=u8::MAX).zip(self.gids.iter().copied()).filter(|(_, gid)| !gid.is_empty())
    }

    /// The length of the GID table, counting its empty entries.
    pub fn gid_table_len(&self) -> usize {
        self.gids.len().next_multiple_of(16)
    }

    #[inline]
    pub fn has_gid(&self, gid: Gid) -> bool {
        !gid.is_empty() && self.gids.contains(&gid)
    }

    /// The entry that `gid` is, or that stands in for it.
    pub fn gid_index(&self, gid: Gid) -> Option<u8> {
        let exact = self.gid_entries().find(|(_, own)| *own == gid);
        exact.or_else(|| self.stand_in_for_loopback(gid)).map(|(index, _)| index)
    }

    /// A port that is itself on a loopback address reaches the others through the network.
    fn stand_in_for_loopback(&self, gid: Gid) -> Option<(u8, Gid)> {
        let is_loopback = |own: Gid| own.to_ip().is_loopback();
        if self.id != PortId::FIRST || !is_loopback(gid) {
            return None;
        }
        let mut of_family = self.gid_entries().filter(|(_, own)| own.is_ipv4() == gid.is_ipv4());
        if self.is_on_network {
            of_family.next().filter(|_| !self.gids.iter().copied().any(is_loopback))
        } else {
            of_family.find(|(_, own)| is_loopback(*own))
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.gid_entries().skip(1).map(|(_, gid)| gid.to_ip())
    }

    /// The address that packets to `destination` leave from.
    pub fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        self.addresses().find(|own| own.is_ipv4() == destination.is_ipv4())
    }

    /// Each InfiniBand subnet has a prefix of its own, by which programs tell them apart.
    pub(super) fn first_gid(&self) -> Gid {
        let mut gid = Gid::link_local(self.guid);
        gid.0[7] = if self.is_ethernet() { 0 } else { self.subnet.0 - 1 };
        gid
    }
}
