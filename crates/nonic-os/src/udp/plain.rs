//! A UDP socket on a port of the program's, which may send from any of the host's addresses.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, RecvFlags, sockopt};

use super::control::Control;
use super::open;
use crate::uninherited::Uninherited;

/// It never waits. An IPv6 socket takes and gives its IPv4 peers as IPv4 addresses.
pub struct PlainSocket {
    socket: Uninherited,
    address: SocketAddr,
}

impl PlainSocket {
    pub fn bind(address: SocketAddr, reuse_address: bool, only_ipv6: bool) -> Result<Self, Errno> {
        let socket = open(address.ip())?;
        sockopt::set_socket_reuseaddr(&socket, reuse_address)?;
        sockopt::set_socket_recv_buffer_size(&socket, super::BUFFER_BYTES)?;
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, only_ipv6)?;
        }
        net::bind(&socket, &address)?;
        Ok(Self { address: net::getsockname(&socket)?.try_into()?, socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn send(&self, from: IpAddr, to: SocketAddr, datagram: &[u8]) -> Result<(), Errno> {
        let mut control = Control::EMPTY;
        // These are an `in_pktinfo` and an `in6_pktinfo` that name no interface.
        match from {
            IpAddr::V4(from) => {
                control.push((libc::SOL_IP, libc::IP_PKTINFO), [[0; 4], from.octets(), [0; 4]].as_flattened())
            }
            IpAddr::V6(from) => {
                control.push((libc::SOL_IPV6, libc::IPV6_PKTINFO), &[&from.octets()[..], &[0; 4]].concat())
            }
        }
        let (to, mut piece) = (
            to.as_any(),
            libc::iovec { iov_base: datagram.as_ptr().cast_mut().cast(), iov_len: datagram.len() },
        );
        // SAFETY: all zeroes are a valid header. It then points to live memory, which is only read.
        let sent = unsafe {
            let mut header: libc::msghdr = std::mem::zeroed();
            (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.addr_len());
            (header.msg_iov, header.msg_iovlen) = (&raw mut piece, 1);
            (header.msg_control, header.msg_controllen) =
                (control.bytes.as_mut_ptr().cast(), control.len as _);
            libc::syscall(libc::SYS_sendmsg, self.as_fd().as_raw_fd(), &raw const header, 0)
        };
        if sent < 0 { Err(crate::last_errno()) } else { Ok(()) }
    }

    /// The next datagram's sender, and the datagram unless it is longer than `buffer`.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<(SocketAddr, Option<&'a [u8]>)> {
        let (_, length, sender) = net::recvfrom(self, &mut *buffer, RecvFlags::TRUNC).ok()?;
        let mut sender = SocketAddr::try_from(sender?).ok()?;
        sender.set_ip(sender.ip().to_canonical());
        Some((sender, buffer.get(..length)))
    }
}

impl AsFd for PlainSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
