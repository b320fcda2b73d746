//! Shared receive queues (specification, 10.2.9).

use std::sync::Arc;

use crate::harness::Status::{Flushed, LocalLength, LocalProtection, Success};
use crate::harness::*;

on_every_link![
    qps_of_every_transport_take_its_receives_in_order,
    interleaved_long_messages_keep_to_their_own_receives,
    a_qp_with_an_srq_takes_no_receives_of_its_own,
    receives_are_checked_against_the_srqs_pd,
    the_limit_raises_one_event_and_disarms,
    resizing_keeps_the_receives,
    sizes_beyond_the_limits_are_refused,
    starved_qps_all_resume_as_it_is_refilled,
    a_qp_in_error_reports_its_last_wqe_and_leaves_the_rest,
    a_receive_that_a_failed_qp_had_begun_is_not_lost,
    its_unread_events_go_with_it,
];

struct Shared {
    srq: Arc<Srq>,
    cookie: Cookie,
    near: Member,
    far: Member,
}

impl Shared {
    fn new(bed: &Testbed, depth: u32) -> Self {
        let ((near, far), cookie) = (bed.members(), cookie());
        Self { srq: Srq::new(&far.pd, depth, 2, cookie).unwrap(), cookie, near, far }
    }

    /// A sender, and a QP that is fed by the SRQ.
    fn pair(&self, transport: Transport) -> (Endpoint, Endpoint) {
        let fed = self.far.endpoint_with(transport, |options| options.srq = Some(self.srq.clone()));
        connect(self.near.endpoint(transport), fed)
    }

    fn post_empty(&self, ids: std::ops::Range<u64>) {
        ids.for_each(|id| self.srq.post(id, &[]).unwrap());
    }
}

fn qps_of_every_transport_take_its_receives_in_order(bed: &Testbed) {
    let shared = Shared::new(bed, 16);
    let pairs = bed.or_on_iwarp([Rc, Uc, Rc, Ud], [Rc; 4]).map(|transport| shared.pair(transport));
    let targets = [(); 12].map(|()| shared.far.buffer(1000));
    for (target, id) in targets.iter().zip(0..) {
        shared.srq.post(id, &[target.sge(0, 10), target.sge(10, 990)]).unwrap();
    }
    for (id, (a, b)) in pairs.iter().cycle().take(12).enumerate() {
        let source = a.buffer(500);
        a.run(send([source.all()]).to(a.address_of(b)));
        let arrival = b.received();
        assert_eq!(arrival.id, id as u64);
        let header = targets[id].read(0, arrival.length as usize - 500);
        targets[id].assert_gained(0, &[header, source.bytes()].concat());
    }
}

fn interleaved_long_messages_keep_to_their_own_receives(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let shared = Shared::new(bed, 16);
    let pairs = [(); 4].map(|()| shared.pair(Rc));
    let sources = pairs.each_ref().map(|(a, _)| a.buffer(2 * MIB + 5));
    let targets = [(); 4].map(|()| shared.far.buffer(2 * MIB + 5));
    pairs.iter().zip(&sources).for_each(|((a, _), source)| a.post(send([source.all()])));
    targets.iter().zip(0..).for_each(|(target, id)| shared.srq.post(id, &[target.all()]).unwrap());
    for ((_, b), source) in pairs.iter().zip(&sources) {
        targets[b.received().id as usize].assert_gained(0, &source.bytes());
    }
}

fn a_qp_with_an_srq_takes_no_receives_of_its_own(bed: &Testbed) {
    let (_a, b) = Shared::new(bed, 1).pair(Rc);
    assert_refused(b.qp.post_receive(0, &[]), Errno::INVAL);
}

fn receives_are_checked_against_the_srqs_pd(bed: &Testbed) {
    let mut shared = Shared::new(bed, 2);
    let own = shared.far.buffer(8);
    shared.far = shared.far.with_other_pd();
    let (a, b) = shared.pair(Rc);
    let (source, qps) = (a.buffer(8), b.buffer(8));
    shared.srq.post(0, &[own.all()]).unwrap();
    shared.srq.post(1, &[qps.all()]).unwrap();
    a.post_list([send([source.all()]), send([source.all()])]);
    b.assert_receives([(0, Success), (1, LocalProtection)]);
    own.assert_gained(0, &source.bytes());
    qps.assert_as_expected();
}

fn the_limit_raises_one_event_and_disarms(bed: &Testbed) {
    let shared = Shared::new(bed, 8);
    let (a, b) = shared.pair(Rc);
    let consume = |count| (0..count).for_each(|_| _ = (a.run(send([])), b.received()));
    shared.post_empty(0..8);
    for (limit, above) in [(5, 3), (2, 1)] {
        shared.srq.modify(None, Some(limit)).unwrap();
        consume(above);
        b.assert_no_event();
        assert_eq!(shared.srq.query().unwrap().limit, limit);
        consume(1);
        b.assert_event(AsyncKind::SrqLimitReached, shared.cookie);
        assert_eq!(shared.srq.query().unwrap().limit, 0);
        consume(1);
        b.assert_no_event();
    }
}

fn resizing_keeps_the_receives(bed: &Testbed) {
    let shared = Shared::new(bed, 4);
    let (srq, (a, b)) = (&shared.srq, shared.pair(Rc));
    let before = srq.query().unwrap();
    let depth = before.depth;
    shared.post_empty(0..depth.into());
    assert_refused(srq.post(0, &[]), Errno::NOMEM);
    for (depth, limit) in [(depth - 1, 0), (0, 0), (limits::QUEUE_DEPTH + 1, 0), (100, 101)] {
        assert_refused(srq.modify(Some(depth), Some(limit)), Errno::INVAL);
        assert_eq!(srq.query().unwrap(), before);
    }
    srq.modify(Some(100), None).unwrap();
    shared.post_empty(depth.into()..100);
    a.post_list((0..100).map(|_| send([])));
    b.assert_receives(all(0..100, Success));
}

fn sizes_beyond_the_limits_are_refused(bed: &Testbed) {
    let Shared { srq, far, .. } = Shared::new(bed, 4);
    for (depth, sges) in [(0, 1), (limits::QUEUE_DEPTH + 1, 1), (1, limits::SGES + 1)] {
        assert_refused(Srq::new(&far.pd, depth, sges, cookie()), Errno::INVAL);
    }
    let too_many = vec![Sge::default(); srq.query().unwrap().max_sges as usize + 1];
    assert_refused(srq.post(0, &too_many), Errno::INVAL);
}

fn starved_qps_all_resume_as_it_is_refilled(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let shared = Shared::new(bed, 1);
    let mut pairs: Vec<_> = (0..6).map(|_| shared.pair(Rc)).collect();
    pairs.iter().for_each(|(a, _)| a.post_list((0..5).map(|_| send([]))));
    pause();
    let early = bed.or_on_iwarp(0, 5);
    pairs.iter().for_each(|(a, _)| _ = (a.assert_sends(all(0..early, Success)), a.assert_quiet()));
    // Those that stop waiting must not take a turn with them.
    pairs.remove(0);
    pairs.remove(0).1.move_to(State::Error);
    for id in 0..20 {
        shared.post_empty(id..id + 1);
        let arrival = until("a receive", || pairs.iter().find_map(|(_, b)| poll(b.receive_cq())));
        assert_eq!((arrival.id, arrival.status), (id, Success));
    }
    pairs.iter().for_each(|(a, _)| a.assert_sends(all(early..5, Success)));
}

fn a_qp_in_error_reports_its_last_wqe_and_leaves_the_rest(bed: &Testbed) {
    let shared = Shared::new(bed, 4);
    let [(_sender, moved), (faulty_sender, faulty), (a, b)] = [(); 3].map(|()| shared.pair(Rc));
    shared.post_empty(0..3);
    moved.move_to(State::Error);
    moved.assert_failed(AsyncKind::LastWqeReached);
    moved.move_to(State::Error);
    moved.assert_quiet();

    let too_long = a.buffer(8);
    faulty_sender.assert_ends(send([too_long.all()]), Status::RemoteInvalidRequest);
    faulty.assert_failed(AsyncKind::LastWqeReached);
    faulty.assert_receives([(0, LocalLength)]);
    faulty.assert_quiet();

    a.post_list([send([]), send([])]);
    b.assert_receives([(1, Success), (2, Success)]);
}

fn a_receive_that_a_failed_qp_had_begun_is_not_lost(bed: &Testbed) {
    let shared = Shared::new(bed, 1);
    let (source, target) = (shared.near.buffer(4 * MIB), shared.far.buffer(4 * MIB));
    for _ in 0..5 {
        let [(a, b), (spare_sender, spare)] = [(); 2].map(|()| shared.pair(Rc));
        shared.srq.post(1, &[target.all()]).unwrap();
        target.write(0, &[!source.peek(0)]);
        a.post(send([source.all()]));
        until("the first byte", || (target.peek(0) == source.peek(0)).then_some(()));
        b.move_to(State::Error);
        b.assert_failed(AsyncKind::LastWqeReached);
        let arrival = poll(b.receive_cq()).expect("it precedes the event");
        assert!(matches!((arrival.id, arrival.status), (1, Success | Flushed)), "{arrival:?}");
        shared.post_empty(2..3);
        spare_sender.run(send([]));
        assert_eq!(spare.received().id, 2);
    }
}

fn its_unread_events_go_with_it(bed: &Testbed) {
    let shared = Shared::new(bed, 2);
    let ((a, b), far) = (shared.pair(Rc), shared.far.clone());
    shared.post_empty(0..2);
    shared.srq.modify(None, Some(2)).unwrap();
    a.run(send([]));
    until("the event", || is_readable(far.context.events()).then_some(()));
    drop((b, shared));
    assert!(!is_readable(far.context.events()));
}
