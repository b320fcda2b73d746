//! Opening and closing the device, and the tables that the headers' inline functions call through.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr;
use std::sync::Arc;

use nonic::raw::{Context, Device, limits};
use nonic_os::inode;
use nonic_os::standard_streams;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::qp::QueuePair;
use super::{
    cq, device_attributes, device_list, device_memory, parent_domain, port, qp, receive, region, srq, window,
    xrc,
};
use crate::abi::*;
use crate::entry::{Errno, insist};
use crate::handles::{self, Kind, census};

#[repr(C)]
pub struct WholeContext {
    verbs: verbs_context,
    /// It is `cmd_fd`: a socket that is never connected, whose inode tells which context to import.
    _commands: OwnedFd,
}

impl Kind for Arc<Context> {
    type C = ibv_context;
    type Whole = WholeContext;

    const NOUN: &str = "context";
    const C_AT: usize = offset_of!(WholeContext, verbs.context);
}

export!(
    pub fn ibv_open_device(device: *mut ibv_device) -> Null<*mut ibv_context> {
        let opened = Context::new(&device_list::open(device)?)?;
        let commands = standard_streams::above(|| {
            rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        })?;
        adopt(device, opened, commands)
    }

    /// The new context owns the descriptor. Only a context of this process can be imported.
    fn ibv_import_device(cmd_fd: c_int) -> Null<*mut ibv_context> {
        let (wanted, mut original) = (identify(cmd_fd)?, None);
        for context in handles::all::<Arc<Context>>() {
            let Ok(opened) = handles::find::<Arc<Context>>(context) else { continue };
            // SAFETY: the context was found, so its struct is live.
            let ibv_context { device, cmd_fd: own, .. } = unsafe { *context };
            insist(own != cmd_fd, "the descriptor is a context's own: pass a duplicate")?;
            if identify(own) == Ok(wanted) {
                original = Some((device, Arc::clone(&opened)));
            }
        }
        let (device, opened) = original.ok_or(Errno::OPNOTSUPP)?;
        // SAFETY: the caller gives it up, and no context has it as its own.
        adopt(device, opened, unsafe { OwnedFd::from_raw_fd(cmd_fd) })
    }

    pub fn ibv_close_device(context: *mut ibv_context) -> MinusOne<()> {
        handles::find::<Arc<Context>>(context)?;
        if device_list::strictness().is_on() {
            census::report("the program closed its device", census::leaks(Some(context)));
        }
        // Traffic stops before the memory that it uses goes.
        handles::destroy_all_in::<QueuePair>(context);
        handles::destroy::<Arc<Context>>(context)
    }
);

fn adopt(
    device: *mut ibv_device,
    opened: Arc<Context>,
    commands: OwnedFd,
) -> Result<*mut ibv_context, Errno> {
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

fn identify(descriptor: c_int) -> Result<(u64, u64), Errno> {
    // SAFETY: it is only looked at, and one that is not open gives EBADF.
    inode::identify(
        (descriptor >= 0).then(|| unsafe { BorrowedFd::borrow_raw(descriptor) }).ok_or(Errno::BADF)?,
    )
}

pub fn device_of(context: *mut ibv_context) -> Result<Arc<Device>, Errno> {
    Ok(handles::find::<Arc<Context>>(context)?.device().clone())
}

fn plain_slots() -> ibv_context_ops {
    ibv_context_ops {
        _compat_query_device: Some(device_attributes::ibv_query_device),
        _compat_query_port: Some(port::ibv_query_port),
        alloc_mw: Some(window::alloc_mw),
        bind_mw: traceable!(window::bind_mw),
        dealloc_mw: Some(window::dealloc_mw),
        poll_cq: traceable!(cq::poll::poll_cq),
        req_notify_cq: traceable!(cq::poll::req_notify_cq),
        post_srq_recv: traceable!(receive::post_srq_recv),
        post_send: traceable!(qp::send::post_send),
        post_recv: traceable!(receive::post_recv),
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
        query_rt_values: Some(device_attributes::query_rt_values),
        modify_cq: Some(cq::modify_cq),
        modify_qp_rate_limit: Some(qp::attributes::modify_qp_rate_limit),
        open_xrcd: Some(xrc::open_xrcd),
        close_xrcd: Some(xrc::close_xrcd),
        open_qp: Some(xrc::open_qp),
        get_srq_num: Some(srq::get_srq_num),
        advise_mr: Some(region::advise_mr),
        alloc_null_mr: Some(region::alloc_null_mr),
        reg_dm_mr: Some(region::reg_dm_mr),
        alloc_dm: Some(device_memory::alloc_dm),
        free_dm: Some(device_memory::free_dm),
        alloc_td: Some(parent_domain::alloc_td),
        dealloc_td: Some(parent_domain::dealloc_td),
        alloc_parent_domain: Some(parent_domain::alloc_parent_domain),
        sz: size_of::<verbs_context>(),
        context,
        ..verbs_context::default()
    }
}
