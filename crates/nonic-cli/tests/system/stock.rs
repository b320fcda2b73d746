//! Unmodified programs from the system's packages, a server and its client.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Sandbox;
use crate::support::background::{Background, eventually, new_fabric, reserve_port};

const EVERY_MODE: [&str; 3] = ["", "--two-copy", "--link=roce"];

#[test]
fn perftest() {
    let stage = Stage::new();
    for operation in ["send", "write", "read", "atomic"] {
        for test in ["lat", "bw"] {
            stage.pair(&format!("ib_{operation}_{test} -F -n 200 -p PORT"), "", "127.0.0.1", " 200 ");
        }
    }
    stage.pair("ib_send_bw -F -n 200 -p PORT -b -q 2 --use-srq -s 4096", "", "127.0.0.1", " 4096 ");
}

#[test]
fn pingpongs() {
    let stage = Stage::new();
    for kind in ["rc_pingpong -s 70000", "rc_pingpong -e -N", "uc_pingpong", "ud_pingpong", "srq_pingpong"] {
        stage.pair(&format!("ibv_{kind} -c -g 1 -n 100 -p PORT"), "", "127.0.0.1", "100 iters in");
    }
    stage.pair_with("", "ibv_rc_pingpong -c -n 100 -p PORT", "", "127.0.0.1", "100 iters in");
}

#[test]
fn librdmacm_examples() {
    let stage = Stage::new();
    stage.pair("rping -a 127.0.0.1 -C 20 -S 5000 -V", "-s", "-c -v", "rdma-ping-19");
    stage.pair("rping -a 127.0.0.1 -C 5 -V -q", "-s", "-c -v", "rdma-ping-4");
    stage.pair("ucmatose -c 4 -m", "", "-s 127.0.0.1", "return status 0");
    stage.pair("udaddy", "", "-s 127.0.0.1", "return status 0");
    stage.pair("", "rdma_server", "rdma_client -s 127.0.0.1", "end 0");
}

#[test]
fn iwarp_on_one_host() {
    let stage = Stage::new();
    let pair = |shared, server, client, proof| stage.pair_with("--link=iwarp", shared, server, client, proof);
    pair("rping -a 127.0.0.1 -C 20 -S 5000 -V", "-s", "-c -v", "rdma-ping-19");
    pair("", "rdma_server", "rdma_client -s 127.0.0.1", "end 0");
    // Its server writes first.
    stage.pair_with("--link=iwarp --mpa=p2p", "ib_write_lat -R -F -n 200", "", "127.0.0.1", " 200 ");
}

struct Stage {
    sandbox: Sandbox,
    preload: PathBuf,
}

impl Stage {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/c/listening.c");
        Self { preload: sandbox.compile_file(&source, &["-shared", "-fPIC"]), sandbox }
    }

    fn pair(&self, shared: &str, server: &str, client: &str, proof: &str) {
        EVERY_MODE.iter().for_each(|mode| self.pair_with(mode, shared, server, client, proof));
    }

    /// Each side's own words follow `shared`, in which `PORT` is a free TCP port. The connection
    /// manager's ports cannot clash, since they belong to the fabric.
    fn pair_with(&self, mode: &str, shared: &str, server: &str, client: &str, proof: &str) {
        let (fabric, (port, _reservation)) = (new_fabric(), reserve_port());
        let command = |own: &str| {
            let mut command = self.sandbox.nonic(&["run", "--fabric", &fabric]);
            command.args(format!("{mode} -- {shared} {own}").replace("PORT", &port).split_whitespace());
            command
        };
        let sign = self.sandbox.path("is-listening");
        _ = fs::remove_file(&sign);
        let serving = Background::start(command(server).env("LD_PRELOAD", &self.preload));
        eventually(|| sign.exists() || serving.has_ended());
        assert!(sign.exists(), "{mode} {shared} {server}: {:?}", serving.finish());

        let check = |own, outcome: Result<String, String>| {
            let text = outcome.unwrap_or_else(|text| panic!("{mode} {shared} {own}: {text}"));
            // The pingpongs report corrupt data and still succeed.
            assert!(
                !text.contains("invalid data") && !text.contains("nonic: "),
                "{mode} {shared} {own}: {text}"
            );
            text
        };
        let text = check(client, Background::start(&mut command(client)).finish());
        assert!(text.contains(proof), "{mode} {shared} {client}: {text}");
        check(server, serving.finish());
    }
}
