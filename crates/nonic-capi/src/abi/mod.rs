//! The C types and constants of libibverbs and librdmacm, under their C names.
//!
//! Layouts are those of the newest rdma-core, and an older program sees a part of each. C enums are
//! plain integers, because a program can pass any value.

#![allow(non_camel_case_types, non_snake_case)]
#![allow(dead_code, reason = "each C enum is declared whole, whether or not nonic uses every value")]

#[macro_use]
pub mod define;

mod address;
mod cm;
mod context;
mod cq;
mod device;
mod domain;
mod event;
mod kernel;
mod memory;
mod path;
mod port;
mod qp;
mod rsocket;
mod srq;
mod work;

pub use self::{
    address::*, cm::*, context::*, cq::*, device::*, domain::*, event::*, kernel::*, memory::*, path::*,
    port::*, qp::*, rsocket::*, srq::*, work::*,
};

use std::ffi::{c_char, c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

/// Integers in network byte order.
pub type be16 = u16;
pub type be32 = u32;
pub type be64 = u64;

/// A function slot that nonic leaves empty, so that its signature does not matter.
pub type EmptySlot = Option<unsafe extern "C" fn()>;
