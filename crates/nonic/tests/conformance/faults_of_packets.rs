//! Packets that are dropped, delayed, reordered, duplicated and corrupted on request.

use std::time::{Duration, Instant};

use crate::harness::cm::*;
use crate::harness::*;

on_each_medium!(
    a_reliable_qp_moves_every_byte_once_through_every_fault,
    faults_can_begin_and_end_at_either_end_of_a_stream,
    the_same_seed_loses_the_same_datagrams,
    datagrams_show_each_fault,
    a_delay_holds_each_packet,
    a_partition_cuts_both_ways_until_it_ends,
    a_partition_from_another_host_spares_this_peer,
    a_send_completes_though_its_receiver_left_with_the_ack_lost,
    delayed_datagrams_outlive_their_sender,
    a_connection_is_made_and_ended_through_faults,
    the_fabrics_faults_reach_a_later_member_that_has_none,
);

const EVERY_FAULT: &str = "drop=3%, reorder=3%, duplicate=3%, corrupt=3%, delay=0..20us, seed=7";

/// A lost packet is soon sent again, and a loaded machine has retries to spare.
fn brisk_pair(a: &Member, b: &Member) -> (Endpoint, Endpoint) {
    connect_with(a.endpoint(Rc), b.endpoint(Rc), |path| path.timeout = AckTimeout::new(16).unwrap())
}

fn a_reliable_qp_moves_every_byte_once_through_every_fault(testbed: &Testbed) {
    let (a, b) = testbed.members();
    [&a, &b].iter().for_each(|member| member.set_faults(EVERY_FAULT));
    let (a, b) = brisk_pair(&a, &b);
    let (counter, result) = (b.buffer(8), a.buffer(8));
    let first = counter.word(0);
    for (nth, size) in (0..).zip(FEW_SIZES.repeat(2)) {
        let (source, received, written, fetched) =
            (a.buffer(size), b.buffer(size), b.buffer(size), a.buffer(size));
        b.receive(nth, [received.all()]);
        a.run(send([source.all()]));
        assert_eq!(b.received().id, nth);
        a.run(write([source.all()], written.remote(0)));
        a.run(read([fetched.all()], written.remote(0)));
        [received, written, fetched].iter().for_each(|copy| assert_same(&copy.bytes(), &source.bytes()));
        (0..10).for_each(|_| _ = a.run(fetch_add(result.all(), counter.remote(0), 1)));
        assert_eq!(counter.word(0), first.wrapping_add(10 * (nth + 1)));
    }
    let drops = b.device.drops().unwrap();
    for reason in [Discard::BadIcrc, Discard::OutOfSequence, Discard::Duplicate] {
        assert!(drops[reason] > 0, "{reason:?}");
    }
}

fn faults_can_begin_and_end_at_either_end_of_a_stream(testbed: &Testbed) {
    const MESSAGES: usize = 96;
    for (has_faulty_sender, size) in [(true, 8), (false, 8), (true, 20 * KIB), (false, 20 * KIB)] {
        let (a, b) = testbed.members();
        let (a, b) = brisk_pair(&a, &b);
        let (source, target) = (a.buffer(MESSAGES * size), b.buffer(MESSAGES * size));
        let receive = |nth: usize| b.receive(nth as u64, [target.sge(nth * size, size)]);
        let faulty = if has_faulty_sender { &a } else { &b };
        (0..MESSAGES / 4).for_each(receive);
        for nth in 0..MESSAGES {
            a.post(send([source.sge(nth * size, size)]).id(nth as u64));
            // Messages are waiting for their receives, in the lane that is to be given up.
            if nth == MESSAGES / 2 {
                faulty.set_faults("drop=5%, duplicate=100%, seed=1");
                (MESSAGES / 4..MESSAGES).for_each(receive);
            }
        }
        a.assert_sends(all(0..MESSAGES as u64, Status::Success));
        b.assert_receives(all(0..MESSAGES as u64, Status::Success));
        assert_same(&target.bytes(), &source.bytes());
        let other = if has_faulty_sender { &b } else { &a };
        until("a duplicate", || (other.device.drops().unwrap() != Drops::default()).then_some(()));
        faulty.set_faults("off");
        a.assert_reaches(&b);
        b.assert_reaches(&a);
    }
}

/// The numbers of those of `count` datagrams that arrive, in the order that they do.
fn arrivals(testbed: &Testbed, faults: &str, count: u8) -> (Vec<u8>, Drops) {
    const END: u8 = u8::MAX;
    const ROOM: usize = GRH_BYTES + 1;
    let (a, b) = (testbed.member().endpoint(Ud).ready(), testbed.member().endpoint(Ud).ready());
    let (source, target) = (a.buffer(1), b.buffer(DEPTH as usize * ROOM));
    (0..DEPTH as usize).for_each(|nth| b.receive(nth as u64, [target.sge(nth * ROOM, ROOM)]));
    let post = |number| {
        source.write(0, &[number]);
        a.run(send([source.all()]).to(a.address_of(&b)));
    };
    a.set_faults(faults);
    (0..count).for_each(post);
    // Any fault keeps the last on the same way as the others.
    a.set_faults("delay=1ns");
    post(END);
    let numbers = std::iter::repeat_with(|| target.peek(b.received().id as usize * ROOM + GRH_BYTES));
    (numbers.take_while(|number| *number != END).collect(), b.device.drops().unwrap())
}

fn the_same_seed_loses_the_same_datagrams(testbed: &Testbed) {
    let [first, again, other] =
        [3, 3, 4].map(|seed| arrivals(testbed, &format!("drop=30%,seed={seed}"), 100).0);
    assert!((50..90).contains(&first.len()) && first.is_sorted(), "{first:?}");
    assert_eq!(first, again);
    assert_ne!(first, other);
}

fn datagrams_show_each_fault(testbed: &Testbed) {
    assert_eq!(arrivals(testbed, "drop=100%", 3).0, []);
    assert_eq!(arrivals(testbed, "duplicate=100%", 3).0, [0, 0, 1, 1, 2, 2]);
    assert_eq!(arrivals(testbed, "reorder=100%, delay=50s", 4).0, [1, 0, 3, 2]);
    let (numbers, drops) = arrivals(testbed, "corrupt=50%, seed=1", 6);
    assert!((1..6).contains(&numbers.len()) && numbers.is_sorted(), "{numbers:?}");
    assert_eq!(drops[Discard::BadIcrc], 6 - numbers.len() as u64);
}

fn a_delay_holds_each_packet(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    let (source, target) = (a.buffer(8), b.buffer(8));
    a.run(write([source.all()], target.remote(0)));
    [&a, &b].iter().for_each(|end| end.set_faults("delay=15ms"));
    let began = Instant::now();
    a.run(write([source.all()], target.remote(0)));
    assert!(began.elapsed() >= Duration::from_millis(30));
}

fn a_partition_cuts_both_ways_until_it_ends(testbed: &Testbed) {
    let (a, b) = testbed.members();
    let (patient, peer) = brisk_pair(&a, &b);
    let (source, target) = (a.buffer(8), b.buffer(8));
    let hasty = || connect_with(a.endpoint(Rc), b.endpoint(Rc), |path| *path = impatient(*path));
    let (outward, inward) = (hasty(), hasty());
    patient.assert_reaches(&peer);
    a.set_faults("partition");
    outward.0.assert_ends(write([source.all()], target.remote(0)), Status::RetryExceeded);
    inward.1.assert_ends(write([target.all()], source.remote(0)), Status::RetryExceeded);
    patient.post(write([source.all()], target.remote(0)).id(1));
    pause();
    [&source, &target].iter().for_each(|buffer| buffer.assert_as_expected());
    a.set_faults("off");
    patient.assert_sends([(1, Status::Success)]);
    assert_same(&target.bytes(), &source.bytes());
}

fn a_partition_from_another_host_spares_this_peer(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    a.set_faults(&format!("partition={}", new_address()));
    a.assert_reaches(&b);
    if testbed.is_wire() {
        a.set_faults(&format!("partition={}", b.ip()));
        let (a, _b) = connect_with(a.endpoint(Rc), b.endpoint(Rc), |path| *path = impatient(*path));
        a.assert_ends(write([], Remote::default()), Status::RetryExceeded);
    }
}

fn a_send_completes_though_its_receiver_left_with_the_ack_lost(testbed: &Testbed) {
    for leaves_fabric in [false, true] {
        let (a, member) = testbed.members();
        let (a, b) = brisk_pair(&a, &member);
        member.set_faults("drop=100%");
        b.receive(1, []);
        a.post(send([]).id(2));
        b.received();
        drop(b);
        let _stays = (!leaves_fabric).then_some(member).inspect(|member| member.set_faults("off"));
        a.assert_sends([(2, Status::Success)]);
    }
}

fn delayed_datagrams_outlive_their_sender(testbed: &Testbed) {
    let (a, b) = (testbed.member().endpoint(Ud).ready(), testbed.member().endpoint(Ud).ready());
    let target = b.buffer(GRH_BYTES);
    b.receive(1, [target.all()]);
    a.set_faults("delay=60s");
    a.run(send([]).to(a.address_of(&b)));
    pause();
    b.assert_quiet();
    drop(a);
    assert_eq!(b.received().id, 1);
}

fn a_connection_is_made_and_ended_through_faults(testbed: &Testbed) {
    let (a, b) = testbed.members();
    [&a, &b].iter().for_each(|member| member.set_faults("duplicate=100%, delay=10ms"));
    let (listener, began) = (b.listener(Rc), Instant::now());
    let (active, passive) = a.connection(&listener);
    assert!(began.elapsed() >= Duration::from_millis(30));
    active.qp.assert_reaches(&passive.qp);
    active.id.disconnect().unwrap();
    expect_event!(passive.id, Disconnected);
    assert!(!listener.has_event());

    a.set_faults("drop=100%");
    let active = a.call(&listener);
    pause();
    assert!(!listener.has_event());
    a.set_faults("off");
    establish(&active.id, &listener.answer().id);
}

fn the_fabrics_faults_reach_a_later_member_that_has_none(testbed: &Testbed) {
    let (first, faults) = (testbed.member(), |member: &Member| member.device.faults().unwrap().to_string());
    let second = first.neighbour();
    first.device.set_fabric_faults("drop=2%,seed=1".parse().unwrap()).unwrap();
    let mut independent = first.clone();
    independent.settings.faults = Some("off".parse().unwrap());
    let members = [first.neighbour(), first, second, independent.neighbour()];
    assert_eq!(members.each_ref().map(faults), ["drop=2%,seed=1", "drop=2%,seed=1", "drop=2%,seed=1", "off"]);
}
