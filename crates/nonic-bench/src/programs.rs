//! perftest and ucx_perftest: their arguments, and the figure in their output.

use anyhow::{Context, Result};

use crate::lab::{INTERFACE, Lab, Line, Path};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    /// The median of half a round trip, or of a whole READ.
    Latency,
    Rate,
    Bandwidth,
}

impl Metric {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Latency => "µs",
            Self::Rate => "M messages/s",
            Self::Bandwidth => "GB/s",
        }
    }

    /// Above 1 if `ours` is the better.
    pub fn advantage(self, ours: f64, theirs: f64) -> f64 {
        if self == Self::Latency { theirs / ours } else { ours / theirs }
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    pub metric: Metric,
    pub bytes: u32,
    pub messages: u32,
}

impl Load {
    /// `verb` is `send`, `write` or `read`.
    pub fn perftest_line(self, verb: &str) -> String {
        let kind = if self.metric == Metric::Latency { "lat" } else { "bw" };
        format!("ib_{verb}_{kind} -s {} -n {}", self.bytes, self.messages)
    }

    pub fn by_perftest(self, lab: &Lab, path: Path, verb: &str) -> Result<f64> {
        let line = self.perftest_line(verb);
        let (program, sizes) = line.split_once(' ').expect("it has arguments");
        // The search for the peak takes time that is quadratic in the count of messages.
        let flags = if self.metric == Metric::Latency { "-F" } else { "-F --noPeak --report_gbits" };
        let output = lab.pair_on_nonic(path, &Line::program(program)?.with(sizes).with(flags))?;
        self.read_perftest(&output).with_context(|| format!("`{line}` printed no figure"))
    }

    /// UCX takes shared memory where nonic does, and TCP where nonic takes RoCEv2.
    pub fn by_ucx(self, lab: &Lab, path: Path, test: &str) -> Result<f64> {
        let transport = if path == Path::Roce { "tcp" } else { "sm" };
        let line = Line::program("env")?
            .with(format!("UCX_TLS={transport},self UCX_NET_DEVICES={INTERFACE}"))
            .then(&Line::program("ucx_perftest")?)
            .with(format!("-t {test} -s {} -n {} -w {}", self.bytes, self.messages, self.messages / 10));
        let output = lab.pair(path, |_| line.clone())?;
        self.read_ucx(&output).with_context(|| format!("UCX's {test} printed no figure"))
    }

    fn read_perftest(self, output: &str) -> Option<f64> {
        let cells = numbers(output.lines().skip_while(|line| !line.contains("#bytes")).nth(1)?)?;
        match (self.metric, &cells[..]) {
            (Metric::Latency, [_, _, _least, _most, typical, ..]) => Some(*typical),
            (Metric::Rate, [_, _, _peak, _average, millions]) => Some(*millions),
            (Metric::Bandwidth, [_, _, _peak, gigabits, _]) => Some(gigabits / 8.0),
            _ => None,
        }
    }

    fn read_ucx(self, output: &str) -> Option<f64> {
        let cells = numbers(output.lines().find_map(|line| line.strip_prefix("Final:"))?)?;
        let [_, median, _, _, _, mebibytes, _, messages] = cells[..] else { return None };
        Some(match self.metric {
            Metric::Latency => median,
            Metric::Rate => messages / 1e6,
            Metric::Bandwidth => mebibytes * f64::from(1 << 20) / 1e9,
        })
    }
}

fn numbers(line: &str) -> Option<Vec<f64>> {
    line.split_whitespace().map(|cell| cell.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::Metric::*;
    use super::*;

    fn load(metric: Metric) -> Load {
        Load { metric, bytes: 8, messages: 1000 }
    }

    #[test]
    fn perftests_figure_is_under_its_heading() {
        let latency = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec]\n\
            8 1000 0.31 12.50 0.42 0.47\n-----";
        let stream = "Mtu : 4096[B]\n #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n\
            65536 1000 0.00 100.00 0.190735\n-----";
        assert_eq!(load(Latency).read_perftest(latency), Some(0.42));
        assert_eq!(load(Bandwidth).read_perftest(stream), Some(12.5));
        assert_eq!(load(Rate).read_perftest(stream), Some(0.190735));
        assert_eq!(load(Rate).read_perftest(latency), None);
        assert_eq!(load(Latency).read_perftest(" #bytes\n Completion with error"), None);
    }

    #[test]
    fn ucxs_figure_is_the_overall_one_of_its_last_line() {
        let output =
            "[thread 0] 500 9.0 9.0 9.0 9.0 9.0 9 9\nFinal: 1000 0.34 0.5 0.6 1.0 1000.0 7 2500000\n";
        let figures = [Latency, Rate, Bandwidth].map(|metric| load(metric).read_ucx(output));
        assert_eq!(figures, [Some(0.34), Some(2.5), Some(1.048576)]);
        assert_eq!(load(Rate).read_ucx("Final: 1000"), None);
    }

    #[test]
    fn less_is_better_only_for_latency() {
        assert_eq!([Latency, Rate, Bandwidth].map(|metric| metric.advantage(1.0, 2.0)), [2.0, 0.5, 0.5]);
    }
}
