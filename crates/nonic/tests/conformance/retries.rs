//! A responder that is not ready, or does not answer (specification, 9.7.5.2.8 and 9.7.6.1.3).

use std::time::{Duration, Instant};

use crate::harness::Status::{Flushed, RetryExceeded, RnrRetryExceeded, Success};
use crate::harness::*;

on_every_link![
    a_send_succeeds_though_its_receiver_leaves_on_seeing_it,
    a_destroyed_qps_number_is_not_soon_given_again;
    not_on_iwarp:
    rnr_retries_run_out_no_sooner_than_their_timers,
    a_send_that_ran_out_of_rnr_retries_never_arrives,
    seven_rnr_retries_means_for_ever,
    each_message_has_the_whole_rnr_count,
    waiting_for_a_receive_uses_no_transport_retries,
    retries_run_out_no_sooner_than_their_time_outs,
    a_responder_that_is_ready_late_gets_everything_once,
    a_time_out_of_zero_never_runs_out,
    a_request_that_the_responder_does_not_expect_goes_unanswered,
    a_responder_that_answers_elsewhere_is_not_heard,
    a_qp_of_another_transport_does_not_answer,
    a_peer_that_has_gone_answers_nothing,
    a_peer_that_goes_fails_the_requests_that_were_waiting_for_it,
];

fn pair_with_rnr(bed: &Testbed, retries: u8, timer: u8) -> (Endpoint, Endpoint) {
    let (a, b) = (bed.member().endpoint(Rc), bed.member().endpoint(Rc));
    // The count is the requester's, and the timer is the responder's.
    a.climb(State::Rts, Attributes { rnr_retry: RnrRetry::saturating(retries), ..a.path_to(&b) });
    b.climb(State::Rts, Attributes { rnr_timer: RnrTimer::new(timer).unwrap(), ..b.path_to(&a) });
    (a, b)
}

fn rnr_retries_run_out_no_sooner_than_their_timers(bed: &Testbed) {
    for (retries, request) in [(0, send([])), (1, write_immediate([], Remote::default())), (6, send([]))] {
        let ((a, b), began) = (pair_with_rnr(bed, retries, 20), Instant::now());
        a.post_list([request, send([])]);
        a.assert_sends([(0, RnrRetryExceeded), (1, Flushed)]);
        assert!(began.elapsed() >= Duration::from_micros(10_240) * retries.into());
        assert_eq!((a.state(), b.state()), (State::Error, State::Rts));
    }
}

fn a_send_that_ran_out_of_rnr_retries_never_arrives(bed: &Testbed) {
    let (a, b) = pair_with_rnr(bed, 1, 1);
    let (source, target) = (a.buffer(100), b.buffer(100));
    a.assert_ends(send([source.all()]), RnrRetryExceeded);
    b.receive(0, [target.all()]);
    pause();
    b.assert_quiet();
    target.assert_as_expected();
}

fn seven_rnr_retries_means_for_ever(bed: &Testbed) {
    let (a, b) = pair_with_rnr(bed, 7, 1);
    for size in FEW_SIZES {
        let (source, target) = (a.buffer(size), b.buffer(size));
        a.post(send([source.all()]));
        pause();
        a.assert_quiet();
        b.receive(0, [target.all()]);
        a.assert_sends([(0, Success)]);
        b.received();
        target.assert_gained(0, &source.bytes());
    }
}

fn each_message_has_the_whole_rnr_count(bed: &Testbed) {
    let (a, b) = pair_with_rnr(bed, 6, 0);
    a.post_list((0..8).map(|_| send([])));
    for id in 0..8 {
        pause();
        b.receive(id, []);
        a.assert_sends([(id, Success)]);
    }
}

fn waiting_for_a_receive_uses_no_transport_retries(bed: &Testbed) {
    let (a, b) = connect_with(bed.member().endpoint(Rc), bed.member().endpoint(Rc), |path| {
        (path.timeout, path.retry_count) = (AckTimeout::new(16).unwrap(), RetryCount::saturating(0))
    });
    a.post(send([]));
    std::thread::sleep(Duration::from_millis(350));
    b.receive(0, []);
    a.assert_sends([(0, Success)]);
}

fn retries_run_out_no_sooner_than_their_time_outs(bed: &Testbed) {
    let (near, far) = bed.members();
    for retries in [0, 3, 7] {
        let (a, b) = (near.endpoint(Rc), far.endpoint(Rc));
        let (timeout, retry_count) = (AckTimeout::new(11).unwrap(), RetryCount::saturating(retries));
        a.climb(State::Rts, Attributes { timeout, retry_count, ..a.path_to(&b) });
        b.climb(State::Init, b.path_to(&a));
        b.receive(0, []);
        let began = Instant::now();
        a.post_list([send([]), send([])]);
        a.assert_sends([(0, RetryExceeded), (1, Flushed)]);
        assert!(began.elapsed() >= Duration::from_nanos(4096 << 11) * (u32::from(retries) + 1));
        assert_eq!((a.state(), b.state()), (State::Error, State::Init));
        b.assert_quiet();
    }
}

fn a_responder_that_is_ready_late_gets_everything_once(bed: &Testbed) {
    let (near, far) = bed.members();
    for first in 0..3 {
        let (a, b) = (near.endpoint(Rc), far.endpoint(Rc));
        let (own, target) = (a.buffer(3000), b.buffer(3000));
        a.climb(State::Rts, Attributes { timeout: AckTimeout::new(18).unwrap(), ..a.path_to(&b) });
        let mut requests = [
            send([own.sge(0, 1000)]),
            write([own.sge(1000, 1000)], target.remote(1000)),
            read([own.sge(2000, 1000)], target.remote(2000)),
        ];
        requests.rotate_left(first);
        a.post_list(requests);
        b.climb(State::Init, b.path_to(&a));
        (0..2).for_each(|id| b.receive(id, [target.sge(0, 1000)]));
        pause();
        a.assert_quiet();
        b.climb(State::Rts, b.path_to(&a));
        a.assert_sends(all(0..3, Success));
        b.assert_receives([(0, Success)]);
        assert_eq!(poll(b.receive_cq()), None);
        target.assert_gained(0, &own.read(0, 2000));
        own.assert_gained(2000, &target.read(2000, 1000));
    }
}

fn a_time_out_of_zero_never_runs_out(bed: &Testbed) {
    let (a, b) = (bed.member().endpoint(Rc), bed.member().endpoint(Rc));
    let (timeout, retry_count) = (AckTimeout::new(0).unwrap(), RetryCount::saturating(0));
    a.climb(State::Rts, Attributes { timeout, retry_count, ..a.path_to(&b) });
    a.post(send([]));
    (0..5).for_each(|_| pause());
    a.assert_quiet();
    a.move_to(State::Error);
    a.assert_sends([(0, Flushed)]);
}

fn a_request_that_the_responder_does_not_expect_goes_unanswered(bed: &Testbed) {
    let (near, far) = bed.members();
    let (own, target, nobody) = (near.buffer(100), far.buffer(100), near.vector_to_nobody());
    let mistakes: [&dyn Fn(&mut Attributes); 3] = [
        // Ahead, because a PSN that is behind is a duplicate, which is acknowledged.
        &|path| path.send_psn = Psn::truncate(path.send_psn.get() + 1000),
        &|path| path.peer = Qpn::truncate(path.peer.get() ^ 0x800),
        &|path| path.vector = nobody,
    ];
    for mistake in mistakes {
        for request in
            [send([own.all()]), write([own.all()], target.remote(0)), read([own.all()], target.remote(0))]
        {
            let (a, b) = (near.endpoint(Rc), far.endpoint(Rc));
            let mut path = impatient(a.path_to(&b));
            mistake(&mut path);
            a.climb(State::Rts, path);
            b.climb(State::Rts, b.path_to(&a));
            b.receive(0, [target.all()]);
            a.assert_ends(request, RetryExceeded);
            assert_eq!(b.state(), State::Rts);
            b.assert_quiet();
        }
    }
    [own, target].iter().for_each(Buffer::assert_as_expected);
}

fn a_responder_that_answers_elsewhere_is_not_heard(bed: &Testbed) {
    let (near, far) = bed.members();
    let (elsewhere, nobody) = (near.endpoint(Rc), far.vector_to_nobody());
    let mistakes: [&dyn Fn(&mut Attributes); 2] =
        [&|path| path.peer = elsewhere.number(), &|path| path.vector = nobody];
    for mistake in mistakes {
        let (a, b) = (near.endpoint(Rc), far.endpoint(Rc));
        let mut path = b.path_to(&a);
        mistake(&mut path);
        a.climb(State::Rts, impatient(a.path_to(&b)));
        b.climb(State::Rts, path);
        a.assert_ends(write([], Remote::default()), RetryExceeded);
    }
}

fn a_qp_of_another_transport_does_not_answer(bed: &Testbed) {
    let (near, far) = bed.members();
    for transport in [Uc, Ud] {
        let (a, b) =
            connect_with(near.endpoint(Rc), far.endpoint(transport), |path| *path = impatient(*path));
        b.receive(0, []);
        a.assert_ends(send([]), RetryExceeded);
        b.assert_quiet();
    }
}

/// Takes a QP out of service, and gives back whatever is to stay.
type Departure = fn(Endpoint) -> Option<Box<dyn std::any::Any>>;

const DEPARTURES: [Departure; 4] = [
    |b| Some(Box::new((b.move_to(State::Error), b))),
    |b| Some(Box::new((b.move_to(State::Reset), b))),
    |b| Some(Box::new(b.member)),
    // The member leaves the fabric.
    |_| None,
];

/// A pair that has had traffic, and whose requester then gives up soon.
fn used_pair(bed: &Testbed) -> (Endpoint, Endpoint) {
    let (a, b) = bed.pair(Rc);
    a.assert_reaches(&b);
    a.move_to(State::Sqd);
    a.qp.modify(&Change::new(Mask::TIMEOUT | Mask::RETRY_CNT, impatient(a.path_to(&b)))).unwrap();
    a.move_to(State::Rts);
    (a, b)
}

fn a_peer_that_has_gone_answers_nothing(bed: &Testbed) {
    for depart in DEPARTURES {
        for request in [send([]), write([], Remote::default()), read([], Remote::default())] {
            let (a, b) = used_pair(bed);
            let _rest = depart(b);
            a.assert_quiet();
            assert_eq!(a.state(), State::Rts);
            a.assert_ends(request, RetryExceeded);
        }
    }
}

fn a_peer_that_goes_fails_the_requests_that_were_waiting_for_it(bed: &Testbed) {
    for depart in DEPARTURES {
        for (size, is_signaled) in [(8, true), (8, false), (MIB, true), (MIB, false)] {
            let (a, b) = used_pair(bed);
            let source = a.buffer(size);
            a.post_list((0..3).map(|_| send([source.all()]).signaled(is_signaled)));
            let _rest = depart(b);
            a.await_state(State::Error);
            a.assert_sends([(0, RetryExceeded), (1, Flushed), (2, Flushed)]);
        }
    }
}

fn a_send_succeeds_though_its_receiver_leaves_on_seeing_it(bed: &Testbed) {
    let near = bed.member();
    for _ in 0..20 {
        let (a, b) = near.pair(&bed.member(), Rc);
        b.receive(0, []);
        a.post(send([]));
        b.received();
        drop(b);
        a.assert_sends([(0, Success)]);
    }
}

fn a_destroyed_qps_number_is_not_soon_given_again(bed: &Testbed) {
    let member = bed.member();
    let options = member.qp_options(Rc);
    let numbers = (0..10_000).map(|_| Qp::new(&member.pd, options.clone()).unwrap().number());
    let numbers: std::collections::HashSet<_> = numbers.map(Qpn::get).collect();
    assert_eq!(numbers.len(), 10_000);
    assert!([0, 1, 0xff_ffff].iter().all(|reserved| !numbers.contains(reserved)));
}
