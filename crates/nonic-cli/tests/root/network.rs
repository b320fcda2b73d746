//! Stock programs on two hosts.

use crate::hosts::on_two_hosts;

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

#[test]
fn tshark_finds_every_packet_of_rping_well_formed() {
    let text = on_two_hosts(
        9000,
        r#"
        sniff -f "udp port 4791" -T fields -e _ws.col.Info -e _ws.malformed
        pair "rping -C 3 -S 20000 -V -a 10.77.0.2" -s -c
        until grep -qs DisconnectReply packets; do sleep 0.05; done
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
        until grep -qs NAT log; do sleep 0.05; done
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
        "ADDR_ERROR: this host has no route from 10.77.0.1 to 10.99.0.1",
        "UNREACHABLE, error -113",
        "10.77.0.9:7174 failed with RDMA_CM_EVENT_UNREACHABLE: the network says that the host cannot be reached",
        "REJECTED, error 8",
        "nonic: nothing on 10.77.0.2 has UDP port 4791 open",
        "REJECTED, error 26",
        "10.77.0.2:7174 failed with RDMA_CM_EVENT_REJECTED: the peer has a smaller MTU",
    ];
    assert!(causes.iter().all(|cause| text.contains(cause)), "{text}");
}
