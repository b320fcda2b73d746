//! The safe interface, as a program uses it.

#![forbid(unsafe_code)]

mod connections;
mod devices;
mod explanations;
mod faults;
mod memory;
mod programs;
mod queue_pairs;
mod streams;
mod support;
mod tasks;
