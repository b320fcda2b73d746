//! The faults that can happen to a byte stream.

use std::time::{Duration, Instant};

use crate::harness::cm::*;
use crate::harness::*;

on_every_link!(@row [
    a_delay_holds_each_batch_and_loses_nothing
    a_corrupt_frame_ends_the_connection_and_lands_nowhere
    a_partition_stops_streams_and_calls_until_it_ends
    what_tcp_would_hide_is_refused
    a_request_and_a_receive_can_be_made_to_fail
    a_connection_is_rejected_or_times_out
] iwarp crate::harness::iwarp_between_hosts);

fn a_delay_holds_each_batch_and_loses_nothing(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    let (source, target, fetched) = (a.buffer(300 * KIB), b.buffer(300 * KIB), a.buffer(300 * KIB));
    [&a, &b].iter().for_each(|end| end.set_faults("delay=15ms"));
    let began = Instant::now();
    a.run(read([], target.remote(0)));
    assert!(began.elapsed() >= Duration::from_millis(30));
    a.run(write([source.all()], target.remote(0)));
    a.run(read([fetched.all()], target.remote(0)));
    assert_same(&fetched.bytes(), &source.bytes());
}

fn a_corrupt_frame_ends_the_connection_and_lands_nowhere(testbed: &Testbed) {
    for size in [8, 12 * KIB] {
        let (a, b) = testbed.pair(Rc);
        let (source, target) = (a.buffer(size), b.buffer(size));
        a.set_faults("corrupt=100%, seed=1");
        a.post(write([source.all()], target.remote(0)));
        assert!(format!("{:?}", b.await_ending()).contains("BadCrc"));
        a.await_state(State::Error);
        target.assert_as_expected();
    }
}

fn a_partition_stops_streams_and_calls_until_it_ends(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    let (listeners, partition) = ([a.listener(Rc), b.listener(Rc)], format!("partition={}", b.ip()));
    a.set_faults(&partition);
    let calls = [b.call(&listeners[0]), a.call(&listeners[1])];
    for end in [&a, &b] {
        end.receive(1, []);
    }
    [&a, &b].iter().for_each(|end| end.post(send([]).id(2)));
    pause();
    assert!([&a, &b].iter().all(|end| poll(end.receive_cq()).is_none()));
    assert!(!listeners.iter().any(CmId::has_event));
    a.set_faults("off");
    assert_eq!([a.received().id, b.received().id], [1, 1]);
    listeners.iter().zip(&calls).for_each(|(listener, call)| establish(&call.id, &listener.answer().id));
}

fn what_tcp_would_hide_is_refused(testbed: &Testbed) {
    let member = testbed.member();
    for faults in ["drop=1%", "reorder=1%", "duplicate=1%", "rnr"] {
        assert_refused(member.device.set_faults(faults.parse().unwrap()), Errno::INVAL);
    }
}

fn a_request_and_a_receive_can_be_made_to_fail(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    a.set_faults("fail=send:rem_op_err@2");
    a.assert_reaches(&b);
    a.post(send([]).id(1));
    a.assert_sends([(1, Status::RemoteOperation)]);

    let (a, b) = testbed.pair(Rc);
    b.set_faults("fail=recv:loc_len_err");
    b.receive(1, []);
    a.post(send([]));
    b.assert_receives([(1, Status::LocalLength)]);
    a.await_state(State::Error);
}

fn a_connection_is_rejected_or_times_out(testbed: &Testbed) {
    let (a, listener) = (testbed.member(), testbed.member().listener(Rc));
    a.set_faults("connect=reject@1, connect=timeout@2");
    expect_event!(a.call(&listener).id, Rejected(_));
    expect_event!(a.call(&listener).id, Unreachable(Errno::TIMEDOUT));
    assert!(!listener.has_event());
    a.connection(&listener);
}
