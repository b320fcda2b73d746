//! nonic as a drop-in libibverbs and librdmacm: one shared object that serves as both.

#![cfg_attr(test, allow(unexpected_cfgs, reason = "inventory names systems that Rust does not know"))]

#[cfg(not(panic = "unwind"))]
compile_error!("this library catches its own panics, so build it with panic = \"unwind\"");

mod abi;
#[macro_use]
mod entry;
mod cm;
mod handles;
mod helpers;
mod paths;
mod verbs;
