//! rsockets: the C scenarios, librdmacm's own programs, and a plain socket program under librspreload.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::background::{Background, eventually, new_fabric};
use crate::support::scenarios::{BOTH_LINKS, DEFAULT, Modes, pass};
use crate::support::{Expect, Sandbox};

const STREAM_LINKS: Modes = &["", "--link=iwarp"];

#[test]
fn streams() {
    pass("system/c/rsocket_streams.c", &["", "--link=iwarp --strict=fail"]);
}

#[test]
fn calls() {
    pass("system/c/rsocket_calls.c", STREAM_LINKS);
}

#[test]
fn waiting() {
    pass("system/c/rsocket_waiting.c", DEFAULT);
}

#[test]
fn datagrams() {
    pass("system/c/rsocket_datagrams.c", BOTH_LINKS);
}

#[test]
fn on_iwarp() {
    pass("system/c/rsocket_iwarp.c", &["--link=iwarp"]);
}

#[test]
fn librdmacm_programs() {
    let stage = Stage::new();
    let file: Vec<u8> = (0..1_000_000u32).map(|place| (place ^ place >> 9) as u8).collect();
    fs::write(stage.sandbox.path("original"), &file).unwrap();
    for ends in stage.placements() {
        for program in ["rstream -S 70000 -C 20 -I 2 -T v -T b", "riostream -S 70000 -C 1 -I 10 -T v -T b"] {
            let text =
                stage.pair(&ends, &format!("{program} -p PORT"), &format!("{program} -p PORT -s HOST"), true);
            assert!(text.contains("custom    68k"), "{text}");
        }
        let text = stage.pair(
            &ends,
            "udpong -T b -b HOST -p PORT",
            "udpong -T b -T e -C 100 -s HOST -p PORT",
            false,
        );
        assert!(text.contains("custom    1000    200 "), "{text}");
        stage.pair(&ends, "rcopy -p PORT", "rcopy original HOST:copy -p PORT", false);
        assert!(fs::read(stage.sandbox.path("copy")).unwrap() == file);
        fs::remove_file(stage.sandbox.path("copy")).unwrap();
    }
}

#[test]
fn librspreload_carries_a_socket_program() {
    let mut stage = Stage::new();
    stage.sandbox.compile_file(&source("plain_sockets.c"), &[]);
    stage.preload = librspreload(&stage.sandbox);
    let every_kind = [("", "tcp"), ("RDMAV_FORK_SAFE=1", "fork"), ("", "udp")];
    // There the device has TCP sockets of its own, which the preload must not get.
    let on_iwarp = stage.hosts.clone().map(|host| format!("--net {host} --link iwarp"));
    let placements = stage.placements().into_iter().map(|ends| (ends, &every_kind[..]));
    for (ends, kinds) in placements.chain([(on_iwarp, &every_kind[..1])]) {
        for (settings, kind) in kinds {
            let [server, client] = ["serve", "call"]
                .map(|role| format!("env {settings} ./plain_sockets {role} {kind} HOST PORT"));
            let text = stage.pair(&ends, &server, &client, true);
            assert!(text.contains("echoed by an rsocket") && !text.contains("kernel"), "{kind}: {text}");
        }
    }
}

pub fn librspreload(sandbox: &Sandbox) -> PathBuf {
    sandbox.command("cc").arg("-print-file-name=rsocket/librspreload.so").printed_path()
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/c").join(name)
}

struct Stage {
    sandbox: Sandbox,
    preload: PathBuf,
    /// Loopback addresses of its own, so that its ports clash with nobody's.
    hosts: [String; 2],
}

impl Stage {
    fn new() -> Self {
        let (sandbox, [second, third, ..]) = (Sandbox::new(), nonic_os::random().unwrap().to_ne_bytes());
        let preload = sandbox.compile_file(&source("rsocket_ready.c"), &["-shared", "-fPIC"]);
        Self {
            sandbox,
            preload,
            hosts: [234, 235].map(|first| format!("127.{first}.{second}.{}", third / 2 + 1)),
        }
    }

    /// The server's flags and the client's.
    fn placements(&self) -> Vec<[String; 2]> {
        vec![Default::default(), self.hosts.clone().map(|host| format!("--net {host}"))]
    }

    /// Gives what the client printed. A server that does not end by itself is killed.
    fn pair(&self, flags: &[String; 2], server: &str, client: &str, server_ends: bool) -> String {
        let (fabric, port) = (new_fabric(), 20_000 + nonic_os::random().unwrap() % 10_000);
        let start = |flags: &str, words: &str| {
            let line = format!("{flags} -- {words}")
                .replace("HOST", &self.hosts[0])
                .replace("PORT", &port.to_string());
            let mut command = self.sandbox.nonic(&["run", "--fabric", &fabric]);
            Background::start(command.args(line.split_whitespace()).env("LD_PRELOAD", &self.preload))
        };
        let sign = self.sandbox.path("is-listening");
        _ = fs::remove_file(&sign);
        let serving = start(&flags[0], server);
        eventually(|| sign.exists() || serving.has_ended());
        assert!(sign.exists(), "{flags:?} {server}: {:?}", serving.finish());
        let check = |words, outcome: Result<String, String>| {
            let text = outcome.unwrap_or_else(|text| panic!("{flags:?} {words}: {text}"));
            // The programs report corrupt data and still succeed.
            assert!(
                !text.contains("verification failed") && !text.contains("nonic: "),
                "{flags:?} {words}: {text}"
            );
            text
        };
        let text = check(client, start(&flags[1], client).finish());
        server_ends.then(|| check(server, serving.finish()));
        text
    }
}
