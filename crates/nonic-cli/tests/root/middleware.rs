//! Middleware falls back to TCP or shared memory in silence, so each test asks the port what it carried.

use crate::hosts::on_two_hosts;

/// `moves BYTES COMMAND...` expects the command to add that much to what the server's port has received.
const MEASURE: &str = r#"
    # Ranks are started as root, and a fabric belongs to one user.
    nonic=$PWD/nonic run="$PWD/nonic run --"
    trap '$nonic down; [ -z "$there" ] || $there $nonic down' EXIT
    $nonic up
    [ -z "$there" ] || $there $nonic up
    received() {
        $there $run cat /sys/class/infiniband/nonic0/ports/1/counters/port_rcv_data
    }
    moves() {
        least=$1 before=$(received)
        shift
        "$@"
        bytes=$((4 * ($(received) - before)))
        [ $bytes -ge $least ] || { echo "only $bytes bytes went through the device: $*"; exit 1; }
    }
    # The second rank's host. Open MPI tells hosts apart by name.
    printf '#!/bin/sh\nshift\nexec %s unshare --uts sh -c "hostname far; $*"\n' "$far" >remote-shell
    chmod +x remote-shell
    # mpirun's own remarks can land in the middle of a rank's line.
    mpi() {
        mpirun --allow-run-as-root --bind-to none --oversubscribe --mca plm_rsh_agent "$PWD/remote-shell" \
            -np 2 -H 10.77.0.1,$server -x NONIC_LINK -x NONIC_NET "$@" >log 2>&1 &&
            grep -qz "65537 bytes .* passed" log || { cat log; exit 1; }
    }
    netpipe="$run NPopenmpi -i -u 70000 -n 5 -o /dev/null"
"#;

const INFINIBAND: &str = "export NONIC_LINK=ib NONIC_NET=off; there= server=10.77.0.1";
const ROCE: &str = "export NONIC_LINK=roce NONIC_NET=off; there= server=10.77.0.1";
const WIRE: &str = "export NONIC_LINK=roce NONIC_NET=eth0; there=$far server=10.77.0.2";
const EVERY_LINK: &[&str] = &[INFINIBAND, ROCE, WIRE];

#[test]
fn ucx() {
    let script = r#"
        export UCX_TLS=ib
        moves 7000000 pair ucx_perftest "" "$server -t tag_bw -s 70000 -n 100 -w 1"
        moves 7000000 pair ucx_perftest "" "$server -t ucp_put_bw -s 70000 -n 100 -w 1"
        export UCX_TLS=ud_v
        moves 100000 pair ucx_perftest "" "$server -t tag_lat -s 5000 -n 20 -w 1"
    "#;
    on_each(EVERY_LINK, script);
}

#[test]
fn ucx_connects_through_the_connection_manager() {
    let script = r#"
        export UCX_TLS=ib UCX_SOCKADDR_TLS_PRIORITY=rdmacm
        serve io_demo -q -d 100000
        moves 2000000 $run io_demo -q -d 100000 -i 20 -o write $server
    "#;
    on_each(EVERY_LINK, script);
}

#[test]
fn libfabric() {
    let script = r#"
        moves 1300000 pair "fi_pingpong -c -I 20 -S 65536 -p verbs -e msg" "" $server
        moves 1300000 pair "fi_pingpong -c -I 20 -S 65536 -p verbs;ofi_rxm -e rdm" "" $server
        export FI_VERBS_GID_IDX=1
        moves 20000 pair "fi_pingpong -c -I 20 -S 1024 -p verbs -e dgram" "" $server
    "#;
    on_each(EVERY_LINK, script);
}

#[test]
fn open_mpi() {
    let script = r#"
        moves 1000000 mpi --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
            -x UCX_TLS=ib,self $netpipe
        moves 1000000 mpi --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include "verbs;ofi_rxm" $netpipe
    "#;
    on_each(EVERY_LINK, script);
}

#[test]
fn open_mpi_over_openib() {
    let script = "moves 1000000 mpi --mca pml ob1 --mca btl self,openib --mca btl_openib_allow_ib 1 $netpipe";
    on_each(&[INFINIBAND], script);
}

#[test]
fn fio() {
    // It destroys its CQ before its QP, and is rightly told so.
    let script = r#"
        export NONIC_QUIET=1
        job="fio --name=job --ioengine=rdma --port=7471 --bs=64k --size=8m --iodepth=4"
        moves 8000000 pair "$job" --rw=read "--rw=write --verb=write --hostname=$server"
    "#;
    on_each(EVERY_LINK, script);
}

fn on_each(links: &[&str], script: &str) {
    for link in links {
        let text = on_two_hosts(9000, &format!("{link}\necho \"$NONIC_LINK $NONIC_NET\"{MEASURE}{script}"));
        assert!(!text.contains("nonic: ") && !text.contains("UCX  "), "{text}");
    }
}
