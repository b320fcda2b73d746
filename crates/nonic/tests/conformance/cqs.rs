//! Completion queues, their channels and their events (specification, 11.4.2).

use std::sync::Arc;
use std::time::Duration;

use crate::harness::Status::{Flushed, Success};
use crate::harness::*;

on_every_link![
    a_poll_takes_no_more_than_it_asks_for,
    queues_that_share_a_cq_each_keep_their_order,
    options_beyond_the_limits_are_refused,
    resizing_keeps_the_completions,
    an_overrun_raises_an_event_and_fails_the_qp,
    unpolled_send_completions_overrun_too,
    a_cq_that_ignores_overrun_carries_on,
    one_arming_gives_one_event_with_no_polling,
    completions_from_before_the_arming_raise_no_event,
    a_send_completion_raises_an_event_with_no_polling,
    solicited_only_waits_for_a_solicited_message_or_an_error,
    the_wider_of_two_armings_holds,
    arming_and_then_polling_never_misses_a_completion,
    a_cq_made_as_another_goes_misses_nothing,
    a_cqs_unread_events_go_with_it,
    a_reset_frees_room_in_a_long_cq_and_spares_later_completions;
    not_on_iwarp:
    a_datagram_can_be_solicited_and_its_send_is_not,
];

/// A sender, and a QP whose receives complete on `cq`.
fn feeding(bed: &Testbed, owner: &Member, cq: &Arc<Cq>) -> (Endpoint, Endpoint) {
    connect(bed.member().endpoint(Rc), owner.endpoint_with(Rc, |options| options.receive_cq = cq.clone()))
}

fn watched_receiver(bed: &Testbed) -> (Endpoint, Endpoint, WatchedCq) {
    let far = bed.member();
    let watched = far.watched_cq(256);
    let (a, b) = feeding(bed, &far, &watched.cq);
    (0..100).for_each(|id| b.receive(id, []));
    (a, b, watched)
}

/// Puts completions on `cq` by flushing a QP, and gives the QP, which they last as long as.
fn fill(owner: &Member, cq: &Arc<Cq>, ids: std::ops::Range<u64>) -> Endpoint {
    let end = owner.endpoint_with(Rc, |options| options.receive_cq = cq.clone()).initialised();
    ids.for_each(|id| end.receive(id, []));
    end.move_to(State::Error);
    end
}

fn a_poll_takes_no_more_than_it_asks_for(bed: &Testbed) {
    let member = bed.member();
    let cq = member.cq(10);
    let (_end, mut ids) = (fill(&member, &cq, 0..10), Vec::new());
    let counts = [0, 1, 4, 100, 100].map(|max| cq.poll(max, |completion| ids.push(completion.id)).unwrap());
    assert_eq!(counts, [0, 1, 4, 5, 0]);
    assert!(ids.into_iter().eq(0..10));
    member.assert_no_event();
}

fn a_reset_frees_room_in_a_long_cq_and_spares_later_completions(bed: &Testbed) {
    let member = bed.member();
    let cq = member.cq(1000);
    let mut ends: Vec<_> = (0..10).map(|nth| fill(&member, &cq, nth * 100..(nth + 1) * 100)).collect();
    let first = ends.remove(0);
    ends.pop();
    first.move_to(State::Reset);
    let first = first.initialised();
    (900..1100).for_each(|id| first.receive(id, []));
    first.move_to(State::Error);
    ends.remove(0);
    let last = fill(&member, &cq, 1100..1150);
    ends.remove(0);
    assert_eq!(outcomes(&cq, 850), all(300..1150, Flushed));
    last.assert_quiet();
}

fn queues_that_share_a_cq_each_keep_their_order(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let member = bed.member();
    let cq = member.cq(400);
    let share = |options: &mut QpOptions| (options.send_cq, options.receive_cq) = (cq.clone(), cq.clone());
    let (a, b) = connect(member.endpoint_with(Rc, share), member.endpoint_with(Rc, share));
    [&a, &b].into_iter().for_each(|end| end.post_list((0..100).map(|_| send([]))));
    (0..100).for_each(|id| [&a, &b].into_iter().for_each(|end| end.receive(id, [])));
    let completions: Vec<_> = (0..400).map(|_| next(&cq)).collect();
    for queue in
        [&a, &b].into_iter().flat_map(|end| [Opcode::Send, Opcode::Receive].map(|op| (end.number(), op)))
    {
        let own = completions.iter().filter(|completion| (completion.qpn, completion.opcode) == queue);
        assert_eq!(own.map(|done| (done.id, done.status)).collect::<Vec<_>>(), all(0..100, Success));
    }
}

fn options_beyond_the_limits_are_refused(bed: &Testbed) {
    let member = bed.member();
    let good = CqOptions { capacity: 1, vector: limits::COMPLETION_VECTORS - 1, ..CqOptions::default() };
    let foreign = CompletionChannel::new(&member.with_other_context().context).ok();
    for bad in [
        CqOptions { capacity: 0, ..good.clone() },
        CqOptions { capacity: limits::CQ_ENTRIES + 1, ..good.clone() },
        CqOptions { vector: limits::COMPLETION_VECTORS, ..good.clone() },
        CqOptions { channel: foreign, ..good.clone() },
    ] {
        assert_refused(Cq::new(&member.context, bad), Errno::INVAL);
    }
    Cq::new(&member.context, good).unwrap();
}

fn resizing_keeps_the_completions(bed: &Testbed) {
    let member = bed.member();
    let cq = member.cq(8);
    let _first = fill(&member, &cq, 0..8);
    [0, 7, limits::CQ_ENTRIES + 1].into_iter().for_each(|size| assert_refused(cq.resize(size), Errno::INVAL));
    cq.resize(200).unwrap();
    let _second = fill(&member, &cq, 8..200);
    assert_eq!(outcomes(&cq, 195), all(0..195, Flushed));
    cq.resize(5).unwrap();
    assert_eq!(outcomes(&cq, 5), all(195..200, Flushed));
    member.assert_no_event();
}

fn an_overrun_raises_an_event_and_fails_the_qp(bed: &Testbed) {
    let far = bed.member();
    let watched = far.watched_cq(4);
    let (a, b) = feeding(bed, &far, &watched.cq);
    (0..100).for_each(|id| b.receive(id, []));
    a.post_list((0..100).map(|_| send([])));
    b.assert_event(AsyncKind::CqOverrun, watched.cookie);
    b.assert_failed(AsyncKind::QpFatal);
    b.assert_no_event();
}

fn unpolled_send_completions_overrun_too(bed: &Testbed) {
    let near = bed.member();
    let watched = near.watched_cq(4);
    for transport in bed.having([Rc, Ud]) {
        let a = near.endpoint_with(transport, |options| options.send_cq = watched.cq.clone());
        let (a, b) = connect(a, bed.member().endpoint(transport));
        (0..100).for_each(|id| b.receive(id, []));
        a.post_list((0..100).map(|_| send([]).to(a.address_of(&b))));
        // The CQ stays broken, and fails the next QP without another event of its own.
        if transport == Rc {
            a.assert_event(AsyncKind::CqOverrun, watched.cookie);
        }
        a.assert_failed(AsyncKind::QpFatal);
    }
}

fn a_cq_that_ignores_overrun_carries_on(bed: &Testbed) {
    let far = bed.member();
    let options = CqOptions { capacity: 4, ignore_overrun: true, cookie: cookie(), ..CqOptions::default() };
    let cq = Cq::new(&far.context, options).unwrap();
    let (a, b) = feeding(bed, &far, &cq);
    (0..50).for_each(|id| b.receive(id, []));
    (0..50).for_each(|_| _ = a.run(send([])));
    until("the newest completion", || poll(&cq).filter(|arrival| arrival.id == 49));
    a.assert_reaches(&b);
    b.assert_no_event();
}

fn one_arming_gives_one_event_with_no_polling(bed: &Testbed) {
    let (a, b, watched) = watched_receiver(bed);
    a.run(send([]));
    b.received();
    watched.assert_no_event();
    for _ in 0..3 {
        (0..2).for_each(|_| watched.cq.arm(Arm::Any).unwrap());
        a.post_list([send([]), send([])]);
        watched.assert_event();
        assert!(poll(&watched.cq).is_some(), "the completion precedes its event");
        b.received();
        watched.assert_no_event();
    }
}

fn completions_from_before_the_arming_raise_no_event(bed: &Testbed) {
    let member = bed.member();
    let watched = member.watched_cq(8);
    let end = fill(&member, &watched.cq, 0..3);
    watched.cq.arm(Arm::Any).unwrap();
    watched.assert_no_event();
    end.receive(3, []);
    watched.assert_event();
}

fn a_send_completion_raises_an_event_with_no_polling(bed: &Testbed) {
    let near = bed.member();
    let watched = near.watched_cq(8);
    let a = near.endpoint_with(Rc, |options| options.send_cq = watched.cq.clone());
    let (a, b) = connect(a, bed.member().endpoint(Rc));
    for size in FEW_SIZES {
        let (own, far) = (a.buffer(size), b.buffer(size));
        b.receive(0, [far.all()]);
        for request in
            one_sided(own.all(), far.remote(0)).map(|(r, _)| r).into_iter().chain([send([own.all()])])
        {
            assert_eq!((0..100).find_map(|_| poll(&watched.cq)), None);
            watched.cq.arm(Arm::Any).unwrap();
            a.post(request);
            watched.assert_event();
            assert_eq!(poll(&watched.cq).map(|done| done.status), Some(Success));
        }
        // On iWARP the send may still be on its way to the buffer.
        b.received();
    }
}

fn solicited_only_waits_for_a_solicited_message_or_an_error(bed: &Testbed) {
    let (a, b, watched) = watched_receiver(bed);
    for request in [send([]), write_immediate([], Remote::default())] {
        watched.cq.arm(Arm::Solicited).unwrap();
        a.run(request.clone());
        a.run(write([], Remote::default()).with(SendFlags::SOLICITED));
        b.received();
        watched.assert_no_event();
        a.run(request.with(SendFlags::SOLICITED));
        watched.assert_event();
        b.received();
    }
    watched.cq.arm(Arm::Solicited).unwrap();
    b.move_to(State::Error);
    watched.assert_event();
}

fn a_datagram_can_be_solicited_and_its_send_is_not(bed: &Testbed) {
    let (near, far) = bed.members();
    let (sends, receives, room) = (near.watched_cq(8), far.watched_cq(8), far.buffer(GRH_BYTES));
    let a = near.endpoint_with(Ud, |options| options.send_cq = sends.cq.clone()).ready();
    let b = far.endpoint_with(Ud, |options| options.receive_cq = receives.cq.clone()).ready();
    [&sends, &receives].iter().for_each(|watched| watched.cq.arm(Arm::Solicited).unwrap());
    b.receive(0, [room.all()]);
    a.run(send([]).with(SendFlags::SOLICITED).to(a.address_of(&b)));
    receives.assert_event();
    sends.assert_no_event();
}

fn the_wider_of_two_armings_holds(bed: &Testbed) {
    let (a, _b, watched) = watched_receiver(bed);
    for armings in [[Arm::Any, Arm::Solicited], [Arm::Solicited, Arm::Any]] {
        armings.into_iter().for_each(|arm| watched.cq.arm(arm).unwrap());
        a.run(send([]));
        watched.assert_event();
    }
}

fn arming_and_then_polling_never_misses_a_completion(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b, watched) = watched_receiver(bed);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..1000).for_each(|_| _ = a.run(send([]))));
        for id in 0..1000 {
            let arrival = until("a receive", || {
                poll(&watched.cq).or_else(|| {
                    watched.cq.arm(Arm::Any).unwrap();
                    let arrival = poll(&watched.cq);
                    arrival.is_none().then(|| watched.assert_event());
                    arrival
                })
            });
            assert_eq!((arrival.id, arrival.status), (id, Success));
            b.receive(id + 100, []);
        }
    });
}

fn a_cq_made_as_another_goes_misses_nothing(bed: &Testbed) {
    let (near, far) = bed.members();
    for _ in 0..1000 {
        let (a, b) = near.pair(&far, Rc);
        b.receive(0, []);
        a.run(send([]));
    }
}

fn a_cqs_unread_events_go_with_it(bed: &Testbed) {
    let member = bed.member();
    let channel = CompletionChannel::new(&member.context).unwrap();
    let [doomed, kept] = [cookie(), cookie()].map(|cookie| {
        let options =
            CqOptions { capacity: 1, channel: Some(channel.clone()), cookie, ..CqOptions::default() };
        let cq = Cq::new(&member.context, options).unwrap();
        cq.arm(Arm::Any).unwrap();
        fill(&member, &cq, 0..100);
        (cq, cookie)
    });
    drop(doomed);
    assert_eq!(channel.events().wait(Duration::ZERO), Some(kept.1));
    member.assert_event(AsyncKind::CqOverrun, kept.1);
    assert!(!is_readable(channel.events()) && !is_readable(member.context.events()));
}
