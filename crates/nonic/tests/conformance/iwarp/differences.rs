//! What iWARP does in place of what the other links do.

use super::*;
use crate::harness::Status::{Flushed, LocalProtection, Success};
use crate::transfers::assert_round_trip;

on_iwarp![
    there_are_only_rc_qps_and_no_partitions,
    only_the_connection_manager_connects_a_qp,
    a_connection_moves_a_qp_that_is_only_named,
    established_comes_before_the_first_completion_event,
    private_data_has_its_own_length,
    there_is_no_send_with_immediate_data_and_no_atomic_write,
    a_message_that_finds_no_receive_ends_the_connection,
    a_read_needs_remote_write_access_on_its_target,
    the_passive_end_does_not_send_first,
    a_lenient_end_is_let_off_those_three_rules,
    an_orderly_close_flushes_both_ends,
    an_abortive_close_is_fatal_to_the_peer,
    a_long_write_that_overruns_has_landed_up_to_its_bad_segment,
    a_streak_of_posts_leaves_though_no_poll_follows,
    two_ends_that_both_fill_their_sockets_go_on,
    all_that_completed_arrives_though_its_sender_has_left,
    a_wildcard_listener_is_reached_from_its_own_host,
];

fn there_are_only_rc_qps_and_no_partitions(bed: &Testbed) {
    let member = bed.member();
    for transport in [Uc, Ud, Xrc] {
        assert_refused(Qp::new(&member.pd, member.qp_options(transport)), Errno::OPNOTSUPP);
    }
    assert_refused(AddressHandle::new(&member.pd, member.vector_to(&member)), Errno::OPNOTSUPP);
    assert_refused(XrcDomain::open(&member.context, None, Creation::IfAbsent), Errno::OPNOTSUPP);
    assert_refused(member.cm_id(Ud).bind((member.ip(), 0).into()), Errno::OPNOTSUPP);
    assert_refused(member.try_edit(Edit::PKeys(member.port().id, vec![PKey(0x8001)])), Errno::INVAL);
}

fn only_the_connection_manager_connects_a_qp(bed: &Testbed) {
    let (a, listener) = (bed.member().endpoint(Rc), bed.member().listener(Rc));
    let path = a.path_to(&listener.member.endpoint(Rc));
    a.climb(State::Init, path);
    let change = Change::new(required(Rc, State::Rtr), Attributes { state: State::Rtr, ..path });
    assert_refused(a.qp.modify(&change), Errno::INVAL);
    assert_refused(a.caller(Rc, listener.address()).connect(&Parameters::default()), Errno::INVAL);
}

/// There is no CONNECT_RESPONSE, and the attributes for RTR and RTS change no state.
fn a_connection_moves_a_qp_that_is_only_named(bed: &Testbed) {
    let (a, listener) = (bed.member().endpoint(Rc), bed.member().listener(Rc));
    let (active, b) = (a.caller(Rc, listener.address()), listener.member.endpoint(Rc));
    active.connect(&naming(&a)).unwrap();
    let passive = listener.request().0;
    passive.drive(&b);
    assert_eq!(b.state(), State::Init);
    passive.accept(&naming(&b)).unwrap();
    establish(&active, &passive);
    assert_eq!(passive.route().unwrap().remote, Some(active.address()));
    assert_round_trip(&a, &b, 5000);
}

fn established_comes_before_the_first_completion_event(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for leniency in [Leniency::empty(), Leniency::EITHER_SENDS_FIRST].repeat(20) {
        let active = near.caller(Rc, listener.address()).with_qp(near.endpoint(Rc));
        active.id.set_option(IdOption::Lenient(leniency)).unwrap();
        active.id.connect(&Parameters::default()).unwrap();
        let watched = listener.member.watched_cq(4);
        let qp = listener.member.endpoint_with(Rc, |options| options.receive_cq = watched.cq.clone());
        let passive = listener.request().0.with_qp(qp);
        passive.qp.receive(0, []);
        watched.cq.arm(Arm::Any).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| (expect_event!(active.id, Established), active.qp.post(send([]))));
            passive.id.accept(&Parameters::default()).unwrap();
            watched.assert_event();
            assert!(passive.id.has_event());
        });
    }
}

fn private_data_has_its_own_length(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for (data, is_accepted) in [(0, true), (1, true), (508, true), (0, false), (508, false)] {
        let (data, active) = (noise(data), near.caller(Rc, listener.address()).with_qp(near.endpoint(Rc)));
        assert_refused(active.id.connect(&carrying(&[1; 509])), Errno::INVAL);
        active.id.connect(&carrying(&data)).unwrap();
        let (id, request) = listener.request();
        let passive = id.with_qp(listener.member.endpoint(Rc));
        let answer = if is_accepted {
            passive.id.accept(&carrying(&data)).unwrap();
            expect_event!(active.id, Established)
        } else {
            passive.id.reject(RejectReason::Consumer, &data).unwrap();
            expect_event!(active.id, Rejected(RejectReason::Consumer))
        };
        assert_eq!([&request.private_data, &answer.unwrap().private_data], [&data; 2]);
        assert_eq!(active.id.ending_errno(), (!is_accepted).then_some(Errno::CONNREFUSED));
    }
}

fn there_is_no_send_with_immediate_data_and_no_atomic_write(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for request in [send_with(Tag::Immediate(IMMEDIATE), []), atomic_write(Remote::default(), 1)] {
        assert_refused(a.try_post(request), Errno::OPNOTSUPP);
    }
    a.assert_reaches(&b);
}

fn a_message_that_finds_no_receive_ends_the_connection(bed: &Testbed) {
    for request in [send([]), write_immediate([], Remote::default())] {
        let (a, b) = bed.pair(Rc);
        a.post(request);
        a.assert_sends([(0, Success)]);
        assert_eq!(b.assert_terminated(), Ending::Terminated(Fault::NoBuffer));
        assert_eq!(a.assert_terminated(), Ending::PeerTerminated(Fault::NoBuffer));
    }
}

fn a_read_needs_remote_write_access_on_its_target(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, open) = (b.buffer(16), a.buffer_with(8, Access::LOCAL_WRITE | Access::REMOTE_WRITE));
    let private = a.buffer_with(8, Access::LOCAL_WRITE);
    a.run(read([open.all()], source.remote(0)));
    a.assert_ends(read([open.all(), private.all()], source.remote(0)), LocalProtection);
    assert_eq!(b.assert_terminated(), Ending::PeerTerminated(Fault::Local));
    private.assert_as_expected();
}

fn the_passive_end_does_not_send_first(bed: &Testbed) {
    let (active, passive) = bed.pair(Rc);
    active.receive(1, []);
    passive.post(send([]).id(2));
    pause();
    [&active, &passive].into_iter().for_each(Endpoint::assert_quiet);
    active.post(write([], Remote::default()));
    passive.assert_sends([(2, Success)]);
    active.assert_receives([(1, Success)]);
}

fn a_lenient_end_is_let_off_those_three_rules(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let active = near.caller(Rc, listener.address()).with_qp(near.endpoint(Rc));
    active.id.set_option(IdOption::Lenient(Leniency::all())).unwrap();
    active.id.connect(&Parameters::default()).unwrap();
    let passive = listener.answer();
    establish(&active.id, &passive.id);
    let (source, private) = (passive.qp.buffer(16), near.buffer_with(16, Access::LOCAL_WRITE));
    active.qp.run(read([private.sge(0, 8)], source.remote(0)));
    passive.qp.post(send([source.sge(8, 8)]));
    passive.qp.assert_sends([(0, Success)]);
    passive.id.disconnect().unwrap();
    pause();
    active.qp.assert_quiet();
    active.qp.receive(1, [private.sge(8, 8)]);
    active.qp.assert_receives([(1, Success)]);
    private.assert_gained(0, &source.bytes());
    expect_event!(active.id, Disconnected);
}

/// Each end gets one event, with no error, and none for the time-wait.
fn an_orderly_close_flushes_both_ends(bed: &Testbed) {
    let closes: [fn(&End); 4] = [
        |end| end.id.disconnect().unwrap(),
        |end| end.id.stop(),
        |end| end.qp.qp.stop(),
        |end| end.qp.move_to(State::Reset),
    ];
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for (close, is_active) in closes.into_iter().flat_map(|close| [(close, true), (close, false)]) {
        let (active, passive) = near.connection(&listener);
        let (leaver, survivor) = if is_active { (active, passive) } else { (passive, active) };
        survivor.qp.receive(1, []);
        close(&leaver);
        expect_event!(survivor.id, Disconnected);
        assert_eq!((survivor.id.ending(), survivor.id.ending_errno()), (Some(Ending::PeerClosed), None));
        assert_eq!(poll(survivor.qp.receive_cq()).map(|done| (done.id, done.status)), Some((1, Flushed)));
        assert_ne!(leaver.qp.state(), State::Rts);
        survivor.id.disconnect().unwrap();
        [&leaver.qp, &survivor.qp].into_iter().for_each(Endpoint::assert_quiet);
        assert!(!survivor.id.has_event());
    }
}

fn an_abortive_close_is_fatal_to_the_peer(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    (0..2).for_each(|id| b.receive(id, []));
    a.post(send([]));
    a.move_to(State::Error);
    assert_eq!(b.assert_terminated(), Ending::PeerTerminated(Fault::Local));
    b.assert_receives([(0, Success), (1, Flushed)]);
    for id in [&a.id, &b.id].into_iter().flatten() {
        expect_event!(id, Disconnected);
        assert_eq!(id.ending_errno(), Some(Errno::CONNRESET));
    }
    a.assert_no_event();
}

/// No segment of a WRITE says how long the whole is.
fn a_long_write_that_overruns_has_landed_up_to_its_bad_segment(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, target) = (a.buffer(100_000), b.buffer(100_000));
    a.assert_ends(write([source.all()], target.remote(1)), Status::RemoteAccess);
    assert_eq!(a.await_ending(), Ending::PeerTerminated(Fault::Target(Reach::OutOfBounds)));
    target.assert_gained(1, &source.read(0, 96 * KIB));
}

fn a_streak_of_posts_leaves_though_no_poll_follows(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for count in [3, 5, 6, 100] {
        (0..count).for_each(|id| b.receive(id, []));
        (0..count).for_each(|id| a.post(send([]).id(id)));
        b.assert_receives(all(0..count, Success));
        a.assert_sends(all(0..count, Success));
        a.assert_quiet();
    }
}

fn two_ends_that_both_fill_their_sockets_go_on(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let [near, far] = [&a, &b].map(|own| [(); 3].map(|()| own.buffer(4 * MIB)));
    for (own, [source, sink, _], [readable, _, writable]) in [(&a, &near, &far), (&b, &far, &near)] {
        let round = [read([sink.all()], readable.remote(0)), write([source.all()], writable.remote(0))];
        own.post_list(round.into_iter().cycle().take(8));
    }
    for (own, [source, sink, _], [readable, _, writable]) in [(&a, &near, &far), (&b, &far, &near)] {
        own.assert_sends(all(0..8, Success));
        sink.assert_gained(0, &readable.bytes());
        writable.assert_gained(0, &source.bytes());
    }
}

/// The peer goes on talking, which would reset a socket that had simply been closed.
fn all_that_completed_arrives_though_its_sender_has_left(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    listener.set_option(IdOption::Lenient(Leniency::WAITS_FOR_RECEIVES)).unwrap();
    let (active, passive) = near.connection(&listener);
    let (source, target) = (near.buffer(32 * KIB), passive.qp.buffer(32 * KIB));
    active.qp.post_list((0..DEPTH).map(|_| send([source.all()])));
    active.id.disconnect().unwrap();
    let completed =
        outcomes(active.qp.send_cq(), DEPTH as usize).iter().filter(|(_, status)| *status == Success).count();
    let sent = source.bytes();
    drop((active, source, near));
    passive.qp.post(write([], Remote::default()));
    pause();
    for _ in 0..completed {
        passive.qp.receive(0, [target.all()]);
        assert_eq!(passive.qp.received().length as usize, 32 * KIB);
    }
    target.assert_gained(0, &sent);
}

fn a_wildcard_listener_is_reached_from_its_own_host(bed: &Testbed) {
    let member = bed.member();
    let listener = member.cm_id(Rc);
    listener.set_option(IdOption::OneFamily(false)).unwrap();
    listener.listen().unwrap();
    let (caller, address) = (member.neighbour(), (member.ip(), listener.address().port()).into());
    let active = caller.caller(Rc, address).with_qp(caller.endpoint(Rc));
    active.id.connect(&Parameters::default()).unwrap();
    let passive = listener.answer();
    establish(&active.id, &passive.id);
    assert_eq!(passive.id.address(), address);
    active.qp.assert_reaches(&passive.qp);
}
