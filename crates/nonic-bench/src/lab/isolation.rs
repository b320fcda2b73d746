//! Running in namespaces that end with this process.
//!
//! When the first process of a PID namespace ends, the kernel kills the others, and the network
//! namespaces go with them. So nothing is left, agents included, however the run is stopped.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::process::Line;

pub fn run_again(nonic: &Path) -> Result<ExitCode> {
    let nonic = which::which(nonic).with_context(|| format!("cannot run {nonic:?}"))?;
    let unshare = unshare()?;
    let status = Command::new("setpriv")
        .args(["--pdeathsig", "KILL"])
        .args(unshare.words())
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .args(["--isolated".as_ref(), "--nonic".as_ref(), nonic.as_os_str()])
        .status()
        .context("setpriv is missing: install util-linux")?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn unshare() -> Result<Line> {
    let as_root = Line::program("unshare")?.with("--net --ipc --pid --mount-proc --kill-child");
    let as_user = as_root.clone().with("--user --map-root-user");
    let attempt = |line: Line| line.clone().with("true").run().map(|_| line);
    attempt(as_root)
        .or_else(|_| attempt(as_user))
        .context("cannot make namespaces, so run as root or allow user namespaces")
}
