//! Two hosts, which are network namespaces at the ends of a virtual cable.

use std::path::Path;

use crate::NOBODY;
use crate::support::background::Background;
use crate::support::{Expect, Sandbox};

/// A script runs on the near host, and reaches the other through `$far`. `pair` runs a server
/// `$there` and its client here, both as nobody and on every address of the interface.
const SET_UP: &str = r#"
    unshare --net sleep 300 &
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
    export NONIC_NET=eth0
    nonic="setpriv --reuid=$NOBODY --regid=$NOBODY --clear-groups $PWD/nonic"
    run="$nonic run --"
    there=$far
    serve() {
        rm -f tmp/is-listening
        $there env -C tmp LD_PRELOAD="$PWD/listening" $run "$@" &
        until [ -e tmp/is-listening ]; do kill -0 $!; sleep 0.02; done
    }
    pair() {
        serve $1 $2
        $run $1 $3
        wait $!
    }
    # Decodes the cable into `packets`. With offload off, they are as a real cable would carry them.
    sniff() {
        for host in "" "$far"; do $host ethtool -K eth0 tx-udp-segmentation off >/dev/null; done
        tshark -l -i eth0 "$@" >packets 2>log &
        until grep -qs "Capture started" log; do kill -0 $!; sleep 0.05; done
    }
    filter() {
        for host in "" "$far"; do
            $host nft "table inet test { chain test { type filter hook $1 priority 0; udp dport 4791 $2; }; }"
        done
    }
"#;

pub fn on_two_hosts(mtu: u32, script: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.shell(r#"install -m 755 "$0" nonic"#).succeeds();
    let listening = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/c/listening.c");
    sandbox.compile_file(&listening, &["-shared", "-fPIC"]);
    let mut command = sandbox.command("unshare");
    command.args(["--net", "sh", "-ec", &format!("{SET_UP}{script}")]);
    command.env("MTU", mtu.to_string()).env("NOBODY", NOBODY.to_string());
    Background::start(&mut command).finish().unwrap_or_else(|text| panic!("{text}"))
}
