//! This host's addresses and interfaces.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use crate::standard_streams;

/// Every address of the host. The first is the primary IPv4 address, or loopback if there is no
/// other, and any other loopback addresses come last.
pub fn addresses() -> Vec<IpAddr> {
    let mut found: Vec<IpAddr> = all().iter().filter_map(|entry| entry.address).collect();
    found.push(Ipv4Addr::LOCALHOST.into());
    found.sort_by_key(|address| (address.is_loopback(), address.is_ipv6()));
    let primary = found.iter().copied().find(IpAddr::is_ipv4);
    let mut ordered = Vec::new();
    for address in primary.into_iter().chain(found) {
        if !ordered.contains(&address) {
            ordered.push(address);
        }
    }
    ordered
}

/// The interface that has `address`.
pub fn index_of(address: IpAddr) -> Option<u32> {
    net::netdevice::name_to_index(asking_socket().ok()?, &name_of(address)?).ok()
}

/// Loopback has all of 127.0.0.0/8.
pub fn name_of(address: IpAddr) -> Option<String> {
    let has_it = |own: IpAddr| {
        own == address || own.is_ipv4() && own.is_loopback() && address.is_ipv4() && address.is_loopback()
    };
    all().into_iter().find(|entry| entry.address.is_some_and(has_it)).map(|entry| entry.name)
}

/// The addresses of the interface `name` that are not link-local, IPv4 first.
pub fn addresses_of(name: &str) -> Vec<IpAddr> {
    let mut found: Vec<_> =
        all().iter().filter(|entry| entry.name == name).filter_map(|entry| entry.address).collect();
    found.sort_by_key(IpAddr::is_ipv6);
    found
}

/// Each interface has one with no address, and one for each address.
struct Entry {
    name: String,
    flags: u32,
    address: Option<IpAddr>,
}

/// The crates that wrap this call open a socket for each address, and a host may have thousands.
fn all() -> Vec<Entry> {
    let mut first = std::ptr::null_mut();
    // SAFETY: on success the call has made a list, which is freed once. Each entry has a C string, and
    // an address that is null or of its family's type.
    unsafe {
        if standard_streams::avoid(|| libc::getifaddrs(&mut first)) != 0 {
            return Vec::new();
        }
        let describe = |entry: &libc::ifaddrs| {
            let address = match entry.ifa_addr.as_ref().map(|address| address.sa_family.into()) {
                Some(libc::AF_INET) => {
                    Some((*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes().into())
                }
                Some(libc::AF_INET6) => {
                    Some(Ipv6Addr::from((*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr))
                        .filter(|address| !address.is_unicast_link_local())
                        .map(IpAddr::V6)
                }
                _ => None,
            };
            Entry {
                name: CStr::from_ptr(entry.ifa_name).to_string_lossy().into(),
                flags: entry.ifa_flags,
                address,
            }
        };
        let entries =
            std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()).map(describe).collect();
        libc::freeifaddrs(first);
        entries
    }
}

fn asking_socket() -> Result<OwnedFd, Errno> {
    standard_streams::above(|| {
        net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
    })
}

/// The kernel is asked, because `/sys` may show another network namespace.
pub fn mtu_of(name: &str) -> Result<u32, Errno> {
    let socket = asking_socket()?;
    // SAFETY: all zeroes are a valid request.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    if name.len() >= request.ifr_name.len() {
        return Err(Errno::NODEV);
    }
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
    // SAFETY: the call takes such a request, and on success has filled in that member.
    unsafe {
        match libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &raw mut request) {
            0 => Ok(request.ifr_ifru.ifru_mtu as u32),
            _ => Err(crate::last_errno()),
        }
    }
}

/// `IFF_RUNNING` can lag the carrier by a second, and `SIOCGIFFLAGS` has no room for `IFF_LOWER_UP`.
pub fn has_carrier(name: &str) -> bool {
    const WANTED: u32 = (libc::IFF_UP | libc::IFF_LOWER_UP) as u32;
    all().iter().any(|entry| entry.name == name && entry.flags & WANTED == WANTED)
}

/// It becomes readable when an interface or an address changes.
pub struct Changes(OwnedFd);

impl Changes {
    pub fn watch() -> Result<Self, Errno> {
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = standard_streams::above(|| {
            net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)
        })?;
        net::bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
        Ok(Self(socket))
    }

    /// The caller reads everything afresh, so what the messages say is of no account.
    pub fn clear(&self) {
        while matches!(net::recv(&self.0, &mut [0; 1], RecvFlags::empty()), Ok(_) | Err(Errno::NOBUFS)) {}
    }
}

impl AsFd for Changes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
