//! Workloads that run in a fresh process of their own, and print what they have read off.

mod all_to_all;
mod connections;
mod floors;
mod footprint;
mod partner;
mod ping_pong;
mod registration;
pub mod station;
mod threads;

use std::time::Instant;

use anyhow::Result;
use clap::Subcommand;

pub use self::partner::{Cores, Fabric};
pub use self::registration::Untouched;
use crate::figures::median;

pub type Readings = Vec<(&'static str, f64)>;

#[derive(Subcommand)]
pub enum Probe {
    /// Copy 64 KiB at a time within one process
    Memcpy,
    /// Copy 64 KiB at a time into another process, with process_vm_writev
    CrossCopy,
    /// Pass a word back and forth with process_vm_writev
    CrossCopyLatency,
    /// Stream offloaded bursts of UDP over loopback
    Udp,
    /// Pass a word back and forth over a blocking Unix socket
    UnixSocket,
    /// Pass a SEND back and forth
    PingPong {
        /// How many more QPs share each end's CQ
        #[arg(long, default_value_t = 0)]
        idle: usize,
        /// Sleep on completion events instead of polling
        #[arg(long)]
        asleep: bool,
    },
    /// Make connections through the connection manager, use each once, and end them
    Connections { count: usize },
    /// Register memory that has never been touched
    Registration { mebibytes: usize },
    /// Have each of many processes on two cores send to every other
    AllToAll { processes: usize },
    /// Send on separate QPs and CQs from two threads
    TwoThreads,
    /// The same from two processes
    TwoProcesses,
}

impl Probe {
    pub fn run(&self) -> Result<Readings> {
        let cores = Cores::allowed()?;
        match *self {
            Self::Memcpy => floors::memcpy(cores),
            Self::CrossCopy => floors::cross_copy(cores),
            Self::CrossCopyLatency => floors::cross_copy_latency(cores),
            Self::Udp => floors::udp(cores),
            Self::UnixSocket => floors::unix_socket(cores),
            Self::PingPong { idle, asleep } => ping_pong::run(cores, idle, asleep),
            Self::Connections { count } => connections::run(cores, count),
            Self::Registration { mebibytes } => registration::run(mebibytes << 20),
            Self::AllToAll { processes } => all_to_all::run(cores, processes),
            Self::TwoThreads => threads::in_threads(cores),
            Self::TwoProcesses => threads::in_processes(cores),
        }
    }
}

/// The median of half a round trip. Each trip is given a number that no other has, and never zero.
fn time_round_trips(mut round_trip: impl FnMut(u64) -> Result<()>) -> Result<Readings> {
    const ROUND_TRIPS: u64 = 20_000;
    let timed = |number| {
        let began = Instant::now();
        round_trip(number).map(|()| began.elapsed().as_secs_f64() * 1e6 / 2.0)
    };
    Ok(vec![("µs", median((1..=ROUND_TRIPS).map(timed).collect::<Result<Vec<_>>>()?))])
}
