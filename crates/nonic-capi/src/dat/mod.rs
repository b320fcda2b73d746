//! A DAT 2.0 provider, as a translation to and from the dispatchers. libdat2 loads it by the name
//! `libnonic-dat.so.2`, and reaches every call through the table that a handle's first word points to.

#[macro_use]
mod entry;

mod abi;
mod adapter;
mod address;
mod attributes;
mod cno;
mod endpoint;
mod evd;
mod event;
mod extensions;
mod failure;
mod handles;
mod lmr;
mod proxy;
mod registry;
mod request;
mod rmr;
mod service_point;
mod srq;
mod table;
mod va_list;
mod zone;

use nonic::raw::dispatch::Consumer;

pub use self::handles::leaks;

/// What the provider attaches to the dispatchers' objects.
enum Dat {}

impl Consumer for Dat {
    type Tag = abi::Handle;
    type Cookie = event::Posted;
    /// The consumer's pointer.
    type Software = usize;
}
