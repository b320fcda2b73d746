//! The devices that programs can list, and this process's membership of their fabric.

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use nonic::raw::{Device, DeviceIndex, Topology, fabric};
use nonic::settings::{Link, Settings, Strictness};
use nonic_os::complain;
use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;

use crate::abi::*;
use crate::entry::{Errno, c_text, given, refuse};

const MOST_DEVICES: usize = Topology::MOST_DEVICES as usize;

/// Something for each device, then nulls.
type List<T> = [*mut T; MOST_DEVICES + 1];

/// All of a process's contexts share one membership, and the last to go leaves the fabric.
static OPENED: PerProcess<Mutex<BTreeMap<DeviceIndex, Weak<Device>>>> = PerProcess::new();

export!(
    fn ibv_get_device_list(count: Option<&mut c_int>) -> Null<*mut *mut ibv_device> {
        make_list(present().and_then(|devices| devices.into_iter().map(pointer_to).collect()), count)
    }

    fn ibv_free_device_list(list: *mut *mut ibv_device) -> Void<()> {
        // SAFETY: the caller gives back what `ibv_get_device_list` made.
        unsafe { free_list(list) };
        Ok(())
    }

    fn ibv_get_device_name(device: *mut ibv_device) -> Null<*const c_char> {
        Listed::find(device)?;
        // SAFETY: it is a listed device, which is never freed.
        Ok(unsafe { &raw const (*device).name }.cast())
    }

    fn ibv_get_device_guid(device: *mut ibv_device) -> Zero<be64> {
        let (listed, index) = Listed::find(device)?;
        Ok(listed.guids[usize::from(index.0)].load(Ordering::Relaxed).to_be())
    }

    fn ibv_get_device_index(device: *mut ibv_device) -> MinusOne<c_int> {
        Listed::find(device).map(|(_, index)| index.0.into())
    }
);

pub fn make_list<T>(
    items: Result<Vec<*mut T>, Errno>,
    count: Option<&mut c_int>,
) -> Result<*mut *mut T, Errno> {
    if let Some(count) = count {
        *count = items.as_ref().map_or(0, Vec::len) as c_int;
    }
    let items = items?;
    let list: List<T> = std::array::from_fn(|place| items.get(place).copied().unwrap_or_default());
    Ok(Box::into_raw(Box::new(list)).cast())
}

/// # Safety
///
/// `list` is null or came from [`make_list`], and is not used again.
pub unsafe fn free_list<T>(list: *mut *mut T) {
    if !list.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::<List<T>>::from_raw(list.cast()) });
    }
}

/// The devices that the fabric has now, or would start with.
pub fn present() -> Result<Vec<DeviceIndex>, Errno> {
    let listed = Listed::get_or_make()?;
    let opened = OPENED.get().lock().values().find_map(Weak::upgrade);
    let layout = match opened {
        Some(device) => device.layout()?,
        None => fabric::survey(&listed.settings).map_err(complain_of)?.layout.into(),
    };
    layout
        .devices()
        .for_each(|(index, guid)| listed.guids[usize::from(index.0)].store(guid.0, Ordering::Relaxed));
    Ok(layout.devices().map(|(index, _)| index).collect())
}

/// Why there is no device is said even under `--quiet`, and whichever call finds it out.
fn complain_of(error: nonic::raw::Error) -> Errno {
    complain(&error);
    nonic::raw::Error::take_last();
    error.errno()
}

pub fn pointer_to(index: DeviceIndex) -> Result<*mut ibv_device, Errno> {
    Ok(given(Listed::get_or_make()?.devices.get(usize::from(index.0)))?.get().cast())
}

pub fn open(device: *mut ibv_device) -> Result<Arc<Device>, Errno> {
    let (listed, index) = Listed::find(device)?;
    let mut opened = OPENED.get().lock();
    if let Some(device) = opened.get(&index).and_then(Weak::upgrade) {
        return device
            .guid()
            .map(|_| device)
            .map_err(|_| refuse(Errno::NODEV, "the device has been removed"));
    }
    let any = opened.values().find_map(Weak::upgrade);
    let any = any.map_or_else(|| Device::open(&listed.settings).map_err(complain_of), Ok)?;
    let device = any.sibling(index)?;
    if listed.settings.faults.is_some() {
        // The process stays on the fabric, so that closing the device does not begin the faults' counts again.
        std::mem::forget(device.clone());
    }
    opened.insert(index, Arc::downgrade(&device));
    Ok(device)
}

/// Any, for a caller that must not wait.
pub fn any_opened() -> Option<Arc<Device>> {
    OPENED.get().try_lock()?.values().find_map(Weak::upgrade)
}

pub fn strictness() -> Strictness {
    Listed::get().map_or(Strictness::Off, |listed| listed.settings.strict)
}

/// Made at the first listing and never freed, so it stays valid in a forked child too.
struct Listed {
    devices: [UnsafeCell<verbs_device>; MOST_DEVICES],
    /// As of the last listing.
    guids: [AtomicU64; MOST_DEVICES],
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
            if settings.strict.is_on() {
                crate::exit::watch();
            }
            let devices = std::array::from_fn(|index| describe(&settings, DeviceIndex(index as u8)).into());
            let made = Box::into_raw(Box::new(Self { devices, guids: Default::default(), settings }));
            if LISTED.compare_exchange(ptr::null_mut(), made, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(made) });
            }
        }
        given(Self::get())
    }

    fn find(device: *mut ibv_device) -> Result<(&'static Self, DeviceIndex), Errno> {
        let unlisted = || refuse(Errno::NODEV, "the device is not one from ibv_get_device_list");
        let listed = Self::get().ok_or_else(unlisted)?;
        let index = listed.devices.iter().position(|own| own.get().cast() == device).ok_or_else(unlisted)?;
        Ok((listed, DeviceIndex(index as u8)))
    }
}

fn describe(settings: &Settings, index: DeviceIndex) -> verbs_device {
    let (name, file) = (settings.device_name.of(index), format!("uverbs{}", index.0));
    let (node_type, transport_type) = match settings.link {
        Link::Iwarp => (IBV_NODE_RNIC, IBV_TRANSPORT_IWARP),
        _ => (IBV_NODE_CA, IBV_TRANSPORT_IB),
    };
    verbs_device::from(ibv_device {
        node_type,
        transport_type,
        name: c_text(&name),
        dev_name: c_text(&file),
        dev_path: c_text(&format!("/sys/class/infiniband_verbs/{file}")),
        ibdev_path: c_text(&format!("/sys/class/infiniband/{name}")),
        ..ibv_device::default()
    })
}
