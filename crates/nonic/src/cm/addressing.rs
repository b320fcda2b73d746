//! Binding, listening, and resolving an address and a route.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nonic_agent::messages::{Binding, Reply, Request, WirePath};
use nonic_os::Errno;
use nonic_proto::cm::Ece;
use nonic_proto::{AckTimeout, Gid, Mtu};

use super::end::{Stage, State};
use super::event::{EventKind, News};
use super::id::Id;
use super::qp_setup::WIRE_ACK_TIMEOUT;
use crate::error::{Error, Result, require};
use crate::settings::Link;
use crate::verbs::address::{AddressVector, GlobalRoute};
use crate::verbs::port::Port;

const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdOption {
    TrafficClass(u8),
    ReuseAddress(bool),
    /// An IPv6 wildcard takes no IPv4 requests.
    OneFamily(bool),
    AckTimeout(AckTimeout),
    Ece(Ece),
    /// Its addresses are GIDs, so its requests carry no IP header and have more room.
    AddressedByGid,
}

/// What is known of an ID's two ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// Present once the ID is tied to the device, as it is by any address but a wildcard.
    pub local_gid: Option<Gid>,
    pub remote_gid: Option<Gid>,
    /// Present once the route is resolved.
    pub vector: Option<AddressVector>,
    pub mtu: Mtu,
    pub ack_timeout: AckTimeout,
    pub is_addressed_by_gid: bool,
}

impl Id {
    pub fn set_option(&self, option: IdOption) -> Result<()> {
        let mut state = self.lock()?;
        let (stage, is_connected) = (state.stage, state.transport.is_connected());
        let options = &mut state.options;
        match option {
            IdOption::TrafficClass(class) => options.traffic_class = class,
            IdOption::Ece(ece) => options.ece = ece,
            IdOption::AddressedByGid => options.is_addressed_by_gid |= stage == Stage::Idle,
            IdOption::ReuseAddress(reuse) => {
                require(
                    stage == Stage::Idle || reuse && stage != Stage::Listening,
                    "it is too late to change address reuse",
                )?;
                options.reuse_address = reuse;
            }
            IdOption::OneFamily(only) => {
                require(
                    matches!(stage, Stage::Idle | Stage::Bound),
                    "it is too late to change the address family",
                )?;
                options.one_family = Some(only);
            }
            IdOption::AckTimeout(timeout) => {
                require(is_connected, "a datagram ID has no ACK time-out")?;
                options.ack_timeout = Some(timeout);
            }
        }
        Ok(())
    }

    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        self.bind_locked(&mut *self.lock()?, address, None)
    }

    fn bind_locked(
        &self,
        state: &mut State,
        mut address: SocketAddr,
        destination: Option<SocketAddr>,
    ) -> Result<()> {
        require(state.stage == Stage::Idle, "the ID is already bound")?;
        if !address.ip().is_unspecified() && !self.device.port().has_address(address.ip()) {
            return Err(Error::new(
                Errno::ADDRNOTAVAIL,
                format!("{} is not an address of the device", address.ip()),
            ));
        }
        let binding = Binding {
            space: state.space,
            address,
            reuse: state.options.reuse_address,
            one_family: state.is_one_family(address),
            destination,
        };
        if let Reply::Bound { port } =
            self.end.node.agent.call(&Request::Bind { end: self.end.id, binding })?
        {
            address.set_port(port);
        }
        (state.stage, state.local) = (Stage::Bound, Some(address));
        Ok(())
    }

    pub fn listen(&self) -> Result<()> {
        let mut state = self.lock()?;
        if state.stage == Stage::Idle {
            self.bind_locked(&mut state, (Ipv4Addr::UNSPECIFIED, 0).into(), None)?;
        }
        require(state.stage == Stage::Bound, "only an ID that is just bound can listen")?;
        let one_family = state.local.is_some_and(|address| state.is_one_family(address));
        self.end.node.agent.call(&Request::Listen {
            end: self.end.id,
            transport: state.transport,
            one_family,
            has_ip_header: !state.options.is_addressed_by_gid,
        })?;
        state.stage = Stage::Listening;
        Ok(())
    }

    /// The outcome is an event. A wildcard destination means this host.
    pub fn resolve_address(&self, source: Option<SocketAddr>, mut destination: SocketAddr) -> Result<()> {
        let mut state = self.lock()?;
        let (wildcard, loopback): (IpAddr, IpAddr) = match destination {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()),
        };
        let source = state.local.or(source).unwrap_or((wildcard, 0).into());
        require(
            source.is_ipv4() == destination.is_ipv4(),
            "the source and destination are of different families",
        )?;
        if state.stage == Stage::Idle {
            self.bind_locked(&mut state, source, Some(destination))?;
        }
        require(state.stage == Stage::Bound, "the ID is listening, or already has a destination")?;
        if destination.ip().is_unspecified() {
            destination.set_ip(if source.ip().is_unspecified() { loopback } else { source.ip() });
        }
        let kind = if self.device.port().has_address(destination.ip()) {
            // A host reaches each of its own addresses from that same address.
            if let Some(local) = state.local.as_mut().filter(|local| local.ip().is_unspecified()) {
                let is_by_loopback =
                    destination.ip().is_loopback() && self.device.port().has_address(loopback);
                local.set_ip(if is_by_loopback { loopback } else { destination.ip() });
            }
            (state.stage, state.remote) = (Stage::AddressResolved, Some(destination));
            EventKind::AddressResolved
        } else if self.end.node.wire.is_none() {
            EventKind::AddressError(Errno::HOSTUNREACH)
        } else {
            let resolved = self.resolve_other_host(&mut state, destination).inspect_err(nonic_os::complain);
            resolved
                .map_or_else(|error| EventKind::AddressError(error.errno()), |()| EventKind::AddressResolved)
        };
        state.tell(&self.end, News::Plain(kind));
        Ok(())
    }

    fn resolve_other_host(&self, state: &mut State, destination: SocketAddr) -> Result<()> {
        let (port, peer) = (self.device.port(), destination.ip());
        let unreachable = |why| Error::new(Errno::NETUNREACH, format!("cannot reach {peer}: {why}"));
        let source =
            port.source_for(peer).ok_or_else(|| unreachable("--net gives no address of its family"))?;
        let mut local = state.local.unwrap_or((source, 0).into());
        if local.ip().is_unspecified() {
            local.set_ip(source);
        }
        if !port.gids()[1..].contains(&local.ip().into()) {
            return Err(unreachable("the ID is bound to an address that stays on this host"));
        }
        let mtu = self.end.node.path_mtu(local.ip(), destination.ip())?;
        state.wire = Some(WirePath {
            mtu,
            ack_timeout: WIRE_ACK_TIMEOUT,
            has_ip_header: !state.options.is_addressed_by_gid,
        });
        (state.stage, state.local, state.remote) = (Stage::AddressResolved, Some(local), Some(destination));
        Ok(())
    }

    /// The outcome is an event.
    pub fn resolve_route(&self) -> Result<()> {
        let mut state = self.lock()?;
        require(
            state.stage == Stage::AddressResolved,
            "the ID has no address to find a route to, or has a route",
        )?;
        state.stage = Stage::RouteResolved;
        state.tell(&self.end, News::Plain(EventKind::RouteResolved));
        Ok(())
    }

    pub fn route(&self) -> Result<Route> {
        let (state, port) = (self.lock()?, self.device.port());
        let gid = |address: Option<SocketAddr>| {
            address
                .filter(|address| !address.ip().is_unspecified())
                .map(|address| state.gid_of(port, address))
        };
        let has_route = matches!(state.stage, Stage::RouteResolved | Stage::Requested | Stage::Engaged);
        Ok(Route {
            local: state.local,
            remote: state.remote,
            local_gid: gid(state.local),
            remote_gid: gid(state.remote),
            vector: has_route.then(|| state.vector(port)),
            mtu: state.mtu(port),
            ack_timeout: state.ack_timeout(),
            is_addressed_by_gid: state.options.is_addressed_by_gid,
        })
    }
}

impl State {
    fn is_one_family(&self, address: SocketAddr) -> bool {
        self.options.one_family.unwrap_or(address.is_ipv4())
    }

    /// On InfiniBand, as with IPoIB, every IP address of a port stands for its first GID.
    fn gid_of(&self, port: &Port, address: SocketAddr) -> Gid {
        if port.link() == Link::Roce || self.options.is_addressed_by_gid {
            address.ip().into()
        } else {
            port.gids()[0]
        }
    }

    pub(super) fn vector(&self, port: &Port) -> AddressVector {
        let global = self.path().filter(|_| port.link() == Link::Roce).map(|path| GlobalRoute {
            destination: path.remote.ip().into(),
            source_index: port.gid_index(path.local.ip().into()).unwrap_or_default(),
            flow_label: 0,
            hop_limit: HOP_LIMIT,
            traffic_class: path.traffic_class,
        });
        AddressVector { port: Port::NUMBER, lid: port.lid(), global, ..AddressVector::default() }
    }
}
