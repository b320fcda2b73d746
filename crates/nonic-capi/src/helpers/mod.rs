//! The exports that need no device.

mod fork;
mod marshal;
pub mod names;
mod rates;
mod sysfs;
mod vendor;
