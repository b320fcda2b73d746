//! SEND's latency and bandwidth against message size, beside those of UCX's tagged messages.

use anyhow::Result;

use crate::figures::{median, rounded, size_name};
use crate::lab::{Lab, Path};
use crate::programs::{Load, Metric};
use crate::report::Report;

pub const SIZES: [u32; 7] = [1 << 4, 1 << 8, 1 << 12, 1 << 14, 1 << 16, 1 << 18, 1 << 20];
pub const METRICS: [Metric; 2] = [Metric::Latency, Metric::Bandwidth];

#[derive(Clone, Copy)]
pub struct Series {
    pub name: &'static str,
    pub label: &'static str,
    pub path: Path,
    pub is_rival: bool,
}

pub struct Curve {
    pub series: Series,
    /// For each metric, the median at each size.
    pub figures: [[f64; SIZES.len()]; METRICS.len()],
}

pub fn series() -> Vec<Series> {
    vec![
        Series { name: "nonic-host", label: "nonic", path: Path::Host, is_rival: false },
        Series { name: "nonic-zero-copy", label: "nonic --zero-copy", path: Path::ZeroCopy, is_rival: false },
        Series { name: "ucx-host", label: "UCX shared memory", path: Path::Host, is_rival: true },
        Series { name: "nonic-roce", label: "nonic RoCEv2", path: Path::Roce, is_rival: false },
        Series { name: "ucx-tcp", label: "UCX TCP", path: Path::Roce, is_rival: true },
    ]
}

/// How many a series takes.
pub fn steps(rounds: usize) -> usize {
    SIZES.len() * METRICS.len() * rounds.div_ceil(2)
}

/// A series that fails anywhere is left out.
pub fn run(lab: &Lab, all: &[Series], rounds: usize, report: &mut Report) -> Vec<Curve> {
    let mut curves: Vec<_> =
        all.iter().map(|&series| Curve { series, figures: Default::default() }).collect();
    for (panel, metric) in METRICS.into_iter().enumerate() {
        // The series take turns at each size, so that the machine's drift moves them all alike.
        for (place, bytes) in SIZES.into_iter().enumerate() {
            curves.retain_mut(|Curve { series, figures }| {
                let what = format!("Sweep: {}, {}", series.label, size_name(bytes));
                let found = report.repeat(&what, rounds.div_ceil(2), || series.measure(lab, metric, bytes));
                found.map(|found| figures[panel][place] = median(found)).is_some()
            });
        }
    }
    if !curves.is_empty() {
        tabulate(&curves, report);
    }
    curves
}

pub fn title(metric: Metric) -> String {
    format!("{} ({})", if metric == Metric::Latency { "Latency" } else { "Bandwidth" }, metric.unit())
}

fn tabulate(curves: &[Curve], report: &Report) {
    let heads: Vec<_> = ["Size"].into_iter().chain(curves.iter().map(|curve| curve.series.label)).collect();
    for (panel, metric) in METRICS.into_iter().enumerate() {
        let row = |(place, bytes): (usize, u32)| {
            let figures = curves.iter().map(|curve| rounded(curve.figures[panel][place]));
            [size_name(bytes)].into_iter().chain(figures).collect()
        };
        let rows: Vec<_> = SIZES.into_iter().enumerate().map(row).collect();
        report.table(&format!("{} by message size", title(metric)), &heads, &rows);
    }
}

impl Series {
    fn measure(&self, lab: &Lab, metric: Metric, bytes: u32) -> Result<f64> {
        let (test, total_bytes, most_messages) = match metric {
            Metric::Latency => ("tag_lat", 64 << 20, 5000),
            Metric::Rate | Metric::Bandwidth => ("tag_bw", 512 << 20, 30_000),
        };
        let load = Load { metric, bytes, messages: (total_bytes / bytes).clamp(200, most_messages) };
        if self.is_rival {
            load.by_ucx(lab, self.path, test)
        } else {
            load.by_perftest(lab, self.path, "send")
        }
    }
}
