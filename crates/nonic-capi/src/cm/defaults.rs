//! The context and PD of each device, which every ID of a process shares. They last as long as the process.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use nonic::raw::{Device, DeviceIndex};
use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;

use super::made;
use crate::abi::*;
use crate::entry::Errno;
use crate::handles;
use crate::verbs::{context, device_list, pd};

#[derive(Clone, Copy, Default)]
pub struct Defaults {
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
}

// SAFETY: these are handles, which any thread may use.
unsafe impl Send for Defaults {}

/// Makes them at first use, and again if the program has destroyed them.
pub fn get(device: DeviceIndex) -> Result<Defaults, Errno> {
    static DEFAULTS: PerProcess<Mutex<BTreeMap<DeviceIndex, Defaults>>> = PerProcess::new();
    let mut all = DEFAULTS.get().lock();
    let defaults = all.entry(device).or_default();
    // SAFETY: each call is given what the one before it returned.
    unsafe {
        if context::device_of(defaults.context).map(|opened| opened.index()) != Ok(device) {
            let context = made(context::ibv_open_device(device_list::pointer_to(device)?))?;
            *defaults = Defaults { context, pd: ptr::null_mut() };
        }
        if !pd::find(defaults.pd).is_ok_and(|pd| pd.context() == defaults.context) {
            defaults.pd = made(pd::ibv_alloc_pd(defaults.context))?;
        }
    }
    handles::keep_for_library(defaults.context);
    handles::keep_for_library(defaults.pd);
    Ok(*defaults)
}

/// An ID can come to be on any device, whichever it was made through.
pub fn any_device() -> Result<Arc<Device>, Errno> {
    let first = *device_list::present()?.first().ok_or(Errno::NODEV)?;
    context::device_of(get(first)?.context)
}

export!(
    fn rdma_get_devices(count: Option<&mut c_int>) -> Null<*mut *mut ibv_context> {
        let open_all = |devices: Vec<_>| devices.into_iter().map(|device| Ok(get(device)?.context)).collect();
        device_list::make_list(device_list::present().and_then(open_all), count)
    }

    fn rdma_free_devices(list: *mut *mut ibv_context) -> Void<()> {
        // SAFETY: the caller gives back what `rdma_get_devices` made.
        unsafe { device_list::free_list(list) };
        Ok(())
    }
);
