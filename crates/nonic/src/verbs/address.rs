//! How a remote port is addressed.

use std::sync::Arc;

use nonic_proto::fault::Call;
use nonic_proto::subnet::Port;
pub use nonic_proto::subnet::{AddressVector, GlobalRoute};

use super::context::Pd;
use super::users::{User, is_at};
use crate::error::{Error, Result, require};
use crate::explain::words;

/// Refuses a vector that no packet could be built from.
pub(crate) fn check(port: &Port, vector: &AddressVector) -> Result<()> {
    let Some(route) = &vector.global else {
        return require(
            !port.is_ethernet(),
            "ah_attr.is_global is 0, and an address on an Ethernet port needs a GID",
        );
    };
    let fault = match port.gid(route.source_index) {
        None => "names an empty entry".into(),
        Some(source)
            if port.is_ethernet()
                && source.is_ipv4() != route.destination.is_ipv4()
                && vector.group().is_none() =>
        {
            format!(
                "is {} and the dgid is {}, of which only one is IPv4",
                source.to_ip(),
                route.destination.to_ip()
            )
        }
        Some(_) => return Ok(()),
    };
    let entries = port.gid_entries().map(|(index, gid)| format!("{index} ({})", gid.to_ip()));
    let entries = words::some_of(entries, port.gid_entries().count());
    Err(Error::invalid(format!("sgid_index {} {fault}: the port has {entries}", route.source_index)))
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
        pd.node().check_not_iwarp("address handles")?;
        pd.node().tap.check(Call::CreateAh)?;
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

impl User for AddressHandle {
    fn uses(&self, address: usize) -> bool {
        is_at([&self.pd], address)
    }
}
