//! The context and PD that every ID of a process shares. They last as long as the process.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use nonic::raw::{Context, Pd};
use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;

use super::made;
use crate::abi::*;
use crate::entry::Errno;
use crate::handles;
use crate::verbs::{context, device_list, pd};

/// The context, then null.
type List = [*mut ibv_context; 2];

#[derive(Clone, Copy, Default)]
pub struct Defaults {
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
}

// SAFETY: these are handles, which any thread may use.
unsafe impl Send for Defaults {}

/// Makes them at first use, and again if the program has destroyed them.
pub fn get() -> Result<Defaults, Errno> {
    static DEFAULTS: PerProcess<Mutex<Defaults>> = PerProcess::new();
    let mut defaults = DEFAULTS.get().lock();
    // SAFETY: each call is given what the one before it returned.
    unsafe {
        if handles::find::<Arc<Context>>(defaults.context).is_err() {
            let list = made(device_list::ibv_get_device_list(None))?;
            let device = *list;
            device_list::ibv_free_device_list(list);
            *defaults = Defaults { context: made(context::ibv_open_device(device))?, pd: ptr::null_mut() };
        }
        if !handles::find::<Arc<Pd>>(defaults.pd).is_ok_and(|pd| pd.context() == defaults.context) {
            defaults.pd = made(pd::ibv_alloc_pd(defaults.context))?;
        }
    }
    Ok(*defaults)
}

export!(
    fn rdma_get_devices(count: Option<&mut c_int>) -> Null<*mut *mut ibv_context> {
        let defaults = get();
        if let Some(count) = count {
            *count = defaults.is_ok().into();
        }
        Ok(Box::into_raw(Box::<List>::new([defaults?.context, ptr::null_mut()])).cast())
    }

    fn rdma_free_devices(list: *mut *mut ibv_context) -> Void<()> {
        if !list.is_null() {
            // SAFETY: the caller gives back what `rdma_get_devices` boxed.
            drop(unsafe { Box::<List>::from_raw(list.cast()) });
        }
        Ok(())
    }
);
