//! What some processes hold between them.

use std::fs;

use anyhow::{Context, Result};
use nix::unistd::Pid;

#[derive(Default)]
pub struct Footprint {
    pub kibibytes: f64,
    pub descriptors: f64,
    pub mappings: f64,
}

impl Footprint {
    pub fn of(processes: &[Pid]) -> Result<Self> {
        let mut total = Self::default();
        for id in processes {
            let summary = fs::read_to_string(format!("/proc/{id}/smaps_rollup"))?;
            total.kibibytes += data_kibibytes(&summary).context("smaps_rollup has an unknown form")?;
            total.descriptors += fs::read_dir(format!("/proc/{id}/fd"))?.count() as f64;
            total.mappings += fs::read_to_string(format!("/proc/{id}/maps"))?.lines().count() as f64;
        }
        Ok(total)
    }
}

/// Resident memory other than files. Each process has its share of a shared page, so sums are right.
fn data_kibibytes(summary: &str) -> Option<f64> {
    let field = |name: &str| {
        let rest = summary.lines().find_map(|line| line.strip_prefix(name))?;
        rest.trim().strip_suffix(" kB")?.parse::<f64>().ok()
    };
    Some(field("Pss_Anon:")? + field("Pss_Shmem:")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shared_memory_counts_and_files_do_not() {
        let summary = "Rss: 900 kB\nPss: 700 kB\nPss_Anon:   120 kB\nPss_File: 550 kB\nPss_Shmem:  30 kB\n";
        assert_eq!(data_kibibytes(summary), Some(150.0));
        assert_eq!(data_kibibytes("Pss: 700 kB"), None);
    }
}
