//! Ending a connection at each step of its life, and who flushes when.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::harness::Status::Flushed;
use crate::harness::cm::*;
use crate::harness::*;

on_every_link![
    crossing_disconnects_give_each_end_one_event_and_then_time_wait,
    destroying_an_id_disconnects_it,
    a_peer_that_leaves_the_fabric_disconnects,
    a_connection_outlives_its_qp_and_its_listener,
    what_was_sent_before_a_disconnect_is_received,
    a_disconnect_waits_for_a_polling_program_to_take_what_came_before_it,
    a_disconnect_waits_for_nothing_else,
    a_disconnect_that_waits_keeps_its_place_on_a_new_channel,
    a_request_that_is_dropped_is_rejected,
    a_listener_that_is_destroyed_rejects_its_unread_requests,
    a_caller_that_gives_up_before_the_answer_is_seen_to,
    a_caller_that_gives_up_after_the_answer_rejects_it,
    a_passive_end_that_goes_after_accepting_ends_the_connection,
    a_callers_qp_can_be_destroyed_in_the_handshake,
    a_passive_qp_can_be_destroyed_in_the_handshake,
    a_listeners_port_is_free_as_soon_as_it_and_its_connections_are_gone;
    not_on_iwarp:
    disconnecting_flushes_the_callers_qp_and_not_the_peers,
    a_disconnect_overtakes_no_message,
    no_later_event_overtakes_a_disconnect_that_waits,
];

const DISCONNECT_GRACE: Duration = Duration::from_millis(250);

/// A connection, once with each end first.
fn each_way(bed: &Testbed) -> [(End, End); 2] {
    let (active, passive) = bed.connection();
    [bed.connection(), (passive, active)]
}

/// The survivor is told, and its QP is flushed only by its own disconnect. On iWARP the close does that.
#[track_caller]
fn assert_survives(survivor: &End) {
    survivor.qp.receive(1, []);
    expect_event!(survivor.id, Disconnected);
    if !survivor.qp.is_iwarp() {
        assert_eq!(survivor.qp.state(), State::Rts);
        survivor.qp.assert_quiet();
        survivor.id.disconnect().unwrap();
    }
    assert_eq!(poll(survivor.qp.receive_cq()).map(|done| (done.id, done.status)), Some((1, Flushed)));
}

fn disconnecting_flushes_the_callers_qp_and_not_the_peers(bed: &Testbed) {
    for (leaver, survivor) in each_way(bed) {
        leaver.qp.receive(1, []);
        leaver.qp.post(send([]).id(2));
        leaver.id.disconnect().unwrap();
        assert_eq!(leaver.qp.state(), State::Error);
        leaver.qp.assert_receives([(1, Flushed)]);
        leaver.qp.assert_sends([(2, Flushed)]);
        expect_event!(survivor.id, Disconnected);
        assert_eq!(survivor.qp.state(), State::Rts);
        survivor.id.disconnect().unwrap();
        assert_eq!(survivor.qp.state(), State::Error);
        expect_event!(leaver.id, Disconnected);
    }
}

fn crossing_disconnects_give_each_end_one_event_and_then_time_wait(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let (actives, passives): (Vec<_>, Vec<_>) = (0..20).map(|_| near.connection(&listener)).unzip();
    let together = Barrier::new(2);
    let disconnect = |ends: &[End]| {
        let twice = |end: &End| (together.wait(), end.id.disconnect().and_then(|()| end.id.disconnect())).1;
        ends.iter().map(twice).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let threads = [&actives, &passives].map(|ends| scope.spawn(|| disconnect(ends)));
        threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), vec![Ok(()); 20]));
    });
    for end in actives.iter().chain(&passives) {
        expect_event!(end.id, Disconnected);
        if !bed.is_iwarp() {
            expect_event!(end.id, TimeWaitOver);
        }
        assert!(!end.id.has_event());
    }
}

fn destroying_an_id_disconnects_it(bed: &Testbed) {
    for (End { id, qp }, survivor) in each_way(bed) {
        drop(id);
        assert_survives(&survivor);
        assert_eq!(qp.state(), bed.or_on_iwarp(State::Rts, State::Error));
    }
}

fn a_peer_that_leaves_the_fabric_disconnects(bed: &Testbed) {
    for (leaver, survivor) in each_way(bed) {
        drop(leaver);
        assert_survives(&survivor);
    }
}

fn a_connection_outlives_its_qp_and_its_listener(bed: &Testbed) {
    for (End { id, qp }, survivor) in each_way(bed) {
        drop(qp);
        if bed.is_iwarp() {
            // The stream goes with the QP.
            survivor.id.await_event();
        } else {
            pause();
            assert!(!survivor.id.has_event());
        }
        id.disconnect().unwrap();
        assert_survives(&survivor);
        expect_event!(id, Disconnected);
    }
}

fn what_was_sent_before_a_disconnect_is_received(bed: &Testbed) {
    let (active, passive) = bed.connection();
    (0..50).for_each(|id| passive.qp.receive(id, []));
    active.qp.post_list((0..40).map(|nth| send([]).signaled(nth == 39)));
    active.qp.assert_sends([(39, Status::Success)]);
    drop(active);
    expect_event!(passive.id, Disconnected);
    passive.id.disconnect().unwrap();
    passive.qp.assert_receives([all(0..40, Status::Success), all(40..50, Flushed)].concat());
}

/// libfabric destroys its QP at the event, and reports whatever it has not polled by then as flushed.
fn a_disconnect_overtakes_no_message(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for _ in 0..20 {
        let (leaver, survivor) = near.connection(&listener);
        let (source, target) = (leaver.qp.buffer(8), survivor.qp.buffer(8));
        leaver.qp.assert_reaches(&survivor.qp);
        survivor.qp.receive(0, [target.all()]);
        // A program that has been spinning is left to take its messages itself.
        (0..2000).for_each(|_| assert!(poll(survivor.qp.receive_cq()).is_none()));
        leaver.qp.post(send([source.all()]));
        leaver.id.disconnect().unwrap();
        expect_event!(survivor.id, Disconnected);
        target.assert_gained(0, &source.bytes());
    }
}

/// The leaver's message, or else its ACK, leaves the survivor a completion. Gives when it then disconnected.
fn leave_a_completion(leaver: &End, survivor: &End, is_send: bool) -> Instant {
    leaver.qp.assert_reaches(&survivor.qp);
    if is_send {
        leaver.qp.receive(1, []);
        survivor.qp.post(send([]).id(1));
        leaver.qp.assert_receives([(1, Status::Success)]);
    } else {
        survivor.qp.receive(1, []);
        leaver.qp.run(send([]));
    }
    let began = Instant::now();
    leaver.id.disconnect().unwrap();
    began
}

/// Such a program may lose its core between an empty poll and its look at the channel.
fn a_disconnect_waits_for_a_polling_program_to_take_what_came_before_it(bed: &Testbed) {
    for is_send in [false, true] {
        let (leaver, survivor) = bed.connection();
        survivor.id.set_blocking(false);
        let began = leave_a_completion(&leaver, &survivor, is_send);
        expect_event!(survivor.id, Disconnected);
        assert!(began.elapsed() >= DISCONNECT_GRACE, "{:?}", began.elapsed());
        let cq = if is_send { survivor.qp.send_cq() } else { survivor.qp.receive_cq() };
        assert_eq!(poll(cq).map(|done| (done.id, done.status)), Some((1, Status::Success)));
        pause();
        assert!(!survivor.id.has_event());
    }
}

/// Nor for the receive that iWARP flushes.
fn a_disconnect_waits_for_nothing_else(bed: &Testbed) {
    let blocks: fn(&End) = |survivor| survivor.id.set_blocking(true);
    let has_polled: fn(&End) = |survivor| survivor.qp.assert_sends([(1, Status::Success)]);
    let leaves_too: fn(&End) = |survivor| survivor.id.disconnect().unwrap();
    let is_prompt = |act: fn(&End)| {
        let (leaver, survivor) = bed.connection();
        survivor.id.set_blocking(false);
        let began = leave_a_completion(&leaver, &survivor, true);
        survivor.qp.receive(2, []);
        pause();
        act(&survivor);
        expect_event!(survivor.id, Disconnected);
        began.elapsed() < DISCONNECT_GRACE
    };
    // A busy machine can delay any one try, but the wait would delay them all.
    assert_eq!([blocks, has_polled, leaves_too].map(|act| (0..50).any(|_| is_prompt(act))), [true; 3]);
}

fn a_disconnect_that_waits_keeps_its_place_on_a_new_channel(bed: &Testbed) {
    let (leaver, mut survivor) = bed.connection();
    survivor.id.set_blocking(false);
    survivor.id.post(1, 0, 0).unwrap();
    leave_a_completion(&leaver, &survivor, false);
    pause();
    survivor.id.channel = Channel::new().unwrap();
    survivor.id.migrate(&survivor.id.channel, survivor.id.cookie).unwrap();
    expect_event!(survivor.id, Posted { .. });
    expect_event!(survivor.id, Disconnected);
}

fn no_later_event_overtakes_a_disconnect_that_waits(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let [(leaver, survivor), (next_leaver, witness)] = [(); 2].map(|()| near.connection(&listener));
    survivor.id.set_blocking(false);
    leave_a_completion(&leaver, &survivor, false);
    // The news of the two comes in order.
    next_leaver.id.disconnect().unwrap();
    expect_event!(witness.id, Disconnected);
    survivor.id.post(1, 0, 0).unwrap();
    expect_event!(survivor.id, Disconnected);
    expect_event!(survivor.id, Posted { .. });
    thread::sleep(DISCONNECT_GRACE);
    assert!(!survivor.id.has_event());
}

fn a_request_that_is_dropped_is_rejected(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let active = near.call(&listener);
    drop(listener.event());
    expect_event!(active.id, Rejected(RejectReason::Consumer));
    let active = near.call(&listener);
    drop(listener.request());
    expect_event!(active.id, Rejected(RejectReason::Consumer));
}

fn a_listener_that_is_destroyed_rejects_its_unread_requests(bed: &Testbed) {
    let (near, far) = bed.members();
    let listener = far.listener(Rc);
    let (taken, (id, _)) = (near.call(&listener), listener.request());
    let unread = [(); 5].map(|()| near.call(&listener));
    listener.await_event();
    let channel = listener.channel.clone();
    drop(listener);
    unread.iter().for_each(|active| _ = expect_event!(active.id, Rejected(_)));
    assert!(!is_readable(channel.events()));

    let passive = id.with_qp(far.endpoint(Rc));
    passive.id.accept(&Parameters::default()).unwrap();
    establish(&taken.id, &passive.id);
}

fn a_caller_that_gives_up_before_the_answer_is_seen_to(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for is_read_first in [false, true] {
        let active = near.call(&listener);
        listener.await_event();
        let early = is_read_first.then(|| listener.request());
        drop(active);
        let passive = early.unwrap_or_else(|| listener.request()).0.with_qp(listener.member.endpoint(Rc));
        expect_event!(passive.id, Rejected(RejectReason::Timeout));
        assert_refused(passive.id.accept(&Parameters::default()), Errno::INVAL);
        assert_eq!(passive.qp.state(), State::Error);
    }
}

fn a_caller_that_gives_up_after_the_answer_rejects_it(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (active, passive) = (bed.member().call(&listener), listener.answer());
    passive.qp.receive(1, []);
    active.id.await_event();
    drop(active);
    let Rejected(reason) = passive.id.event().kind else { panic!("no rejection") };
    assert_eq!(reason, bed.or_on_iwarp(RejectReason::Consumer, RejectReason::Timeout));
    passive.qp.assert_receives([(1, Flushed)]);
}

fn a_passive_end_that_goes_after_accepting_ends_the_connection(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let active = bed.member().call(&listener);
    drop(listener.answer());
    // The acceptance was already on its way, so the caller may see that first.
    let first = active.id.event().kind;
    let last = if matches!(first, Established) { active.id.event().kind } else { first };
    assert!(matches!(last, Rejected(_) | Disconnected), "{last:?}");
}

fn a_callers_qp_can_be_destroyed_in_the_handshake(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let End { id, qp } = bed.member().call(&listener);
    drop(qp);
    let passive = listener.answer();
    expect_event!(id, ConnectError(_));
    expect_event!(passive.id, Rejected(_));
}

fn a_passive_qp_can_be_destroyed_in_the_handshake(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let active = near.call(&listener);
    let End { id, qp } = listener.request().0.with_qp(listener.member.endpoint(Rc));
    drop(qp);
    assert_refused(id.accept(&Parameters::default()), Errno::INVAL);
    drop(id);
    expect_event!(active.id, Rejected(_));

    let (active, End { id, qp }) = (near.call(&listener), listener.answer());
    drop(qp);
    expect_event!(active.id, Established);
    assert!(matches!((id.event().kind, bed.is_iwarp()), (Established, false) | (Rejected(_), true)));
    drop(id);
    assert_survives(&active);
}

fn a_listeners_port_is_free_as_soon_as_it_and_its_connections_are_gone(bed: &Testbed) {
    let (near, far) = bed.members();
    for _ in 0..20 {
        let listener = far.cm_id(Rc);
        listener.bind((far.ip(), 7471).into()).unwrap();
        listener.listen().unwrap();
        let (active, passive) = near.connection(&listener);
        active.qp.assert_reaches(&passive.qp);
    }
}
