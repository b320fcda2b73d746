//! perftest on nonic, beside UCX or the bare machine.
//!
//! A machine's speed drifts, so a round measures the two back to back, and only ratios are compared.

use anyhow::Result;

use crate::figures::{Spread, Target, median, rounded};
use crate::lab::{Lab, Path};
use crate::programs::{Load, Metric};
use crate::report::Report;

const LATENCY: Load = Load { metric: Metric::Latency, bytes: 8, messages: 20_000 };
const RATE: Load = Load { metric: Metric::Rate, bytes: 8, messages: 1_000_000 };
const BANDWIDTH: Load = Load { metric: Metric::Bandwidth, bytes: 64 << 10, messages: 10_000 };

pub struct Row {
    /// It begins with perftest's name for the verb.
    pub name: &'static str,
    load: Load,
    rival: Rival,
    least_ratio: f64,
}

#[derive(Clone, Copy)]
enum Rival {
    Ucx(&'static str),
    Floor { probe: &'static str, label: &'static str },
}

pub fn rows(path: Path) -> Vec<Row> {
    use Rival::{Floor, Ucx};
    let row = |name, load, rival, least_ratio| Row { name, load, rival, least_ratio };
    let cross_latency = Floor { probe: "cross-copy-latency", label: "`process_vm_writev`" };
    let cross_copy = Floor { probe: "cross-copy", label: "`process_vm_writev`" };
    let udp = Floor { probe: "udp", label: "bare UDP" };
    match path {
        Path::Host => vec![
            row("send-latency", LATENCY, Ucx("tag_lat"), 1.0),
            row("send-rate", RATE, Ucx("tag_bw"), 1.0),
            row("send-bandwidth", BANDWIDTH, Ucx("tag_bw"), 1.0),
            row("write-latency", LATENCY, cross_latency, 0.85),
            row("write-bandwidth", BANDWIDTH, cross_copy, 0.85),
            row("read-bandwidth", BANDWIDTH, cross_copy, 0.85),
        ],
        Path::ZeroCopy => vec![
            row("write-latency", LATENCY, Ucx("ucp_put_lat"), 1.0),
            row("read-latency", LATENCY, Ucx("tag_lat"), 1.0),
            row("write-rate", RATE, Ucx("tag_bw"), 2.0),
            row("write-bandwidth", BANDWIDTH, Floor { probe: "memcpy", label: "`memcpy`" }, 0.8),
            row("send-bandwidth", BANDWIDTH, Ucx("tag_bw"), 3.0),
        ],
        Path::Roce => vec![
            row("send-latency", LATENCY, Ucx("tag_lat"), 1.0),
            row("send-bandwidth", BANDWIDTH, Ucx("tag_bw"), 1.2),
            row("write-bandwidth", BANDWIDTH, udp, 0.7),
            row("read-bandwidth", BANDWIDTH, udp, 0.7),
        ],
    }
}

pub fn run(lab: &Lab, path: Path, rows: &[Row], rounds: usize, report: &mut Report) {
    let title = match path {
        Path::Host => "One host",
        Path::ZeroCopy => "One host, with `--zero-copy`",
        Path::Roce => "RoCEv2",
    };
    let measure = |row: &Row| {
        let pairs = report.repeat(&format!("{title}: {}", row.name), rounds, || row.round(lab, path))?;
        Some(row.cells(path, &pairs, report))
    };
    let table: Vec<_> = rows.iter().filter_map(measure).collect();
    report.table(title, &["Test", "nonic", "Rival", "Its figure", "Ratio (range)", "Target", "Met"], &table);
}

impl Row {
    fn verb(&self) -> &str {
        self.name.split('-').next().unwrap_or_default()
    }

    /// nonic's figure, and then the rival's.
    fn round(&self, lab: &Lab, path: Path) -> Result<(f64, f64)> {
        let ours = self.load.by_perftest(lab, path, self.verb())?;
        let theirs = match self.rival {
            Rival::Ucx(test) => self.load.by_ucx(lab, path, test)?,
            Rival::Floor { probe, .. } => lab.probe(probe)?.get(self.load.metric.unit())?,
        };
        Ok((ours, theirs))
    }

    fn cells(&self, path: Path, pairs: &[(f64, f64)], report: &mut Report) -> Vec<String> {
        let metric = self.load.metric;
        let ratio = Spread::of(pairs.iter().map(|&(ours, theirs)| metric.advantage(ours, theirs)));
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        let typical = |figures| format!("{} {}", rounded(median(figures)), metric.unit());
        let rival = match self.rival {
            Rival::Ucx(test) if path == Path::Roce => format!("UCX `{test}` over TCP"),
            Rival::Ucx(test) => format!("UCX `{test}`"),
            Rival::Floor { label, .. } => label.into(),
        };
        vec![
            format!("`{}`", self.load.perftest_line(self.verb())),
            typical(ours),
            rival,
            typical(theirs),
            ratio.to_string(),
            self.least_ratio.to_string(),
            report.verdict(Target::AtLeast(self.least_ratio).is_met_by(ratio.median)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_the_median_of_the_rounds_and_not_that_of_the_medians() {
        let pairs = [(1.0, 0.5), (2.0, 8.0), (10.0, 9.0)];
        let cells = rows(Path::Host)[0].cells(Path::Host, &pairs, &mut Report::new(0));
        assert_eq!(cells[1..], ["2.00 µs", "UCX `tag_lat`", "8.00 µs", "0.90 (0.50 to 4.00)", "1", "**no**"]);
    }
}
