//! How a remote port is addressed.

use std::sync::Arc;

use nonic_proto::{Gid, Lid};

use super::context::Pd;
use crate::error::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    pub port: u8,
    pub lid: Lid,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub global: Option<GlobalRoute>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    pub destination: Gid,
    pub source_index: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
}

/// A checked vector, for datagrams.
pub struct AddressHandle {
    pd: Arc<Pd>,
    id: u32,
    vector: AddressVector,
}

impl AddressHandle {
    pub fn new(pd: &Arc<Pd>, vector: AddressVector) -> Result<Self> {
        pd.node().port.check(&vector)?;
        pd.node().route(&vector)?;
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
