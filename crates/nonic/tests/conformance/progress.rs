//! An adapter needs no help from the program.

use crate::harness::Status::Success;
use crate::harness::*;
use crate::ordering::Stream;

on_every_link![
    a_responder_that_never_polls_serves_everything,
    a_responder_that_polled_hard_and_stopped_serves_everything,
    a_requester_that_never_polls_sends_everything,
    a_write_lands_while_both_programs_only_watch_memory,
    idle_qps_on_the_same_cqs_hide_no_traffic,
];

fn poll_hard(cq: &Cq) {
    assert_eq!((0..3000).find_map(|_| poll(cq)), None);
}

/// Runs every operation, with no call from the responder after it has posted a receive.
fn assert_served_unaided(a: &Endpoint, b: &Endpoint, size: usize, beforehand: impl Fn()) {
    let (near, far) = (a.buffer(3 * size + 8), b.buffer(3 * size + 8));
    let counter = far.word(3 * size);
    far.expect(0, &near.read(0, 2 * size));
    near.expect(2 * size, &far.read(2 * size, size + 8));
    b.receive(0, [far.sge(0, size)]);
    for request in [
        send([near.sge(0, size)]),
        write([near.sge(size, size)], far.remote(size)),
        read([near.sge(2 * size, size)], far.remote(2 * size)),
        fetch_add(near.sge(3 * size, 8), far.remote(3 * size), 1),
    ] {
        beforehand();
        a.run(request);
    }
    far.assert_gained(3 * size, &counter.wrapping_add(1).to_ne_bytes());
    near.assert_as_expected();
}

fn a_responder_that_never_polls_serves_everything(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    FEW_SIZES.into_iter().chain([2 * MIB]).for_each(|size| assert_served_unaided(&a, &b, size, || {}));
}

fn a_responder_that_polled_hard_and_stopped_serves_everything(bed: &Testbed) {
    let (a, b) = &bed.pair(Rc);
    // On a thread that then ends, so that nothing of the responder's runs on the requester's.
    let spin = || {
        let work = || (0..3000).for_each(|_| _ = poll(b.receive_cq()));
        std::thread::scope(|scope| _ = scope.spawn(work));
    };
    FEW_SIZES.into_iter().for_each(|size| assert_served_unaided(a, b, size, spin));
}

fn a_requester_that_never_polls_sends_everything(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for has_polled in [false, true] {
        let (source, target, scrap) = (a.buffer(100 * 12 * KIB), b.buffer(100 * 12 * KIB), a.buffer(8));
        let piece = |buffer: &Buffer, nth: usize| [buffer.sge(nth * 12 * KIB, 12 * KIB)];
        (0..100).for_each(|nth| b.receive(nth as u64, piece(&target, nth)));
        if has_polled {
            std::thread::scope(|scope| _ = scope.spawn(|| poll_hard(a.send_cq())));
        }
        a.post_list((0..100).flat_map(|nth| {
            [read([scrap.all()], target.remote(0)), send(piece(&source, nth)).with(SendFlags::FENCE)]
                .map(|request| request.signaled(false))
        }));
        b.assert_receives(all(0..100, Success));
        target.assert_gained(0, &source.bytes());
        a.run(read([], Remote::default()));
    }
}

fn a_write_lands_while_both_programs_only_watch_memory(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in FEW_SIZES {
        let (source, target) = (a.buffer(size), b.buffer(size));
        b.receive(0, []);
        a.post_list([send([]), write([source.all()], target.remote(0))].map(|r| r.signaled(false)));
        until("the bytes", || (target.bytes() == source.bytes()).then_some(()));
        assert_eq!(b.received().length, 0);
    }
}

fn idle_qps_on_the_same_cqs_hide_no_traffic(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let beside = |busy: &Endpoint| {
        busy.endpoint_with(Rc, |options| {
            *options = QpOptions { cookie: cookie(), ..busy.qp.options().clone() }
        })
    };
    let others: Vec<_> = (0..600).map(|_| connect(beside(&a), beside(&b))).collect();
    for _ in 0..2 {
        poll_hard(b.receive_cq());
        others.iter().for_each(|(a, b)| a.assert_reaches(b));
        Stream::new(&a, &b, 7, 100, 12).run();
    }
}
