//! Reading a port's GID table.

use std::ffi::c_int;

use nonic::raw::{Gid, Port};
use nonic_os::interfaces;

use super::context::device_of;
use super::port::find_port;
use crate::abi::*;
use crate::entry::{Errno, given, insist, write_sized};

export!(
    /// An empty entry reads as zeros.
    fn ibv_query_gid(
        context: *mut ibv_context,
        port: u8,
        index: c_int,
        place: Option<&mut [u8; 16]>,
    ) -> MinusOne<()> {
        let port = find_port(context, port.into())?;
        *given(place)? = gid_at(&port, index as u32)?.unwrap_or_default().0;
        Ok(())
    }

    fn ibv_query_gid_type(
        context: *mut ibv_context,
        port: u8,
        index: u32,
        place: Option<&mut u32>,
    ) -> MinusOne<()> {
        let port = find_port(context, port.into())?;
        let is_roce = gid_at(&port, index)?.is_some() && port.is_ethernet() && !port.is_iwarp();
        *given(place)? = if is_roce { IBV_GID_TYPE_SYSFS_ROCE_V2 } else { IBV_GID_TYPE_SYSFS_IB_ROCE_V1 };
        Ok(())
    }

    fn _ibv_query_gid_ex(
        context: *mut ibv_context,
        port: u32,
        index: u32,
        place: *mut ibv_gid_entry,
        flags: u32,
        entry_size: usize,
    ) -> ErrnoValue<()> {
        check_request(flags, entry_size)?;
        let port = find_port(context, port)?;
        let gid = gid_at(&port, index)?.ok_or(Errno::NODATA)?;
        // SAFETY: the caller lends an entry of that size.
        unsafe { write_sized(place, entry_size, &describe(&port, index, gid)) }
    }

    fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        room: usize,
        flags: u32,
        entry_size: usize,
    ) -> NegativeErrno<isize> {
        check_request(flags, entry_size)?;
        let device = device_of(context)?;
        let (guid, layout) = (device.guid()?, device.layout()?);
        let ports = layout.ports_by_guid(guid);
        let gids: Vec<_> = ports
            .flat_map(|port| port.gid_entries().map(|(index, gid)| describe(port, index.into(), gid)))
            .collect();
        insist(gids.len() <= room, "the device has more GIDs than max_entries")?;
        for (place, entry) in gids.iter().enumerate() {
            // SAFETY: the caller lends `room` entries of that size. Null is refused at the first.
            unsafe { write_sized(entries.wrapping_byte_add(place * entry_size), entry_size, entry)? };
        }
        Ok(gids.len() as isize)
    }
);

fn check_request(flags: u32, entry_size: usize) -> Result<(), Errno> {
    insist(
        flags == 0 && entry_size >= size_of::<ibv_gid_entry>(),
        "flags is not 0, or entry_size is too small",
    )
}

fn gid_at(port: &Port, index: u32) -> Result<Option<Gid>, Errno> {
    insist((index as usize) < port.gid_table_len(), "the index is past the end of the GID table")?;
    Ok(port.gid(index as u8))
}

fn describe(port: &Port, gid_index: u32, gid: Gid) -> ibv_gid_entry {
    let (gid_type, ndev_ifindex) = if port.is_ethernet() {
        (if port.is_iwarp() { IBV_GID_TYPE_IB } else { IBV_GID_TYPE_ROCE_V2 }, interface_of(port, gid))
    } else {
        (IBV_GID_TYPE_IB, 0)
    };
    ibv_gid_entry { gid: gid.0.into(), gid_index, port_num: port.id.number().into(), gid_type, ndev_ifindex }
}

/// The link-local GID is no interface's address, so it goes with the first GID that is.
fn interface_of(port: &Port, gid: Gid) -> u32 {
    [gid].iter().chain(&port.gids).find_map(|gid| interfaces::index_of(gid.to_ip())).unwrap_or(0)
}
