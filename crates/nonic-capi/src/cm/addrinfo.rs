//! Turning names into addresses.

use std::ffi::{c_char, c_int};
use std::ptr;

use libc::sockaddr_storage;

use super::address::Address;
use super::id::Handle;
use super::synchronous;
use crate::abi::*;
use crate::entry::{Errno, given, insist};

/// A result and the addresses that it points to.
#[repr(C)]
struct Entry {
    info: rdma_addrinfo,
    source: sockaddr_storage,
    destination: sockaddr_storage,
}

export!(
    /// A name that cannot be resolved gives `getaddrinfo`'s own code.
    fn rdma_getaddrinfo(
        node: *const c_char,
        service: *const c_char,
        hints: Option<&rdma_addrinfo>,
        result: Option<&mut *mut rdma_addrinfo>,
    ) -> MinusOne<c_int> {
        let result = given(result)?;
        // SAFETY: the caller passes C strings and addresses, or null.
        Ok(unsafe { look_up(node, service, hints)? }.map_or_else(
            |code| code,
            |found| {
                *result = found;
                0
            },
        ))
    }

    pub fn rdma_freeaddrinfo(first: *mut rdma_addrinfo) -> Void<()> {
        let mut next = first;
        while !next.is_null() {
            // SAFETY: the caller gives back what `look_up` boxed.
            next = unsafe { Box::<Entry>::from_raw(next.cast()) }.info.ai_next;
        }
        Ok(())
    }

    fn rdma_resolve_addrinfo(
        id: *mut rdma_cm_id,
        node: *const c_char,
        service: *const c_char,
        hints: Option<&rdma_addrinfo>,
    ) -> MinusOne<()> {
        let handle = Handle::find(id)?;
        if handle.extras().found_addresses.is_some() {
            return Err(Errno::BUSY);
        }
        // SAFETY: the caller passes C strings and addresses, or null.
        let (event, status) = match unsafe { look_up(node, service, hints)? } {
            Ok(found) => {
                handle.extras().found_addresses = Some(found);
                (RDMA_CM_EVENT_ADDRINFO_RESOLVED, 0)
            }
            Err(code) => (RDMA_CM_EVENT_ADDRINFO_ERROR, code),
        };
        handle.id().post(event, status, 0)?;
        drop(handle);
        synchronous::complete(id)
    }

    fn rdma_query_addrinfo(id: *mut rdma_cm_id, result: Option<&mut *mut rdma_addrinfo>) -> MinusOne<()> {
        let result = given(result)?;
        *result = Handle::find(id)?.extras().found_addresses.take().ok_or(Errno::NOENT)?;
        Ok(())
    }
);

/// The inner error is `getaddrinfo`'s.
///
/// # Safety
///
/// `node` and `service` are null or C strings, and the addresses in `hints` are null or whole.
unsafe fn look_up(
    node: *const c_char,
    service: *const c_char,
    hints: Option<&rdma_addrinfo>,
) -> Result<Result<*mut rdma_addrinfo, c_int>, Errno> {
    let has_name = !node.is_null() || !service.is_null();
    insist(has_name || hints.is_some(), "the node, the service and the hints are all null")?;
    let hints = hints.copied().unwrap_or_default();
    if hints.ai_flags & RAI_SA != 0 {
        return Err(Errno::OPNOTSUPP);
    }
    let hinted = |address, length| match length {
        0 => Ok(None),
        // SAFETY: the caller's promise.
        _ => unsafe { Address::read_optional(address) },
    };
    let (mut source, mut destination) =
        (hinted(hints.ai_src_addr, hints.ai_src_len)?, hinted(hints.ai_dst_addr, hints.ai_dst_len)?);
    let mut info = rdma_addrinfo {
        ai_flags: hints.ai_flags,
        ai_family: hints.ai_family,
        ai_qp_type: hints.ai_qp_type,
        ai_port_space: hints.ai_port_space,
        ..Default::default()
    };
    if has_name {
        fill_in_service(&mut info);
        // SAFETY: the caller's promise.
        let named = match unsafe { resolve(node, service, &info) } {
            Ok(named) => named,
            Err(code) => return Ok(Err(code)),
        };
        info.ai_flags &= RAI_PASSIVE;
        info.ai_family = named.to_c(0).0.ss_family.into();
        if info.ai_flags == RAI_PASSIVE {
            (source, destination) = (Some(named), None)
        } else {
            destination = Some(named)
        }
    }
    Ok(Ok(boxed(info, source, destination)))
}

/// A QP type and a port space each imply the other, and a reliable connection is the default.
fn fill_in_service(info: &mut rdma_addrinfo) {
    if info.ai_qp_type == 0 {
        let is_datagram = matches!(info.ai_port_space as u32, RDMA_PS_UDP | RDMA_PS_IPOIB);
        info.ai_qp_type = if is_datagram { IBV_QPT_UD } else { IBV_QPT_RC } as c_int;
    }
    if info.ai_port_space == 0 {
        info.ai_port_space =
            if info.ai_qp_type as u32 == IBV_QPT_UD { RDMA_PS_UDP } else { RDMA_PS_TCP } as c_int;
    }
}

/// # Safety
///
/// `node` and `service` are null or C strings.
unsafe fn resolve(
    node: *const c_char,
    service: *const c_char,
    wanted: &rdma_addrinfo,
) -> Result<Address, c_int> {
    let flag = |ours, libcs| if wanted.ai_flags & ours != 0 { libcs } else { 0 };
    let is_gid = wanted.ai_family == AF_IB && !wanted.ai_flags & (RAI_FAMILY | RAI_NUMERICHOST) == 0;
    let hints = libc::addrinfo {
        ai_flags: flag(RAI_PASSIVE, libc::AI_PASSIVE) | flag(RAI_NUMERICHOST, libc::AI_NUMERICHOST),
        ai_family: match wanted.ai_family {
            AF_IB if is_gid => libc::AF_INET6,
            AF_IB => libc::AF_UNSPEC,
            family => family,
        },
        ai_socktype: if wanted.ai_qp_type as u32 == IBV_QPT_UD {
            libc::SOCK_DGRAM
        } else {
            libc::SOCK_STREAM
        },
        ai_protocol: 0,
        ai_addrlen: 0,
        ai_addr: ptr::null_mut(),
        ai_canonname: ptr::null_mut(),
        ai_next: ptr::null_mut(),
    };
    let mut found = ptr::null_mut();
    // SAFETY: the caller's promise, and a call that succeeds leaves at least one result.
    unsafe {
        let code = libc::getaddrinfo(node, service, &hints, &mut found);
        if code != 0 {
            return Err(code);
        }
        let first = Address::read((*found).ai_addr);
        libc::freeaddrinfo(found);
        first.map(|address| Address { is_gid, ..address }).map_err(|_| libc::EAI_FAMILY)
    }
}

fn boxed(info: rdma_addrinfo, source: Option<Address>, destination: Option<Address>) -> *mut rdma_addrinfo {
    let blank = rdma_addr::default().src_storage;
    let entry = Box::leak(Box::new(Entry { info, source: blank, destination: blank }));
    let space = info.ai_port_space as u32;
    if let Some(source) = source {
        (entry.source, entry.info.ai_src_len) = source.to_c(space);
        entry.info.ai_src_addr = (&raw mut entry.source).cast();
    }
    if let Some(destination) = destination {
        (entry.destination, entry.info.ai_dst_len) = destination.to_c(space);
        entry.info.ai_dst_addr = (&raw mut entry.destination).cast();
    }
    ptr::from_mut(entry).cast()
}
