//! The changes that an administrator and the host can make to a layout.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::topology::require;
use super::{DeviceIndex, Impossible, Layout, Manager, PKey, Port, PortId, SubnetId};
use crate::{Gid, Lid, Mtu};

const UNICAST_LIDS: RangeInclusive<u16> = 1..=0xbfff;
/// A GID index is one byte.
const MOST_GIDS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Edit {
    Enable(PortId),
    Disable(PortId),
    Lid(PortId, Lid),
    PKeys(PortId, Vec<PKey>),
    /// A manager at this LID takes over the port's subnet.
    Manager(PortId, Lid),
    Subnet(PortId, SubnetId),
    Remove(DeviceIndex),
}

/// What the host gives the first port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosting {
    pub addresses: Vec<IpAddr>,
    pub mtu: Mtu,
    pub has_carrier: bool,
    pub is_on_network: bool,
}

impl Layout {
    /// If this fails, the layout is as it was.
    pub fn apply(&mut self, edit: Edit) -> Result<(), Impossible> {
        match edit {
            Edit::Enable(id) => self.present(id)?.is_enabled = true,
            Edit::Disable(id) => self.present(id)?.is_enabled = false,
            Edit::Lid(id, lid) => {
                let port = Port { lid, ..self.present(id)?.clone() };
                check_lid(&port, lid)?;
                require(lid.0.is_multiple_of(1 << port.lmc), || {
                    format!("with an LMC of {} a port's LID is a multiple of {}", port.lmc, 1 << port.lmc)
                })?;
                self.replace(port)?;
            }
            Edit::PKeys(id, pkeys) => {
                check_pkeys(&pkeys)?;
                let port = self.present(id)?;
                require(!port.is_iwarp(), || "iWARP has no partitions".into())?;
                port.pkeys = pkeys;
            }
            Edit::Manager(id, lid) => {
                let port = self.present(id)?;
                check_lid(port, lid)?;
                let (subnet, manager) =
                    (port.subnet, Manager { lid, term: port.manager.term.wrapping_add(1) });
                self.ports
                    .iter_mut()
                    .filter(|port| port.subnet == subnet)
                    .for_each(|port| port.manager = manager);
            }
            Edit::Subnet(id, subnet) => {
                let mut port = Port { subnet: SubnetId::checked(subnet.0)?, ..self.present(id)?.clone() };
                let neighbour = self.ports.iter().find(|other| other.subnet == subnet);
                port.manager = neighbour.map_or(Manager::first_of(subnet, port.layer), |other| other.manager);
                port.gids[0] = port.first_gid();
                self.replace(port)?;
            }
            Edit::Remove(device) => {
                require(self.device_guid(device).is_some(), || "the fabric has no such device".into())?;
                let ports = self.ports.iter_mut().filter(|port| port.id.device() == device);
                ports.for_each(|port| port.is_removed = true);
            }
        }
        Ok(())
    }

    /// An address keeps its GID index for as long as the host has it.
    pub fn host(&mut self, hosting: &Hosting) {
        let port = &mut self.ports[0];
        (port.mtu, port.has_carrier, port.is_on_network) =
            (hosting.mtu, hosting.has_carrier, hosting.is_on_network);
        let wanted: Vec<Gid> = hosting.addresses.iter().copied().map(Gid::from).collect();
        port.gids[1..].iter_mut().filter(|gid| !wanted.contains(gid)).for_each(|gid| *gid = Gid::default());
        for gid in wanted {
            match port.gids.iter().position(|entry| entry.is_empty()) {
                _ if port.has_gid(gid) => {}
                Some(hole) => port.gids[hole] = gid,
                None => port.gids.extend((port.gids.len() < MOST_GIDS).then_some(gid)),
            }
        }
    }

    fn present(&mut self, id: PortId) -> Result<&mut Port, Impossible> {
        let port = self.ports.iter_mut().find(|port| port.id == id && !port.is_removed);
        port.ok_or_else(|| Impossible("the fabric has no such port".into()))
    }

    fn replace(&mut self, port: Port) -> Result<(), Impossible> {
        let clashes =
            |other: &Port| other.id != port.id && (other.subnet, other.lid) == (port.subnet, port.lid);
        require(port.is_ethernet() || !self.ports().any(clashes), || {
            format!("another port of subnet {} has LID {}", port.subnet.0, port.lid.0)
        })?;
        let place = self.present(port.id)?;
        *place = port;
        Ok(())
    }
}

fn check_lid(port: &Port, lid: Lid) -> Result<(), Impossible> {
    require(!port.is_ethernet(), || "an Ethernet port has no LID and no subnet manager".into())?;
    require(UNICAST_LIDS.contains(&lid.0), || {
        format!("{:#x} is no unicast LID: those are 1 to 0xbfff", lid.0)
    })
}

fn check_pkeys(pkeys: &[PKey]) -> Result<(), Impossible> {
    require((1..=Port::PKEY_TABLE_LEN).contains(&pkeys.len()), || {
        format!("a P_Key table holds 1 to {} keys, not {}", Port::PKEY_TABLE_LEN, pkeys.len())
    })?;
    pkeys.iter().enumerate().try_for_each(|(index, pkey)| {
        require(pkey.is_valid(), || {
            format!("{pkey:?} is no P_Key: its low 15 bits name a partition, from 1")
        })?;
        require(!pkeys[..index].contains(pkey), || format!("the P_Key {pkey:?} is given twice"))
    })
}
