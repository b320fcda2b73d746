//! Stock programs on two hosts, which are network namespaces at the ends of a virtual cable.

use std::path::Path;

use crate::NOBODY;
use crate::support::background::Background;
use crate::support::{Expect, Sandbox};

/// A script runs on the near host, and reaches the other through `$far`. `pair` runs a server
/// there and its client here, both as nobody and on every address of the interface.
const SET_UP: &str = r#"
    unshare --net sleep 120 &
    until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/$$/ns/net)" ]; do sleep 0.01; done
    far="nsenter -t $! -n"
    ip link add eth0 mtu $MTU type veth peer name eth0 mtu $MTU netns $!
    for host in 1 2; do
        [ $host = 1 ] && there= || there=$far
        $there ip address add 10.77.0.$host/24 dev eth0
        $there ip address add fd77::$host/64 dev eth0 nodad
        $there sh -c "echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad"
        $there ip link set lo up
        $there ip link set eth0 up
    done
    for there in "" "$far"; do
        until $there ip address show eth0 | grep -q fe80; do sleep 0.02; done
    done
    run="setpriv --reuid=$NOBODY --regid=$NOBODY --clear-groups ./nonic run --net eth0 --"
    serve() {
        rm -f tmp/is-listening
        $far $run env -C tmp LD_PRELOAD="$PWD/listening" "$@" &
        until [ -e tmp/is-listening ]; do kill -0 $!; sleep 0.02; done
    }
    pair() {
        serve $1 $2
        $run $1 $3
        wait $!
    }
    filter() {
        for there in "" "$far"; do
            $there nft "table inet test { chain test { type filter hook $1 priority 0; udp dport 4791 $2; }; }"
        done
    }
"#;

fn on_two_hosts(mtu: u32, script: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.shell(r#"install -m 755 "$0" nonic"#).succeeds();
    let listening = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/c/listening.c");
    sandbox.compile_file(&listening, &["-shared", "-fPIC"]);
    let mut command = sandbox.command("unshare");
    command.args(["--net", "sh", "-ec", &format!("{SET_UP}{script}")]);
    command.env("MTU", mtu.to_string()).env("NOBODY", NOBODY.to_string());
    Background::start(&mut command).finish().unwrap_or_else(|text| panic!("{text}"))
}

#[test]
fn stock_programs_survive_loss_over_both_families() {
    let text = on_two_hosts(
        1500,
        r#"
        filter input "numgen random mod 100 < 2 drop"
        pair "ibv_rc_pingpong -c -n 100 -s 70000 -g 1" "" 10.77.0.2
        pair "ibv_rc_pingpong -c -n 100 -s 70000 -g 2" "" 10.77.0.2
        pair "rping -C 20 -S 50000 -V -a 10.77.0.2" -s "-c -v"
        pair "rping -C 20 -S 50000 -V -a fd77::2" -s "-c -v"
        pair "ib_read_bw -F -N -n 20 -s 1000000 -x 1" "" 10.77.0.2
        pair "ib_atomic_bw -F -N -n 2000 -x 1" "" 10.77.0.2
        "#,
    );
    let count = |proof| text.matches(proof).count();
    let counts =
        ["100 iters in", "rdma-ping-19", "Mtu             : 1024", "invalid data", "nonic: "].map(count);
    assert_eq!(counts, [4, 2, 4, 0, 0], "{text}");
}

/// Offload is turned off, so that the capture has the packets as a cable would carry them.
#[test]
fn tshark_finds_every_packet_of_rping_well_formed() {
    let text = on_two_hosts(
        9000,
        r#"
        ethtool -K eth0 tx-udp-segmentation off >/dev/null
        $far ethtool -K eth0 tx-udp-segmentation off >/dev/null
        tshark -l -i eth0 -f "udp port 4791" -T fields -e _ws.col.Info -e _ws.malformed >packets 2>log &
        until grep -q "Capture started" log; do kill -0 $!; sleep 0.05; done
        pair "rping -C 3 -S 20000 -V -a 10.77.0.2" -s -c
        until grep -q DisconnectReply packets; do sleep 0.05; done
        cat packets
        "#,
    );
    let expected = [
        "ConnectRequest",
        "ConnectReply",
        "ReadyToUse",
        "Send Only",
        "Read Request",
        "Response Middle",
        "Write Last",
    ];
    assert!(expected.iter().all(|name| text.contains(name)) && !text.contains("Malformed"), "{text}");
}

#[test]
fn nat_is_named_once_as_the_likely_cause() {
    let text = on_two_hosts(
        1500,
        r#"
        filter output "udp sport set 40000"
        serve rping -s 2>log
        $run rping -c -a 10.77.0.2 &
        $run rping -c -a 10.77.0.2 &
        until grep -q NAT log; do sleep 0.05; done
        sleep 2
        cat log
        "#,
    );
    assert_eq!(text.matches("nonic: packets from 10.77.0.1 keep failing their ICRC").count(), 1, "{text}");
}

#[test]
fn a_peer_that_cannot_be_reached_gives_its_cause() {
    let text = on_two_hosts(
        9000,
        r#"
        ! $run rping -c -a 10.99.0.1
        ! $run rping -c -a 10.77.0.9
        ! $run rping -c -a 10.77.0.2
        $far ip link set eth0 mtu 1500
        serve rping -s
        ! $run rping -c -a 10.77.0.2
        "#,
    );
    let causes = [
        "ADDR_ERROR, error -101",
        "nonic: this host has no route from 10.77.0.1 to 10.99.0.1",
        "UNREACHABLE, error -113",
        "nonic: 10.77.0.9 cannot be reached",
        "REJECTED, error 8",
        "nonic: nothing on 10.77.0.2 has UDP port 4791 open",
        "REJECTED, error 26",
        "nonic: 10.77.0.2 has a smaller MTU",
    ];
    assert!(causes.iter().all(|cause| text.contains(cause)), "{text}");
}
