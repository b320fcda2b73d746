//! Timestamps, CQ moderation and rate limits. Every bound on time here is a lower one.

use std::time::{Duration, Instant};

use nonic_os::clock;

use crate::harness::Status::{Flushed, Success};
use crate::harness::*;

on_every_link![
    a_timestamp_lies_between_the_post_and_the_poll,
    moderation_gives_one_event_for_many_completions,
    a_rate_limit_holds_back_every_transport,
    lifting_a_limit_releases_the_send_that_waits,
    a_send_that_waits_for_its_turn_is_not_draining_and_is_flushed,
    reads_and_a_burst_are_not_held_back,
];

on_one_host![
    an_event_comes_at_the_count_or_after_the_period,
    a_change_of_moderation_releases_the_event_that_waits,
    an_event_that_waits_goes_with_its_cq,
    a_limit_is_set_only_on_the_way_to_rts,
];

const LONGEST: Duration = limits::MODERATION_PERIOD;

fn a_timestamp_lies_between_the_post_and_the_poll(bed: &Testbed) {
    let stamped = |member: Member| {
        let options = CqOptions { capacity: 8, has_timestamps: true, ..CqOptions::default() };
        let cq = || Cq::new(&member.context, options.clone()).unwrap();
        member.endpoint_with(Rc, |options| (options.send_cq, options.receive_cq) = (cq(), cq()))
    };
    let (a, b) = connect(stamped(bed.member()), stamped(bed.member()));
    for request in [send([]), send([]), bad_send()] {
        let (began, is_good) = (clock::now(), request.sges.is_empty());
        b.receive(0, []);
        a.post(request);
        let completions = [Some(next(a.send_cq())), is_good.then(|| b.received())];
        let span = began..=clock::now();
        assert!(completions.iter().flatten().all(|completion| span.contains(&completion.timestamp)));
    }
}

fn moderation_gives_one_event_for_many_completions(bed: &Testbed) {
    let (near, far) = bed.members();
    let watched = far.watched_cq(16);
    let (a, b) =
        connect(near.endpoint(Rc), far.endpoint_with(Rc, |options| options.receive_cq = watched.cq.clone()));
    let period = Duration::from_millis(20);
    watched.cq.moderate(Moderation { count: 5, period }).unwrap();
    for count in [4, 1] {
        (0..count).for_each(|id| b.receive(id, []));
        watched.cq.arm(Arm::Any).unwrap();
        let began = Instant::now();
        a.post_list((0..count).map(|_| send([])));
        watched.assert_event();
        assert!(began.elapsed() >= period);
        b.assert_receives(all(0..count, Success));
        watched.assert_no_event();
    }
}

/// A QP in ERR completes each receive inside the call that posts it, so a case knows when it did.
fn flushing(member: &Member) -> (WatchedCq, Endpoint) {
    let watched = member.watched_cq(64);
    let end = member.endpoint_with(Rc, |options| options.receive_cq = watched.cq.clone());
    end.climb(State::Init, end.path_to(&end));
    end.move_to(State::Error);
    (watched, end)
}

fn has_event(watched: &WatchedCq) -> bool {
    watched.channel.events().wait(Duration::ZERO).is_some()
}

fn an_event_comes_at_the_count_or_after_the_period(bed: &Testbed) {
    let (watched, end) = flushing(&bed.member());
    for (count, period, posted, waits) in [
        (3, LONGEST, 3, false),
        (1, LONGEST, 1, false),
        (3, Duration::ZERO, 1, false),
        (3, LONGEST, 2, true),
        (0, LONGEST, 9, true),
    ] {
        watched.cq.moderate(Moderation { count, period }).unwrap();
        watched.cq.arm(Arm::Any).unwrap();
        let began = Instant::now();
        (0..posted).for_each(|id| end.receive(id, []));
        end.assert_receives(all(0..posted, Flushed));
        if waits {
            watched.assert_event();
            assert!(began.elapsed() >= period);
        } else {
            assert!(has_event(&watched));
        }
    }
    watched.assert_no_event();
    let too_long = Moderation { count: 1, period: LONGEST + Duration::from_micros(1) };
    assert_refused(watched.cq.moderate(too_long), Errno::INVAL);
}

fn a_change_of_moderation_releases_the_event_that_waits(bed: &Testbed) {
    let (watched, end) = flushing(&bed.member());
    watched.cq.moderate(Moderation { count: 0, period: LONGEST }).unwrap();
    watched.cq.arm(Arm::Any).unwrap();
    end.receive(0, []);
    watched.cq.moderate(Moderation::default()).unwrap();
    assert!(has_event(&watched));
    watched.cq.arm(Arm::Any).unwrap();
    assert_eq!(watched.channel.events().wait(2 * LONGEST), None);
}

fn an_event_that_waits_goes_with_its_cq(bed: &Testbed) {
    let (WatchedCq { cq, channel, .. }, end) = flushing(&bed.member());
    cq.moderate(Moderation { count: 0, period: LONGEST }).unwrap();
    cq.arm(Arm::Any).unwrap();
    end.receive(0, []);
    drop((end, cq));
    assert_eq!(channel.events().wait(2 * LONGEST), None);
}

fn limit(end: &Endpoint, kilobits_per_second: u32, burst_bytes: u32) -> Result<()> {
    let rate_limit = RateLimit { kilobits_per_second, burst_bytes };
    end.qp.modify(&Change::new(Mask::RATE_LIMIT, Attributes { rate_limit, ..Attributes::default() }))
}

fn a_rate_limit_holds_back_every_transport(bed: &Testbed) {
    let (near, far) = bed.members();
    for (transport, size) in [(Rc, 20), (Rc, 1000), (Rc, 40_000), (Uc, 1000), (Ud, 1000)] {
        let transport = bed.or_on_iwarp(transport, Rc);
        let ((a, b), source, room) =
            (near.pair(&far, transport), near.buffer(size), far.buffer(GRH_BYTES + size));
        // Each message takes 2 ms, and a pause earns 1 ms.
        limit(&a, 4 * size as u32, 0).unwrap();
        (0..10).for_each(|id| b.receive(id, [room.all()]));
        let began = Instant::now();
        a.post_list((0..10).map(|id| send([source.all()]).to(a.address_of(&b)).signaled(id == 9)));
        b.assert_receives(all(0..10, Success));
        assert!(began.elapsed() >= Duration::from_millis(19), "{transport:?} {size}");
        a.assert_sends([(9, Success)]);
    }
}

/// At one kilobit a second this takes hours.
const ENDLESS: usize = MIB;

fn lifting_a_limit_releases_the_send_that_waits(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, exposed) = (a.buffer(ENDLESS), b.buffer(ENDLESS));
    for lifted in [0, u32::MAX] {
        limit(&a, 1, 0).unwrap();
        source.write(0, &noise(ENDLESS));
        a.post(write([source.all()], exposed.remote(0)));
        pause();
        exposed.assert_as_expected();
        limit(&a, lifted, 0).unwrap();
        a.assert_sends([(0, Success)]);
        exposed.assert_gained(0, &source.bytes());
    }
}

fn a_send_that_waits_for_its_turn_is_not_draining_and_is_flushed(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, exposed) = (a.buffer(ENDLESS), b.buffer(ENDLESS));
    limit(&a, 1, 0).unwrap();
    a.post_list([write([], exposed.remote(0)).signaled(false), write([source.all()], exposed.remote(0))]);
    let values = Attributes { state: State::Sqd, announce_drained: true, ..Attributes::default() };
    a.qp.modify(&Change::new(Mask::STATE | Mask::EN_SQD_ASYNC_NOTIFY, values)).unwrap();
    a.assert_event(AsyncKind::SendQueueDrained, a.cookie());
    a.move_to(State::Error);
    a.assert_sends([(1, Flushed)]);
    exposed.assert_as_expected();
}

fn reads_and_a_burst_are_not_held_back(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (local, exposed) = (a.buffer(ENDLESS), b.buffer(ENDLESS));
    limit(&a, 1, ENDLESS as u32).unwrap();
    let (fetch, store) = (read([local.all()], exposed.remote(0)), write([local.all()], exposed.remote(0)));
    a.post_list([fetch.clone(), store.clone(), fetch, store]);
    a.assert_sends(all(0..3, Success));
    pause();
    a.assert_quiet();
}

fn a_limit_is_set_only_on_the_way_to_rts(bed: &Testbed) {
    let end = bed.member().endpoint(Ud);
    end.climb(State::Init, end.path_to(&end));
    assert_refused(limit(&end, 1000, 0), Errno::INVAL);
    let end = end.ready();
    limit(&end, 1000, 64).unwrap();
    assert_eq!(end.qp.query().unwrap().rate_limit, RateLimit { kilobits_per_second: 1000, burst_bytes: 64 });
    end.move_to(State::Reset);
    assert_eq!(end.qp.query().unwrap().rate_limit, RateLimit::default());
}
