//! Joining and leaving multicast groups.

use std::ffi::c_void;

use libc::sockaddr;
use nonic::raw::Cookie;

use super::address::Address;
use super::id::Handle;
use super::synchronous;
use crate::abi::*;
use crate::entry::{Errno, given, insist};

export!(
    fn rdma_join_multicast(id: *mut rdma_cm_id, group: *mut sockaddr, context: *mut c_void) -> MinusOne<()> {
        // SAFETY: the caller passes an address or null.
        join(id, unsafe { Address::read(group)? }, false, context)
    }

    fn rdma_join_multicast_ex(
        id: *mut rdma_cm_id,
        request: Option<&rdma_cm_join_mc_attr_ex>,
        context: *mut c_void,
    ) -> MinusOne<()> {
        let request = given(request)?;
        if request.comp_mask & !(RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) != 0 {
            return Err(Errno::OPNOTSUPP);
        }
        insist(
            request.comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS != 0,
            "comp_mask lacks RDMA_CM_JOIN_MC_ATTR_ADDRESS",
        )?;
        let has_flags = request.comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS != 0;
        let flags = if has_flags { request.join_flags } else { RDMA_MC_JOIN_FLAG_FULLMEMBER };
        insist(flags <= RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, "join_flags has no meaning")?;
        // SAFETY: the caller passes an address or null.
        join(
            id,
            unsafe { Address::read(request.addr)? },
            flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
            context,
        )
    }

    fn rdma_leave_multicast(id: *mut rdma_cm_id, group: *mut sockaddr) -> MinusOne<()> {
        // SAFETY: the caller passes an address or null.
        let group = unsafe { Address::read(group)? };
        Ok(Handle::find(id)?.id().leave_multicast(group.socket.ip())?)
    }
);

fn join(id: *mut rdma_cm_id, group: Address, is_send_only: bool, context: *mut c_void) -> Result<(), Errno> {
    Handle::find(id)?.id().join_multicast(group.socket.ip(), is_send_only, Cookie(context as usize))?;
    synchronous::complete(id)
}
