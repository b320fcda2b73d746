//! What the connection manager guarantees about a QP: that a handshake is not broken, that
//! ESTABLISHED comes first, that its number sits out the time-wait, and that it can be used again.

use std::sync::Barrier;

use crate::harness::Status::Flushed;
use crate::harness::cm::*;
use crate::harness::*;

const RACES: usize = 100;

on_every_link![
    a_managed_qp_cannot_be_moved_in_the_handshake,
    established_frees_the_qp_though_the_peer_has_just_given_up,
    a_rejected_callers_flush_raises_its_event,
    a_qp_destroyed_while_connecting_keeps_its_number,
    a_qp_destroyed_while_closing_keeps_its_number_until_time_wait_ends,
    a_qp_cannot_join_two_connections,
    a_qp_can_join_a_new_connection_which_the_old_one_leaves_alone,
    a_rejected_qp_can_call_again_though_the_rejection_is_read_late;
    not_on_iwarp:
    a_users_own_qp_cannot_be_reset_or_failed_in_the_handshake,
    a_live_qp_can_be_tuned_at_any_time_and_moved_once_connected,
    a_failed_handshake_lets_go_of_the_qp,
    so_does_an_establish_that_comes_too_late,
    completion_events_wait_for_established_or_establish,
    established_wins_the_race_with_the_first_message,
    data_before_the_last_word_can_establish_and_still_comes_second,
    a_failed_handshake_releases_completion_events,
    a_handshake_holds_back_no_other_qps_events,
    a_datagram_qp_is_never_held,
];

/// A handshake that lacks only the caller's last word. Both QPs are in RTS, the caller moves its
/// own, and each has a receive posted onto an armed CQ.
struct Unfinished {
    active: CmId,
    a: Endpoint,
    a_events: WatchedCq,
    passive: End,
    b_events: WatchedCq,
}

impl Unfinished {
    fn new(near: &Member, listener: &CmId) -> Self {
        let ((a, a_events), (b, b_events)) = (armed(near, Rc), armed(&listener.member, Rc));
        let active = near.caller(Rc, listener.address());
        active.connect(&naming(&a)).unwrap();
        let passive = listener.request().0.with_qp(b);
        passive.id.accept(&Parameters::default()).unwrap();
        expect_event!(active, ConnectResponse);
        active.drive(&a);
        [&a, &passive.qp].into_iter().for_each(|end| end.receive(0, []));
        Self { active, a, a_events, passive, b_events }
    }

    fn on(bed: &Testbed) -> Self {
        Self::new(&bed.member(), &bed.member().listener(Rc))
    }

    /// Each end gets a message, whose completion can be polled though its event is held.
    fn exchange(self) -> Self {
        for (own, peer) in [(&self.a, &self.passive.qp), (&self.passive.qp, &self.a)] {
            own.run(send([]));
            peer.received();
        }
        self
    }
}

fn armed(member: &Member, transport: Transport) -> (Endpoint, WatchedCq) {
    let watched = member.watched_cq(16);
    watched.cq.arm(Arm::Any).unwrap();
    (member.endpoint_with(transport, |options| options.receive_cq = watched.cq.clone()), watched)
}

fn a_managed_qp_cannot_be_moved_in_the_handshake(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (active, passive) = (bed.member().call(&listener), listener.answer());
    let by_hand = Attributes { state: State::Rtr, ..active.qp.path_to(&passive.qp) };
    assert_refused(active.qp.qp.modify(&Change::new(required(Rc, State::Rtr), by_hand)), Errno::BUSY);
    for (end, state) in
        [&active, &passive].into_iter().flat_map(|end| [(end, State::Reset), (end, State::Error)])
    {
        assert_refused(end.qp.qp.modify(&Change::to(state)), Errno::BUSY);
    }
    establish(&active.id, &passive.id);
    active.qp.assert_reaches(&passive.qp);
}

fn a_users_own_qp_cannot_be_reset_or_failed_in_the_handshake(bed: &Testbed) {
    let ends = Unfinished::on(bed);
    for state in [State::Reset, State::Error] {
        assert_refused(ends.a.qp.modify(&Change::to(state)), Errno::BUSY);
    }
    ends.active.establish().unwrap();
    ends.a.move_to(State::Error);
    ends.a.assert_receives([(0, Flushed)]);
}

/// The caller's last word crosses the rejection, whose notice is then still on its way.
fn established_frees_the_qp_though_the_peer_has_just_given_up(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for _ in 0..RACES {
        let (active, passive) = (near.call(&listener), listener.answer());
        active.id.await_event();
        while_giving_up(passive.id, || {
            expect_event!(active.id, Established);
            active.qp.move_to(State::Error);
        });
    }
}

fn so_does_an_establish_that_comes_too_late(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for _ in 0..RACES {
        let Unfinished { active, a, passive, .. } = Unfinished::new(&near, &listener);
        while_giving_up(passive.id, || {
            _ = active.establish();
            a.move_to(State::Error);
        });
    }
}

fn while_giving_up(passive: CmId, work: impl FnOnce()) {
    let start = Barrier::new(2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            drop(passive);
        });
        start.wait();
        work();
    });
}

fn a_live_qp_can_be_tuned_at_any_time_and_moved_once_connected(bed: &Testbed) {
    let ends = Unfinished::on(bed);
    let values =
        Attributes { rnr_timer: RnrTimer::new(1).unwrap(), access: Access::REMOTE, ..Default::default() };
    let (b, tuning) = (&ends.passive.qp, Change::new(Mask::MIN_RNR_TIMER | Mask::ACCESS_FLAGS, values));
    b.qp.modify(&tuning).unwrap();
    ends.active.establish().unwrap();
    expect_event!(ends.passive.id, Established);
    b.qp.modify(&tuning).unwrap();
    assert_eq!(b.qp.query().unwrap().rnr_timer.code(), 1);
    [State::Sqd, State::Rts, State::Error, State::Reset].into_iter().for_each(|state| b.move_to(state));
}

fn a_failed_handshake_lets_go_of_the_qp(bed: &Testbed) {
    let ends = Unfinished::on(bed);
    drop(ends.active);
    ends.a.move_to(State::Reset);
    expect_event!(ends.passive.id, Rejected(_));
    ends.passive.qp.move_to(State::Reset);
    assert_eq!((ends.a.state(), ends.passive.qp.state()), (State::Reset, State::Reset));
}

fn completion_events_wait_for_established_or_establish(bed: &Testbed) {
    let ends = Unfinished::on(bed).exchange();
    ends.a_events.assert_no_event();
    // On a wire, data that arrives is as good as the last word.
    if !bed.has_packets() {
        ends.b_events.assert_no_event();
    }
    ends.active.establish().unwrap();
    ends.a_events.assert_event();
    ends.b_events.assert_event();
    assert!(ends.passive.id.has_event());
    expect_event!(ends.passive.id, Established);
    ends.a_events.assert_no_event();
    ends.b_events.assert_no_event();
}

fn established_wins_the_race_with_the_first_message(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for _ in 0..50 {
        let ends = Unfinished::new(&near, &listener);
        std::thread::scope(|scope| {
            scope.spawn(|| (ends.active.establish().unwrap(), ends.a.post(send([]))));
            ends.b_events.assert_event();
            assert!(ends.passive.id.has_event());
        });
    }
}

/// rdma_notify(3).
fn data_before_the_last_word_can_establish_and_still_comes_second(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for _ in 0..20 {
        let ends = Unfinished::new(&near, &listener).exchange();
        if !bed.has_packets() {
            ends.passive.id.notify_data_arrived().unwrap();
        }
        ends.b_events.assert_event();
        assert!(ends.passive.id.has_event());
        assert_refused(ends.passive.id.notify_data_arrived(), Errno::ISCONN);
        expect_event!(ends.passive.id, Established);
        ends.active.establish().unwrap();
        ends.active.disconnect().unwrap();
        expect_event!(ends.passive.id, Disconnected);
    }
}

fn a_failed_handshake_releases_completion_events(bed: &Testbed) {
    let failures: [fn(CmId, CmId) -> CmId; 4] = [
        |active, _| active,
        |_, passive| passive,
        |active, passive| active.reject(RejectReason::Consumer, &[]).map(|()| passive).unwrap(),
        |active, passive| passive.disconnect().map(|()| active).unwrap(),
    ];
    for fail in failures {
        let ends = Unfinished::on(bed).exchange();
        let _rest = fail(ends.active, ends.passive.id);
        ends.a_events.assert_event();
        ends.b_events.assert_event();
    }
}

fn a_rejected_callers_flush_raises_its_event(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let (a, events) = armed(&near, Rc);
    let active = near.caller(Rc, listener.address()).with_qp(a);
    active.qp.receive(0, []);
    active.id.connect(&Parameters::default()).unwrap();
    drop(listener.request());
    expect_event!(active.id, Rejected(_));
    events.assert_event();
}

fn a_handshake_holds_back_no_other_qps_events(bed: &Testbed) {
    let ends = Unfinished::on(bed).exchange();
    let sibling = ends.passive.qp.endpoint_with(Rc, |options| options.receive_cq = ends.b_events.cq.clone());
    let (c, d) = connect(ends.a.endpoint(Rc), sibling);
    c.assert_reaches(&d);
    ends.b_events.assert_event();
}

fn a_datagram_qp_is_never_held(bed: &Testbed) {
    let (near, far) = bed.members();
    for transport in [Ud, Rc] {
        let (listener, (a, events)) = (far.listener(transport), armed(&near, Ud));
        let (a, active) = (a.ready(), near.caller(transport, listener.address()));
        active.connect(&naming(&a)).unwrap();
        far.endpoint(Ud).ready().assert_reaches(&a);
        events.assert_event();
        a.move_to(State::Error);
    }
}

/// Makes and destroys enough QPs for every free number to come round, and says whether `qpn` did.
fn comes_round(member: &Member, qpn: Qpn) -> bool {
    let options = member.qp_options(Rc);
    (0..25_000).any(|_| Qp::new(&member.pd, options.clone()).unwrap().number() == qpn)
}

fn a_qp_destroyed_while_connecting_keeps_its_number(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let End { id, qp } = near.call(&listener);
    let qpn = qp.number();
    drop(qp);
    assert!(!comes_round(&near, qpn));
    drop(id);
    until("the number to come back", || comes_round(&near, qpn).then_some(()));
}

fn a_qp_destroyed_while_closing_keeps_its_number_until_time_wait_ends(bed: &Testbed) {
    let (active, End { id, qp }) = bed.connection();
    let qpn = qp.number();
    active.id.disconnect().unwrap();
    expect_event!(id, Disconnected);
    drop(qp);
    assert!(!comes_round(&id.member, qpn));
    id.disconnect().unwrap();
    until("the number to come back", || comes_round(&id.member, qpn).then_some(()));
    assert_eq!(id.has_event(), bed.or_on_iwarp(true, false));
    if id.has_event() {
        expect_event!(id, TimeWaitOver);
    }
}

fn a_qp_cannot_join_two_connections(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (active, passive) = bed.member().connection(&listener);
    let second = active.qp.caller(Rc, listener.address());
    assert_refused(second.connect(&naming(&active.qp)), Errno::BUSY);
    drop(second);
    active.qp.assert_reaches(&passive.qp);
}

fn a_qp_can_join_a_new_connection_which_the_old_one_leaves_alone(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let (mut active, mut passive) = near.connection(&listener);
    for _ in 0..3 {
        active.id.disconnect().unwrap();
        expect_event!(passive.id, Disconnected);
        [&active, &passive].into_iter().for_each(|end| end.qp.move_to(State::Reset));
        let old = [active.id, passive.id];

        active = near.caller(Rc, listener.address()).with_qp(active.qp);
        active.id.connect(&Parameters::default()).unwrap();
        passive = listener.request().0.with_qp(passive.qp);
        passive.id.accept(&Parameters::default()).unwrap();
        establish(&active.id, &passive.id);
        old.into_iter().for_each(|id| id.disconnect().unwrap());
        active.qp.assert_reaches(&passive.qp);
        passive.qp.assert_reaches(&active.qp);
    }
}

fn a_rejected_qp_can_call_again_though_the_rejection_is_read_late(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let End { id: old, qp } = near.call(&listener);
    drop(listener.request());
    old.await_event();
    qp.move_to(State::Reset);
    let active = near.caller(Rc, listener.address()).with_qp(qp);
    active.id.connect(&Parameters::default()).unwrap();
    expect_event!(old, Rejected(_));
    assert_eq!(active.qp.state(), State::Init);
    let passive = listener.answer();
    establish(&active.id, &passive.id);
    active.qp.assert_reaches(&passive.qp);
}
