//! Byte streams: TCP between hosts, and abstract Unix sockets on one. Nothing here blocks, is a
//! cancellation point, or goes through the C library, whose socket calls a preload may have replaced.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown, SocketAddrUnix, SocketFlags,
    SocketType, sockopt,
};

use crate::span::Span;
use crate::uninherited::Uninherited;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A host that has gone silent is given up after about 30 s.
const IDLE_BEFORE_PROBES: Duration = Duration::from_secs(10);
const BETWEEN_PROBES: Duration = Duration::from_secs(5);
const PROBES: u32 = 4;

pub struct Listener(Uninherited);

impl Listener {
    pub fn tcp(address: SocketAddr) -> Result<Self, Errno> {
        Self::open(bound_tcp(address, 0)?)
    }

    pub fn unix(name: &[u8]) -> Result<Self, Errno> {
        Self::open(bound_unix(name)?)
    }

    fn open(socket: Uninherited) -> Result<Self, Errno> {
        net::listen(&socket, i32::MAX).map(|()| Self(socket))
    }

    pub fn accept(&self) -> Result<(Stream, Name), Errno> {
        let (socket, from) = Uninherited::open_with(|list| {
            net::acceptfrom_with(&self.0, FLAGS).and_then(|(socket, from)| Ok((list(socket)?, from)))
        })?;
        let from = from.ok_or(Errno::CONNABORTED)?;
        let name = SocketAddr::try_from(from.clone()).map(Name::Tcp).or_else(|_| {
            let from = SocketAddrUnix::try_from(from)?;
            from.abstract_name().map(|name| Name::Unix(name.into())).ok_or(Errno::CONNABORTED)
        });
        Ok((socket.into(), name?))
    }
}

/// What the other end of a stream is bound to.
pub enum Name {
    Tcp(SocketAddr),
    Unix(Vec<u8>),
}

/// A forked child that kept one would hide its parent's death from the peer.
pub struct Stream(Uninherited);

impl Stream {
    /// It is writable once the connection is made or has failed. The first send then says which.
    pub fn call_tcp(from: SocketAddr, to: SocketAddr, traffic_class: u8) -> Result<Self, Errno> {
        let socket = bound_tcp(from, traffic_class)?;
        match net::connect(&socket, &to) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
            Err(errno) => Err(errno),
        }
    }

    /// Calls the first of the names `to` that has a listener.
    pub fn call_unix(from: &[u8], to: &[Vec<u8>]) -> Result<Self, Errno> {
        let socket = bound_unix(from)?;
        let mut outcomes =
            to.iter().map(|name| net::connect(&socket, &SocketAddrUnix::new_abstract_name(name)?));
        outcomes.find(|outcome| *outcome != Err(Errno::CONNREFUSED)).unwrap_or(Err(Errno::CONNREFUSED))?;
        Ok(socket.into())
    }

    /// For a Unix stream.
    pub fn is_same_user(&self) -> bool {
        crate::socket::is_same_user(self.0.as_fd())
    }

    /// For a TCP stream.
    pub fn local_address(&self) -> Result<SocketAddr, Errno> {
        net::getsockname(&self.0)?.try_into()
    }

    /// Returns how many bytes the socket took.
    #[inline]
    pub fn send(&self, pieces: &[Span]) -> Result<usize, Errno> {
        // SAFETY: both types have the layout of an `iovec`, and only the kernel follows the pointers.
        let pieces = unsafe { std::slice::from_raw_parts(pieces.as_ptr().cast::<IoSlice>(), pieces.len()) };
        match pieces {
            [only] => net::send(&self.0, only, SendFlags::NOSIGNAL),
            _ => net::sendmsg(&self.0, pieces, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL),
        }
    }

    /// Gives 0 at the end of the stream.
    #[inline]
    pub fn receive(&self, room: &mut [u8]) -> Result<usize, Errno> {
        net::recv(&self.0, room, RecvFlags::empty()).map(|(length, _)| length)
    }

    /// Whether a receive, and a send, would get anywhere. Unlike trying them, this does not lock the socket.
    pub fn readiness(&self) -> (bool, bool) {
        let found = self.poll(PollFlags::IN | PollFlags::OUT);
        (found.intersects(!PollFlags::OUT), found.intersects(!PollFlags::IN))
    }

    /// Whether the peer will send no more, however much is still unread.
    pub fn has_hung_up(&self) -> bool {
        !self.poll(PollFlags::RDHUP).is_empty()
    }

    fn poll(&self, flags: PollFlags) -> PollFlags {
        let mut polled = [PollFd::new(&self.0, flags)];
        _ = rustix::event::poll(&mut polled, Some(&Timespec::default()));
        polled[0].revents()
    }

    /// The peer reads the end of the stream after all that has been sent, whoever else holds the socket.
    pub fn finish(&self) {
        _ = net::shutdown(&self.0, Shutdown::Write);
    }

    /// Ends the connection at once, whoever else holds the socket.
    pub fn reset(&self) {
        _ = net::connect_unspec(&self.0).or_else(|_| net::shutdown(&self.0, Shutdown::Both));
    }
}

/// Whether a TCP socket could be bound there just now.
pub fn check_free(address: SocketAddr) -> Result<(), Errno> {
    bound_tcp(address, 0).map(drop)
}

/// A socket that is accepted takes these options from its listener.
fn bound_tcp(address: SocketAddr, traffic_class: u8) -> Result<Uninherited, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = Uninherited::open(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, IDLE_BEFORE_PROBES)?;
    sockopt::set_tcp_keepintvl(&socket, BETWEEN_PROBES)?;
    sockopt::set_tcp_keepcnt(&socket, PROBES)?;
    match address {
        SocketAddr::V4(_) => sockopt::set_ip_tos(&socket, traffic_class)?,
        SocketAddr::V6(_) => sockopt::set_ipv6_tclass(&socket, traffic_class.into())?,
    }
    net::bind(&socket, &address).map(|()| socket)
}

fn bound_unix(name: &[u8]) -> Result<Uninherited, Errno> {
    let socket =
        Uninherited::open(|| net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None))?;
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name)?).map(|()| socket)
}

impl From<Uninherited> for Stream {
    fn from(descriptor: Uninherited) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Stream {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
