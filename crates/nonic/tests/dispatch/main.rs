//! Dispatchers, notifiers and endpoints, as a provider uses them.

mod allocation;
mod connections;
mod ptracer;
mod queueing;
mod support;
mod unreliable;
mod wakeups;
