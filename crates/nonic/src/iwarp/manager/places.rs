//! From an ID's addresses to sockets.
//!
//! An address that `--net` has put on the network is a TCP address. Any other stands for an abstract
//! Unix socket of this user's fabric, so a device without `--net` opens no network socket.

use std::net::{IpAddr, SocketAddr};
use std::sync::Weak;

use nonic_agent::FabricId;
use nonic_agent::messages::Path;
use nonic_os::Errno;
use nonic_os::stream::{self, Listener, Name, Stream};
use nonic_proto::Gid;
use nonic_proto::iwarp::Role;
use nonic_proto::subnet::{Layout, Port};

use crate::iwarp::conduit::Conduit;
use crate::iwarp::transcript::Transcript;
use crate::node::Node;

/// Where a listener takes requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub address: SocketAddr,
    /// A wildcard address stands for its own family only.
    pub one_family: bool,
}

impl Site {
    pub fn on_network(self, layout: &Layout) -> impl Iterator<Item = SocketAddr> {
        let (own, port) = (self.address.ip(), self.address.port());
        let takes = move |ip: &IpAddr| {
            *ip == own || own.is_unspecified() && (!self.one_family || ip.is_ipv4() == own.is_ipv4())
        };
        network_addresses(layout).filter(takes).map(move |ip| (ip, port).into())
    }
}

fn network_addresses(layout: &Layout) -> impl Iterator<Item = IpAddr> {
    layout.first_port().addresses().filter(|_| layout.first_port().is_on_network)
}

/// The host's other programs share its TCP ports.
pub fn check_free(layout: &Layout, address: SocketAddr, one_family: bool) -> Result<(), Errno> {
    Site { address, one_family }.on_network(layout).try_for_each(stream::check_free)
}

/// The names of a fabric's Unix sockets.
pub struct Places {
    prefix: Vec<u8>,
    /// For its faults and its capture.
    pub node: Weak<Node>,
}

impl Places {
    pub fn new(fabric: &FabricId) -> Self {
        let user = rustix::process::geteuid().as_raw();
        Self { prefix: format!("nonic/{user}/{:016x}/", fabric.guid().0).into(), node: Weak::new() }
    }

    pub fn is_cut_off_from(&self, peer: SocketAddr) -> bool {
        self.node.upgrade().is_some_and(|node| node.tap.cuts_off(Some(peer.ip())))
    }

    fn conduit(&self, stream: Stream, role: Role, local: SocketAddr, remote: SocketAddr) -> Conduit {
        let transcript = self.node.upgrade().and_then(|node| Transcript::begin(&node, role, local, remote));
        Conduit::new(stream, local, remote, transcript)
    }

    pub fn listen(&self, Site { address, one_family }: Site) -> Result<Listener, Errno> {
        let is_everywhere = address.ip().is_unspecified() && !one_family;
        Listener::unix(&self.listener_name((!is_everywhere).then_some(address.ip()), address.port()))
    }

    /// The port that the ID was given is only a wish if it `may_move`.
    pub fn call(&self, path: &Path, may_move: bool, layout: &Layout) -> Result<Conduit, Errno> {
        let Path { local, remote, traffic_class, .. } = *path;
        if !layout.port(path.passage.from).is_some_and(Port::is_active) || self.is_cut_off_from(remote) {
            return Err(Errno::NETDOWN);
        }
        let is_on_network = |address: SocketAddr| network_addresses(layout).any(|own| own == address.ip());
        if path.wire.is_some() || is_on_network(local) && is_on_network(remote) {
            let stream = match Stream::call_tcp(local, remote, traffic_class) {
                Err(Errno::ADDRINUSE | Errno::ADDRNOTAVAIL) if may_move => {
                    Stream::call_tcp((local.ip(), 0).into(), remote, traffic_class)
                }
                outcome => outcome,
            }?;
            return stream.local_address().map(|local| self.conduit(stream, Role::Initiator, local, remote));
        }
        let wildcard = if remote.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
        let names = [Some(remote.ip()), Some(wildcard), None].map(|ip| self.listener_name(ip, remote.port()));
        // The caller's own name tells the listener both addresses.
        let own =
            [&self.prefix[..], &pack(local), &pack(remote), &nonic_os::random()?.to_ne_bytes()].concat();
        let stream = Stream::call_unix(&own, &names)?;
        if stream.is_same_user() {
            Ok(self.conduit(stream, Role::Initiator, local, remote))
        } else {
            Err(Errno::ACCESS)
        }
    }

    /// None for a caller that has no business there.
    pub fn admit(&self, stream: Stream, name: Name) -> Option<Conduit> {
        let (local, remote) = match name {
            Name::Tcp(remote) => (stream.local_address().ok()?, remote),
            Name::Unix(name) => {
                let rest = name.get(self.prefix.len()..).filter(|_| stream.is_same_user())?;
                let [caller, callee] = *rest.as_chunks().0.first_chunk()?;
                (unpack(callee), unpack(caller))
            }
        };
        Some(self.conduit(stream, Role::Responder, local, remote))
    }

    fn listener_name(&self, ip: Option<IpAddr>, port: u16) -> Vec<u8> {
        [&self.prefix[..], format!("{}/{port}", ip.map_or("*".into(), |ip| ip.to_string())).as_bytes()]
            .concat()
    }
}

fn pack(address: SocketAddr) -> [u8; 18] {
    let (ip, port) = (Gid::from(address.ip()).0, address.port().to_be_bytes());
    std::array::from_fn(|at| if at < ip.len() { ip[at] } else { port[at - ip.len()] })
}

fn unpack([ip @ .., high, low]: [u8; 18]) -> SocketAddr {
    (Gid(ip).to_ip(), u16::from_be_bytes([high, low])).into()
}
