//! Connecting, accepting and rejecting, as rdma_connect(3), rdma_accept(3) and rdma_get_cm_event(3) have it.

use nonic::raw::cm::{DATAGRAM_QKEY, Ece};

use crate::harness::cm::*;
use crate::harness::*;
use crate::transfers::assert_round_trip;

on_every_link![
    a_connection_readies_both_qps,
    an_answer_with_too_much_private_data_is_refused,
    a_rejection_carries_its_data_and_flushes_the_callers_qp,
    a_port_with_no_listener_rejects,
    a_call_out_of_turn_is_invalid,
    one_listener_serves_many_callers_in_any_order,
    a_member_can_call_itself;
    not_on_iwarp:
    private_data_arrives_padded_to_its_field,
    the_parameters_cross_over_and_reach_the_qps,
    uc_qps_can_be_connected,
    users_can_move_their_own_qps,
    a_caller_can_reject_the_response,
    a_datagram_service_gives_the_address_of_its_qp,
    a_datagram_service_can_refuse_or_be_missing,
];

fn padded(data: &[u8], length: usize) -> Vec<u8> {
    [data, &vec![0; length - data.len()]].concat()
}

fn a_connection_readies_both_qps(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let active = bed.member().call(&listener);
    assert_eq!(active.qp.state(), State::Init);
    let passive = listener.answer();
    establish(&active.id, &passive.id);
    for (own, peer) in [(&active.qp, &passive.qp), (&passive.qp, &active.qp)] {
        let attributes = own.qp.query().unwrap();
        assert_eq!(
            (attributes.state, attributes.peer),
            (State::Rts, bed.or_on_iwarp(peer.number(), Qpn::default()))
        );
        assert_round_trip(own, peer, 5000);
        own.assert_no_event();
    }
}

fn private_data_arrives_padded_to_its_field(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for (asked, answered) in [(0, 0), (1, 1), (56, 196)] {
        let (question, answer) = (noise(asked), noise(answered));
        let active = near.caller(Rc, listener.address()).with_qp(near.endpoint(Rc));
        assert_refused(active.id.connect(&carrying(&[1; 57])), Errno::INVAL);
        active.id.connect(&carrying(&question)).unwrap();
        let (id, request) = listener.request();
        assert_eq!(request.private_data, padded(&question, 56));
        let passive = id.with_qp(listener.member.endpoint(Rc));
        passive.id.accept(&carrying(&answer)).unwrap();
        assert_eq!(expect_event!(active.id, Established).unwrap().private_data, padded(&answer, 196));
    }
}

fn an_answer_with_too_much_private_data_is_refused(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let _active = bed.member().call(&listener);
    let passive = listener.request().0.with_qp(listener.member.endpoint(Rc));
    let [rejection, reply] = bed.or_on_iwarp([149, 197], [509; 2]).map(noise);
    assert_refused(passive.id.reject(RejectReason::Consumer, &rejection), Errno::INVAL);
    assert_refused(passive.id.accept(&carrying(&reply)), Errno::INVAL);
}

fn the_parameters_cross_over_and_reach_the_qps(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let active = near.caller(Rc, listener.address()).with_qp(near.endpoint(Rc));
    let depths = |responder_resources, initiator_depth| Parameters {
        responder_resources: Some(responder_resources),
        initiator_depth: Some(initiator_depth),
        ..Parameters::default()
    };
    assert_refused(active.id.connect(&depths(limits::OUTSTANDING_READS + 1, 1)), Errno::INVAL);
    active.id.set_option(IdOption::AckTimeout(AckTimeout::new(19).unwrap())).unwrap();
    active.id.set_option(IdOption::Ece(Ece { vendor: 7, options: 9 })).unwrap();
    active.id.connect(&Parameters { retry_count: 5, rnr_retry: 3, ..depths(4, 9) }).unwrap();

    let (id, request) = listener.request();
    let expected = Parameters { retry_count: 5, rnr_retry: 3, qpn: active.qp.number(), ..depths(9, 4) };
    assert_eq!(Parameters { private_data: Vec::new(), ..request }, expected);
    assert_eq!(id.peer_ece(), Ok(Ece { vendor: 7, options: 9 }));
    let passive = id.with_qp(listener.member.endpoint(Rc));
    passive.id.accept(&Parameters { retry_count: 1, rnr_retry: 6, ..depths(8, 2) }).unwrap();
    establish(&active.id, &passive.id);

    let terms = |end: &End| {
        let set = end.qp.qp.query().unwrap();
        (set.responder_resources, set.initiator_depth, set.retry_count.get(), set.rnr_retry.get())
    };
    // The caller's retry count serves both ends, and each end's RNR count is for the other's sends.
    assert_eq!([terms(&active), terms(&passive)], [(2, 8, 5, 6), (8, 2, 5, 3)]);
    assert_eq!(active.qp.qp.query().unwrap().timeout.code(), 19);
}

fn a_rejection_carries_its_data_and_flushes_the_callers_qp(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    for data in [0, 10, 148].map(noise) {
        let active = near.call(&listener);
        active.qp.receive(1, []);
        let (id, _) = listener.request();
        id.reject(RejectReason::Consumer, &data).unwrap();
        assert_eq!(
            expect_event!(active.id, Rejected(RejectReason::Consumer)).unwrap().private_data,
            padded(&data, bed.or_on_iwarp(148, data.len()))
        );
        active.qp.assert_receives([(1, Status::Flushed)]);
        assert_refused(id.accept(&Parameters::default()), Errno::INVAL);
    }
}

fn a_port_with_no_listener_rejects(bed: &Testbed) {
    let (near, far) = bed.members();
    let (silent, other_space) = (far.cm_id(Rc), (!bed.is_iwarp()).then(|| far.listener(Ud)));
    silent.bind((far.ip(), 7471).into()).unwrap();
    let deaf: Vec<_> = other_space.into_iter().chain([silent]).collect();
    for address in deaf.iter().map(CmId::address).chain([(far.ip(), 7472).into()]) {
        expect_event!(near.call_address(address).id, Rejected(RejectReason::InvalidServiceId));
    }
    assert!(!deaf.iter().any(CmId::has_event));
}

fn a_call_out_of_turn_is_invalid(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (active, passive) = bed.member().connection(&listener);
    let idle = listener.member.cm_id(Rc);
    for id in [&idle, &listener, &active.id, &passive.id] {
        assert_refused(id.connect(&Parameters::default()), Errno::INVAL);
        assert_refused(id.accept(&Parameters::default()), Errno::INVAL);
        assert_refused(id.reject(RejectReason::Consumer, &[]), Errno::INVAL);
        assert_refused(id.establish(), Errno::INVAL);
    }
    assert_refused(idle.disconnect(), Errno::INVAL);
    // Linux takes this from a listener, and does nothing.
    listener.disconnect().unwrap();
    active.qp.assert_reaches(&passive.qp);
}

fn one_listener_serves_many_callers_in_any_order(bed: &Testbed) {
    let (callers, listener) = ([(); 3].map(|()| bed.member()), bed.member().listener(Rc));
    let actives: Vec<_> = callers.iter().cycle().take(30).map(|caller| caller.call(&listener)).collect();
    let requests: Vec<_> = (0..30).map(|_| listener.request()).collect();
    for (id, request) in requests.into_iter().rev() {
        let caller = id.route().unwrap().remote;
        let active =
            until("the caller", || actives.iter().find(|active| Some(active.id.address()) == caller));
        assert_eq!(request.qpn, bed.or_on_iwarp(active.qp.number(), Qpn::default()));
        let passive = id.with_qp(listener.member.endpoint(Rc));
        passive.id.accept(&Parameters::default()).unwrap();
        establish(&active.id, &passive.id);
        passive.qp.assert_reaches(&active.qp);
    }
}

fn a_member_can_call_itself(bed: &Testbed) {
    let member = bed.member();
    let (active, passive) = member.connection(&member.listener(Rc));
    assert_round_trip(&active.qp, &passive.qp, 5000);
}

fn uc_qps_can_be_connected(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let active = near.caller(Rc, listener.address()).with_qp(near.endpoint(Uc));
    active.id.connect(&Parameters::default()).unwrap();
    let passive = listener.request().0.with_qp(listener.member.endpoint(Uc));
    passive.id.accept(&Parameters::default()).unwrap();
    establish(&active.id, &passive.id);
    active.qp.assert_reaches(&passive.qp);
    passive.qp.assert_reaches(&active.qp);
}

fn users_can_move_their_own_qps(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Rc));
    let (active, a, b) =
        (near.caller(Rc, listener.address()), near.endpoint(Rc), listener.member.endpoint(Rc));
    assert_refused(active.qp_change(State::Rtr), Errno::INVAL);
    active.connect(&naming(&a)).unwrap();
    assert_refused(active.establish(), Errno::INVAL);
    let (passive, request) = listener.request();
    passive.drive(&b);
    passive.accept(&naming(&b)).unwrap();
    let response = expect_event!(active, ConnectResponse).unwrap();
    assert_eq!((request.qpn, response.qpn, a.state()), (a.number(), b.number(), State::Reset));
    active.drive(&a);
    pause();
    assert!(!passive.has_event());
    active.establish().unwrap();
    expect_event!(passive, Established);
    assert_round_trip(&a, &b, 5000);
    assert_round_trip(&b, &a, 5000);
    assert!(!active.has_event());
}

fn a_caller_can_reject_the_response(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let active = bed.member().caller(Rc, listener.address());
    active.connect(&Parameters::default()).unwrap();
    let passive = listener.answer();
    expect_event!(active, ConnectResponse);
    active.reject(RejectReason::Consumer, b"no").unwrap();
    assert_eq!(
        expect_event!(passive.id, Rejected(RejectReason::Consumer)).unwrap().private_data,
        padded(b"no", 148)
    );
    assert_eq!(passive.qp.state(), State::Error);
}

fn a_datagram_service_gives_the_address_of_its_qp(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Ud));
    let active = near.caller(Ud, listener.address()).with_qp(near.endpoint(Ud));
    assert_eq!(active.qp.state(), State::Rts);
    assert_refused(active.id.connect(&carrying(&[1; 181])), Errno::INVAL);
    active.id.connect(&carrying(b"who")).unwrap();
    let (id, request) = listener.request();
    assert_eq!(request.private_data, padded(b"who", 180));
    let passive = id.with_qp(listener.member.endpoint(Ud));
    passive.id.accept(&carrying(&[7; 136])).unwrap();

    let Event { kind: DatagramServiceFound(service), parameters } = active.id.event() else {
        panic!("no service")
    };
    assert_eq!(parameters.unwrap().private_data, [7; 136]);
    assert_eq!((service.qpn, service.qkey), (passive.qp.number(), QKey(0x0123_4567)));
    let room = passive.qp.buffer(GRH_BYTES);
    passive.qp.receive(0, [room.all()]);
    active.qp.run(send([]).to(Destination { vector: service.vector, qpn: service.qpn, qkey: DATAGRAM_QKEY }));
    assert_eq!(passive.qp.received().source, active.qp.number());
    assert_refused(active.id.disconnect(), Errno::INVAL);
    assert!(!passive.id.has_event());
}

fn a_datagram_service_can_refuse_or_be_missing(bed: &Testbed) {
    let (near, listener) = (bed.member(), bed.member().listener(Ud));
    let (refused, address) =
        (near.caller(Ud, listener.address()).with_qp(near.endpoint(Ud)), listener.address());
    refused.id.connect(&Parameters::default()).unwrap();
    listener.request().0.reject(RejectReason::Consumer, b"no").unwrap();
    assert_eq!(
        expect_event!(refused.id, DatagramServiceRefused(_)).unwrap().private_data,
        padded(b"no", 136)
    );
    assert_eq!(refused.qp.state(), State::Rts);

    let _host = listener.member.clone();
    drop(listener);
    let unanswered = near.caller(Ud, address);
    unanswered.connect(&Parameters::default()).unwrap();
    expect_event!(unanswered, DatagramServiceRefused(RejectReason::InvalidServiceId));
}
