//! How a remote port is addressed.

use std::sync::Arc;

use nonic_proto::subnet::Port;
pub use nonic_proto::subnet::{AddressVector, GlobalRoute};

use super::context::Pd;
use crate::error::{Error, Result, require};

/// Refuses a vector that no packet could be built from.
pub(crate) fn check(port: &Port, vector: &AddressVector) -> Result<()> {
    let Some(route) = &vector.global else {
        return require(!port.is_ethernet(), "an address on an Ethernet port needs a GID");
    };
    let source = port
        .gid(route.source_index)
        .ok_or_else(|| Error::invalid("the source GID index names an empty entry"))?;
    let is_mixed = port.is_ethernet() && source.is_ipv4() != route.destination.is_ipv4();
    require(
        !is_mixed || vector.group().is_some(),
        "one of the source and destination GIDs is IPv4 and the other is not",
    )
}

/// A checked vector, for datagrams.
pub struct AddressHandle {
    pd: Arc<Pd>,
    id: u32,
    vector: AddressVector,
}

impl AddressHandle {
    pub fn new(pd: &Arc<Pd>, vector: AddressVector) -> Result<Self> {
        let port = pd.context().device().port(vector.port)?;
        check(&port, &vector)?;
        pd.node().route(&port, &vector)?;
        Ok(Self { id: pd.node().take_id(|node| &node.address_handles)?, pd: pd.clone(), vector })
    }

    pub fn vector(&self) -> AddressVector {
        self.vector
    }
}

impl Drop for AddressHandle {
    fn drop(&mut self) {
        self.pd.node().unless_inherited(|node| node.address_handles.give_back(self.id));
    }
}
