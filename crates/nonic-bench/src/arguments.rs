//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use crate::probe::Probe;

const ROW_NAMES: &str = "\
Rows:
  host, zero-copy, roce  {send,write,read}-{latency,rate,bandwidth}, as far as the part has them
  scale                  idle-latency, idle-memory, connections-time, connections-memory, registration,
                         all-to-all, threads, loss-bursts, loss-packets, asleep, start-up
  sweep                  nonic-host, nonic-zero-copy, nonic-roce, ucx-host, ucx-tcp

It needs two idle cores, perftest, ucx-utils, ibverbs-utils, iproute2 and nftables, and either root or
user namespaces. It fails if a row cannot be measured, but not if a target is missed.";

/// Measures nonic beside UCX and the bare machine, and prints the figures as Markdown
#[derive(Parser)]
#[command(after_help = ROW_NAMES, args_conflicts_with_subcommands = true, args_override_self = true)]
pub struct Arguments {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// Measure only the rows whose names begin or end with one of these
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    only: Vec<String>,
    /// How often to measure each row. The sweep takes half as many, rounded up
    #[arg(long, default_value = "5")]
    pub rounds: NonZeroUsize,
    /// Draw the sweep as SVG
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "docs/performance.svg")]
    pub chart: Option<PathBuf>,
    /// The command to measure [default: this workspace's release build]
    #[arg(long, value_name = "FILE")]
    pub nonic: Option<PathBuf>,
    /// This process is already in namespaces of its own.
    #[arg(long, hide = true)]
    pub isolated: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one workload once, as for a profiler
    Probe {
        #[command(subcommand)]
        probe: Probe,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// perftest on one host
    Host,
    /// perftest on one host, with --zero-copy
    ZeroCopy,
    /// perftest between two network namespaces
    Roce,
    /// Many QPs, processes and threads, large regions, loss, sleep and start-up
    Scale,
    /// Latency and bandwidth against message size
    Sweep,
}

impl Arguments {
    pub fn wants_row(&self, part: Part, name: &str) -> bool {
        (self.parts.is_empty() || self.parts.contains(&part))
            && (self.only.is_empty()
                || self.only.iter().any(|wanted| name.starts_with(wanted) || name.ends_with(wanted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_must_match_both_a_part_and_a_name() {
        let arguments = Arguments::parse_from(["nonic-bench", "host", "scale", "--only", "send,loss"]);
        assert!(arguments.wants_row(Part::Host, "send-rate"));
        assert!(arguments.wants_row(Part::Scale, "loss-bursts"));
        assert!(!arguments.wants_row(Part::Roce, "send-latency"));
        assert!(!arguments.wants_row(Part::Host, "write-latency"));
        assert!(Arguments::parse_from(["nonic-bench"]).wants_row(Part::Sweep, "ucx-tcp"));
    }

    #[test]
    fn the_help_names_every_scale_row_and_series() {
        assert!(crate::scale::rows().iter().all(|row| ROW_NAMES.contains(row.name)));
        assert!(crate::sweep::series().iter().all(|series| ROW_NAMES.contains(series.name)));
    }
}
