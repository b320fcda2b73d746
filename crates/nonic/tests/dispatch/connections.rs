//! Endpoints, service points and premature completions.

use nonic::raw::{Change, State};

use crate::support::*;

fn carrying(private_data: &[u8]) -> Parameters {
    Parameters { private_data: private_data.to_vec(), ..Parameters::default() }
}

#[test]
fn private_data_travels_with_a_request_an_accept_and_a_reject() {
    let host = Host::new();
    let (listener, active, passive) = (host.listen(2), host.neighbour().end(), host.end());
    active.endpoint.connect(listener.point.address(), carrying(b"one"), PATIENCE).unwrap();
    let request = listener.request();
    assert!(request.parameters.private_data.starts_with(b"one"));
    assert_eq!(errno(request.reject(&[0; REJECT_DATA_BYTES + 1])), Errno::INVAL);
    request.reject(b"no").unwrap();
    assert_eq!(errno(request.reject(b"")), Errno::BADFD);
    let ConnectionChange::Rejected { reason, private_data } = active.change() else { panic!() };
    assert_eq!((reason, &private_data[..3]), (RejectReason::Consumer, &b"no\0"[..]));

    active.endpoint.reset().unwrap();
    active.endpoint.connect(listener.point.address(), carrying(&[1; CONNECT_DATA_BYTES]), None).unwrap();
    let request = listener.request();
    assert_eq!(
        errno(request.accept(&passive.endpoint, &carrying(&[2; ACCEPT_DATA_BYTES + 1]))),
        Errno::INVAL
    );
    request.accept(&passive.endpoint, &carrying(&[2; ACCEPT_DATA_BYTES])).unwrap();
    assert_eq!(active.change(), ConnectionChange::Established { private_data: vec![2; ACCEPT_DATA_BYTES] });
    assert_eq!(active.endpoint.status().unwrap().local, Some(request.remote));
}

#[test]
fn a_connection_that_cannot_be_made_says_why_and_flushes() {
    let host = Host::new();
    let (listener, end) = (host.listen(1), host.end());
    let attempt = |peer, timeout| {
        end.endpoint.reset().unwrap();
        end.receive(9);
        end.endpoint.connect(peer, Parameters::default(), timeout).unwrap();
        assert_eq!(completion(&end.receives), (9, Status::Flushed));
        end.change()
    };
    assert_eq!(
        attempt(listener.point.address(), Some(Duration::from_millis(20))),
        ConnectionChange::TimedOut
    );
    let nobody = attempt(loopback(1), None);
    assert!(matches!(nobody, ConnectionChange::Rejected { reason: RejectReason::InvalidServiceId, .. }));
    // The fabric has no network, so this is refused by a look-up and nothing is sent.
    assert!(matches!(attempt(([192, 0, 2, 1], 1).into(), None), ConnectionChange::Unreachable(_)));
}

/// An active end that sends three messages before it says that the connection stands.
fn with_hasty_caller(ending: impl FnOnce(&cm::Id)) -> End {
    let host = Host::new();
    let merged = host.dispatcher(Streams::COMPLETIONS | Streams::CONNECTIONS, 2, "merged");
    let (listener, passive, caller) =
        (host.listen(1), host.end_with(merged.clone(), merged, None), host.end());
    let (channel, device) = (cm::Channel::new().unwrap(), host.hub.context().device());
    let id = cm::Id::new(device, cm::PortSpace::Tcp, Transport::Rc, &channel, Cookie(1)).unwrap();
    let step = || channel.events().wait(PATIENCE.unwrap()).unwrap().open();
    id.resolve_address(None, listener.point.address()).and_then(|()| id.resolve_route()).unwrap();
    id.connect(&Parameters { qpn: caller.endpoint.qp().number(), ..Parameters::default() }).unwrap();
    (0..4).for_each(|cookie| passive.receive(cookie));
    listener.request().accept(&passive.endpoint, &Parameters::default()).unwrap();
    assert!(matches!([step(), step(), step()][2].kind, cm::EventKind::ConnectResponse));
    let states = [State::Init, State::Rtr, State::Rts];
    let ready = |qp: &Qp| states.into_iter().try_for_each(|state| qp.modify(&id.qp_change(state)?));
    caller.endpoint.connect_by_hand(ready).unwrap();
    for cookie in 0..3 {
        caller.send(cookie);
        assert_eq!(until(|| caller.sends.dequeue().unwrap().map(|_| cookie)), cookie);
        // The last stays in the CQ, and the others are polled too early.
        assert!(cookie == 2 || passive.receives.dequeue().unwrap().is_none());
    }
    ending(&id);
    until(|| (passive.endpoint.status().unwrap().phase != Phase::Accepting).then_some(()));
    passive
}

#[test]
fn premature_completions_follow_the_established_event_in_order() {
    let passive = with_hasty_caller(|id| id.establish().unwrap());
    assert!(matches!(passive.change(), ConnectionChange::Established { .. }));
    (0..3).for_each(|cookie| assert_eq!(completion(&passive.receives), (cookie, Status::Success)));
}

#[test]
fn premature_completions_are_flushed_if_the_connection_never_stands() {
    let passive = with_hasty_caller(|id| id.reject(RejectReason::Consumer, &[]).unwrap());
    (0..4).for_each(|cookie| assert_eq!(completion(&passive.receives), (cookie, Status::Flushed)));
    assert_eq!(passive.change(), ConnectionChange::AcceptFailed);
}

#[test]
fn a_graceful_disconnect_lets_sends_finish_and_an_abrupt_one_does_not() {
    for (manner, status) in [(Manner::Graceful, Status::Success), (Manner::Abrupt, Status::Flushed)] {
        let (active, passive) = Host::new().pair();
        active.send(1);
        active.endpoint.disconnect(manner).unwrap();
        if manner == Manner::Graceful {
            assert_eq!(active.endpoint.status().unwrap().phase, Phase::Disconnecting);
            assert_eq!(errno(active.try_post(Operation::Send(None), SendFlags::empty(), 2)), Errno::BADFD);
            passive.receive(0);
        }
        assert_eq!([active.change(), passive.change()], [const { ConnectionChange::Disconnected }; 2]);
        assert_eq!(completion(&active.sends), (1, status));
    }
}

#[test]
fn endpoints_connect_again_after_a_reset() {
    let host = Host::new();
    let (active, passive) = (host.neighbour().end(), host.end());
    assert_eq!(errno(active.endpoint.disconnect(Manner::Abrupt)), Errno::BADFD);
    for round in 0..3 {
        passive.receive(round);
        passive.receive(100);
        host.join(&active, &passive);
        assert_eq!(errno(active.endpoint.reset()), Errno::BADFD);
        active.send(round);
        assert_eq!(completion(&active.sends), (round, Status::Success));
        active.endpoint.disconnect(Manner::Graceful).unwrap();
        for end in [&active, &passive] {
            assert_eq!(end.change(), ConnectionChange::Disconnected);
            end.endpoint.reset().unwrap();
        }
        let both = [completion(&passive.receives), completion(&passive.receives)];
        assert_eq!(both, [(round, Status::Success), (100, Status::Flushed)]);
    }
}

#[test]
fn a_failed_request_breaks_the_connection_even_if_it_was_suppressed() {
    let host = Host::new();
    let (active, _passive) = host.pair();
    let nowhere = Operation::Atomic(Remote::default(), Atomic::FetchAdd(1));
    active.try_post(nowhere, SendFlags::empty(), 3).unwrap();
    assert_eq!(completion(&active.sends), (3, Status::LocalLength));
    assert_eq!(active.change(), ConnectionChange::Broken);
}

/// The peer's answer to a fault can be routed before the fault's own event. Here that event never comes.
#[test]
fn a_disconnect_does_not_hide_a_fault_that_came_before_it() {
    let host = Host::new();
    let (active, passive) = host.pair();
    passive.endpoint.qp().modify(&Change::to(State::Error)).unwrap();
    active.endpoint.disconnect(Manner::Graceful).unwrap();
    assert_eq!(passive.change(), ConnectionChange::Broken);
    assert!(passive.endpoint.status().unwrap().has_failed);
}

#[test]
fn a_shared_queue_serves_several_endpoints_and_reports_its_limit() {
    let host = Host::new();
    let shared = SharedQueue::new(&host.hub, &host.pd, 2, 1, "shared").unwrap();
    (0..2).for_each(|cookie| shared.post(&[], cookie).unwrap());
    assert_eq!(shared.post(&[], 2).unwrap_err().error.errno(), Errno::NOMEM);
    shared.modify(None, Some(1)).unwrap();
    for cookie in 0..2 {
        let (active, passive) = (host.end(), host.end_on(Some(&shared)));
        host.join(&active, &passive);
        active.send(0);
        completion(&active.sends);
        drop(passive.endpoint);
        assert_eq!(completion(&passive.receives), (cookie, Status::Success));
    }
    assert_eq!(shared.outstanding(), Ok(0));
    let Event::Async { kind, subject } = next(host.hub.async_dispatcher()) else { panic!() };
    assert_eq!((kind, subject), (AsyncKind::SrqLimitReached, Subject::SharedQueue("shared")));
}

#[test]
fn a_single_use_point_frees_its_port_and_a_request_can_be_handed_over() {
    let host = Host::new();
    let requests = host.dispatcher(Streams::REQUESTS, 2, "");
    let point = ServicePoint::new(&host.hub, loopback(0), &requests, true, "once").unwrap();
    let (once, other, first, second) = (Listener { point, requests }, host.listen(1), host.end(), host.end());
    first.call(&once);
    other.point.hand_over(*once.request());
    assert_eq!(other.request().service_point, "point");
    assert!(matches!(first.change(), ConnectionChange::Rejected { reason: RejectReason::Consumer, .. }));
    second.call(&once);
    assert!(matches!(
        second.change(),
        ConnectionChange::Rejected { reason: RejectReason::InvalidServiceId, .. }
    ));
}
