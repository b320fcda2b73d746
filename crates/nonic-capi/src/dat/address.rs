//! Which device an entry of the registry means, and addresses and qualifiers in their DAT forms.

use std::cell::UnsafeCell;
use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use libc::{sockaddr, sockaddr_storage};
use nonic::raw::{Device, DeviceIndex, Layout, Port};
use nonic_os::interfaces;
use nonic_os::sync::Mutex;

use super::abi::*;
use super::failure::{Failure, Outcome};
use crate::cm::address::Address;
use crate::verbs::device_list;

const NO_SUCH_DEVICE: Failure = Failure::new(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);

/// Where an adapter is.
pub struct Site {
    pub device: Arc<Device>,
    pub device_name: String,
    pub port: Port,
    pub address: IpAddr,
    /// What its service points bind to.
    pub listening: IpAddr,
}

impl Site {
    /// The first word of `parameters` is a device's name, an IP address or an interface. With none,
    /// it is the first device.
    pub fn find(parameters: &str) -> Outcome<Self> {
        let present = device_list::present()?;
        let first = device_list::open(device_list::pointer_to(*present.first().ok_or(NO_SUCH_DEVICE)?)?)?;
        let (layout, word) = (first.layout()?, parameters.split_whitespace().next());
        let named = present
            .iter()
            .find(|index| word.is_none_or(|word| name_of(**index).is_ok_and(|own| own == word)));
        let found = match named {
            Some(index) => usual_address(&layout, *index),
            None => word.and_then(|word| written_address(&layout, word)),
        };
        let (port, address) = found.ok_or(NO_SUCH_DEVICE)?;
        // A lone device has all the host's addresses, and peers may call it by any of them.
        let listening = match address {
            _ if named.is_none() || present.len() > 1 => address,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let index = port.id.device();
        let device = device_list::open(device_list::pointer_to(index)?)?;
        Ok(Self { device, device_name: name_of(index)?, port: port.clone(), address, listening })
    }
}

fn name_of(index: DeviceIndex) -> Outcome<String> {
    let device = device_list::pointer_to(index)?;
    // SAFETY: a listed device is never freed, and its name is a string.
    Ok(unsafe { CStr::from_ptr((&raw const (*device).name).cast()) }.to_string_lossy().into_owned())
}

fn usual_address(layout: &Layout, index: DeviceIndex) -> Option<(&Port, IpAddr)> {
    let port = layout.port_of(index, 1)?;
    port.addresses().next().map(|address| (port, address))
}

fn written_address<'a>(layout: &'a Layout, word: &str) -> Option<(&'a Port, IpAddr)> {
    let mut addresses = word.parse().map_or_else(|_| interfaces::addresses_of(word), |address| vec![address]);
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.into_iter().find_map(|address| Some((layout.port_with_gid(address.into())?, address)))
}

/// A qualifier has 64 bits. Larger ones fold onto the upper ports, just as libdaplofa folds them.
pub fn port_for(qualifier: u64) -> u16 {
    const FOLDED_PORTS: u16 = 32001;
    u16::try_from(qualifier).unwrap_or(u16::MAX - FOLDED_PORTS + (qualifier % u64::from(FOLDED_PORTS)) as u16)
}

/// # Safety
///
/// `address` is null, or as long as its family says.
pub unsafe fn read(address: *const sockaddr) -> Outcome<SocketAddr> {
    let invalid = |subtype| Failure::new(DAT_INVALID_ADDRESS, subtype);
    if address.is_null() {
        return Err(invalid(DAT_INVALID_ADDRESS_MALFORMED));
    }
    // SAFETY: the caller's promise.
    let read = unsafe { Address::read(address) }.ok().filter(|read| !read.is_gid);
    read.map(|read| read.socket).ok_or(invalid(DAT_INVALID_ADDRESS_UNSUPPORTED))
}

/// An address with no port, as DAT has them.
pub fn to_c(address: IpAddr) -> sockaddr_storage {
    Address { socket: (address, 0).into(), is_gid: false }.to_c(0).0
}

/// Memory that the consumer is given a pointer to, and may read or write. It must not move after that.
pub struct Lent<T>(Mutex<UnsafeCell<T>>);

impl<T: Copy> Lent<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(UnsafeCell::new(value)))
    }

    pub fn pointer<U>(&self) -> *mut U {
        self.0.lock().get().cast()
    }

    pub fn lend<U>(&self, value: T) -> *mut U {
        let cell = self.0.lock();
        // SAFETY: the lock keeps our other writers out, and no reference to the value is ever made.
        unsafe { cell.get().write(value) };
        cell.get().cast()
    }
}

/// Private data, padded with zeroes.
pub fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0))
}
