//! What happens as QPs, processes, threads, regions and losses grow.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::figures::Target::{AtLeast, AtMost, Under};
use crate::figures::{Spread, Target, median, rounded};
use crate::lab::{Lab, Line, Parcel, Path};
use crate::programs::{Load, Metric};
use crate::report::Report;

pub struct Row {
    pub name: &'static str,
    work: &'static str,
    unit: &'static str,
    /// Measures the work, and then what it is held against.
    round: fn(&Lab) -> Result<[f64; 2]>,
    judged: Judged,
}

#[derive(Clone, Copy)]
enum Judged {
    Ratio(Target),
    Difference(Target),
    /// It has to finish, and is held against nothing.
    Finishing,
}

pub fn rows() -> Vec<Row> {
    use Judged::*;
    vec![
        Row {
            name: "idle-latency",
            work: "latency of one QP beside 10,000 idle ones on its CQ, against none",
            unit: "µs",
            round: |lab| probes(lab, ["ping-pong --idle 10000", "ping-pong"], "µs"),
            judged: Ratio(AtMost(1.1)),
        },
        Row {
            name: "idle-memory",
            work: "resident memory for each idle QP of depth 16, after connecting 2,000 against before",
            unit: "KiB",
            round: idle_memory,
            judged: Difference(Under(16.0)),
        },
        Row {
            name: "connections-time",
            work: "time to make, use and end 10,000 connections, against 1,000",
            unit: "ms",
            round: |lab| probes(lab, ["connections 10000", "connections 1000"], "ms"),
            judged: Ratio(AtMost(12.0)),
        },
        Row {
            name: "connections-memory",
            work: "memory that 10,000 connections add, against 1,000",
            unit: "MiB",
            round: |lab| Ok([added_mebibytes(lab, 10_000)?, added_mebibytes(lab, 1000)?]),
            judged: Ratio(AtMost(12.0)),
        },
        Row {
            name: "registration",
            work: "registering 16 GiB, against 1 MiB, with no page touched",
            unit: "µs",
            round: |lab| Ok([registration(lab, 16 << 10)?, registration(lab, 1)?]),
            judged: Ratio(AtMost(2.0)),
        },
        Row {
            name: "all-to-all",
            work: "64 processes, all to all, on two cores",
            unit: "ms",
            round: |lab| Ok([lab.probe("all-to-all 64")?.get("ms")?, 0.0]),
            judged: Finishing,
        },
        Row {
            name: "threads",
            work: "message rate of two threads on separate QPs and CQs, against two processes",
            unit: "M/s",
            round: |lab| probes(lab, ["two-threads", "two-processes"], "M/s"),
            judged: Ratio(AtLeast(0.9)),
        },
        Row {
            name: "loss-bursts",
            work: "RoCEv2 bandwidth with 1% of offloaded bursts lost, against none",
            unit: "GB/s",
            round: |lab| loss(lab, Parcel::Burst),
            judged: Ratio(AtLeast(0.25)),
        },
        Row {
            name: "loss-packets",
            work: "RoCEv2 bandwidth without offload and with 1% of packets lost, against none",
            unit: "GB/s",
            round: |lab| loss(lab, Parcel::Packet),
            judged: Ratio(AtLeast(0.25)),
        },
        Row {
            name: "asleep",
            work: "half a round trip with both sides asleep on events, against a Unix socket",
            unit: "µs",
            round: |lab| probes(lab, ["ping-pong --asleep", "unix-socket"], "µs"),
            judged: Ratio(AtMost(1.5)),
        },
        Row {
            name: "start-up",
            work: "`nonic run -- ibv_devices` with no agent running, against `ibv_devices`",
            unit: "ms",
            round: start_up,
            judged: Difference(Under(50.0)),
        },
    ]
}

pub fn run(lab: &Lab, rows: &[Row], rounds: usize, report: &mut Report) {
    let measure = |row: &Row| {
        let pairs = report.repeat(&format!("Scale: {}", row.name), rounds, || (row.round)(lab))?;
        Some(row.cells(&pairs, report))
    };
    let table: Vec<_> = rows.iter().filter_map(measure).collect();
    report.table("Scale", &["Work", "Figure", "Against", "Result (range)", "Target", "Met"], &table);
}

impl Row {
    fn cells(&self, pairs: &[[f64; 2]], report: &mut Report) -> Vec<String> {
        let unit = self.unit;
        let typical =
            |side: usize| format!("{} {unit}", rounded(median(pairs.iter().map(|pair| pair[side]))));
        let (against, result, target, is_met) = match self.judged {
            Judged::Ratio(target) => {
                let ratio = Spread::of(pairs.iter().map(|[work, base]| work / base));
                (typical(1), format!("ratio {ratio}"), target.to_string(), target.is_met_by(ratio.median))
            }
            Judged::Difference(target) => {
                let added = Spread::of(pairs.iter().map(|[work, base]| work - base));
                (
                    typical(1),
                    format!("adds {added}"),
                    format!("{target} {unit}"),
                    target.is_met_by(added.median),
                )
            }
            Judged::Finishing => (String::new(), "no error".into(), "finishes".into(), true),
        };
        vec![self.work.into(), typical(0), against, result, target, report.verdict(is_met)]
    }
}

fn probes(lab: &Lab, [work, base]: [&str; 2], reading: &str) -> Result<[f64; 2]> {
    Ok([lab.probe(work)?.get(reading)?, lab.probe(base)?.get(reading)?])
}

fn idle_memory(lab: &Lab) -> Result<[f64; 2]> {
    const QPS: u32 = 2000;
    let readings = lab.probe(&format!("connections {}", QPS / 2))?;
    let handles = readings.get("added-descriptors")? + readings.get("added-mappings")?;
    ensure!(handles < f64::from(QPS) / 20.0, "{QPS} idle QPs took {handles} descriptors and mappings");
    Ok([readings.get("KiB-after")?, readings.get("KiB-before")?].map(|total| total / f64::from(QPS)))
}

fn added_mebibytes(lab: &Lab, connections: u32) -> Result<f64> {
    let readings = lab.probe(&format!("connections {connections}"))?;
    Ok((readings.get("KiB-after")? - readings.get("KiB-before")?) / 1024.0)
}

fn registration(lab: &Lab, mebibytes: u32) -> Result<f64> {
    let readings = lab.probe(&format!("registration {mebibytes}"))?;
    let touched = readings.get("pages-touched")?;
    ensure!(touched == 0.0, "registering {mebibytes} MiB touched {touched} pages");
    readings.get("µs")
}

fn loss(lab: &Lab, parcel: Parcel) -> Result<[f64; 2]> {
    let load = Load { metric: Metric::Bandwidth, bytes: 64 << 10, messages: 5000 };
    let stream = || load.by_perftest(lab, Path::Roce, "write");
    lab.cable.carrying(parcel, || Ok([lab.cable.losing(1, stream)?, stream()?]))
}

fn start_up(lab: &Lab) -> Result<[f64; 2]> {
    let (program, began) = (Line::program("ibv_devices")?, Instant::now());
    // A fabric that nobody has used has no agent.
    let devices = lab.launcher(&format!("--fabric fresh{}", lab.serial())).then(&program).run()?;
    let with_nonic = began.elapsed();
    ensure!(devices.contains("nonic"), "ibv_devices did not list nonic's device");
    // With no RDMA in the kernel it fails, as soon as it has found that out.
    _ = program.run();
    Ok([with_nonic, began.elapsed() - with_nonic].map(|time| time.as_secs_f64() * 1e3))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cells(name: &str, pairs: &[[f64; 2]]) -> Vec<String> {
        rows().iter().find(|row| row.name == name).unwrap().cells(pairs, &mut Report::new(0)).split_off(3)
    }

    #[test]
    fn a_row_is_judged_by_its_ratio_or_its_difference() {
        assert_eq!(cells("asleep", &[[8.0, 5.0]]), ["ratio 1.60 (1.60 to 1.60)", "at most 1.5", "**no**"]);
        assert_eq!(cells("start-up", &[[60.0, 20.0]]), ["adds 40.0 (40.0 to 40.0)", "under 50 ms", "yes"]);
    }
}
