//! An ID's options, addresses and route.

use std::ffi::{c_int, c_void};

use libc::sockaddr;
use nonic::raw::AckTimeout;
use nonic::raw::cm::IdOption;

use super::address::Address;
use super::id::Handle;
use super::synchronous;
use crate::abi::*;
use crate::entry::{Errno, given, insist};

export!(
    fn rdma_set_option(
        id: *mut rdma_cm_id,
        level: c_int,
        name: c_int,
        value: *mut c_void,
        size: usize,
    ) -> MinusOne<()> {
        let handle = Handle::find(id)?;
        // SAFETY: the caller lends `size` bytes.
        let (byte, switch) =
            unsafe { (read::<u8>(value, size), read::<c_int>(value, size).map(|on| on != 0)) };
        let option = match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS) => IdOption::TrafficClass(byte?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR) => IdOption::ReuseAddress(switch?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY) => IdOption::OneFamily(switch?),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT) => {
                IdOption::AckTimeout(given(AckTimeout::new(byte?))?)
            }
            // There is one path, so a record of it has nothing to add.
            (RDMA_OPTION_IB, RDMA_OPTION_IB_PATH) => {
                insist(
                    size > 0 && size.is_multiple_of(size_of::<ibv_path_data>()),
                    "optlen is not a multiple of the size of ibv_path_data",
                )?;
                return Ok(handle.id().resolve_route()?);
            }
            _ => return Err(Errno::NOSYS),
        };
        Ok(handle.id().set_option(option)?)
    }

    fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut sockaddr) -> MinusOne<()> {
        // SAFETY: the caller passes an address or null.
        bind(id, unsafe { Address::read(address)? })
    }

    /// Requests wait for as long as it takes to read them, so there is no backlog to overflow.
    fn rdma_listen(id: *mut rdma_cm_id, _backlog: c_int) -> MinusOne<()> {
        let handle = Handle::find(id)?;
        handle.id().listen()?;
        handle.show_route()
    }

    fn rdma_resolve_addr(
        id: *mut rdma_cm_id,
        source: *mut sockaddr,
        destination: *mut sockaddr,
        _timeout_ms: c_int,
    ) -> MinusOne<()> {
        // SAFETY: the caller passes addresses or null.
        unsafe { resolve_address(id, Address::read_optional(source)?, Address::read(destination)?) }
    }

    fn rdma_resolve_route(id: *mut rdma_cm_id, _timeout_ms: c_int) -> MinusOne<()> {
        resolve_route(id)
    }

    fn rdma_get_src_port(id: *mut rdma_cm_id) -> Zero<be16> {
        Ok(Handle::find(id)?.id().route()?.local.map_or(0, |address| address.port().to_be()))
    }

    fn rdma_get_dst_port(id: *mut rdma_cm_id) -> Zero<be16> {
        Ok(Handle::find(id)?.id().route()?.remote.map_or(0, |address| address.port().to_be()))
    }
);

pub fn bind(id: *mut rdma_cm_id, address: Address) -> Result<(), Errno> {
    let handle = addressed(id, address)?;
    handle.id().bind(address.socket)?;
    handle.show_route()
}

pub fn resolve_address(
    id: *mut rdma_cm_id,
    source: Option<Address>,
    destination: Address,
) -> Result<(), Errno> {
    insist(
        source.is_none_or(|source| source.is_gid == destination.is_gid),
        "only one of the two addresses is of AF_IB",
    )?;
    addressed(id, destination)?
        .id()
        .resolve_address(source.map(|source| source.socket), destination.socket)?;
    synchronous::complete(id)
}

pub fn resolve_route(id: *mut rdma_cm_id) -> Result<(), Errno> {
    Handle::find(id)?.id().resolve_route()?;
    synchronous::complete(id)
}

/// The ID, told which kind of address it is about to be given.
fn addressed(id: *mut rdma_cm_id, address: Address) -> Result<Handle, Errno> {
    let handle = Handle::find(id)?;
    if address.is_gid {
        handle.id().set_option(IdOption::AddressedByGid)?;
    }
    Ok(handle)
}

/// # Safety
///
/// `value` is null, or has `size` readable bytes.
unsafe fn read<T: Copy>(value: *const c_void, size: usize) -> Result<T, Errno> {
    insist(
        !value.is_null() && size == size_of::<T>(),
        "optval is null, or optlen is not the size of that option",
    )?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.cast::<T>().read_unaligned() })
}
