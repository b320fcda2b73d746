//! Order, bounds and overflow.

use nonic::raw::fabric::Console;

use crate::support::*;

#[test]
fn a_full_dispatcher_refuses_the_poster_and_tells_the_asynchronous_one() {
    let host = Host::new();
    let small = host.dispatcher(Streams::SOFTWARE, 2, "small");
    (1..=2).for_each(|payload| small.post(payload).unwrap());
    let refused = small.post(3).unwrap_err();
    assert_eq!((refused.error.errno(), refused.returned), (Errno::NOSPC, 3));
    assert!(matches!(next(host.hub.async_dispatcher()), Event::Overflow("small")));
    assert_eq!(software(next(&small)), 1);
    small.post(4).unwrap();
    assert_eq!([software(next(&small)), software(next(&small))], [2, 4]);
}

#[test]
fn the_asynchronous_dispatcher_reports_its_own_overflow_and_goes_on() {
    let host = Host::new();
    let (small, errors) = (host.dispatcher(Streams::SOFTWARE, 1, "small"), host.hub.async_dispatcher());
    assert_eq!((0..10).filter(|payload| small.post(*payload).is_err()).count(), 9);
    (0..4).for_each(|_| assert!(matches!(next(errors), Event::Overflow("small"))));
    assert!(matches!(next(errors), Event::Overflow("async")));
    assert!(errors.dequeue().unwrap().is_none());
    small.post(0).unwrap_err();
    assert!(matches!(next(errors), Event::Overflow("small")));
}

#[test]
fn completions_past_the_capacity_wait_and_none_is_lost() {
    let host = Host::new();
    let (active, passive) = host.pair();
    for cookie in 0..16 {
        passive.receive(cookie);
        active.send(cookie);
    }
    (0..16).for_each(|cookie| assert_eq!(completion(&active.sends), (cookie, Status::Success)));
    until(|| (passive.receives.status().unwrap().pending == 4).then_some(()));
    assert_eq!(passive.endpoint.status().unwrap().receives, 12);
    (0..16).for_each(|cookie| assert_eq!(completion(&passive.receives), (cookie, Status::Success)));
    assert!(host.hub.async_dispatcher().dequeue().unwrap().is_none());
}

#[test]
fn a_request_that_finds_no_room_is_rejected_and_reported() {
    let host = Host::new();
    let (listener, first, second) = (host.listen(1), host.end(), host.end());
    first.call(&listener);
    until(|| (listener.requests.status().unwrap().pending == 1).then_some(()));
    second.call(&listener);
    assert!(matches!(second.change(), ConnectionChange::Rejected { reason: RejectReason::NoResources, .. }));
    assert!(matches!(next(host.hub.async_dispatcher()), Event::Overflow("requests")));
}

#[test]
fn a_steady_stream_does_not_starve_completions() {
    let host = Host::new();
    let mixed = host.dispatcher(Streams::COMPLETIONS | Streams::SOFTWARE, 4, "mixed");
    let (active, connection) = (host.end(), host.dispatcher(Streams::CONNECTIONS, 4, "connection"));
    let passive = host.end_with(mixed.clone(), connection, None);
    host.join(&active, &passive);
    passive.receive(7);
    active.send(1);
    mixed.post(0).unwrap();
    let completed = until(|| {
        mixed.post(0).unwrap();
        if let Event::Completed(completed) = next(&mixed) { Some(completed) } else { None }
    });
    assert_eq!(completed.cookie, 7);
}

#[test]
fn a_threshold_holds_the_waiter_and_a_time_out_takes_nothing() {
    let host = Host::new();
    let dispatcher = host.dispatcher(Streams::SOFTWARE, 4, "");
    dispatcher.post(1).unwrap();
    assert_eq!(errno(dispatcher.wait(2, Some(Duration::from_millis(5)))), Errno::TIMEDOUT);
    let (event, more) = while_waiting(&dispatcher, 3, || {
        assert_eq!(errno(dispatcher.resize(2)), Errno::BADFD);
        (2..=3).for_each(|payload| dispatcher.post(payload).unwrap());
    })
    .unwrap();
    assert_eq!((software(event), more), (1, 2));
}

#[test]
fn resizing_keeps_the_events_or_is_refused() {
    let dispatcher = Host::new().dispatcher(Streams::SOFTWARE, 2, "");
    (1..=2).for_each(|payload| dispatcher.post(payload).unwrap());
    assert_eq!(errno(dispatcher.resize(1)), Errno::BADFD);
    dispatcher.resize(3).unwrap();
    dispatcher.post(3).unwrap();
    assert_eq!([(); 3].map(|()| software(next(&dispatcher))), [1, 2, 3]);
}

#[test]
fn bad_arguments_are_refused() {
    let (host, other) = (Host::new(), Host::new());
    for (streams, capacity) in [(Streams::empty(), 1), (Streams::all(), 0), (Streams::all(), MOST_EVENTS + 1)]
    {
        assert_eq!(errno(Dispatcher::new(&host.hub, streams, capacity, "")), Errno::INVAL);
    }
    let dispatcher = host.dispatcher(Streams::COMPLETIONS, 2, "");
    assert_eq!([0, 3].map(|threshold| errno(dispatcher.wait(threshold, NOW))), [Errno::INVAL; 2]);
    assert_eq!(dispatcher.post(1).unwrap_err().error.errno(), Errno::INVAL);
    let refusal = ServicePoint::new(&host.hub, loopback(0), &dispatcher, false, "").err().unwrap();
    assert_eq!(refusal.to_string(), "the dispatcher was not made to carry requests");
    let foreign = Notifier::new(&other.hub, Trigger::Level).unwrap();
    assert_eq!(errno(dispatcher.set_notifier(Some(&foreign))), Errno::INVAL);
}

#[test]
fn objects_in_use_say_so() {
    let host = Host::new();
    let shared = SharedQueue::new(&host.hub, &host.pd, 4, 1, "").unwrap();
    let End { endpoint, receives, .. } = host.end_on(Some(&shared));
    let notifier = Notifier::new(&host.hub, Trigger::Edge).unwrap();
    receives.set_notifier(Some(&notifier)).unwrap();
    let uses = || [receives.check_unused(), shared.check_unused(), notifier.check_unused()];
    assert_eq!(uses().map(errno), [Errno::BUSY; 3]);
    drop(endpoint);
    receives.set_notifier(None).unwrap();
    assert_eq!(uses(), [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn port_events_and_subnet_notices_reach_whoever_picked_them() {
    let host = Host::new();
    let subnet = host.dispatcher(Streams::SUBNET, 64, "");
    let errors = host.dispatcher(Streams::ASYNC, 4, "");
    Console::open(&host.settings).unwrap().edit(Edit::Disable(PortId::FIRST)).unwrap();
    for dispatcher in [&errors, host.hub.async_dispatcher()] {
        assert!(matches!(
            next(dispatcher),
            Event::Async { kind: AsyncKind::PortError, subject: Subject::Port(1) }
        ));
    }
    assert!(matches!(next(&subnet), Event::Subnet(_, SubnetNotice::GidOutOfService(_))));
}
