//! nonic as a drop-in libibverbs and librdmacm, and as a uDAPL provider: one shared object for all three.

#![cfg_attr(test, allow(unexpected_cfgs, reason = "inventory names systems that Rust does not know"))]

#[cfg(not(panic = "unwind"))]
compile_error!("this library catches its own panics, so build it with panic = \"unwind\"");

#[macro_use]
mod abi;
#[macro_use]
mod entry;
mod cm;
mod dat;
mod exit;
mod handles;
mod helpers;
mod paths;
mod rsocket;
mod trace;
mod verbs;
