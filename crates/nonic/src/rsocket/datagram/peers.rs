//! The way to each peer of a datagram socket.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_proto::cm::PortSpace;
use nonic_proto::rsocket::Acquaintance;
use nonic_proto::subnet::AddressVector;
use nonic_proto::{Mtu, Transport};

use super::outlet::Outlet;
use crate::cm::api::{Id, IdOption};
use crate::rsocket::Result;
use crate::rsocket::options::Options;
use crate::rsocket::socket::Socket;

/// Past this many, they all have to introduce themselves again.
const MOST_PEERS: usize = 1 << 16;
/// The subnet may have changed since.
const WAY_LASTS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Peers {
    pub outlets: Vec<Outlet>,
    by_address: HashMap<(IpAddr, u16), Peer>,
}

pub struct Peer {
    pub way: Way,
    pub acquaintance: Acquaintance,
}

#[derive(Clone, Copy)]
pub struct Way {
    pub outlet: usize,
    /// This socket's address, as the peer is to know it.
    pub source: SocketAddr,
    pub vector: AddressVector,
    pub mtu: Mtu,
    found: Instant,
}

impl Peers {
    pub fn known(&self, address: SocketAddr) -> Option<&Peer> {
        self.by_address.get(&key(address))
    }

    pub fn known_mut(&mut self, address: SocketAddr) -> Option<&mut Peer> {
        self.by_address.get_mut(&key(address))
    }

    /// Finds a way from `own` to `address`, unless it has a fresh one.
    pub fn reach(
        &mut self,
        socket: &Socket,
        options: &Options,
        [own, address]: [SocketAddr; 2],
        now: Instant,
    ) -> Result<(&mut Peer, &mut Outlet)> {
        let known = self.known(address).map(|peer| (peer.way.found, peer.acquaintance));
        if known.is_none_or(|(found, _)| now >= found + WAY_LASTS) {
            let way = self.find_way(socket, options, [own, address], now)?;
            if self.by_address.len() == MOST_PEERS {
                self.by_address.clear();
            }
            self.by_address
                .insert(key(address), Peer { way, acquaintance: known.unzip().1.unwrap_or_default() });
        }
        let peer = self.by_address.get_mut(&key(address)).ok_or(Errno::NETUNREACH)?;
        let outlet = &mut self.outlets[peer.way.outlet];
        Ok((peer, outlet))
    }

    fn find_way(
        &mut self,
        socket: &Socket,
        options: &Options,
        [own, address]: [SocketAddr; 2],
        now: Instant,
    ) -> Result<Way> {
        if address.ip().is_multicast() {
            return Err(Errno::OPNOTSUPP);
        }
        let id = Id::new(
            &socket.stack.device,
            PortSpace::Udp,
            Transport::Ud,
            &socket.stack.connections,
            socket.cookie,
        )?;
        // Both steps are over when they return, so their events are not needed.
        id.hold_events()?;
        id.set_option(IdOption::TrafficClass(options.traffic_class))?;
        let source = Some(own.ip().to_canonical()).filter(|ip| !ip.is_unspecified());
        id.resolve_address(source.map(|ip| (ip, 0).into()), address)?;
        _ = id.resolve_route();
        let route = id.route()?;
        let ((vector, passage), local) =
            route.vector.zip(route.passage).zip(route.local).ok_or(Errno::NETUNREACH)?;
        let outlet =
            self.outlets.iter().position(|outlet| outlet.serves(passage)).unwrap_or(self.outlets.len());
        if outlet == self.outlets.len() {
            self.outlets.push(Outlet::new(socket, &id, passage, options.sizes)?);
        }
        Ok(Way { outlet, source: (local.ip(), own.port()).into(), vector, mtu: route.mtu, found: now })
    }
}

/// A header between QPs has no room for an IPv6 address's scope.
pub fn key(address: SocketAddr) -> (IpAddr, u16) {
    (address.ip(), address.port())
}
