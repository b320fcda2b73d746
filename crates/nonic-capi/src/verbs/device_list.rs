//! The one device that programs can list, and this process's membership of its fabric.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, Weak};

use nonic::raw::Device;
use nonic::settings::Settings;
use nonic_os::complain;
use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;

use crate::abi::*;
use crate::entry::{Errno, c_text, given};

/// The device, then null.
type List = [*mut ibv_device; 2];

export!(
    pub fn ibv_get_device_list(count: Option<&mut c_int>) -> Null<*mut *mut ibv_device> {
        let listed = Listed::get_or_make();
        if let Some(count) = count {
            *count = listed.is_ok().into();
        }
        Ok(Box::into_raw(Box::<List>::new([listed?.pointer(), ptr::null_mut()])).cast())
    }

    pub fn ibv_free_device_list(list: *mut *mut ibv_device) -> Void<()> {
        if !list.is_null() {
            // SAFETY: the caller gives back what `ibv_get_device_list` boxed.
            drop(unsafe { Box::<List>::from_raw(list.cast()) });
        }
        Ok(())
    }

    fn ibv_get_device_name(device: *mut ibv_device) -> Null<*const c_char> {
        Listed::find(device)?;
        // SAFETY: it is the listed device, which is never freed.
        Ok(unsafe { &raw const (*device).name }.cast())
    }

    fn ibv_get_device_guid(device: *mut ibv_device) -> Zero<be64> {
        Ok(Device::guid(&Listed::find(device)?.settings).0.to_be())
    }

    fn ibv_get_device_index(device: *mut ibv_device) -> MinusOne<c_int> {
        Listed::find(device).map(|_| 0)
    }
);

/// All of a process's contexts share one `Device`, and the last to go leaves the fabric.
pub(super) fn join_fabric(device: *mut ibv_device) -> Result<Arc<Device>, Errno> {
    static JOINED: PerProcess<Mutex<Weak<Device>>> = PerProcess::new();
    let settings = &Listed::find(device)?.settings;
    let mut joined = JOINED.get().lock();
    if let Some(device) = joined.upgrade() {
        return Ok(device);
    }
    let device = Device::open(settings).inspect_err(complain)?;
    *joined = Arc::downgrade(&device);
    Ok(device)
}

/// Made at the first listing and never freed, so it stays valid in a forked child too.
struct Listed {
    device: UnsafeCell<verbs_device>,
    settings: Settings,
}

/// Not a `OnceLock`, which a fork in the middle would leave locked.
static LISTED: AtomicPtr<Listed> = AtomicPtr::new(ptr::null_mut());

impl Listed {
    fn get() -> Option<&'static Self> {
        // SAFETY: a pointer that is stored there came from a box that is never freed.
        unsafe { LISTED.load(Ordering::Acquire).as_ref() }
    }

    fn get_or_make() -> Result<&'static Self, Errno> {
        if Self::get().is_none() {
            let settings = Settings::from_env().inspect_err(complain).map_err(|_| Errno::INVAL)?;
            let made = Box::into_raw(Box::new(Self { device: describe(&settings).into(), settings }));
            if LISTED.compare_exchange(ptr::null_mut(), made, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(made) });
            }
        }
        given(Self::get())
    }

    fn find(device: *mut ibv_device) -> Result<&'static Self, Errno> {
        Self::get().filter(|listed| listed.pointer() == device).ok_or(Errno::NODEV)
    }

    fn pointer(&self) -> *mut ibv_device {
        self.device.get().cast()
    }
}

fn describe(settings: &Settings) -> verbs_device {
    let name = settings.device_name.to_string();
    verbs_device::from(ibv_device {
        node_type: IBV_NODE_CA,
        transport_type: IBV_TRANSPORT_IB,
        name: c_text(&name),
        dev_name: c_text("uverbs0"),
        dev_path: c_text("/sys/class/infiniband_verbs/uverbs0"),
        ibdev_path: c_text(&format!("/sys/class/infiniband/{name}")),
        ..ibv_device::default()
    })
}
