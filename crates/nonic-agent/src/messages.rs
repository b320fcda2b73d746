//! What a process and the agent say to each other. With the layout of shared memory, this is an ABI.
//!
//! [`Hello`] and [`Greeting`] keep their form in every version, so that any two can tell whether
//! they have one in common. Fields may be added at the end of a message under a feature bit.

use std::net::{IpAddr, SocketAddr};

use nonic_os::Errno;
use nonic_proto::cm::{Command, Event, Offer, Phase, PortSpace};
use nonic_proto::transport::Drops;
use nonic_proto::{AckTimeout, Guid, Lid, Mtu, Slot, Transport};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The versions and optional features that one side speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub lowest: u32,
    pub highest: u32,
    pub features: u64,
}

impl Versions {
    pub const OURS: Self = Self { lowest: 1, highest: 1, features: 0 };

    /// What both sides speak, if there is any version in it.
    pub fn overlap(self, other: Self) -> Option<Self> {
        let (lowest, highest) = (self.lowest.max(other.lowest), self.highest.min(other.highest));
        (lowest <= highest).then_some(Self { lowest, highest, features: self.features & other.features })
    }
}

/// A process's first message. It carries the process's shared memory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello(pub Versions);

/// The answer to [`Hello`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    NoCommonVersion(Versions),
    Full {
        processes: u32,
    },
    /// It carries the socket on which notices will come.
    Welcome {
        agreed: Versions,
        process: ProcessId,
        port: PortFacts,
    },
}

/// Names a process on its fabric. It is never zero, and one agent never gives it twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u32);

/// What the agent, as subnet manager, has set up on the port.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortFacts {
    pub guid: Guid,
    pub lid: Lid,
    /// The primary IPv4 address comes first.
    pub addresses: Vec<IpAddr>,
}

/// Names a connection manager ID within its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum EndId {
    /// Made by the process.
    Own(u64),
    /// Made by the agent, for a request that reached a listener.
    Spawned(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Another block of QP numbers. It is not needed if the process could cut a number's rest short.
    TakeSlot {
        is_needed: bool,
    },
    FindSlot(Slot),
    /// Finds a process that has just left too, since its last datagrams may still be unread.
    FindProcess(ProcessId),
    Bind {
        end: EndId,
        binding: Binding,
    },
    Listen {
        end: EndId,
        transport: Transport,
        one_family: bool,
        /// Whether its requests from other hosts begin with an IP header.
        has_ip_header: bool,
    },
    Connect {
        end: EndId,
        path: Path,
        offer: Offer,
    },
    Command {
        end: EndId,
        command: Command,
    },
    Destroy {
        end: EndId,
    },
    /// The reply carries a socket on the RoCE port of this address, which gets the process's packets.
    TakeSocket(IpAddr),
    /// The reply carries a descriptor that keeps all of those sockets open, should the agent be killed.
    TakeKeeper,
    CountDrops,
}

/// Every request gets a `Result<Reply, Refusal>`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Slot(Slot),
    /// It carries the process's shared memory. The slots are in the order that it took them.
    Found {
        process: ProcessId,
        slots: Vec<Slot>,
    },
    Bound {
        port: u16,
    },
    Phase(Phase),
    Drops(Drops),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the fabric has no QP numbers left")]
    NoSlot,
    #[error("no such process is on the fabric")]
    NotFound,
    #[error("that address and port are in use")]
    PortInUse,
    #[error("that port is in use, by or against a wildcard address")]
    PortOverlaps,
    #[error("every port is in use")]
    NoPort,
    #[error("the process has too many connection manager IDs")]
    TooManyEnds,
    #[error("the connection manager ID is in the wrong state for that")]
    WrongState,
    #[error("the fabric's agent has gone")]
    AgentLost,
    #[error(
        "UDP port 4791 of {0} is taken by another fabric: give its programs' --fabric and --net, or let \
         them end, as they must if its agent was killed"
    )]
    NetHeldByFabric(IpAddr),
    #[error(
        "UDP port 4791 of {0} is taken, most likely by Soft-RoCE (the rdma_rxe module) or by another \
         fabric: unload that, or use another network namespace"
    )]
    NetHeldByOther(IpAddr),
    #[error("cannot use UDP port 4791 of {0}: {cause}", cause = Errno::from_raw_os_error(*.1))]
    NetFailed(IpAddr, i32),
    #[error("the fabric has as many processes on the network as it may")]
    NetFull,
}

impl Refusal {
    pub fn errno(self) -> Errno {
        match self {
            Self::NoSlot | Self::TooManyEnds | Self::NetFull => Errno::NOMEM,
            Self::NotFound => Errno::SRCH,
            Self::PortInUse | Self::NetHeldByFabric(_) | Self::NetHeldByOther(_) => Errno::ADDRINUSE,
            Self::NetFailed(_, errno) => Errno::from_raw_os_error(errno),
            // Linux's connection manager tells these two clashes apart in the same way.
            Self::PortOverlaps | Self::NoPort => Errno::ADDRNOTAVAIL,
            Self::WrongState => Errno::INVAL,
            Self::AgentLost => Errno::IO,
        }
    }
}

/// A claim on a port. Port 0 asks for any.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub space: PortSpace,
    pub address: SocketAddr,
    pub reuse: bool,
    /// A wildcard address stands for its own family only.
    pub one_family: bool,
    /// Callers of different destinations can share a port that the agent picks.
    pub destination: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Path {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub traffic_class: u8,
    /// Present if it leads to another host.
    pub wire: Option<WirePath>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WirePath {
    pub mtu: Mtu,
    /// What the active end asks of the passive end's QP.
    pub ack_timeout: AckTimeout,
    pub has_ip_header: bool,
}

impl Path {
    pub fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local, ..self }
    }
}

/// What the agent tells a process unasked.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// A request has reached a listener, and made a new end.
    Requested {
        end: EndId,
        listener: EndId,
        path: Path,
        offer: Offer,
    },
    Changed {
        end: EndId,
        phase: Phase,
        event: Option<Event>,
    },
    /// Something that the user should know, and no event can say.
    Complaint(String),
}

/// What a process tells the agent without waiting, by the socket that notices come on. It may be lost.
#[derive(Debug, Serialize, Deserialize)]
pub enum Hint {
    /// A packet has come for the end's QP. For a passive end that is as good as the RTU.
    DataArrived(EndId),
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("these types always serialise")
}

/// Bytes after the fields that this version knows are ignored.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Errno> {
    postcard::from_bytes(bytes).map_err(|_| Errno::PROTO)
}
