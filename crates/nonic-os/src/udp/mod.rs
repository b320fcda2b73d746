//! UDP sockets that send and receive in batches. No call here is a cancellation point.

mod control;
mod group;
mod inbox;
mod plain;
mod sender;

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::uninherited::Uninherited;

pub use self::group::{Steering, check_free, join_group, join_multicast};
pub use self::inbox::{Datagram, Inbox};
pub use self::plain::PlainSocket;
pub use self::sender::{Bounce, Burst, MOST_BURSTS, Sender};

/// The system's own cap, often 208 KiB, cuts this down.
pub const BUFFER_BYTES: usize = 8 << 20;

/// What an IP header says besides its addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub traffic_class: u8,
    /// Zero asks for the system's default.
    pub hop_limit: u8,
}

/// The largest IP packet that can go from `source` to `destination`, as far as this host knows.
pub fn path_mtu(source: IpAddr, destination: SocketAddr) -> Result<u32, Errno> {
    let socket = open(source)?;
    net::bind(&socket, &SocketAddr::new(source, 0))?;
    net::connect(&socket, &destination)?;
    if source.is_ipv4() { sockopt::ip_mtu(&socket) } else { sockopt::ipv6_mtu(&socket) }
}

fn open(address: IpAddr) -> Result<Uninherited, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    Uninherited::open(|| {
        net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
    })
}

pub(crate) fn set_option<T>(socket: impl AsFd, (level, name): (i32, i32), value: T) -> Result<(), Errno> {
    let (place, size) = (&raw const value, size_of::<T>() as libc::socklen_t);
    // SAFETY: `place` has `size` readable bytes.
    let failed =
        unsafe { libc::syscall(libc::SYS_setsockopt, socket.as_fd().as_raw_fd(), level, name, place, size) };
    if failed == 0 { Ok(()) } else { Err(crate::last_errno()) }
}

/// One option under its IPv4 or its IPv6 name.
fn ip_option(address: IpAddr, four: i32, six: i32) -> (i32, i32) {
    if address.is_ipv4() { (libc::SOL_IP, four) } else { (libc::SOL_IPV6, six) }
}
