//! UC: a message that cannot be taken is dropped, and its sender is not told.

use crate::harness::Status::{Flushed, LocalProtection, Success};
use crate::harness::*;

on_every_link_but_iwarp![
    a_write_lands_at_its_address,
    a_send_with_no_receive_is_dropped_whole,
    a_forbidden_write_is_dropped_and_the_responder_carries_on,
    a_send_to_nobody_succeeds,
    the_psns_need_not_agree,
    a_bad_receive_fails_only_the_responder,
    a_send_error_stops_only_the_send_queue,
];

/// Returns once everything that `a` sent earlier has been taken or dropped.
fn flush(a: &Endpoint, b: &Endpoint) {
    let (source, flag) = (a.buffer(8), b.buffer(8));
    a.run(write([source.all()], flag.remote(0)));
    until("a later WRITE", || (flag.bytes() == source.bytes()).then_some(()));
}

fn a_write_lands_at_its_address(bed: &Testbed) {
    let (a, b) = bed.pair(Uc);
    for size in bed.lossless(Uc, SIZES) {
        let (source, target) = (a.buffer(size + 1), b.buffer(size + 9));
        a.run(write([source.sge(1, size)], target.remote(3)));
        flush(&a, &b);
        target.assert_gained(3, &source.read(1, size));
    }
}

fn a_send_with_no_receive_is_dropped_whole(bed: &Testbed) {
    let (a, b) = bed.pair(Uc);
    for size in bed.lossless(Uc, FEW_SIZES) {
        let lost = a.buffer(size);
        a.run(send([lost.all()]));
        flush(&a, &b);
        a.assert_reaches(&b);
    }
    b.assert_quiet();
}

/// Specification, 9.9.3.1, class D.
fn a_forbidden_write_is_dropped_and_the_responder_carries_on(bed: &Testbed) {
    let (a, b) = bed.pair(Uc);
    for size in bed.lossless(Uc, FEW_SIZES) {
        let (source, closed) = (a.buffer(size), b.buffer_with(size, Access::LOCAL_WRITE));
        b.receive(5, []);
        a.run(write([source.all()], closed.remote(0)));
        a.run(write_immediate([source.all()], closed.remote(0)));
        a.run(send([]));
        let arrival = b.received();
        assert_eq!((arrival.id, arrival.opcode), (5, Opcode::Receive));
        closed.assert_as_expected();
    }
    assert_eq!(b.state(), State::Rts);
    b.assert_quiet();
}

fn a_send_to_nobody_succeeds(bed: &Testbed) {
    let (a, b) = bed.pair(Uc);
    a.assert_reaches(&b);
    let source = a.buffer(300 * KIB);
    let assert_unnoticed = || FEW_SIZES.into_iter().for_each(|size| _ = a.run(send([source.sge(0, size)])));
    b.move_to(State::Error);
    assert_unnoticed();
    drop(b);
    assert_unnoticed();
    assert_eq!(a.state(), State::Rts);
}

fn the_psns_need_not_agree(bed: &Testbed) {
    let (a, b) = connect_with(bed.member().endpoint(Uc), bed.member().endpoint(Uc), |path| {
        path.receive_psn = Psn::truncate(12345)
    });
    a.assert_reaches(&b);
    b.assert_reaches(&a);
}

fn a_bad_receive_fails_only_the_responder(bed: &Testbed) {
    let (a, b) = bed.pair(Uc);
    let (source, target) = (a.buffer(100), b.buffer_with(100, Access::empty()));
    (0..2).for_each(|id| b.receive(id, [target.all()]));
    a.run(send([source.all()]));
    b.assert_receives([(0, LocalProtection), (1, Flushed)]);
    assert_eq!((a.state(), b.state()), (State::Rts, State::Error));
    target.assert_as_expected();
}

/// Specification, 10.3.1.6. It holds for UD too.
fn a_send_error_stops_only_the_send_queue(bed: &Testbed) {
    for transport in [Uc, Ud] {
        let (a, b) = bed.pair(transport);
        let (to_b, to_a) = (a.address_of(&b), b.address_of(&a));
        let (own, far) = (a.buffer(GRH_BYTES), b.buffer(GRH_BYTES));
        a.receive(10, [own.all()]);
        b.receive(20, [far.all()]);
        a.post_list([send([]), bad_send(), send([]).signaled(false)].map(|request| request.to(to_b)));
        a.assert_sends([(0, Success), (1, LocalProtection), (2, Flushed)]);
        assert_eq!(a.state(), State::Sqe);
        a.assert_ends(send([]).to(to_b), Flushed);
        b.assert_receives([(20, Success)]);

        b.run(send([]).to(to_a));
        a.assert_receives([(10, Success)]);
        b.assert_reaches(&a);

        a.move_to(State::Rts);
        a.assert_reaches(&b);
        [a, b].iter().for_each(Endpoint::assert_quiet);
    }
}
