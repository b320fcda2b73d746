//! IDs that have no channel of the program's. Their calls wait for the event, and leave it in the ID.

use std::ptr;

use super::id::Handle;
use super::{channel, event};
use crate::abi::*;
use crate::entry::{Errno, guard};

/// If the ID is synchronous, waits for its next event and makes that the call's result. This
/// holds nothing with a destructor while it waits, so the wait may be cancelled.
pub fn complete(id: *mut rdma_cm_id) -> Result<(), Errno> {
    let Some(channel) = guard(|| own_channel(id))? else { return Ok(()) };
    let event = channel::next(channel)?;
    guard(|| {
        Handle::find(id).inspect_err(|_| _ = event::acknowledge(event))?.c(|c| c.event = event);
        // SAFETY: the event is live until it is acknowledged.
        outcome(unsafe { &*event })
    })
}

/// The channel of an ID that is synchronous, which is about to get a new event.
pub fn own_channel(id: *mut rdma_cm_id) -> Result<Option<*mut rdma_event_channel>, Errno> {
    let handle = Handle::find(id)?;
    release_event(&handle);
    let is_synchronous = handle.extras().is_synchronous;
    Ok(is_synchronous.then(|| handle.c(|c| c.channel)))
}

/// Acknowledges the event that the last call left in the ID.
pub fn release_event(handle: &Handle) {
    if handle.extras().is_synchronous {
        _ = event::acknowledge(handle.c(|c| std::mem::replace(&mut c.event, ptr::null_mut())));
    }
}

fn outcome(event: &rdma_cm_event) -> Result<(), Errno> {
    match (event.event, event.status) {
        (_, 0) | (RDMA_CM_EVENT_DISCONNECTED, _) => Ok(()),
        // A positive status is the connection manager's own code, and no errno.
        (RDMA_CM_EVENT_REJECTED, _) | (_, 1..) => Err(Errno::CONNREFUSED),
        (RDMA_CM_EVENT_ADDRINFO_ERROR, _) => Err(Errno::NOENT),
        (_, status) => Err(Errno::from_raw_os_error(-status)),
    }
}
