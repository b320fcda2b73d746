//! The exports that need no device.

mod fork;
mod marshal;
mod names;
mod rates;
mod sysfs;
mod vendor;
