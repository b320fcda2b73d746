//! Nothing from a QP's past gets through once it has failed, been reset or been given a new address.

use crate::harness::Status::{Flushed, RetryExceeded};
use crate::harness::*;

on_every_link_but_iwarp![
    a_send_that_was_turned_away_and_then_flushed_never_arrives,
    a_send_from_before_a_reset_never_reaches_the_next_connection,
    a_wrong_address_set_in_sqd_ends_the_traffic_both_ways,
];

fn a_send_that_was_turned_away_and_then_flushed_never_arrives(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    a.post(send([]));
    pause();
    // A responder that has just been polling is the slowest to notice anything.
    (0..1000).for_each(|_| assert_eq!(poll(b.receive_cq()), None));
    a.move_to(State::Error);
    if bed.has_packets() {
        // A retry may still be on its way, and destroying any QP takes in all that has arrived.
        drop(b.endpoint(Rc));
    }
    b.receive(0, []);
    a.assert_sends([(0, Flushed)]);
    pause();
    b.assert_quiet();
}

fn a_send_from_before_a_reset_never_reaches_the_next_connection(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, target) = (a.buffer(2), b.buffer(2));
    let reconnect = || {
        [&a, &b].into_iter().for_each(|end| end.move_to(State::Reset));
        [(&a, &b), (&b, &a)].into_iter().for_each(|(end, peer)| end.climb(State::Rts, end.path_to(peer)));
    };
    for _ in 0..200 {
        reconnect();
        a.post(send([source.sge(0, 1)]));
        reconnect();
        b.receive(0, [target.all()]);
        a.run(send([source.all()]));
        assert_eq!(b.received().length, 2);
    }
}

fn a_wrong_address_set_in_sqd_ends_the_traffic_both_ways(bed: &Testbed) {
    for is_senders in [true, false] {
        let (a, b) = (bed.member().endpoint(Rc), bed.member().endpoint(Rc));
        let (a, b) = connect_with(a, b, |path| *path = impatient(*path));
        a.assert_reaches(&b);
        let changed = if is_senders { &a } else { &b };
        changed.move_to(State::Sqd);
        let values = Attributes { vector: changed.vector_to_nobody(), ..Attributes::default() };
        changed.qp.modify(&Change::new(Mask::AV, values)).unwrap();
        changed.move_to(State::Rts);
        b.receive(0, []);
        a.assert_ends(send([]), RetryExceeded);
        b.assert_quiet();
    }
}
