//! A port's counters: the bytes of payloads, and the packets that would carry them.

use crate::harness::Counter::*;
use crate::harness::*;

on_every_link![
    each_operation_counts_at_both_ports_in_the_direction_of_its_data,
    counts_outlast_their_qps_and_their_programs;
    not_on_iwarp:
    a_datagram_counts_without_its_routing_header,
    a_wrong_qkey_is_counted_where_it_arrives,
    a_port_that_is_down_counts_nothing,
];

on_one_host![a_port_that_talks_to_itself_counts_both_ways];

/// Bytes and packets sent, then bytes and packets received.
fn traffic(member: &Member) -> [u64; 4] {
    [SentBytes, SentPackets, ReceivedBytes, ReceivedPackets].map(|counter| member.count(counter))
}

/// A responder on a wire may count just after its answer has left.
#[track_caller]
fn assert_traffic(member: &Member, expected: [u64; 4]) {
    until("the counts", || {
        traffic(member).iter().zip(expected).all(|(count, least)| *count >= least).then_some(())
    });
    assert_eq!(traffic(member), expected);
}

fn each_operation_counts_at_both_ports_in_the_direction_of_its_data(bed: &Testbed) {
    let (a, b) = bed.pair_apart(Rc);
    let (local, remote) = (a.buffer(300 * KIB), b.buffer(300 * KIB));
    let (mut bytes, mut packets, mut immediates) = (0, 0, 0);
    let mtu = bed.or_on_iwarp(1024, a.port().mtu.bytes() as usize);
    for length in [0, 1, 1024, 1025, 20 * KIB, 300 * KIB] {
        let piece = local.sge(0, length);
        (0..2).for_each(|id| b.receive(id, [remote.all()]));
        a.post_list([
            send([piece]).signaled(false),
            write([piece], remote.remote(0)),
            write_immediate([piece], remote.remote(0)),
            read([piece], remote.remote(0)),
        ]);
        a.assert_sends(all(1..4, Status::Success));
        (bytes, packets) = (bytes + length as u64, packets + length.div_ceil(mtu).max(1) as u64);
        // On iWARP they arrive as messages of their own.
        immediates += bed.or_on_iwarp(0, 1);
        assert_traffic(&a, [3 * bytes, 3 * packets, bytes, packets]);
        assert_traffic(&b, [bytes, packets, 3 * bytes, 3 * packets + immediates]);
    }
    a.run(fetch_add(local.sge(0, 8), remote.remote(0), 1));
    assert_traffic(&a, [3 * bytes, 3 * packets, bytes + 8, packets + 1]);
    assert_traffic(&b, [bytes + 8, packets + 1, 3 * bytes, 3 * packets + immediates]);
}

fn a_datagram_counts_without_its_routing_header(bed: &Testbed) {
    let (a, b) = bed.pair_apart(Ud);
    (0..3).for_each(|_| a.assert_reaches(&b));
    assert_traffic(&a, [300, 3, 0, 0]);
    assert_traffic(&b, [0, 0, 300, 3]);
}

fn a_wrong_qkey_is_counted_where_it_arrives(bed: &Testbed) {
    let (a, b) = bed.pair_apart(Ud);
    a.run(send([]).to(Destination { qkey: QKey(5), ..a.address_of(&b) }));
    a.assert_reaches(&b);
    assert_eq!([a.count(QKeyViolations), b.count(QKeyViolations), b.count(PKeyViolations)], [0, 1, 0]);
}

fn a_port_that_is_down_counts_nothing(bed: &Testbed) {
    let [near, far] = bed.apart();
    let source = near.buffer(100);
    for transport in [Rc, Uc, Ud] {
        let [a, b] = doomed_pair(&near, &far, transport);
        near.edit(Edit::Disable);
        a.post(send([source.all()]).to(a.address_of(&b)));
        next(a.send_cq());
        near.edit(Edit::Enable);
    }
    assert_eq!([traffic(&near), traffic(&far)], [[0; 4]; 2]);
}

fn counts_outlast_their_qps_and_their_programs(bed: &Testbed) {
    let [near, far] = bed.apart();
    let transports = bed.or_on_iwarp([Rc, Uc, Ud], [Rc; 3]);
    for (transport, sent) in transports.into_iter().zip(1..) {
        let (a, b) = near.neighbour().pair(&far, transport);
        let (source, target) = (a.buffer(100), b.buffer(GRH_BYTES + 100));
        b.receive(0, [target.all()]);
        a.post(send([source.all()]).to(a.address_of(&b)));
        a.assert_sends([(0, Status::Success)]);
        b.received();
        drop((source, a, b));
        assert_traffic(&near, [100 * sent, sent, 0, 0]);
        assert_traffic(&far, [0, 0, 100 * sent, sent]);
    }
    let survey = fabric::survey(&near.settings).unwrap();
    assert_eq!(survey.counters(near.port().id)[SentBytes], 300);
}

fn a_port_that_talks_to_itself_counts_both_ways(bed: &Testbed) {
    let bed = bed.shaped(1, 2);
    let (a, b) = bed.pair(Rc);
    a.assert_reaches(&b);
    assert_traffic(&a, [100, 1, 100, 1]);
    assert_traffic(&a.at(0, 2), [0; 4]);
}
