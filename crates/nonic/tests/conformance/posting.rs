//! What a queue accepts, which requests are signalled, and when their slots come back.

use crate::harness::Status::Success;
use crate::harness::*;
use fastrand::Rng;

on_every_link![
    only_signalled_requests_have_completions,
    a_qp_can_signal_every_request,
    a_slot_comes_back_when_its_completion_is_polled,
    a_completion_frees_the_unsignalled_slots_before_it,
    a_queue_that_is_never_signalled_stays_full,
    a_reused_slot_keeps_nothing_of_its_last_request,
    a_full_receive_queue_refuses_more,
    a_request_beyond_the_qps_capacities_is_refused_and_harmless,
    each_transport_takes_only_its_own_operations,
    an_aborted_list_has_no_effect,
    a_qp_takes_its_cqs_and_srq_only_from_its_own_context,
];

fn pair_with(bed: &Testbed, transport: Transport, adjust: fn(&mut QpOptions)) -> (Endpoint, Endpoint) {
    connect(bed.member().endpoint_with(transport, adjust), bed.member().endpoint(transport))
}

fn nothing() -> Request {
    write([], Remote::default())
}

fn only_signalled_requests_have_completions(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, target) = (a.buffer(1200), b.buffer(1200));
    (0..6).for_each(|nth| b.receive(nth, [target.sge(200 * nth as usize, 100)]));
    a.post_list((0..12).map(|nth| {
        let piece = [source.sge(100 * nth, 100)];
        let request = if nth % 2 == 0 { send(piece) } else { write(piece, target.remote(100 * nth)) };
        request.signaled(nth % 3 == 2)
    }));
    a.assert_sends(all([2, 5, 8, 11], Success));
    a.assert_quiet();
    b.assert_receives(all(0..6, Success));
    target.assert_gained(0, &source.bytes());
}

fn a_qp_can_signal_every_request(bed: &Testbed) {
    let (a, _b) = pair_with(bed, Rc, |options| options.signal_all = true);
    a.post_list((0..5).map(|_| nothing().signaled(false)));
    a.assert_sends(all(0..5, Success));
}

fn a_slot_comes_back_when_its_completion_is_polled(bed: &Testbed) {
    for transport in bed.having([Rc, Uc, Ud]) {
        let (a, b) = pair_with(bed, transport, |options| options.capacities.sends = 4);
        let (depth, request) = (a.qp.options().capacities.sends.into(), send([]).to(a.address_of(&b)));
        let room = b.buffer(GRH_BYTES);
        (0..=depth).for_each(|id| b.receive(id, [room.all()]));
        a.post_list((0..depth).map(|_| request.clone()));
        b.assert_receives(all(0..depth, Success));
        assert_refused(a.try_post(request.clone()), Errno::NOMEM);
        a.assert_sends([(0, Success)]);
        a.post(request.clone().id(depth));
        assert_refused(a.try_post(request), Errno::NOMEM);
        a.assert_sends(all(1..=depth, Success));
    }
}

fn a_completion_frees_the_unsignalled_slots_before_it(bed: &Testbed) {
    let (a, _b) = pair_with(bed, Rc, |options| options.capacities.sends = 7);
    let depth = u64::from(a.qp.options().capacities.sends);
    for _ in 0..20 {
        a.post_list((0..depth).map(|nth| nothing().signaled(nth == depth - 1)));
        assert_refused(a.try_post(nothing()), Errno::NOMEM);
        a.assert_sends([(depth - 1, Success)]);
    }
}

fn a_queue_that_is_never_signalled_stays_full(bed: &Testbed) {
    let (a, _b) = bed.pair(Rc);
    a.post_list((0..a.qp.options().capacities.sends).map(|_| nothing().signaled(false)));
    pause();
    a.assert_quiet();
    assert_refused(a.try_post(nothing()), Errno::NOMEM);
}

fn a_reused_slot_keeps_nothing_of_its_last_request(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b) = pair_with(bed, Rc, |options| options.capacities.sends = 3);
    let (source, target, mut random) = (a.buffer(4096), b.buffer(256), Rng::with_seed(3));
    let mut waiting = std::collections::VecDeque::new();
    for id in 0..100 {
        let places: Vec<_> =
            (0..random.usize(..5)).map(|_| (random.usize(..4000), 1 + random.usize(..60))).collect();
        let flags = [SendFlags::empty(), SendFlags::INLINE][random.usize(..2)];
        let sges: Vec<_> = places.iter().map(|(at, length)| source.sge(*at, *length)).collect();
        a.post(send(sges).with(flags).id(id));
        waiting
            .push_back(places.iter().flat_map(|(at, length)| source.read(*at, *length)).collect::<Vec<_>>());
        if waiting.len() == 3 {
            b.receive(0, [target.all()]);
            b.received();
            target.assert_gained(0, &waiting.pop_front().unwrap());
            a.assert_sends([(id - 2, Success)]);
        }
    }
}

fn a_full_receive_queue_refuses_more(bed: &Testbed) {
    let (b, a) = pair_with(bed, Rc, |options| options.capacities.receives = 3);
    (0..b.qp.options().capacities.receives).for_each(|id| b.receive(id.into(), []));
    assert_refused(b.qp.post_receive(9, &[]), Errno::NOMEM);
    a.run(send([]));
    assert_eq!(b.received().id, 0);
    b.receive(9, []);
}

fn a_request_beyond_the_qps_capacities_is_refused_and_harmless(bed: &Testbed) {
    let (a, b) = pair_with(bed, Rc, |options| {
        options.capacities = Capacities { send_sges: 2, receive_sges: 3, ..options.capacities }
    });
    let (granted, buffer) = (a.qp.options().capacities, a.buffer(4096));
    let pieces = |count: u32| vec![buffer.sge(0, 1); count as usize + 1];
    assert_refused(a.try_post(send(pieces(granted.send_sges))), Errno::INVAL);
    assert_refused(a.qp.post_receive(0, &pieces(granted.receive_sges)), Errno::INVAL);
    let too_long = buffer.sge(0, granted.inline_bytes as usize + 1);
    assert_refused(a.try_post(send([too_long]).with(SendFlags::INLINE)), Errno::INVAL);
    let inline_read = read([buffer.sge(0, 8)], Remote::default()).with(SendFlags::INLINE);
    assert_refused(a.try_post(inline_read), Errno::INVAL);
    a.assert_reaches(&b);
    b.assert_reaches(&a);
}

/// The table in ibv_post_send(3).
fn each_transport_takes_only_its_own_operations(bed: &Testbed) {
    let (near, far) = bed.members();
    let (word, remote, key) = (Sge { length: 8, ..Sge::default() }, Remote::default(), RemoteKey(1));
    let table: [(Request, &[Transport]); 10] = [
        (send([]), &[Ud, Uc, Rc]),
        (send_with(Tag::Immediate(IMMEDIATE), []), &[Ud, Uc, Rc]),
        (send_with(Tag::Invalidate(key), []), &[Uc, Rc]),
        (write([], remote), &[Uc, Rc]),
        (write_immediate([], remote), &[Uc, Rc]),
        (bind(key, word, Access::REMOTE_READ), &[Uc, Rc]),
        (invalidate(key), &[Uc, Rc]),
        (read([], remote), &[Rc]),
        (fetch_add(word, remote, 1), &[Rc]),
        (compare_swap(word, remote, 0, 1), &[Rc]),
    ];
    for transport in bed.having([Ud, Uc, Rc]) {
        let (a, b) = near.pair(&far, transport);
        for (request, offered) in &table {
            let mut batch = a.qp.sends().unwrap();
            let refusal = errno(request.clone().to(a.address_of(&b)).push_onto(&mut batch));
            batch.abort();
            let is_lacking = matches!(request.work, Work::Transfer(Operation::Send(Some(Tag::Immediate(_)))));
            let usual = (!offered.contains(&transport)).then_some(Errno::INVAL);
            assert_eq!(
                refusal,
                bed.or_on_iwarp(usual, is_lacking.then_some(Errno::OPNOTSUPP)),
                "{request:?}"
            );
        }
    }
}

fn an_aborted_list_has_no_effect(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b) = bed.pair(Rc);
    let (source, target) = (a.buffer(64), b.buffer(64));
    a.post(send([]).id(1));
    let mut batch = a.qp.sends().unwrap();
    (1..DEPTH).for_each(|_| write([source.all()], target.remote(0)).push_onto(&mut batch).unwrap());
    batch.abort();
    a.post(nothing().id(2));
    b.receive(0, []);
    a.assert_sends([(1, Success), (2, Success)]);
    target.assert_as_expected();
}

fn a_qp_takes_its_cqs_and_srq_only_from_its_own_context(bed: &Testbed) {
    let own = bed.member();
    let (other, options) = (own.with_other_context(), own.qp_options(Rc));
    for options in [
        QpOptions { send_cq: other.cq(1), ..options.clone() },
        QpOptions { receive_cq: other.cq(1), ..options.clone() },
        QpOptions { srq: Srq::new(&other.pd, 1, 1, cookie()).ok(), ..options },
    ] {
        assert_refused(Qp::new(&own.pd, options), Errno::INVAL);
    }
}
