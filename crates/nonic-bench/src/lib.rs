//! nonic's benchmarks. `cargo run --release -p nonic-bench -- --help` says how to run them.

mod arguments;
mod chart;
mod comparison;
mod figures;
mod lab;
pub mod probe;
mod programs;
mod report;
mod scale;
mod sweep;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use self::arguments::{Arguments, Command, Part};
use self::lab::{Lab, Path, isolation};
use self::report::Report;

pub fn run() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if let Some(Command::Probe { probe }) = &arguments.command {
        probe.run()?.iter().for_each(|(name, value)| println!("{name} {value}"));
        return Ok(ExitCode::SUCCESS);
    }
    match &arguments.nonic {
        Some(nonic) if arguments.isolated => measure(&arguments, &Lab::new(nonic)?),
        Some(nonic) => isolation::run_again(nonic),
        None => isolation::run_again(&lab::build_nonic()?),
    }
}

fn measure(arguments: &Arguments, lab: &Lab) -> Result<ExitCode> {
    let paths = [(Part::Host, Path::Host), (Part::ZeroCopy, Path::ZeroCopy), (Part::Roce, Path::Roce)];
    let comparisons = paths.map(|(part, path)| {
        let mut rows = comparison::rows(path);
        rows.retain(|row| arguments.wants_row(part, row.name));
        (path, rows)
    });
    let mut scale_rows = scale::rows();
    scale_rows.retain(|row| arguments.wants_row(Part::Scale, row.name));
    let mut series = sweep::series();
    series.retain(|series| arguments.wants_row(Part::Sweep, series.name));

    let rounds = arguments.rounds.get();
    let rows = comparisons.iter().map(|(_, rows)| rows.len()).sum::<usize>() + scale_rows.len();
    let steps = rows * rounds + series.len() * sweep::steps(rounds);
    ensure!(steps > 0, "no row of those parts has such a name: see --help");

    let mut report = Report::new(steps);
    for (path, rows) in comparisons.iter().filter(|(_, rows)| !rows.is_empty()) {
        comparison::run(lab, *path, rows, rounds, &mut report);
    }
    scale::run(lab, &scale_rows, rounds, &mut report);
    let curves = sweep::run(lab, &series, rounds, &mut report);
    let status = report.finish();
    if let Some(file) = &arguments.chart {
        ensure!(!curves.is_empty(), "there is no chart without the sweep");
        chart::draw(&curves, file)?;
    }
    Ok(status)
}
