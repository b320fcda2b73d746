//! Socket addresses in their C forms. An `AF_IB` address is a GID and a port, like an IPv6 one.

use std::ffi::c_int;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage, socklen_t};
use nonic::raw::PKey;

use crate::abi::*;
use crate::entry::{Errno, insist, meaningless};

#[derive(Clone, Copy)]
pub struct Address {
    pub socket: SocketAddr,
    pub is_gid: bool,
}

impl Address {
    /// # Safety
    ///
    /// `address` is null, or as long as its family says.
    pub unsafe fn read(address: *const sockaddr) -> Result<Self, Errno> {
        insist(!address.is_null(), "the address is null")?;
        // SAFETY: the caller's promise. A `sockaddr` is less strictly aligned than the others.
        unsafe {
            let (socket, is_gid) = match c_int::from((*address).sa_family) {
                libc::AF_INET => {
                    let from = address.cast::<sockaddr_in>().read_unaligned();
                    (
                        (Ipv4Addr::from(from.sin_addr.s_addr.to_ne_bytes()), u16::from_be(from.sin_port))
                            .into(),
                        false,
                    )
                }
                libc::AF_INET6 => {
                    let from = address.cast::<sockaddr_in6>().read_unaligned();
                    let (ip, port) = (from.sin6_addr.s6_addr.into(), u16::from_be(from.sin6_port));
                    (SocketAddrV6::new(ip, port, from.sin6_flowinfo, from.sin6_scope_id).into(), false)
                }
                AF_IB => {
                    let from = address.cast::<sockaddr_ib>().read_unaligned();
                    let port = u64::from_be(from.sib_sid & from.sib_sid_mask) & RDMA_IB_IP_PORT_MASK;
                    ((Ipv6Addr::from(from.sib_addr.raw), port as u16).into(), true)
                }
                other => return Err(meaningless("sa_family", other)),
            };
            Ok(Self { socket, is_gid })
        }
    }

    /// Like `read`, where null or a blank struct means that none was given.
    ///
    /// # Safety
    ///
    /// As for `read`.
    pub unsafe fn read_optional(address: *const sockaddr) -> Result<Option<Self>, Errno> {
        // SAFETY: the caller's promise.
        unsafe { (!address.is_null() && (*address).sa_family != 0).then(|| Self::read(address)).transpose() }
    }

    /// The C form and its length. A service ID also names its port `space`.
    pub fn to_c(self, space: u32) -> (sockaddr_storage, socklen_t) {
        match self.socket {
            SocketAddr::V4(address) => stored(sockaddr_in {
                sin_family: libc::AF_INET as u16,
                sin_port: address.port().to_be(),
                sin_addr: libc::in_addr { s_addr: u32::from_ne_bytes(address.ip().octets()) },
                sin_zero: [0; 8],
            }),
            SocketAddr::V6(address) if self.is_gid => stored(sockaddr_ib {
                sib_family: AF_IB as u16,
                sib_pkey: PKey::DEFAULT.0.to_be(),
                sib_addr: ibv_gid { raw: address.ip().octets() },
                sib_sid: (u64::from(space) << 16 | u64::from(address.port())).to_be(),
                sib_sid_mask: u64::MAX,
                ..sockaddr_ib::default()
            }),
            SocketAddr::V6(address) => stored(sockaddr_in6 {
                sin6_family: libc::AF_INET6 as u16,
                sin6_port: address.port().to_be(),
                sin6_flowinfo: address.flowinfo(),
                sin6_addr: libc::in6_addr { s6_addr: address.ip().octets() },
                sin6_scope_id: address.scope_id(),
            }),
        }
    }
}

fn stored<T>(address: T) -> (sockaddr_storage, socklen_t) {
    const { assert!(size_of::<T>() <= size_of::<sockaddr_storage>()) };
    let mut storage = rdma_addr::default().src_storage;
    // SAFETY: the storage is long enough, and aligned for any address.
    unsafe { (&raw mut storage).cast::<T>().write(address) };
    (storage, size_of::<T>() as socklen_t)
}
