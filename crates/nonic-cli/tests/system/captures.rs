//! Stock programs under faults, and their captures as tshark reads them.

use std::collections::HashSet;
use std::path::Path;

use crate::support::background::{Background, new_fabric};
use crate::support::{Expect, Sandbox};

/// `serve` returns once the server can be called. `$near` and `$far` are the client's and the server's flags.
const SET_UP: &str = r#"
    nonic=$0
    serve() {
        rm -f is-listening
        LD_PRELOAD="$PWD/listening" "$nonic" run $far -- "$@" &
        until [ -e is-listening ]; do kill -0 $!; sleep 0.01; done
    }
    pair() {
        serve $1 $2
        "$nonic" run $near -- $1 $3
        wait $!
    }
"#;

struct Stage(Sandbox);

impl Stage {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/c/listening.c");
        sandbox.compile_file(&source, &["-shared", "-fPIC"]);
        Self(sandbox)
    }

    fn play(&self, [near, far]: [&str; 2], script: &str) -> String {
        let mut command = self.0.shell(&format!("set -e\n{SET_UP}{script}"));
        command.env("NONIC_FABRIC", new_fabric()).env("near", near).env("far", far);
        Background::start(&mut command).finish().unwrap_or_else(|text| panic!("{near}: {text}"))
    }

    /// Fails if the file is cut short, or if tshark finds fault with any packet.
    fn read(&self, file: &str) -> Vec<Packet> {
        let fields =
            ["_ws.malformed", "_ws.col.Info", "infiniband.bth.destqp", "infiniband.bth.psn", "frame.comment"];
        let mut tshark = self.0.command("tshark");
        tshark.args(["-r", file, "-T", "fields"]).args(fields.iter().flat_map(|field| ["-e", field]));
        let output = tshark.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let packet = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
            ["", info, qp, psn, comment] => {
                Packet { info: info.into(), place: format!("{qp} {psn}"), comment: comment.into() }
            }
            _ => panic!("{line}"),
        };
        String::from_utf8(output.stdout).unwrap().lines().map(packet).collect()
    }
}

#[derive(Debug)]
struct Packet {
    info: String,
    /// Its destination QP and its PSN.
    place: String,
    comment: String,
}

fn count(packets: &[Packet], kind: &str) -> usize {
    packets.iter().filter(|packet| packet.info.contains(kind)).count()
}

#[test]
fn rping_comes_through_faults_and_the_capture_shows_how() {
    let (stage, [near, far]) =
        (Stage::new(), [1, 2].map(|host| format!("127.202.{}.{host}", std::process::id() % 256)));
    for (links, address) in [
        (["--link roce".into(), "--link roce".into()], "127.0.0.1"),
        (["--link ib".into(), "--link ib".into()], "127.0.0.1"),
        ([format!("--net {near}"), format!("--net {far}")], &far),
    ] {
        let faults = "--fault drop=2%,reorder=2%,duplicate=2%,seed=3";
        let flags: [String; 2] = links.map(|link| format!("{link} {faults} --pcap rping.pcapng"));
        stage.play([&flags[0], &flags[1]], &format!(r#"pair "rping -V -C 200 -a {address}" -s -c"#));
        let packets = stage.read("rping.pcapng");
        for kind in ["ConnectRequest", "ConnectReply", "ReadyToUse", "DisconnectRequest", "Read Response"] {
            assert!(count(&packets, kind) > 0, "{flags:?}: no {kind}");
        }
        let mut lost = HashSet::new();
        for packet in packets.iter().filter(|packet| packet.info.contains("Send Only")) {
            _ = if packet.comment == "fault: dropped" {
                lost.insert(&packet.place)
            } else {
                lost.remove(&packet.place)
            };
        }
        let dropped = packets.iter().filter(|packet| packet.comment == "fault: dropped").count();
        // A repeat that is dropped need not be repeated again.
        assert!(
            dropped > 20 && lost.len() < dropped / 4,
            "{flags:?}: of {dropped}, {lost:?} were not sent again"
        );
    }
}

#[test]
fn one_end_can_capture_alone_and_each_can_have_its_own_file() {
    let stage = Stage::new();
    stage.play(["", "--pcap server.pcapng"], r#"pair "rping -V -C 3 -S 10000 -a 127.0.0.1" -s -c"#);
    let packets = stage.read("server.pcapng");
    let counts = ["ConnectRequest", "ConnectReply", "Send Only", "Read Request", "Write Middle"]
        .map(|kind| count(&packets, kind));
    assert_eq!(counts, [1, 1, 12, 3, 3], "{packets:#?}");
    let lids = "tshark -r server.pcapng -c 1 -T fields -e infiniband.cm.req.prim_locallid 2>/dev/null";
    assert_eq!(stage.0.shell(lids).succeeds(), "1\n");

    let files = stage.play(
        ["--link roce --pcap %p.own"; 2],
        r#"pair "udaddy -C 5" "" "-s 127.0.0.1" >/dev/null; ls *.own"#,
    );
    assert_eq!(files.lines().count(), 2, "{files}");
    for packets in files.lines().map(|file| stage.read(file)) {
        assert_eq!((count(&packets, "UD Send Only"), packets.len()), (10, 12), "{packets:#?}");
    }
}

#[test]
fn a_stream_is_captured_once_as_mpa_on_one_host_and_between_two() {
    let (stage, far) = (Stage::new(), format!("127.203.{}.1", std::process::id() % 256));
    for (net, address) in [("off", "127.0.0.1"), (far.as_str(), far.as_str())] {
        let flags = format!("--link iwarp --net {net} --fault delay=1ms");
        let capturing = format!("{flags} --pcap stream.pcapng");
        // The client closes first and exits at once, so only the server is sure to see both closes.
        for (client, closes) in [(&flags, 2..=2), (&capturing, 1..=2)] {
            stage.play([client, &capturing], &format!(r#"pair "rping -V -C 3 -S 65535 -a {address}" -s -c"#));
            let packets = stage.read("stream.pcapng");
            let counts = ["MPA Request", "MPA Reply", "Send", "Read Request", "Retransmission"]
                .map(|kind| count(&packets, kind));
            assert_eq!(counts, [1, 1, 12, 3, 0], "{packets:#?}");
            assert!(closes.contains(&count(&packets, "FIN")), "{client}: {packets:#?}");
        }
    }
}

#[test]
fn a_killed_program_leaves_a_capture_that_can_be_read() {
    let stage = Stage::new();
    let script = r#"
        serve rping -s -S 60000 -a 127.0.0.1 2>/dev/null
        server=$!
        "$nonic" run $near -- rping -c -S 60000 -a 127.0.0.1 2>/dev/null &
        until [ "$(stat -c %s killed.pcapng)" -gt 1000000 ]; do kill -0 $!; sleep 0.01; done
        kill -9 $server $!
        wait
        while "$nonic" status | grep -q rping; do sleep 0.01; done
    "#;
    stage.play(["--pcap killed.pcapng"; 2], script);
    assert!(count(&stage.read("killed.pcapng"), "Write Last") > 1);
}

#[test]
fn a_full_disk_stops_the_capture_with_one_message() {
    let text = Stage::new().play(["--pcap /dev/full", ""], r#"pair "rping -V -C 20 -a 127.0.0.1" -s -c"#);
    let said: Vec<_> = text.lines().filter(|line| line.starts_with("nonic: ")).collect();
    let expected =
        r#"nonic: the capture "/dev/full" has stopped, and the program goes on: No space left on device"#;
    assert!(said.len() == 1 && said[0].starts_with(expected), "{text}");
}

#[test]
fn a_running_program_is_given_a_fault_by_its_process_id() {
    let script = r#"
        serve rping -s -a 127.0.0.1 >server.log 2>&1
        server=$!
        "$nonic" run -- stdbuf -oL rping -c -v -a 127.0.0.1 >client.log 2>&1 &
        until grep -qs "ping data" client.log; do kill -0 $!; sleep 0.01; done
        "$nonic" fault --pid $server delay=1ms
        "$nonic" fault | sed "s/^[0-9]* //"
        "$nonic" fault --pid $server fail=read:rem_access_err@5
        wait $server || true
        cat server.log
    "#;
    let text = Stage::new().play([""; 2], script);
    assert!(text.starts_with("fabric: off\n(rping): delay=1ms\n(rping): off\n"), "{text}");
    assert!(text.contains("cq completion failed status 10"), "{text}");
    assert!(text.contains("REM_ACCESS_ERR: the fault fail=read:rem_access_err@5 was injected"), "{text}");
}

#[test]
fn a_c_programs_calls_are_counted_across_opens() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile(
        r#"
        #include <errno.h>
        #include <infiniband/verbs.h>
        #include <stdio.h>
        int main(void)
        {
            for (int nth = 0; nth < 3; nth++) {
                struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
                printf("%d ", context ? ibv_close_device(context) : errno);
            }
        }
        "#,
    );
    let mut command = sandbox.run(program);
    command.env("NONIC_FABRIC", new_fabric()).env("NONIC_FAULT", "fail=ibv_open_device:EIO@2");
    assert_eq!(command.env("NONIC_QUIET", "1").succeeds(), "0 5 0 ");
}
