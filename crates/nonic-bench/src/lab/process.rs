//! Other programs: finding them, and running them for a limited time.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// A user's `PATH` often lacks the folders of `ip` and `nft`.
const SYSTEM_FOLDERS: &str = "/usr/sbin:/sbin";

/// A command line.
#[derive(Clone, Default)]
pub struct Line(Vec<OsString>);

impl Line {
    pub fn program(name: &str) -> Result<Self> {
        let file = which::which(name).or_else(|_| which::which_in(name, Some(SYSTEM_FOLDERS), "/"));
        file.map(Self::file).map_err(|_| match name {
            "ucx_perftest" => anyhow!("UCX is missing: install ucx-utils"),
            "ibv_devices" => anyhow!("ibv_devices is missing: install ibverbs-utils"),
            "ip" => anyhow!("ip is missing: install iproute2"),
            "nft" => anyhow!("nft is missing: install nftables"),
            _ if name.starts_with("ib_") => anyhow!("perftest is missing: install it"),
            _ => anyhow!("{name} is missing: install util-linux and coreutils"),
        })
    }

    pub fn file(file: impl AsRef<OsStr>) -> Self {
        Self(vec![file.as_ref().into()])
    }

    /// Adds arguments, which are split at spaces.
    pub fn with(mut self, arguments: impl AsRef<str>) -> Self {
        self.0.extend(arguments.as_ref().split_whitespace().map(OsString::from));
        self
    }

    /// For a program such as `taskset`, which becomes the one that follows it.
    pub fn then(mut self, inner: &Self) -> Self {
        self.0.extend_from_slice(&inner.0);
        self
    }

    pub fn words(&self) -> &[OsString] {
        &self.0
    }

    pub fn run(&self) -> Result<String> {
        self.start()?.finish()
    }

    pub fn start(&self) -> Result<Process> {
        let mut command = duct::cmd(&self.0[0], &self.0[1..]);
        // The user's own settings would change what is measured.
        for (name, _) in std::env::vars_os() {
            if ["NONIC_", "UCX_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command = command.env_remove(name);
            }
        }
        let handle = command.stdin_null().stderr_to_stdout().stdout_capture().unchecked().start()?;
        Ok(Process { handle, line: self.0.join(OsStr::new(" ")).to_string_lossy().into() })
    }
}

/// It is killed when dropped.
pub struct Process {
    handle: duct::Handle,
    line: String,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.handle.pids()[0]
    }

    /// Gives all that it printed.
    pub fn finish(&self) -> Result<String> {
        let Some(output) = self.handle.wait_timeout(TIME_LIMIT)? else {
            bail!("`{}` did not finish in {TIME_LIMIT:?}", self.line);
        };
        let text = String::from_utf8_lossy(&output.stdout);
        let last_words = text.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default();
        ensure!(output.status.success(), "`{}` failed ({}): {last_words}", self.line, output.status);
        Ok(text.into())
    }

    /// Waits until `is_ready` holds of the process's folder in `/proc`.
    pub fn await_state(&self, is_ready: impl Fn(&str) -> bool) -> Result<()> {
        let (folder, began) = (format!("/proc/{}", self.id()), Instant::now());
        while !is_ready(&folder) {
            if self.handle.wait_timeout(Duration::from_millis(2))?.is_some() {
                self.finish()?;
                bail!("`{}` ended too soon", self.line);
            }
            ensure!(began.elapsed() < TIME_LIMIT, "`{}` was not ready in {TIME_LIMIT:?}", self.line);
        }
        Ok(())
    }

    pub fn await_listening(&self, port: u16) -> Result<()> {
        self.await_state(|folder| {
            let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("{folder}/net/{table}")));
            tables.iter().flatten().any(|table| has_listener(table, port))
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.handle.kill();
        _ = self.handle.wait_timeout(Duration::from_secs(1));
    }
}

fn has_listener(table: &str, port: u16) -> bool {
    const LISTENING: &str = "0A";
    table.lines().any(|line| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..],
            [_, local, _, LISTENING, ..] if local.ends_with(&format!(":{port:04X}")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connected_socket_is_not_a_listener() {
        let table = "sl local_address rem_address st\n\
            0: 00000000:4E20 00000000:0000 0A 0\n\
            1: 0100007F:4E21 0100007F:4E22 01 0";
        assert_eq!([20_000, 20_001, 20_002].map(|port| has_listener(table, port)), [true, false, false]);
    }

    #[test]
    fn a_failure_is_one_line_that_ends_in_the_programs_last_words() {
        let script = Line::file("echo first; echo last >&2; echo; exit 3");
        let error = Line::program("sh").unwrap().with("-c").then(&script).run().unwrap_err().to_string();
        assert!(error.ends_with("(exit status: 3): last") && !error.contains('\n'), "{error}");
    }
}
