//! A port that goes down and comes back: its events, and what becomes of its traffic.

use fastrand::Rng;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::harness::AsyncKind::{PortActive, PortError};
use crate::harness::*;

on_every_link![
    each_context_of_the_device_hears_once_of_each_change,
    requests_wait_out_a_short_outage_at_either_end,
    streams_lose_and_repeat_nothing_across_many_outages;
    not_on_iwarp:
    a_long_outage_uses_up_the_retries_and_touches_no_memory,
    a_long_outage_ends_a_wait_for_a_receive,
    unreliable_sends_are_lost_during_an_outage_and_never_turn_up,
    what_arrived_before_an_outage_is_received,
    qps_can_be_connected_while_their_port_is_down,
];

on_one_host![an_event_names_its_port_and_the_others_carry_on];

/// Its retries last 4 s, and on a wire the first comes after half a second at most.
fn prompt(path: &mut Attributes) {
    path.timeout = AckTimeout::new(17).unwrap();
}

fn each_context_of_the_device_hears_once_of_each_change(bed: &Testbed) {
    let [own, other] = bed.apart();
    let neighbour = own.neighbour().at(0, 1);
    let hearers = [own.with_other_context(), neighbour, own.clone()];
    for (edit, kind) in [(Edit::Disable as fn(_) -> _, PortError), (Edit::Enable, PortActive)] {
        own.edit(edit);
        own.edit(edit);
        for hearer in &hearers {
            hearer.assert_port_events(&[kind]);
            assert_eq!(hearer.port().is_active(), kind == PortActive);
        }
    }
    other.assert_no_event();
    own.with_other_context().assert_no_event();
}

fn an_event_names_its_port_and_the_others_carry_on(bed: &Testbed) {
    let (near, far) = bed.shaped(1, 2).members();
    let ((a, b), second) = (near.pair(&far, Rc), near.at(0, 2));
    second.edit(Edit::Disable);
    second.assert_port_events(&[PortError]);
    a.assert_reaches(&b);
}

fn requests_wait_out_a_short_outage_at_either_end(bed: &Testbed) {
    let [near, far] = bed.apart();
    for victim in [&near, &far] {
        let (a, b) = connect_with(near.endpoint(Rc), far.endpoint(Rc), prompt);
        a.assert_reaches(&b);
        let (source, target) = (a.buffer(64), b.buffer(128));
        b.receive(9, [target.sge(64, 64)]);
        victim.edit(Edit::Disable);
        a.post_list([write([source.all()], target.remote(0)), send([source.all()])]);
        pause();
        // On iWARP they complete once they are in the socket.
        let early = if bed.is_iwarp() && std::ptr::eq(victim, &far) { 2 } else { 0 };
        a.assert_sends(all(0..early, Status::Success));
        assert_eq!((poll(a.send_cq()), poll(b.receive_cq())), (None, None));
        target.assert_as_expected();
        victim.edit(Edit::Enable);
        a.assert_sends(all(early..2, Status::Success));
        b.assert_receives([(9, Status::Success)]);
        target.assert_gained(0, &source.bytes().repeat(2));
    }
}

fn a_long_outage_uses_up_the_retries_and_touches_no_memory(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (local, remote) = (near.buffer(64), far.buffer(64));
    let requests = one_sided(local.all(), remote.remote(0)).map(|(request, _)| request);
    for victim in [&near, &far] {
        for request in requests.iter().cloned().chain([send([local.all()])]) {
            let [a, b] = doomed_pair(&near, &far, Rc);
            b.receive(0, [remote.all()]);
            victim.edit(Edit::Disable);
            a.post_list([request, send([])]);
            a.assert_sends([(0, Status::RetryExceeded), (1, Status::Flushed)]);
            victim.edit(Edit::Enable);
            pause();
            assert_eq!((a.state(), b.state(), poll(b.receive_cq())), (State::Error, State::Rts, None));
        }
    }
    local.assert_as_expected();
    remote.assert_as_expected();
}

fn a_long_outage_ends_a_wait_for_a_receive(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (a, b) =
        connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.timeout = AckTimeout::new(14).unwrap());
    a.post(send([]).id(1));
    pause();
    far.edit(Edit::Disable);
    b.receive(0, []);
    a.assert_sends([(1, Status::RetryExceeded)]);
    assert_eq!(poll(b.receive_cq()), None);
}

fn unreliable_sends_are_lost_during_an_outage_and_never_turn_up(bed: &Testbed) {
    let [near, far] = bed.apart();
    for (transport, victim) in [(Uc, &near), (Uc, &far), (Ud, &near), (Ud, &far)] {
        let (a, b) = near.pair(&far, transport);
        a.assert_reaches(&b);
        let (source, target, to) = (a.buffer(8), b.buffer(GRH_BYTES + 8), a.address_of(&b));
        b.receive(0, [target.all()]);
        victim.edit(Edit::Disable);
        a.run(send([]).to(to));
        victim.edit(Edit::Enable);
        a.run(send([source.all()]).to(to));
        assert_eq!(b.received().length as usize, if transport == Ud { GRH_BYTES + 8 } else { 8 });
    }
}

fn what_arrived_before_an_outage_is_received(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (console, port) = (Console::open(&far.settings).unwrap(), far.port().id);
    for transport in [Uc, Ud].repeat(10) {
        let (a, b) = near.pair(&far, transport);
        let target = b.buffer(GRH_BYTES);
        b.receive(0, [target.all()]);
        // A CQ that has been polled is left to its poller for a while.
        (0..100).for_each(|_| assert_eq!(poll(b.receive_cq()), None));
        a.run(send([]).to(a.address_of(&b)));
        console.edit(Edit::Disable(port)).unwrap();
        b.received();
        console.edit(Edit::Enable(port)).unwrap();
    }
}

fn qps_can_be_connected_while_their_port_is_down(bed: &Testbed) {
    let [near, far] = bed.apart();
    near.edit(Edit::Disable);
    let pairs = [Rc, Uc, Ud].map(|transport| near.pair(&far, transport));
    near.edit(Edit::Enable);
    for (a, b) in &pairs {
        a.assert_reaches(b);
        b.assert_reaches(a);
    }
}

fn streams_lose_and_repeat_nothing_across_many_outages(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (a, b) =
        connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.timeout = AckTimeout::new(16).unwrap());
    let is_over = AtomicBool::new(false);
    let moved: u64 = thread::scope(|scope| {
        let streams = [(&a, &b, 1), (&b, &a, 2)].map(|(from, to, seed)| {
            let is_over = &is_over;
            scope.spawn(move || stream(from, to, Rng::with_seed(seed), is_over))
        });
        let mut random = Rng::with_seed(3);
        for victim in [&near, &far].repeat(8) {
            // Only progress gives a requester its retries back.
            let before = [&near, &far].map(|member| member.count(Counter::SentPackets));
            until("the streams to go on", || {
                let have_moved = [&near, &far]
                    .iter()
                    .zip(before)
                    .all(|(member, before)| member.count(Counter::SentPackets) > before);
                (have_moved || streams.iter().any(|stream| stream.is_finished())).then_some(())
            });
            for edit in [Edit::Disable, Edit::Enable] {
                thread::sleep(Duration::from_micros(random.u64(..3000)));
                victim.edit(edit);
            }
        }
        is_over.store(true, Relaxed);
        streams.map(|stream| stream.join().unwrap()).iter().sum()
    });
    assert_eq!((poll(a.receive_cq()), poll(b.receive_cq())), (None, None));
    for member in [&near, &far] {
        assert_eq!(member.count(Counter::SentBytes) + member.count(Counter::ReceivedBytes), moved);
    }
}

/// Posts rounds of every operation, and checks all that each did. Returns how many bytes they moved.
fn stream(from: &Endpoint, to: &Endpoint, mut random: Rng, is_over: &AtomicBool) -> u64 {
    const MOST: usize = 80 * KIB;
    let (source, fetched, answers) = (from.buffer(MOST), from.buffer(MOST), from.buffer(16));
    let (received, written, word) = (to.buffer(MOST), to.buffer(2 * MOST), to.buffer(8));
    word.write(0, &[0; 8]);
    let (mut round, mut moved) = (0, 0);
    while !is_over.load(Relaxed) {
        let length = 1 + random.usize(..[32, 4 * KIB, MOST][round as usize % 3]);
        let (payload, piece) = (noise(length), source.sge(0, length));
        source.write(0, &payload);
        to.receive(2 * round, [received.all()]);
        to.receive(2 * round + 1, []);
        from.post_list([
            fetch_add(answers.sge(0, 8), word.remote(0), 1),
            send([piece]),
            write([piece], written.remote(0)),
            compare_swap(answers.sge(8, 8), word.remote(0), 2 * round + 1, 2 * round + 2),
            write_immediate([piece], written.remote(MOST)),
            read([fetched.sge(0, length)], written.remote(0)),
        ]);
        from.assert_sends(all(0..6, Status::Success));
        for (id, opcode) in [(2 * round, Opcode::Receive), (2 * round + 1, Opcode::ReceiveWrite)] {
            let completion = to.received();
            assert_eq!((completion.id, completion.opcode, completion.length), (id, opcode, length as u32));
        }
        assert_eq!(
            [answers.word(0), answers.word(8), word.word(0)],
            [2 * round, 2 * round + 1, 2 * round + 2]
        );
        for (buffer, offset) in [(&received, 0), (&written, 0), (&written, MOST), (&fetched, 0)] {
            assert_same(&buffer.read(offset, length), &payload);
        }
        (round, moved) = (round + 1, moved + 4 * length as u64 + 16);
    }
    moved
}
