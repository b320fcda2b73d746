//! Several processes on one port, with the kernel choosing among their sockets.
//!
//! A socket's place in its group is the order in which it joined. Closing one renumbers the others.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::AsFd;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use rustix::io::Errno;
use rustix::net::{self, sockopt};

use super::{BUFFER_BYTES, ip_option, open, set_option};
use crate::uninherited::Uninherited;

/// Gives `ADDRINUSE` if anything has the port, even a group that could be joined.
pub fn check_free(address: SocketAddr) -> Result<(), Errno> {
    net::bind(open(address.ip())?, &address)
}

pub fn join_group(address: SocketAddr) -> Result<Uninherited, Errno> {
    let socket = open_receiver(address)?;
    // Without receive offload the packets come one by one.
    _ = set_option(&socket, (libc::SOL_UDP, libc::UDP_GRO), 1);
    net::bind(&socket, &address)?;
    Ok(socket)
}

/// A socket that gets what is sent to `group` on one interface. Any number of others can do the same.
pub fn join_multicast(mut group: SocketAddr, interface: u32) -> Result<Uninherited, Errno> {
    let socket = open_receiver(group)?;
    // Unlike the sharing of a port, this is not confined to one user.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    match &mut group {
        SocketAddr::V4(group) => {
            set_option(&socket, (libc::SOL_IP, libc::IP_MULTICAST_ALL), 0)?;
            let any = Ipv4Addr::UNSPECIFIED;
            sockopt::set_ip_add_membership_with_ifindex(&socket, group.ip(), &any, interface)?;
        }
        SocketAddr::V6(group) => {
            group.set_scope_id(interface);
            sockopt::set_ipv6_add_membership(&socket, group.ip(), interface)?;
        }
    }
    net::bind(&socket, &group)?;
    Ok(socket)
}

fn open_receiver(address: SocketAddr) -> Result<Uninherited, Errno> {
    let socket = open(address.ip())?;
    sockopt::set_socket_reuseport(&socket, true)?;
    sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES)?;
    set_option(&socket, ip_option(address.ip(), libc::IP_RECVTOS, libc::IPV6_RECVTCLASS), 1)?;
    set_option(&socket, ip_option(address.ip(), libc::IP_RECVTTL, libc::IPV6_RECVHOPLIMIT), 1)?;
    if address.is_ipv6() {
        // Adapters and Soft-RoCE leave the UDP checksum at zero, since the ICRC covers more.
        set_option(&socket, (libc::SOL_UDP, libc::UDP_NO_CHECK6_RX), 1)?;
    }
    Ok(socket)
}

/// Chooses a socket by some bits of one big-endian word of the payload.
pub struct Steering {
    pub word_at: u32,
    pub mask: u32,
    /// A payload whose first byte is in one of these has its word at `other_word_at`.
    pub others: [RangeInclusive<u8>; 2],
    pub other_word_at: u32,
}

impl Steering {
    /// `places` pairs values of those bits with places in the group. All else goes to the first socket.
    pub fn apply(&self, member: impl AsFd, places: impl Iterator<Item = (u32, u32)>) -> Result<(), Errno> {
        let step = |code: u32, k, skip_unless| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
        let mut program = vec![step(BPF_LD | BPF_B | BPF_ABS, 0, 0)];
        for (range, ranges_left) in self.others.iter().zip([1, 0]) {
            program.push(step(BPF_JMP | BPF_JGE, (*range.start()).into(), 1));
            program.push(step(BPF_JMP | BPF_JGT, (*range.end()).into(), 2 * ranges_left + 2));
        }
        program.extend([
            step(BPF_LD | BPF_W | BPF_ABS, self.word_at, 0),
            step(BPF_JMP | BPF_JA, 1, 0),
            step(BPF_LD | BPF_W | BPF_ABS, self.other_word_at, 0),
            step(BPF_ALU | BPF_AND, self.mask, 0),
        ]);
        program.extend(
            places.flat_map(|(value, place)| [step(BPF_JMP | BPF_JEQ, value, 1), step(BPF_RET, place, 0)]),
        );
        program.push(step(BPF_RET, 0, 0));
        let len = program.len().try_into().map_err(|_| Errno::NOMEM)?;
        let program = libc::sock_fprog { len, filter: program.as_mut_ptr() };
        set_option(member, (libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF), program)
    }
}
