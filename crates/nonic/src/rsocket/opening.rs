//! Making a socket, and giving it its two addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::RawFd;
use std::sync::Arc;

use nonic_os::Errno;
use nonic_proto::Transport;
use nonic_proto::cm::PortSpace;

use super::Result;
use super::call::{Call, Step};
use super::descriptors::Number;
use super::options::Options;
use super::socket::{Ready, Role, Socket, State};
use super::stack::Stack;
use super::stream::{Handshake, Listener, errno_of};
use crate::cm::api::{Id, IdOption, Route};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Ipv4,
    Ipv6,
    /// `AF_IB`, whose addresses are held as IPv6 ones.
    Gid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Stream,
    Datagram,
}

impl Family {
    pub(super) fn wildcard(self) -> SocketAddr {
        SocketAddr::new(
            if self == Self::Ipv4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() },
            0,
        )
    }

    /// The address as the device has it, where an IPv4 peer of an IPv6 socket is not mapped.
    pub(super) fn admit(self, mut address: SocketAddr) -> Result<SocketAddr> {
        match self {
            Self::Ipv6 => address.set_ip(address.ip().to_canonical()),
            _ if address.is_ipv4() != (self == Self::Ipv4) => return Err(Errno::AFNOSUPPORT),
            _ => {}
        }
        Ok(address)
    }

    /// The address as the program is to see it.
    pub(super) fn present(self, address: SocketAddr) -> SocketAddr {
        match address.ip() {
            IpAddr::V4(ip) if self != Self::Ipv4 => (ip.to_ipv6_mapped(), address.port()).into(),
            _ => address,
        }
    }
}

impl Stack {
    /// `flags` are those of `F_SETFL` and `F_SETFD`.
    pub fn open(&'static self, family: Family, kind: Kind, flags: [i32; 2]) -> Result<RawFd> {
        let (is_datagram, is_by_gid) = (kind == Kind::Datagram, family == Family::Gid);
        if is_datagram && is_by_gid || self.is_iwarp() && (is_datagram || is_by_gid) {
            return Err(Errno::OPNOTSUPP);
        }
        let [status_flags, descriptor_flags] = flags;
        let options = Options { status_flags, descriptor_flags, ..self.defaults };
        Ok(Number::take()?.give_to(Socket::new(self, family, kind, options)))
    }
}

impl Socket {
    pub fn bind(self: &Arc<Self>, address: SocketAddr) -> Result<()> {
        let address = self.family.admit(address)?;
        self.change(|state| {
            match &mut state.role {
                Role::Unconnected(id @ None) => *id = Some(self.new_id(&state.options, Some(address))?),
                Role::Datagrams(datagrams) => datagrams.bind(self, &state.options, address)?,
                _ => return Err(Errno::INVAL),
            }
            state.bound = Some(address);
            Ok(())
        })
    }

    pub fn listen(self: &Arc<Self>, backlog: usize) -> Result<()> {
        self.change(|state| match &mut state.role {
            Role::Unconnected(held) => {
                let wanted = state.bound.unwrap_or(self.family.wildcard());
                let id = held.take().map_or_else(|| self.new_id(&state.options, Some(wanted)), Ok)?;
                if let Err(error) = id.listen() {
                    *held = Some(id);
                    return Err(clash_or(error.errno()));
                }
                (state.role, state.error) = (Role::Listening(Listener::new(id, backlog)), None);
                self.stack.set_alarm(self, state, Some(Listener::first_answer()));
                Ok(())
            }
            Role::Listening(listener) => {
                listener.set_backlog(backlog);
                Ok(())
            }
            Role::Datagrams(_) => Err(Errno::OPNOTSUPP),
            Role::Opening(_) | Role::Connected(_) => Err(Errno::INVAL),
        })
    }

    fn begin_connecting(self: &Arc<Self>, state: &mut State, address: SocketAddr) -> Result<()> {
        let held = match &mut state.role {
            Role::Unconnected(held) => held,
            Role::Datagrams(datagrams) => return datagrams.connect(self, &state.options, address),
            Role::Opening(_) => return Err(Errno::ALREADY),
            Role::Listening(_) | Role::Connected(_) => return Err(Errno::ISCONN),
        };
        state.error.take().map_or(Ok(()), Err)?;
        let id = held.take().map_or_else(|| self.new_id(&state.options, state.bound), Ok)?;
        id.set_option(IdOption::TrafficClass(state.options.traffic_class))?;
        id.resolve_address(None, address)?;
        state.role = Role::Opening(Handshake::active(id));
        Ok(())
    }

    fn new_id(&self, options: &Options, address: Option<SocketAddr>) -> Result<Id> {
        let Stack { device, connections, .. } = self.stack;
        let id = Id::new(device, PortSpace::Tcp, Transport::Rc, connections, self.cookie)?;
        id.set_option(IdOption::ReuseAddress(options.reuse_address))?;
        match self.family {
            Family::Ipv4 => {}
            Family::Ipv6 => id.set_option(IdOption::OneFamily(
                options.only_ipv6 || address.is_some_and(|own| own.is_ipv4()),
            ))?,
            Family::Gid => id.set_option(IdOption::AddressedByGid)?,
        }
        if let Some(address) = address {
            let is_own = address.ip().is_unspecified()
                || device.layout()?.port_with_gid(address.ip().into()).is_some();
            id.bind(address).map_err(|error| if is_own { clash_or(error.errno()) } else { error.errno() })?;
        }
        Ok(id)
    }

    /// A datagram socket takes from anyone again.
    pub fn forget_peer(self: &Arc<Self>) -> Result<()> {
        self.change(|state| match &mut state.role {
            Role::Datagrams(datagrams) => {
                datagrams.forget_peer();
                Ok(())
            }
            _ => Err(Errno::AFNOSUPPORT),
        })
    }

    /// It does not wait. The peer hears after all that was written.
    pub fn shut_down(self: &Arc<Self>, how: Shutdown) -> Result<()> {
        self.change(|state| match &mut state.role {
            Role::Connected(connection) => {
                connection.shut_down(how);
                Ok(())
            }
            Role::Datagrams(datagrams) => datagrams.shut_down(how),
            Role::Listening(_) if how == Shutdown::Write => Ok(()),
            // This is how programs wake a thread that is accepting or connecting.
            Role::Listening(listener) => {
                listener.close();
                state.role = Role::Unconnected(None);
                Ok(())
            }
            Role::Opening(_) => {
                (state.role, state.error) = (Role::Unconnected(None), Some(Errno::CONNRESET));
                Ok(())
            }
            Role::Unconnected(_) => Err(Errno::NOTCONN),
        })
    }

    pub fn local_address(&self) -> Result<SocketAddr> {
        let state = self.lock_open()?;
        let address = match &state.role {
            Role::Datagrams(datagrams) => datagrams.local_address(),
            role => role.id().and_then(|id| id.route().ok()?.local).or(state.bound),
        };
        Ok(self.family.present(address.unwrap_or(self.family.wildcard())))
    }

    pub fn peer_address(&self) -> Result<SocketAddr> {
        let address = match &self.lock_open()?.role {
            Role::Datagrams(datagrams) => datagrams.peer(),
            Role::Connected(connection) => connection.id.route()?.remote,
            _ => None,
        };
        address.map(|address| self.family.present(address)).ok_or(Errno::NOTCONN)
    }

    pub fn route(&self) -> Result<Option<Route>> {
        Ok(self.lock_open()?.role.id().map(Id::route).transpose()?)
    }

    pub fn is_listening(&self) -> bool {
        matches!(self.lock().role, Role::Listening(_))
    }

    pub fn is_established(&self) -> bool {
        matches!(&self.lock().role, Role::Connected(connection) if !connection.flow.is_cut())
    }

    /// A connection's error stays, so that no later read takes the stream for whole.
    pub fn take_error(self: &Arc<Self>) -> Result<Option<Errno>> {
        let mut state = self.lock_open()?;
        self.advance(&mut state);
        self.follow_up(&mut state);
        Ok(match &state.role {
            Role::Connected(connection) => connection.flow.failure().map(errno_of),
            _ => state.error.take(),
        })
    }
}

/// The connection manager has an errno of its own for a clash with a wildcard.
fn clash_or(errno: Errno) -> Errno {
    if errno == Errno::ADDRNOTAVAIL { Errno::ADDRINUSE } else { errno }
}

impl Call {
    /// The handshake goes on if the call stops waiting.
    pub fn connect(&mut self, address: SocketAddr) -> Result<Step<()>> {
        let (is_first, socket) = (self.is_first_attempt(), self.socket()?);
        if is_first {
            let address = socket.family.admit(address)?;
            let is_blocking = socket.change(|state| {
                socket.begin_connecting(state, address).map(|()| state.options.is_blocking())
            })?;
            if socket.kind == Kind::Stream && !is_blocking {
                return Err(Errno::INPROGRESS);
            }
        }
        let outcome = self.attempt(&socket, Ready::ROOM, |state, _| match state.role {
            Role::Opening(_) => Ok(None),
            Role::Connected(_) | Role::Datagrams(_) => Ok(Some(())),
            _ => Err(state.error.take().unwrap_or(Errno::CONNABORTED)),
        });
        outcome.map_err(|errno| if errno == Errno::AGAIN { Errno::INPROGRESS } else { errno })
    }

    /// Gives the new socket's number and its peer.
    pub fn accept(&mut self) -> Result<Step<(RawFd, SocketAddr, Family)>> {
        let socket = self.socket()?;
        let step = self.attempt(&socket, Ready::IN, |state, _| match &mut state.role {
            Role::Listening(listener) => listener.accept(&socket, &state.options),
            Role::Datagrams(_) => Err(Errno::OPNOTSUPP),
            _ => Err(Errno::INVAL),
        });
        step?.and_then(|(number, accepted)| {
            let peer = accepted.peer_address().unwrap_or(socket.family.wildcard());
            Ok((number.give_to(accepted), peer, socket.family))
        })
    }
}
