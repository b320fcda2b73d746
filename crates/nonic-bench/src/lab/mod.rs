//! Where the measurements run: two cores, one or two hosts, and the command under test.

mod cable;
pub mod isolation;
mod process;

use std::cell::Cell;
use std::collections::HashMap;
use std::env;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

pub use self::cable::{Cable, INTERFACE, Parcel};
use self::cable::{FAR, NEAR};
pub use self::process::Line;
use crate::probe::Cores;

/// Below those that the kernel gives to callers.
const FIRST_PORT: u16 = 10_000;

/// The way that nonic's traffic takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Path {
    Host,
    ZeroCopy,
    Roce,
}

pub struct Lab {
    nonic: Line,
    cores: Cores,
    pub cable: Cable,
    serial: Cell<u16>,
}

/// What a probe has printed.
pub struct Readings(HashMap<String, f64>);

impl Lab {
    /// The caller has a network namespace of its own.
    pub fn new(nonic: &std::path::Path) -> Result<Self> {
        let cores = Cores::allowed()?;
        ensure!(cores.first != cores.second, "two cores are needed, and this process may use only one");
        Ok(Self { nonic: Line::file(nonic), cores, cable: Cable::lay()?, serial: Cell::new(0) })
    }

    /// A number that this run has not used yet.
    pub fn serial(&self) -> u16 {
        self.serial.replace(self.serial.get() + 1)
    }

    /// `nonic run`, up to where the program follows.
    pub fn launcher(&self, flags: &str) -> Line {
        self.nonic.clone().with(format!("run {flags} --"))
    }

    /// Runs both ends of `program` on nonic, and gives the client's output.
    pub fn pair_on_nonic(&self, path: Path, program: &Line) -> Result<String> {
        if path == Path::ZeroCopy && !self.nonic.clone().with("run --help").run()?.contains("--zero-copy") {
            bail!("this nonic has no --zero-copy, so the rows that need it are left out");
        }
        self.pair(path, |address| {
            let flags = match path {
                Path::Host => String::new(),
                Path::ZeroCopy => "--zero-copy".into(),
                Path::Roce => format!("--net {address}"),
            };
            self.launcher(&flags).then(program)
        })
    }

    /// Runs a server and its client, each on a core of its own, and gives the client's output.
    /// `end_at` gives the line for the host with that address.
    pub fn pair(&self, path: Path, end_at: impl Fn(Ipv4Addr) -> Line) -> Result<String> {
        let (taskset, port) = (Line::program("taskset")?, FIRST_PORT + self.serial());
        let pinned = |core: usize, address| {
            taskset.clone().with(format!("-c {core}")).then(&end_at(address)).with(format!("-p {port}"))
        };
        let (server, address) = match path {
            Path::Roce => (self.cable.at_far_end(&pinned(self.cores.first, FAR))?, FAR),
            Path::Host | Path::ZeroCopy => (pinned(self.cores.first, NEAR), NEAR),
        };
        let server = server.start()?;
        server.await_listening(port)?;
        let output = pinned(self.cores.second, NEAR).with(address.to_string()).run()?;
        server.finish().map(|_| output)
    }

    pub fn probe(&self, arguments: &str) -> Result<Readings> {
        let output = Line::file(env::current_exe()?).with("probe").with(arguments).run()?;
        let reading = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        Ok(Readings(output.lines().filter_map(reading).collect()))
    }
}

impl Readings {
    pub fn get(&self, name: &str) -> Result<f64> {
        self.0.get(name).copied().with_context(|| format!("a probe did not report {name}"))
    }
}

/// Brings the release build up to date, in the target folder that this program came from.
pub fn build_nonic() -> Result<PathBuf> {
    let itself = env::current_exe()?;
    let Some(cargo) = env::var_os("CARGO") else {
        let neighbour = itself.with_file_name("nonic");
        ensure!(neighbour.exists(), "there is no {neighbour:?}: use `cargo run`, or name one with --nonic");
        return Ok(neighbour);
    };
    let target = itself.ancestors().nth(2).context("this program is not in a target folder")?;
    let status = Command::new(cargo)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--release", "--package", "nonic-cli", "--target-dir"])
        .arg(target)
        .status()?;
    ensure!(status.success(), "nonic did not build");
    Ok(target.join("release/nonic"))
}
