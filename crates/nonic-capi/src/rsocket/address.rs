//! Socket addresses that come with a length.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::{sa_family_t, sockaddr, sockaddr_in, sockaddr_in6, socklen_t};
use nonic::raw::rsocket::Family;

use crate::abi::*;
use crate::cm::address::Address;
use crate::entry::{Errno, require};

/// None for `AF_UNSPEC`.
///
/// # Safety
///
/// `address` is null, or has `length` readable bytes.
pub unsafe fn read(address: *const sockaddr, length: socklen_t) -> Result<Option<SocketAddr>, Errno> {
    require(length as usize >= size_of::<sa_family_t>())?;
    // SAFETY: the caller's promise.
    let least = match c_int::from(*unsafe { address.cast::<sa_family_t>().as_ref() }.ok_or(Errno::FAULT)?) {
        libc::AF_UNSPEC => return Ok(None),
        libc::AF_INET => size_of::<sockaddr_in>(),
        libc::AF_INET6 => size_of::<sockaddr_in6>(),
        AF_IB => size_of::<sockaddr_ib>(),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    require(length as usize >= least)?;
    // SAFETY: it is as long as its family says.
    Ok(Some(unsafe { Address::read(address) }?.socket))
}

/// Where a call is to leave an address.
#[derive(Clone, Copy)]
pub struct Place {
    address: *mut sockaddr,
    length: *mut socklen_t,
}

impl Place {
    /// # Safety
    ///
    /// While this is used, each is null or writable, and `address` has room for `*length` bytes.
    pub unsafe fn new(address: *mut sockaddr, length: *mut socklen_t) -> Self {
        Self { address, length }
    }

    /// Leaves as much as fits, and the whole length.
    pub fn fill(self, socket: SocketAddr, family: Family) -> Result<(), Errno> {
        let (storage, whole) = Address { socket, is_gid: family == Family::Gid }.to_c(RDMA_PS_TCP);
        // SAFETY: the maker's promise.
        unsafe {
            let length = self.length.as_mut().ok_or(Errno::FAULT)?;
            let fitting = whole.min(*length) as usize;
            if fitting > 0 && self.address.is_null() {
                return Err(Errno::FAULT);
            }
            self.address.cast::<u8>().copy_from_nonoverlapping((&raw const storage).cast(), fitting);
            *length = whole;
        }
        Ok(())
    }

    /// For a call that may be given no place. With no address, the length becomes zero.
    pub fn offer(self, address: Option<(SocketAddr, Family)>) {
        match address {
            _ if self.address.is_null() => {}
            Some((socket, family)) => _ = self.fill(socket, family),
            // SAFETY: the maker's promise.
            None => unsafe { self.length.as_mut() }.into_iter().for_each(|length| *length = 0),
        }
    }
}
