//! Where a fabric's agent is found.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use nonic_proto::{Gid, Guid};

/// Names one fabric of this user, in this network namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FabricId(String);

impl FabricId {
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// The fabric of the same name that reaches other hosts from `addresses`. Its processes must
    /// agree on what is local, yet an interface's later addresses come and go.
    pub fn at(self, addresses: &[IpAddr]) -> Self {
        // A socket's name has no room for all 128 bits.
        let bits = addresses.first().map_or(0, |first| u128::from_be_bytes(Gid::from(*first).0));
        let more = if addresses.len() > 1 { "+" } else { "" };
        Self(format!("{}@{:x}{more}", self.0, ((bits >> 64) as u64).rotate_left(29) ^ bits as u64))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The adapter's GUID. It is worked out, so that listing devices needs no agent.
    pub fn guid(&self) -> Guid {
        const LOCALLY_ADMINISTERED: u64 = 0x02 << 56;
        let mut hasher = DefaultHasher::new();
        (&self.0, rustix::system::uname().nodename()).hash(&mut hasher);
        Guid(LOCALLY_ADMINISTERED | hasher.finish() >> 8)
    }

    /// The abstract address that its agent listens on.
    pub fn socket_name(&self) -> String {
        format!("nonic/{}/{}", rustix::process::geteuid().as_raw(), self.0)
    }
}
