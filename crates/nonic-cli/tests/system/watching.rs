//! `status`, `top`, `--trace` and `--limits`, on a real program.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::support::background::{eventually, new_fabric};
use crate::support::{Expect, NONIC, Sandbox, scenarios};

/// It would clear the screen if it were printed as it is.
const HOSTILE_NAME: &str = "a\u{1b}[2J\"é";

fn build(sandbox: &Sandbox) -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    sandbox
        .compile_file(&tests.join("system/c/watched.c"), &["-I", tests.join("support/c").to_str().unwrap()])
}

/// The program, once it has failed and begun to stream.
struct Watched {
    sandbox: Sandbox,
    fabric: String,
    child: Child,
    /// The writer and its target, the sender and its receiver, the one that failed and its deaf peer.
    qps: [u32; 6],
}

impl Watched {
    fn start() -> Self {
        let (sandbox, fabric) = (Sandbox::new(), new_fabric());
        let program = sandbox.path(HOSTILE_NAME);
        fs::rename(build(&sandbox), &program).unwrap();
        let mut command = sandbox.nonic(&["run", "--quiet", "--fabric", &fabric, "--"]);
        command.arg(program).args(["fails_and_streams", "0"]).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let qps =
            line.split(' ').map(|number| number.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap();
        Self { sandbox, fabric, child, qps }
    }

    fn status(&self, flags: &[&str]) -> String {
        self.sandbox.nonic(&["status", "--fabric", &self.fabric]).args(flags).succeeds()
    }

    fn end(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.end();
    }
}

#[test]
fn status_shows_each_qp_with_its_peer_and_last_error() {
    let watched = Watched::start();
    let ([writer, target, _, receiver, lonely, deaf], pid) = (watched.qps, watched.child.id());
    let status: Value = serde_json::from_str(&watched.status(&["--json"])).unwrap();
    let program = &status["programs"][0];
    let qps = program["qps"].as_array().unwrap();
    let qp = |number: u32| qps.iter().find(|qp| qp["number"] == number).unwrap();
    assert_eq!((&program["name"], &program["errors"], qps.len()), (&json!(HOSTILE_NAME), &json!(1), 6));

    let expected = json!({
        "number": writer, "type": "RC", "state": "RTS", "device": "nonic0", "port": 1,
        "peer": {"qp": target, "host": null, "pid": pid, "name": HOSTILE_NAME},
        "retries": 0, "receiver_not_ready": 0, "errors": 0, "last_error": null,
    });
    assert_eq!(*qp(writer), expected);
    assert_eq!(qp(receiver)["receiver_not_ready"], 1);
    assert_eq!(
        json!(["type", "state", "port", "peer"].map(|field| &qp(deaf)[field])),
        json!(["UD", "RESET", null, null])
    );
    assert_eq!(json!(["state", "retries", "errors"].map(|field| &qp(lonely)[field])), json!(["ERR", 2, 1]));
    let error = &qp(lonely)["last_error"];
    assert!(
        error["text"].as_str().unwrap().contains("RETRY_EXC_ERR") && *error == program["last_error"],
        "{error}"
    );

    let text = watched.status(&[]);
    let line = format!(
        "    QP {lonely:#08x}  RC  ERR    nonic0:1  to {deaf:#08x} at {pid} (a\\u{{1b}}[2J\"é), retries 2, errors 1\n"
    );
    assert!(
        text.contains(&line) && text.matches("RETRY_EXC_ERR").count() == 1 && !text.contains('\u{1b}'),
        "{text}"
    );
}

/// A tmux server that nothing else uses.
struct Terminal<'a>(&'a Sandbox);

impl Terminal<'_> {
    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.command("tmux");
        command.args(["-u", "-f", "/dev/null", "-S", "socket"]).args(arguments).env("LANG", "C.UTF-8");
        command
    }

    #[track_caller]
    fn comes_to_show(&self, holds: impl Fn(&[&str]) -> bool) {
        let screen = || self.tmux(&["capture-pane", "-p"]).succeeds();
        assert!(eventually(|| holds(&screen().lines().collect::<Vec<_>>())), "the screen is:\n{}", screen());
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        _ = self.tmux(&["kill-server"]).output();
    }
}

#[test]
fn top_follows_traffic_keys_and_the_size_of_its_terminal() {
    let mut watched = Watched::start();
    let sandbox = Sandbox::new();
    let ([writer, target, _, _, lonely, _], pid) =
        (watched.qps.map(|qp| format!("{qp:#08x}")), watched.child.id());
    let terminal = Terminal(&sandbox);
    let script =
        r#"echo before; "$0" top --interval 200ms --fabric "$1"; echo "status $?"; stty -a; sleep 100"#;
    terminal
        .tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", script, NONIC, &watched.fabric])
        .succeeds();

    let row = |lines: &[&str], qp: &str| {
        let words = lines.iter().map(|line| line.split_whitespace().map(String::from).collect::<Vec<_>>());
        words.into_iter().find(|words| words.len() == 10 && words[0] == qp).unwrap_or(vec![String::new(); 10])
    };
    terminal.comes_to_show(|lines| {
        let (sending, receiving) = (row(lines, &writer), row(lines, &target));
        lines.len() == 24
            && lines[0].starts_with("programs: 1, QPs: 6")
            && lines[1].ends_with("RETRY    RNR    ERR")
            && lines[2].starts_with(&format!("{pid} a\\u{{1b}}[2J\"é"))
            && row(&lines[3..4], &lonely)[1..]
                == ["RC", "ERR", &format!("{:#08x}", watched.qps[5]), "0B", "0B", "0", "2", "0", "1"]
            && (sending[3] == target && sending[4] != "0B" && sending[5] == "0B")
            && (receiving[4] == "0B" && receiving[5] == sending[4])
            && lines[20].contains("RETRY_EXC_ERR")
    });
    terminal.tmux(&["send-keys", "End"]).succeeds();
    terminal.comes_to_show(|lines| lines[20] == "No error.");

    terminal.tmux(&["resize-window", "-x140", "-y40"]).succeeds();
    terminal.comes_to_show(|lines| {
        lines.len() == 40
            && lines[1].len() == 140
            && lines.iter().any(|line| line.contains(&format!("{target} at {pid} (a")))
            && lines[36] == "No error."
    });
    for (width, height) in [("-x3", "-y2"), ("-x80", "-y6")] {
        terminal.tmux(&["resize-window", width, height]).succeeds();
    }
    // The chosen row, which is the last, stays in sight.
    let last = format!("  {:#08x} UD  RESET", watched.qps[5]);
    terminal.comes_to_show(|lines| lines.len() == 6 && lines[3].starts_with(&last));

    terminal.tmux(&["resize-window", "-x200", "-y24"]).succeeds();
    watched.end();
    terminal.comes_to_show(|lines| lines.iter().any(|line| line.contains("is not running")));
    terminal.tmux(&["send-keys", "q"]).succeeds();
    terminal.comes_to_show(|lines| {
        lines.starts_with(&["before", "status 0"]) && lines.iter().any(|line| line.contains(" icanon"))
    });
}

#[test]
fn a_trace_has_each_call_with_its_result() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.nonic(&["run", "--quiet", "--trace=my calls", "--fabric", &new_fabric(), "--"]);
    let printed = command.arg(build(&sandbox)).args(["makes_calls", "0"]).succeeds();
    let [one, other, key] = printed.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    let trace = fs::read_to_string(sandbox.path("my calls")).unwrap();
    let mut calls = trace.lines().map(|line| line.splitn(3, ' ').nth(2).unwrap());
    for (start, end) in [
        ("ibv_get_device_list(count=NULL) = 0x".into(), String::new()),
        ("ibv_create_qp(pd=0x".into(), format!("max_inline_data=64}}) = QP {one}")),
        ("ibv_reg_mr".into(), format!("rkey={key}}}")),
        (
            format!("ibv_modify_qp(qp=QP {one}, values={{qp_state=INIT, qp_access_flags=0xf, "),
            "pkey_index=0, port_num=1}, mask=0x39) = 0".into(),
        ),
        (format!("ibv_post_recv(qp=QP {other}, first=[{{wr_id=0, sg_list=[3145728 at 0x"), ") = 0".into()),
        ("ibv_poll_cq(".into(), format!("entries=[{{QP {other}, wr_id=0, recv, byte_len=64}}]) = 1")),
        (
            format!(
                "ibv_post_send(qp=QP {one}, first=[{{rdma-write, wr_id=0, send_flags=0x2, sg_list=[100 at"
            ),
            ") = 0".into(),
        ),
        (
            "ibv_create_cq(".into(),
            "capacity=-1, cq_context=NULL, channel=NULL, vector=0) failed with EINVAL".into(),
        ),
        ("ibv_destroy_qp(qp=0x".into(), ") failed with ENOENT".into()),
        (format!("ibv_post_recv(qp=QP {one}, first=[{{wr_id=5,"), ") failed with ENOMEM".into()),
        (format!("ibv_destroy_qp(qp=QP {one}) = 0"), String::new()),
    ] {
        assert!(
            calls.any(|call| call.starts_with(&start) && call.ends_with(&end)),
            "{start} .. {end} in:\n{trace}"
        );
    }
    assert_eq!(trace.matches("ibv_poll_cq").count(), 3, "an empty poll has no line:\n{trace}");
}

#[test]
fn a_trace_that_cannot_be_written_stops_with_one_line() {
    let sandbox = Sandbox::new();
    let run = |flag| {
        sandbox.nonic(&["run", flag, "--fabric", &new_fabric(), "--", "ibv_devices"]).output().unwrap()
    };
    let (full, plain) = (run("--trace=/dev/full"), run("--trace"));
    let complaint =
        "nonic: the trace has stopped: cannot write \"/dev/full\": No space left on device (os error 28)\n";
    assert_eq!((full.status.success(), &*String::from_utf8_lossy(&full.stderr)), (true, complaint));
    assert!(String::from_utf8_lossy(&run("--trace=/dev/stdout").stderr).contains("it is a pipe"));
    assert!(String::from_utf8_lossy(&plain.stderr).contains(r#") = "nonic0""#), "{plain:?}");
}

#[test]
fn lowered_limits_are_reported_and_kept() {
    scenarios::pass(
        "system/c/lowered_limits.c",
        &[
            "--quiet --limits=qp=3,cq=3,pd=3,mr=3,mw=3,srq=3,ah=3,qp_wr=40,srq_wr=41,cqe=70,sge=2,inline_data=64,\
           qp_rd_atom=16,mr_size=10M,dm_size=4K,memlock=12MiB",
        ],
    );
}
