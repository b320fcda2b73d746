//! What the routing headers of a packet between two ports of this host would say.

use serde::{Deserialize, Serialize};

use super::{AddressVector, GlobalRoute, LinkLayer, Port};
use crate::{Gid, Lid};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heading {
    pub layer: LinkLayer,
    pub source_lid: Lid,
    pub destination_lid: Lid,
    pub service_level: u8,
    /// With the source's GID.
    pub global: Option<(Gid, GlobalRoute)>,
}

impl Heading {
    /// `arrival` is the LID for a vector that has only a GID.
    pub fn new(from: &Port, vector: &AddressVector, arrival: Lid) -> Self {
        Self {
            layer: from.layer,
            source_lid: from.lid_with(vector.source_path_bits),
            destination_lid: if vector.lid == Lid(0) { arrival } else { vector.lid },
            service_level: vector.service_level,
            global: vector.global.map(|route| (from.gid(route.source_index).unwrap_or_default(), route)),
        }
    }

    pub fn reversed(self) -> Self {
        let back = |(source, route): (Gid, GlobalRoute)| {
            (route.destination, GlobalRoute { destination: source, ..route })
        };
        Self {
            source_lid: self.destination_lid,
            destination_lid: self.source_lid,
            global: self.global.map(back),
            ..self
        }
    }
}
