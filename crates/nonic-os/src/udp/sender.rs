//! Sending with IP headers that can be foretold.
//!
//! A socket that is not connected and forbids fragments gives each IPv4 packet the ID 0, and the
//! segments of one burst count up from there.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use arrayvec::ArrayVec;
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{self, sockopt};

use super::control::Control;
use super::{BUFFER_BYTES, Inbox, Marks, ip_option, open, set_option};
use crate::span::Span;
use crate::uninherited::Uninherited;

pub const MOST_BURSTS: usize = 16;

pub struct Sender {
    socket: Uninherited,
    source: SocketAddr,
}

/// What the kernel takes in one go: a datagram, or several of one size, of which the last may be shorter.
#[derive(Clone, Debug)]
pub struct Burst {
    pub pieces: Range<usize>,
    pub segment_bytes: u16,
    pub segments: u16,
}

/// A datagram that the network has sent back.
pub struct Bounce<'a> {
    pub destination: SocketAddr,
    pub errno: Errno,
    pub bytes: &'a [u8],
}

impl Sender {
    /// On a port that the system picks.
    pub fn open(address: IpAddr) -> Result<Self, Errno> {
        let socket = open(address)?;
        set_option(
            &socket,
            ip_option(address, libc::IP_MTU_DISCOVER, libc::IPV6_MTU_DISCOVER),
            libc::IP_PMTUDISC_DO,
        )?;
        sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES)?;
        // Nothing reads it, and a buffer full of strays would have no room for a bounce.
        refuse_all(&socket)?;
        // A new agent takes over an address even while the host has lost it.
        _ = set_option(&socket, (libc::SOL_IP, libc::IP_FREEBIND), 1);
        net::bind(&socket, &SocketAddr::new(address, 0))?;
        Ok(Self { source: net::getsockname(&socket)?.try_into()?, socket })
    }

    #[inline]
    pub fn source(&self) -> SocketAddr {
        self.source
    }

    /// A kernel without segmentation would ignore the request for it, and send a burst as one datagram.
    pub fn can_segment(&self) -> bool {
        set_option(&self.socket, (libc::SOL_UDP, libc::UDP_SEGMENT), 0).is_ok()
    }

    /// Returns how many of `bursts` went, which is at least one. It never waits.
    pub fn send(
        &self,
        to: SocketAddr,
        marks: Marks,
        pieces: &[Span],
        bursts: &[Burst],
    ) -> Result<usize, Errno> {
        let mut common = Control::EMPTY;
        for (value, four, six) in [
            (marks.traffic_class, libc::IP_TOS, libc::IPV6_TCLASS),
            (marks.hop_limit, libc::IP_TTL, libc::IPV6_HOPLIMIT),
        ] {
            if value != 0 {
                common.push(ip_option(to.ip(), four, six), &i32::from(value).to_ne_bytes());
            }
        }
        // Collecting into these would copy them whole.
        let mut controls = ArrayVec::<_, MOST_BURSTS>::new();
        let mut headers = ArrayVec::<_, MOST_BURSTS>::new();
        bursts.iter().for_each(|_| controls.push(common));
        let to = to.as_any();
        let describe = |(burst, control): (&Burst, &mut Control)| {
            if burst.segments > 1 {
                control.push((libc::SOL_UDP, libc::UDP_SEGMENT), &burst.segment_bytes.to_ne_bytes());
            }
            // SAFETY: all zeroes are a valid header.
            let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
            let pieces = &pieces[burst.pieces.clone()];
            (header.msg_name, header.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.addr_len());
            (header.msg_iov, header.msg_iovlen) = (pieces.as_ptr().cast_mut().cast(), pieces.len() as _);
            (header.msg_control, header.msg_controllen) =
                (control.bytes.as_mut_ptr().cast(), control.len as _);
            libc::mmsghdr { msg_hdr: header, msg_len: 0 }
        };
        headers.extend(bursts.iter().zip(&mut controls).map(describe));
        // SAFETY: the headers point to live memory, which is only read, and a span is an `iovec`.
        let sent = unsafe {
            libc::syscall(
                libc::SYS_sendmmsg,
                self.socket.as_fd().as_raw_fd(),
                headers.as_mut_ptr(),
                headers.len(),
                0,
            )
        };
        if sent > 0 { Ok(sent as usize) } else { Err(crate::last_errno()) }
    }

    pub fn send_one(&self, to: SocketAddr, marks: Marks, datagram: &mut [u8]) -> Result<(), Errno> {
        self.send(to, marks, &[Span::of(datagram)], &[Burst { pieces: 0..1, segment_bytes: 0, segments: 1 }])
            .map(drop)
    }

    /// An IPv4 datagram to a group leaves by its source's interface without being told.
    pub fn send_multicast_by(&self, interface: u32) -> Result<(), Errno> {
        if self.source.is_ipv4() { Ok(()) } else { sockopt::set_ipv6_multicast_if(&self.socket, interface) }
    }

    /// From now on each ICMP error also fails one later send.
    pub fn keep_bounces(&self) -> Result<(), Errno> {
        set_option(&self.socket, ip_option(self.source.ip(), libc::IP_RECVERR, libc::IPV6_RECVERR), 1)
    }

    pub fn bounces<'a>(&self, inbox: &'a mut Inbox) -> impl Iterator<Item = Bounce<'a>> + use<'a> {
        if !inbox.receive_with(&self.socket, libc::MSG_ERRQUEUE) {
            // An error that found no room in the queue would keep the socket ready for ever.
            _ = sockopt::socket_error(&self.socket);
        }
        let error = ip_option(self.source.ip(), libc::IP_RECVERR, libc::IPV6_RECVERR);
        inbox.merged().filter_map(move |(destination, control, bytes)| {
            let (_, errno) = control.numbers().find(|(kind, errno)| *kind == error && *errno > 0)?;
            Some(Bounce { destination, errno: Errno::from_raw_os_error(errno), bytes })
        })
    }
}

fn refuse_all(socket: &Uninherited) -> Result<(), Errno> {
    let mut keep_nothing = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
    set_option(
        socket,
        (libc::SOL_SOCKET, libc::SO_ATTACH_FILTER),
        libc::sock_fprog { len: 1, filter: &raw mut keep_nothing },
    )
}

impl AsFd for Sender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
