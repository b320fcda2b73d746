//! The shape that a fabric is started with.

use serde::{Deserialize, Serialize};

use super::{LinkLayer, SubnetId};

/// Why a fabric cannot be laid out or changed as asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Impossible(pub String);

pub(super) fn require(holds: bool, cause: impl FnOnce() -> String) -> Result<(), Impossible> {
    if holds { Ok(()) } else { Err(Impossible(cause())) }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub devices: u8,
    /// On each device.
    pub ports: u8,
    pub lmc: u8,
    /// One for each port, device by device.
    pub subnets: Vec<SubnetId>,
}

impl Topology {
    pub const MOST_DEVICES: u8 = 16;
    pub const MOST_PORTS: u8 = 8;
    pub const MOST_LMC: u8 = 7;
    pub const MOST_SUBNETS: u8 = 128;
}

/// What a program asks of the topology. It takes whatever the fabric has for the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wish {
    pub devices: Option<u8>,
    pub ports: Option<u8>,
    pub lmc: Option<u8>,
    /// A count of subnets, to which the ports are dealt in turn, or the subnet of each port.
    pub subnets: Option<Vec<u8>>,
}

impl Wish {
    /// The topology of a fabric that this program starts.
    pub fn topology(&self, layer: LinkLayer) -> Result<Topology, Impossible> {
        self.check_possible(layer)?;
        let (devices, ports) = (self.devices.unwrap_or(1), self.ports.unwrap_or(1));
        Ok(Topology {
            devices,
            ports,
            lmc: self.lmc.unwrap_or(0),
            subnets: self.subnets_of(devices * ports)?,
        })
    }

    /// Refuses what no fabric could meet, whatever it had for the rest.
    pub fn check_possible(&self, layer: LinkLayer) -> Result<(), Impossible> {
        let (devices, ports) = (self.devices.unwrap_or(1), self.ports.unwrap_or(1));
        check_range("devices", devices, 1, Topology::MOST_DEVICES)?;
        check_range("ports on a device", ports, 1, Topology::MOST_PORTS)?;
        check_range("LMC bits", self.lmc.unwrap_or(0), 0, Topology::MOST_LMC)?;
        require(self.lmc.unwrap_or(0) == 0 || layer == LinkLayer::InfiniBand, || {
            "an Ethernet port has no LIDs, and so no LMC: use --link ib".into()
        })?;
        match self.subnets.as_deref() {
            _ if self.devices.and(self.ports).is_some() => self.subnets_of(devices * ports).map(drop),
            Some([count]) => check_range("subnets", *count, 1, Topology::MOST_SUBNETS),
            each => each.into_iter().flatten().try_for_each(|number| SubnetId::checked(*number).map(drop)),
        }
    }

    /// Refuses a fabric that is not as wished.
    pub fn check_met_by(&self, running: &Topology) -> Result<(), Impossible> {
        let conflict = |flag: &str, has: String| {
            format!("the fabric is running with --{flag} {has}: ask for that, or choose another --fabric")
        };
        for (flag, wished, has) in [
            ("devices", self.devices, running.devices),
            ("ports", self.ports, running.ports),
            ("lmc", self.lmc, running.lmc),
        ] {
            require(wished.is_none_or(|wished| wished == has), || conflict(flag, has.to_string()))?;
        }
        let subnets = self.subnets_of(running.devices * running.ports);
        require(self.subnets.is_none() || subnets.as_ref() == Ok(&running.subnets), || {
            let numbers: Vec<_> = running.subnets.iter().map(|subnet| subnet.0.to_string()).collect();
            conflict("subnets", numbers.join(","))
        })
    }

    fn subnets_of(&self, ports: u8) -> Result<Vec<SubnetId>, Impossible> {
        match *self.subnets.as_deref().unwrap_or(&[1]) {
            [count] => {
                require((1..=ports).contains(&count), || {
                    format!("{count} subnets cannot be made of {ports} port(s): add --devices or --ports")
                })?;
                Ok((0..ports).map(|nth| SubnetId(nth % count + 1)).collect())
            }
            ref each => {
                require(each.len() == ports.into(), || {
                    format!(
                        "--subnets names {} subnets, one for each port, and there are {ports} port(s)",
                        each.len()
                    )
                })?;
                each.iter().map(|number| SubnetId::checked(*number)).collect()
            }
        }
    }
}

impl SubnetId {
    pub(super) fn checked(number: u8) -> Result<Self, Impossible> {
        require((1..=Topology::MOST_SUBNETS).contains(&number), || {
            format!("there is no subnet {number}: they are numbered from 1 to {}", Topology::MOST_SUBNETS)
        })
        .map(|()| Self(number))
    }
}

fn check_range(what: &str, value: u8, least: u8, most: u8) -> Result<(), Impossible> {
    require((least..=most).contains(&value), || format!("there can be {least} to {most} {what}, not {value}"))
}
