//! The QP state machine (specification, 10.3.1 and 11.2.4.2).

use crate::harness::State::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
use crate::harness::Status::{Flushed, Success};
use crate::harness::*;

on_every_link![
    sqd_finishes_unsignalled_and_long_sends_unaided,
    sqd_raises_its_event_only_when_asked,
    err_flushes_each_queue_in_order_to_its_own_cq,
    what_was_done_before_err_keeps_its_completion,
    reset_discards_requests_and_completions_and_allows_a_new_peer,
    a_pair_that_failed_can_be_reset_and_joined_again;
    not_on_iwarp:
    each_transition_takes_exactly_its_attributes,
    a_value_out_of_range_changes_nothing,
    a_query_gives_back_what_was_set,
    receives_are_taken_from_init_and_sends_from_rts,
    the_first_message_in_rtr_raises_one_event,
    a_datagram_qp_receives_in_rtr_and_raises_no_event,
    sqd_finishes_the_sends_that_have_begun_and_holds_the_rest,
    err_flushes_from_every_state_and_transport,
    destroying_a_qp_takes_only_its_own_completions_and_events,
];

const STATES: [State; 7] = [Reset, Init, Rtr, Rts, Sqd, Sqe, Error];

/// What a transition requires and what else it allows, as Linux has it for every adapter.
fn rule(transport: Transport, from: State, to: State) -> Option<(Mask, Mask)> {
    use Mask as M;
    let by_transport = |[ud, uc, rc]: [Mask; 3]| match transport {
        Ud => ud,
        Uc => uc,
        Rc | Transport::Xrc => rc,
    };
    let rights = by_transport([M::QKEY, M::ACCESS_FLAGS, M::ACCESS_FLAGS]);
    let live = rights | by_transport([M::empty(), M::PATH_MIG_STATE, M::PATH_MIG_STATE | M::MIN_RNR_TIMER]);
    let timers = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC | M::MAX_DEST_RD_ATOMIC;
    let path = by_transport([M::empty(), M::AV, M::AV | M::PORT | timers]);
    Some(match (from, to) {
        (Reset, Init) => (required(transport, to), M::empty()),
        (Init, Rtr) => (required(transport, to), M::PKEY_INDEX | rights),
        (Rtr, Rts) => (required(transport, to), M::CUR_STATE | live),
        (Init, Init) => (M::STATE, M::PKEY_INDEX | M::PORT | rights),
        (Rts | Sqd, Rts) => (M::STATE, M::CUR_STATE | live),
        (Rts, Sqd) => (M::STATE, M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => (M::STATE, M::PKEY_INDEX | live | path),
        (Sqe, Rts) => (M::STATE, M::CUR_STATE | rights),
        (Reset, Error) => return None,
        (_, Reset | Error) => (M::STATE, M::empty()),
        _ => return None,
    })
}

fn put_in(state: State, a: &Endpoint, b: &Endpoint) {
    a.move_to(Reset);
    a.climb(state, a.path_to(b));
    match state {
        Sqd | Error => a.move_to(state),
        Sqe => _ = a.assert_ends(bad_send().to(a.address_of(b)), Status::LocalProtection),
        _ => {}
    }
    assert_eq!(a.state(), state);
}

/// Each transport with each state that it has.
fn starts() -> impl Iterator<Item = (Transport, State)> {
    [Rc, Uc, Ud].into_iter().flat_map(|t| STATES.map(|state| (t, state))).filter(|start| *start != (Rc, Sqe))
}

fn each_transition_takes_exactly_its_attributes(bed: &Testbed) {
    let (near, far) = bed.members();
    let attributes = Mask::all() - Mask::STATE - Mask::ALT_PATH - Mask::RATE_LIMIT;
    for ((transport, from), to) in starts().flat_map(|start| STATES.map(|to| (start, to))) {
        let (a, b) = (near.endpoint(transport), far.endpoint(transport));
        let rule = rule(transport, from, to);
        let (least, optional) = rule.unwrap_or((required(transport, to), Mask::empty()));
        for mask in attributes.iter().map(|flag| least ^ flag).chain([least, least | optional]) {
            put_in(from, &a, &b);
            let before = a.qp.query().unwrap();
            let values = Attributes { state: to, ..a.path_to(&b) };
            let refusal = errno(a.qp.modify(&Change { assumed_state: from, ..Change::new(mask, values) }));
            let is_legal = rule.is_some() && mask.contains(least) && (least | optional).contains(mask);
            assert_eq!(
                refusal,
                (!is_legal).then_some(Errno::INVAL),
                "{transport:?} {from:?} {to:?} {mask:?}"
            );
            if is_legal {
                assert_eq!(a.state(), to);
            } else {
                assert_eq!(a.qp.query().unwrap(), before);
            }
        }
    }
}

fn a_value_out_of_range_changes_nothing(bed: &Testbed) {
    let (a, b) = (bed.member().endpoint(Rc), bed.member().endpoint(Rc));
    let good = a.path_to(&b);
    let too_many = limits::OUTSTANDING_READS + 1;
    for (from, values) in [
        (Reset, Attributes { state: Init, port: 0, ..good }),
        (Reset, Attributes { state: Init, port: 2, ..good }),
        (Reset, Attributes { state: Init, pkey_index: Port::PKEY_TABLE_LEN as u16, ..good }),
        (Init, Attributes { state: Rtr, responder_resources: too_many, ..good }),
        (Init, Attributes { state: Rtr, vector: AddressVector { port: 2, ..good.vector }, ..good }),
        (Rtr, Attributes { state: Rts, initiator_depth: too_many, ..good }),
    ] {
        put_in(from, &a, &b);
        let before = a.qp.query().unwrap();
        assert_refused(a.qp.modify(&Change::new(required(Rc, values.state), values)), Errno::INVAL);
        assert_eq!(a.qp.query().unwrap(), before);
    }
}

fn a_query_gives_back_what_was_set(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let set = Attributes { state: Rts, qkey: QKey::default(), ..a.path_to(&b) };
    assert_eq!(a.qp.query().unwrap(), set);
    let rnr_timer = RnrTimer::new(3).unwrap();
    a.qp.modify(&Change::new(Mask::MIN_RNR_TIMER, Attributes { rnr_timer, ..Attributes::default() }))
        .unwrap();
    assert_eq!(a.qp.query().unwrap(), Attributes { rnr_timer, ..set });
}

fn receives_are_taken_from_init_and_sends_from_rts(bed: &Testbed) {
    let (near, far) = bed.members();
    for (transport, state) in starts() {
        let (a, b) = (near.endpoint(transport), far.endpoint(transport));
        put_in(state, &a, &b);
        assert_eq!(errno(a.qp.post_receive(0, &[])), (state == Reset).then_some(Errno::INVAL), "{state:?}");
        let refusal = errno(a.try_post(send([]).to(a.address_of(&b))));
        assert_eq!(refusal, matches!(state, Reset | Init | Rtr).then_some(Errno::INVAL), "{state:?}");
    }
}

fn the_first_message_in_rtr_raises_one_event(bed: &Testbed) {
    let (near, far) = bed.members();
    let (source, target) = (near.buffer(8), far.buffer(8));
    let reliable = one_sided(source.all(), target.remote(0)).map(|(request, _)| (Rc, request));
    let unreliable = [(Uc, send([])), (Uc, write([source.all()], target.remote(0)))];
    for (transport, request) in reliable.into_iter().chain(unreliable).chain([(Rc, send([]))]) {
        let (a, b) = (near.endpoint(transport), far.endpoint(transport));
        a.climb(Rts, a.path_to(&b));
        b.climb(Rtr, b.path_to(&a));
        (0..3).for_each(|id| b.receive(id, []));
        b.assert_no_event();
        a.run(request.clone());
        b.assert_event(AsyncKind::CommunicationEstablished, b.cookie());
        a.run(request);
        a.run(send([]));
        b.received();
        b.assert_no_event();
        assert_eq!(b.state(), Rtr);
    }
}

fn a_datagram_qp_receives_in_rtr_and_raises_no_event(bed: &Testbed) {
    let (a, b) = (bed.member().endpoint(Ud).ready(), bed.member().endpoint(Ud));
    b.climb(Rtr, b.path_to(&a));
    a.assert_reaches(&b);
    b.assert_no_event();
}

fn drain(a: &Endpoint) {
    let values = Attributes { state: Sqd, announce_drained: true, ..Attributes::default() };
    a.qp.modify(&Change::new(Mask::STATE | Mask::EN_SQD_ASYNC_NOTIFY, values)).unwrap();
}

fn sqd_finishes_the_sends_that_have_begun_and_holds_the_rest(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    a.post(send([]).id(1));
    drain(&a);
    a.post(send([]).id(2));
    pause();
    a.assert_quiet();
    assert!(a.qp.query().unwrap().is_draining);
    assert_refused(a.qp.modify(&Change::to(Rts)), Errno::INVAL);

    (1..=2).for_each(|id| b.receive(id, []));
    a.assert_event(AsyncKind::SendQueueDrained, a.cookie());
    assert!(!a.qp.query().unwrap().is_draining);
    a.assert_sends([(1, Success)]);
    b.assert_reaches(&a);
    b.assert_receives([(1, Success)]);
    pause();
    [&a, &b].into_iter().for_each(Endpoint::assert_quiet);

    a.move_to(Rts);
    a.assert_sends([(2, Success)]);
}

fn sqd_finishes_unsignalled_and_long_sends_unaided(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b) = bed.pair(Rc);
    for size in [8, 3 * MIB] {
        let (source, target) = (a.buffer(size), b.buffer(size));
        a.post(send([source.all()]).signaled(false));
        drain(&a);
        b.receive(0, [target.all()]);
        a.assert_event(AsyncKind::SendQueueDrained, a.cookie());
        target.assert_gained(0, &source.bytes());
        a.move_to(Rts);
    }
}

fn sqd_raises_its_event_only_when_asked(bed: &Testbed) {
    for transport in bed.having([Rc, Uc, Ud]) {
        let (a, b) = bed.pair(transport);
        drain(&a);
        a.assert_event(AsyncKind::SendQueueDrained, a.cookie());
        [Rts, Sqd, Rts].into_iter().for_each(|state| a.move_to(state));
        a.assert_reaches(&b);
        a.assert_no_event();
    }
}

fn err_flushes_each_queue_in_order_to_its_own_cq(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (near, far) = (a.buffer(64), b.buffer(64));
    (10..15).for_each(|id| a.receive(id, [near.all()]));
    let requests = one_sided(near.all(), far.remote(0)).map(|(request, _)| request.signaled(false));
    a.hold_sends();
    a.post_list([send([])].into_iter().chain(requests));
    a.move_to(Error);
    a.post(send([]).signaled(false).id(5));
    a.receive(15, []);
    a.assert_sends(all(0..6, Flushed));
    a.assert_receives(all(10..16, Flushed));
    a.assert_quiet();
    b.assert_spared_but_on_iwarp([]);
    [&near, &far].into_iter().for_each(Buffer::assert_as_expected);
}

fn err_flushes_from_every_state_and_transport(bed: &Testbed) {
    let (near, far) = bed.members();
    for (transport, state) in starts().filter(|(_, state)| *state != Reset) {
        let (a, b) = (near.endpoint(transport), far.endpoint(transport));
        put_in(state, &a, &b);
        (0..3).for_each(|id| a.receive(id, []));
        a.move_to(Error);
        a.assert_receives(all(0..3, Flushed));
        a.assert_ends(send([]).to(a.address_of(&b)), Flushed);
        a.assert_quiet();
    }
}

fn what_was_done_before_err_keeps_its_completion(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    (0..5).for_each(|id| b.receive(id, []));
    a.post_list((0..3).map(|_| send([])));
    a.assert_sends(all(0..3, Success));
    b.move_to(Error);
    b.assert_receives([all(0..3, Success), all(3..5, Flushed)].concat());
}

fn reset_discards_requests_and_completions_and_allows_a_new_peer(bed: &Testbed) {
    for transport in bed.having([Rc, Uc]) {
        let (mut a, mut b) = bed.pair(transport);
        for passes_through_error in [false, true, false] {
            a.assert_reaches(&b);
            b.receive(0, []);
            a.post(send([]));
            b.received();
            a.hold_sends();
            a.post_list((1..DEPTH).map(|_| send([]).signaled(false)));
            (0..DEPTH).for_each(|_| a.receive(1, []));
            if passes_through_error {
                a.move_to(Error);
            }
            a.move_to(Reset);
            a.assert_quiet();
            (a, b) = connect(a, bed.member().endpoint(transport));
            b.assert_reaches(&a);
        }
    }
}

fn a_pair_that_failed_can_be_reset_and_joined_again(bed: &Testbed) {
    let (mut a, mut b) = bed.pair(Rc);
    let source = a.buffer(8);
    for round in 0..10 {
        a.assert_ends(write([source.all()], Remote::default()), Status::RemoteAccess);
        b.assert_failed(AsyncKind::QpAccessViolation);
        [&a, &b].into_iter().for_each(|end| end.move_to(Reset));
        let psn = Psn::truncate(1000 * round);
        (a, b) = connect_with(a, b, |path| (path.send_psn, path.receive_psn) = (psn, psn));
        a.assert_reaches(&b);
        b.assert_reaches(&a);
    }
}

fn destroying_a_qp_takes_only_its_own_completions_and_events(bed: &Testbed) {
    let member = bed.member();
    let cq = member.cq(16);
    let [doomed, kept] = [(); 2].map(|()| member.endpoint_with(Ud, |o| o.receive_cq = cq.clone()).ready());
    for (end, id) in [(&doomed, 1), (&kept, 2)] {
        end.receive(id, []);
        drain(end);
        end.move_to(Error);
    }
    drop(doomed);
    kept.assert_event(AsyncKind::SendQueueDrained, kept.cookie());
    kept.assert_receives([(2, Flushed)]);
    kept.assert_quiet();
}
