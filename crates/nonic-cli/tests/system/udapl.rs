//! The uDAPL provider under the stock libdat2: the `c/dat_*.c` programs, and Debian's test programs.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::Sandbox;
use crate::support::background::{Background, eventually, new_fabric, reserve_port};
use crate::support::scenarios::{BOTH_LINKS, BOTH_PATHS, DEFAULT, pass_linking};

macro_rules! programs {
    ($($name:ident: $modes:expr,)+) => {$(
        #[test]
        fn $name() {
            pass_linking(concat!("system/c/dat_", stringify!($name), ".c"), $modes, &["-Wl,--no-as-needed", "-ldat2"]);
        }
    )+};
}

programs! {
    connections: BOTH_LINKS,
    events: DEFAULT,
    handles: DEFAULT,
    refusals: DEFAULT,
    transfers: BOTH_PATHS,
}

#[test]
fn dtest() {
    for flags in ["-b 4096 -B 20", "-w -p"] {
        Stage::new().pair(&format!("dtest -P nonic0 {flags}"), "PASSED");
    }
}

#[test]
fn dtest_on_iwarp() {
    Stage::with("--link=iwarp").pair("dtest -P nonic0 -b 4096 -B 20", "PASSED");
}

#[test]
fn dtest_on_libdaplofa() {
    for mode in ["", "--two-copy", "--link=roce"] {
        let stage = Stage::with(mode);
        stage.register_libdaplofa();
        stage.pair("env DAT_OVERRIDE=dat.conf dtest -P nonic0 -b 4096 -B 20", "PASSED");
    }
}

#[test]
fn dtest_meets_libdaplofa() {
    let stage = Stage::new();
    stage.register_libdaplofa();
    let server = stage.serve("dtest -P nonic0 -w");
    stage.passes("env DAT_OVERRIDE=dat.conf dtest -P nonic0 -w -h 127.0.0.1", "PASSED");
    assert!(server.finish().unwrap().contains("PASSED"));
}

#[test]
fn dtestx() {
    let stage = Stage::new();
    stage.passes("dtestx -P nonic0 -q", "DAT_IB_CMP_AND_SWAP");
    stage.pair("dtestx -P nonic0", "immed/atomic test PASSED");
}

#[test]
fn dtestsrq() {
    Stage::new().pair("dtestsrq -P nonic0 -c 3 -B 4", "SRQ Test Complete");
}

#[test]
fn dapltest() {
    // Its totals are left out when a run ends within one tick of its clock.
    const ENDED: &str = "End of Work";
    let stage = Stage::new();
    let _server = stage.serve("dapltest -T S -D nonic0");
    let operations =
        "client SR 256 2 server RW 4096 server SR 256 client RR 4096 client SR 256 server SR 256";
    stage.passes(&format!("dapltest -T T -D nonic0 -s 127.0.0.1 -i 20 -V {operations}"), ENDED);
    stage.passes("dapltest -T P -D nonic0 -s 127.0.0.1 -i 100 -p 8 RW 64", "raw: RW, 100, 64");
    stage.passes(
        "dapltest -T L -D nonic0 -m 20 limit_ia limit_pz limit_evd limit_ep limit_rsp limit_psp limit_rpost",
        "Limit",
    );
}

/// One fabric, and a TCP port of its own.
struct Stage {
    sandbox: Sandbox,
    preload: PathBuf,
    fabric: String,
    mode: &'static str,
    port: String,
    _reservation: OwnedFd,
}

impl Stage {
    fn new() -> Self {
        Self::with("")
    }

    fn with(mode: &'static str) -> Self {
        let sandbox = Sandbox::new();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/c/dat_meeting.c");
        let preload = sandbox.compile_file(&source, &["-shared", "-fPIC"]);
        let (port, _reservation) = reserve_port();
        Self { sandbox, preload, fabric: new_fabric(), mode, port, _reservation }
    }

    /// Writes a `dat.conf` in which `nonic0` is the stock provider's.
    fn register_libdaplofa(&self) {
        let registry = r#"nonic0 u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "127.0.0.1 0" """#;
        fs::write(self.sandbox.path("dat.conf"), format!("{registry}\n")).unwrap();
    }

    fn pair(&self, line: &str, proof: &str) {
        let server = self.serve(line);
        self.passes(&format!("{line} -h 127.0.0.1"), proof);
        check(line, server.finish(), proof);
    }

    fn serve(&self, line: &str) -> Background {
        let (server, sign) = (Background::start(&mut self.command(line)), self.sandbox.path("is-listening"));
        eventually(|| sign.exists() || server.has_ended());
        assert!(sign.exists(), "{line}: {:?}", server.finish());
        server
    }

    fn passes(&self, line: &str, proof: &str) {
        check(line, Background::start(&mut self.command(line)).finish(), proof);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.nonic(&["run", "--fabric", &self.fabric]);
        command
            .args(format!("{} -- {line}", self.mode).split_whitespace())
            .env("LD_PRELOAD", &self.preload)
            .env("MEETING_PORT", &self.port);
        command
    }
}

/// These programs report most failures and still succeed.
fn check(line: &str, outcome: Result<String, String>, proof: &str) {
    let text = outcome.unwrap_or_else(|text| panic!("{line}: {text}"));
    let has_failed = ["error", "fail", "nonic: "].iter().any(|word| text.to_lowercase().contains(word));
    assert!(text.contains(proof) && !has_failed, "{line}: {text}");
}
