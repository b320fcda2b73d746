//! RDMA without the NIC: an RDMA device in user space.

mod cm;
mod dispatch;
mod error;
mod fabric;
mod host;
mod limits;
mod link;
mod node;
pub mod settings;
mod verbs;
mod wire;

/// The device as nonic's own C library and command use it. It is not a stable interface.
#[doc(hidden)]
pub mod raw {
    pub use nonic_agent::{Agent, FabricId};
    pub use nonic_os::Errno;
    pub use nonic_proto::subnet::{
        AddressVector, DeviceIndex, Edit, GlobalRoute, Layout, LinkLayer, NodeRecord, PKey, PathNeeds, Port,
        PortId, SubnetId, SubnetNotice, Topology,
    };
    pub use nonic_proto::transport::{Discard, Drops};
    pub use nonic_proto::{
        AckTimeout, Gid, Guid, Lid, LocalKey, Mtu, Psn, QKey, Qpn, RemoteKey, RetryCount, RnrRetry, RnrTimer,
        Srqn, Transport,
    };

    pub use crate::error::{Error, Result};
    pub use crate::node::{Device, HasListeners, Subscription};
    pub use crate::verbs::api::*;

    pub mod cm {
        pub use crate::cm::api::*;
    }

    pub mod dispatch {
        pub use crate::dispatch::api::*;
    }

    pub mod fabric {
        pub use crate::fabric::*;
    }

    pub mod limits {
        pub use crate::limits::*;
    }
}
