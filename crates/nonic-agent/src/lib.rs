//! nonic's control plane. The agent does for one fabric what the kernel does for an adapter: it
//! hands out IDs, owns the ports and runs the connection manager. It is never on the data path.
//! This crate is not a stable interface; its messages are versioned.

#![forbid(unsafe_code)]

mod client;
mod fabric;
pub mod messages;
mod server;

pub use client::{Client, JoinError, Joined, Notices};
pub use fabric::FabricId;
pub use server::Agent;
