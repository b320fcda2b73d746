//! Opening and closing the device, and the tables that the headers' inline functions call through.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use nonic::raw::{Context, Device, limits};
use rustix::fs::{Mode, OFlags};

use super::qp::QueuePair;
use super::{cq, device_attributes, device_list, port, qp, receive, srq, window};
use crate::abi::*;
use crate::entry::Errno;
use crate::handles::{self, Kind};

#[repr(C)]
pub struct WholeContext {
    verbs: verbs_context,
    /// Programs duplicate `cmd_fd` before they learn that a context cannot be imported. This one
    /// allows that, and refuses every read, write and `ioctl`.
    _commands: OwnedFd,
}

impl Kind for Arc<Context> {
    type C = ibv_context;
    type Whole = WholeContext;

    const C_AT: usize = offset_of!(WholeContext, verbs.context);
}

export!(
    pub fn ibv_open_device(device: *mut ibv_device) -> Null<*mut ibv_context> {
        let opened = Context::new(&device_list::open(device)?)?;
        let commands = rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let context = ibv_context {
            device,
            ops: plain_slots(),
            cmd_fd: commands.as_raw_fd(),
            async_fd: opened.events().as_fd().as_raw_fd(),
            num_comp_vectors: limits::COMPLETION_VECTORS as c_int,
            abi_compat: ptr::without_provenance_mut(__VERBS_ABI_IS_EXTENDED),
            ..ibv_context::default()
        };
        let whole = WholeContext { verbs: extend(context), _commands: commands };
        handles::create(ptr::null_mut(), |_| Ok((whole, opened)))
    }

    pub fn ibv_close_device(context: *mut ibv_context) -> MinusOne<()> {
        handles::find::<Arc<Context>>(context)?;
        // Traffic stops before the memory that it uses goes.
        handles::destroy_all_in::<QueuePair>(context);
        handles::destroy::<Arc<Context>>(context)
    }
);

pub fn device_of(context: *mut ibv_context) -> Result<Arc<Device>, Errno> {
    Ok(handles::find::<Arc<Context>>(context)?.device().clone())
}

fn plain_slots() -> ibv_context_ops {
    ibv_context_ops {
        _compat_query_device: Some(device_attributes::ibv_query_device),
        _compat_query_port: Some(port::ibv_query_port),
        alloc_mw: Some(window::alloc_mw),
        bind_mw: Some(window::bind_mw),
        dealloc_mw: Some(window::dealloc_mw),
        poll_cq: Some(cq::poll::poll_cq),
        req_notify_cq: Some(cq::poll::req_notify_cq),
        post_srq_recv: Some(receive::post_srq_recv),
        post_send: Some(qp::send::post_send),
        post_recv: Some(receive::post_recv),
        ..ibv_context_ops::default()
    }
}

/// The headers answer EOPNOTSUPP for the slots that are left empty here.
fn extend(context: ibv_context) -> verbs_context {
    verbs_context {
        query_port: Some(port::query_port),
        query_device_ex: Some(device_attributes::query_device_ex),
        create_cq_ex: Some(cq::create_cq_ex),
        create_qp_ex: Some(qp::create_qp_ex),
        create_srq_ex: Some(srq::create_srq_ex),
        sz: size_of::<verbs_context>(),
        context,
        ..verbs_context::default()
    }
}
