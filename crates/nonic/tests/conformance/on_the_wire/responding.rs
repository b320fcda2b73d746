//! The device as responder.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use nonic_proto::transport::Position::{First, Last, Middle, Only};
use nonic_proto::transport::Target;
use nonic_proto::{Nak, RnrTimer};

use super::*;

fn writing(position: Position, remote: Remote, length: u32) -> Body {
    Body::Write {
        position,
        target: position.is_first().then_some(Target { remote, length }),
        immediate: None,
    }
}

#[test]
fn bad_packets_are_dropped_and_counted_and_the_qp_carries_on() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    let (target, good) = (qp.buffer(8), packet(&qp, 0, sending(Only)));
    qp.receive(1, [target.all()]);
    let bytes = nonic_wire::encode(&puppet.envelope(), &good, b"12345678");
    let altered = |at: usize, value: u8, is_resealed: bool| {
        let mut altered = bytes.clone();
        altered[at] = value;
        if is_resealed {
            nonic_wire::reseal(&puppet.envelope(), &mut altered);
        }
        altered
    };
    [0, 3, 11, 15, 23].into_iter().for_each(|length| puppet.send_bytes(bytes[..length].into()));
    puppet.send_bytes(altered(1, 0x41, true));
    await_drops(&qp, Discard::Malformed, 6);
    puppet.send_bytes(altered(13, b'x', false));
    await_drops(&qp, Discard::BadIcrc, 1);
    puppet.send_bytes(altered(3, 0x01, true));
    await_drops(&qp, Discard::BadPKey, 1);
    for destination in [qp.number().get() ^ 1, qp.number().get() ^ 0x80_0000, 0] {
        puppet.send(Packet { destination: Qpn::truncate(destination), ..good }, b"12345678");
    }
    puppet.send(Packet { transport: Uc, ..good }, b"12345678");
    await_drops(&qp, Discard::NoSuchQp, 4);
    Puppet::facing(&qp).send(good, b"12345678");
    await_drops(&qp, Discard::WrongPeer, 1);
    puppet.send(packet(&qp, 0, verdict(Syndrome::Refused(Nak::AccessViolation))), &[]);
    puppet.send(Packet { psn: FIRST.previous(), ..good }, b"12345678");
    await_drops(&qp, Discard::OutOfSequence, 2);
    puppet.assert_hears_nothing();
    qp.assert_quiet();

    puppet.send(good, b"12345678");
    puppet.assert_verdict(0, Syndrome::Ack);
    assert_eq!(qp.received().id, 1);
    target.assert_gained(0, b"12345678");
}

#[test]
fn a_gap_gets_one_nak_and_a_duplicate_only_an_ack() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    let target = qp.buffer(4);
    (0..4).for_each(|id| qp.receive(id, [target.sge(id as usize, 1)]));
    let send = |puppet: &Puppet, nth: u32, byte: u8| puppet.send(packet(&qp, nth, sending(Only)), &[byte]);
    [1, 2, 3].into_iter().for_each(|nth| send(&puppet, nth, 0));
    puppet.assert_verdict(0, Syndrome::OutOfSequence);
    puppet.assert_hears_nothing();
    for nth in 0..3 {
        send(&puppet, nth, nth as u8 + 1);
        puppet.assert_verdict(nth, Syndrome::Ack);
    }
    send(&puppet, 1, 9);
    puppet.assert_verdict(2, Syndrome::Ack);
    qp.assert_receives(all(0..3, Status::Success));
    qp.assert_quiet();
    target.assert_gained(0, &[1, 2, 3]);
}

#[test]
fn a_repeated_read_is_read_again_and_a_repeated_atomic_is_not_run_again() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    let (mut source, word) = (qp.buffer(2000), qp.buffer(8));
    let (whole, before) = (Target { remote: source.remote(0), length: 2000 }, word.word(0));
    let add = packet(&qp, 2, Body::Atomic(word.remote(0), Atomic::FetchAdd(5)));
    puppet.send(packet(&qp, 0, Body::Read(whole)), &[]);
    assert_same(&[puppet.hear().payload, puppet.hear().payload].concat(), &source.bytes());
    for _ in 0..3 {
        puppet.send(add, &[]);
        assert_eq!(
            puppet.hear().packet.body,
            Body::AtomicResponse { original: before, msn: Msn::truncate(2) }
        );
    }
    assert_eq!(word.word(0), before.wrapping_add(5));

    source.write(1024, b"changed");
    let rest = packet(&qp, 1, Body::Read(whole.after(1024)));
    puppet.send(rest, &[]);
    assert_same(&puppet.hear().payload, &source.read(1024, 976));
    source.deregister();
    puppet.send(rest, &[]);
    puppet.assert_hears_nothing();
    assert_eq!(qp.state(), State::Rts, "a duplicate fails no QP");
}

#[test]
fn one_long_read_is_answered_whole_and_before_the_ack_that_follows_it() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |path| path.mtu = Mtu::B256);
    let (source, flag) = (qp.buffer(600 * 256), qp.buffer(8));
    puppet.send(packet(&qp, 0, Body::Read(Target { remote: source.remote(0), length: 600 * 256 })), &[]);
    puppet.send(packet(&qp, 600, writing(Only, flag.remote(0), 8)), &[1; 8]);
    assert_same(&(0..600).flat_map(|_| puppet.hear().payload).collect::<Vec<_>>(), &source.bytes());
    puppet.assert_verdict(600, Syndrome::Ack);
}

#[test]
fn no_receive_gets_an_rnr_nak_with_the_qps_timer() {
    let timer = RnrTimer::new(19).unwrap();
    let (mut puppet, qp) = Puppet::with_qp(Rc, |path| path.rnr_timer = timer);
    let target = qp.buffer(1028);
    let last = packet(&qp, 1, Body::Write { position: Last, target: None, immediate: Some(IMMEDIATE) });
    puppet.send(
        Packet { asks_ack: false, ..packet(&qp, 0, writing(First, target.remote(0), 1028)) },
        &[1; 1024],
    );
    puppet.send(last, &[2; 4]);
    puppet.assert_verdict(1, Syndrome::NotReady(timer));
    qp.receive(5, []);
    puppet.send(last, &[2; 4]);
    puppet.assert_verdict(1, Syndrome::Ack);
    assert_eq!(qp.received().length, 1028);
    target.assert_gained(0, &[&[1; 1024][..], &[2; 4]].concat());
}

#[test]
fn a_packet_that_cannot_come_next_is_an_invalid_request_and_stays_inside_its_key() {
    type Script = fn(Remote) -> Vec<(Body, usize)>;
    let scripts: [Script; 11] = [
        |_| vec![(sending(Middle), 1024)],
        |_| vec![(sending(First), 1020)],
        |_| vec![(sending(Only), 1028)],
        |_| vec![(sending(First), 1024), (sending(Last), 0)],
        |_| vec![(Body::Unknown { opcode: 0x15 }, 0)],
        |to| vec![(writing(Only, to, 8), 12)],
        |to| vec![(writing(Only, to, 12), 8)],
        |to| vec![(writing(First, to, 8), 1024)],
        |to| vec![(writing(First, to, 1032), 1024), (writing(Last, to, 0), 12)],
        |to| vec![(writing(First, to, 1032), 1024), (sending(Last), 8)],
        |to| vec![(writing(First, to, 1032), 1024), (Body::Read(Target { remote: to, length: 8 }), 0)],
    ];
    for script in scripts {
        let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
        let target = qp.buffer(1032);
        qp.receive(0, [target.all()]);
        let script = script(target.remote(0));
        for ((body, length), nth) in script.iter().zip(0..) {
            puppet.send(Packet { asks_ack: false, ..packet(&qp, nth, *body) }, &vec![7; *length]);
        }
        puppet.assert_verdict(script.len() as u32 - 1, Syndrome::Refused(Nak::InvalidRequest));
        qp.assert_failed(AsyncKind::QpInvalidRequest);
        target.assert_gained(0, &vec![7; 1024 * (script.len() - 1)]);
    }
}

#[test]
fn a_key_that_is_revoked_in_the_middle_of_a_write_stops_it() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    let mut target = qp.buffer(2048);
    let to = target.remote(0);
    puppet.send(packet(&qp, 0, writing(First, to, 2048)), &[1; 1024]);
    puppet.assert_verdict(0, Syndrome::Ack);
    target.deregister();
    puppet.send(packet(&qp, 1, writing(Last, to, 0)), &[2; 1024]);
    puppet.assert_verdict(1, Syndrome::Refused(Nak::AccessViolation));
    target.assert_gained(0, &[1; 1024]);
}

#[test]
fn a_uc_message_with_a_gap_is_dropped_and_its_receive_serves_the_next() {
    let (puppet, qp) = Puppet::with_qp(Uc, |_| {});
    let target = qp.buffer(4096);
    qp.receive(1, [target.all()]);
    for (nth, position) in [(0, First), (2, Last), (3, Middle), (9, First)] {
        puppet.send(packet(&qp, nth, sending(position)), &[nth as u8; 1024]);
    }
    puppet.send(packet(&qp, 10, sending(Last)), &[10; 4]);
    assert_eq!(qp.received().length, 1028);
    target.assert_gained(0, &[&[9; 1024][..], &[10; 4]].concat());
    await_drops(&qp, Discard::OutOfSequence, 2);
}

#[test]
fn a_duplicate_is_acknowledged_after_its_qp_and_then_its_process_have_gone() {
    let (mut puppet, Endpoint { qp, member, .. }) = Puppet::with_qp(Rc, |_| {});
    let (only, neighbour) =
        (Packet { asks_ack: true, ..Packet::new(Rc, qp.number(), FIRST, sending(Only)) }, member.neighbour());
    qp.post_receive(0, &[]).unwrap();
    puppet.send(only, &[]);
    puppet.assert_verdict(0, Syndrome::Ack);
    drop(qp);
    puppet.send(only, &[]);
    puppet.assert_verdict(0, Syndrome::Ack);
    puppet.send(Packet { psn: FIRST.plus(1), ..only }, &[]);
    await_drops(&member, Discard::NoSuchQp, 1);
    drop(member);
    let heard = until("the agent's ACK", || {
        puppet.send(only, &[]);
        puppet.poll()
    });
    assert_eq!(
        (heard.packet.psn, heard.packet.body),
        (FIRST, Body::Acknowledge { syndrome: Syndrome::Ack, msn: Msn::truncate(1) })
    );
    drop(neighbour);
}

#[test]
fn a_qp_that_was_reset_acknowledges_nothing_of_its_past() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    qp.receive(0, []);
    puppet.send(packet(&qp, 0, sending(Only)), &[]);
    puppet.assert_verdict(0, Syndrome::Ack);
    for (state, drops) in [(State::Error, 1), (State::Reset, 2)] {
        qp.move_to(state);
        puppet.send(packet(&qp, 0, sending(Only)), &[]);
        await_drops(&qp, Discard::NoSuchQp, drops);
    }
    puppet.assert_hears_nothing();
}

/// Each packet has a good ICRC, the QP's number, a PSN near the one expected, and often a good key.
#[test]
fn random_packets_reach_no_memory_that_their_key_does_not_cover() {
    let (member, mut random) = (member(), Rng::with_seed(1));
    let (open, closed, puppet) =
        (member.buffer(3000), member.buffer_with(3000, Access::LOCAL_WRITE), Puppet::facing(&member));
    for round in 0..300 {
        let qp = member.endpoint([Rc, Rc, Uc, Ud][round % 4]);
        qp.climb(
            State::Rts,
            Attributes { vector: puppet.vector(), peer: PUPPET_QPN, receive_psn: FIRST, ..qp.path_to(&qp) },
        );
        qp.receive(0, [open.sge(0, 1500)]);
        for nth in 0..8 {
            let Remote { address, key } = [open.remote(0), closed.remote(0)][random.usize(..2)];
            let remote = Remote {
                address: address.wrapping_add([0, 8, 2992, 3000, u64::MAX][random.usize(..5)]),
                key,
            };
            let sizes = [0, 4, 8, 1024, 1024, 1024, 1200, 3000];
            let body =
                writing(First, remote, [sizes[random.usize(..8)] as u32, u32::MAX][random.usize(..5) / 4]);
            let mut bytes = nonic_wire::encode(
                &puppet.envelope(),
                &packet(&qp, nth * random.u32(..2), body),
                &noise(sizes[random.usize(..7)]),
            );
            bytes[0] = bytes[0] & 0xe0 | random.u8(..0x18);
            nonic_wire::reseal(&puppet.envelope(), &mut bytes);
            puppet.send_bytes(bytes);
        }
    }
    closed.assert_as_expected();
    open.assert_gained(0, &open.bytes());
}

/// Linux would take such an ACK for the READ's completion.
#[test]
fn the_ack_of_a_duplicate_never_names_a_later_read() {
    let (mut puppet, Endpoint { qp, member, .. }) = Puppet::with_qp(Rc, |_| {});
    let (memory, number) = (member.buffer(8), qp.number());
    let write =
        Packet { asks_ack: true, ..Packet::new(Rc, number, FIRST, writing(Only, memory.remote(0), 0)) };
    puppet.send(write, &[]);
    puppet.assert_verdict(0, Syndrome::Ack);
    puppet.send(
        Packet::new(Rc, number, FIRST.plus(1), Body::Read(Target { remote: memory.remote(0), length: 8 })),
        &[],
    );
    assert_eq!(puppet.hear().payload, memory.bytes());
    for gone in [None, Some(qp)] {
        drop(gone);
        puppet.send(write, &[]);
        puppet.assert_verdict(0, Syndrome::Ack);
    }
}

#[test]
fn what_arrived_before_a_qp_was_destroyed_is_acknowledged() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    qp.receive(0, []);
    (0..1000).for_each(|_| assert_eq!(poll(qp.receive_cq()), None));
    puppet.send(packet(&qp, 0, sending(Only)), &[]);
    drop(qp.qp);
    puppet.assert_verdict(0, Syndrome::Ack);
}

#[test]
fn a_datagram_longer_than_the_ports_mtu_is_dropped() {
    let (puppet, qp) = Puppet::with_qp(Ud, |_| {});
    let mtu = qp.port().mtu.bytes() as usize;
    let (target, body) =
        (qp.buffer(GRH_BYTES + mtu), Body::Datagram { source: PUPPET_QPN, qkey: QKEY, immediate: None });
    qp.receive(0, [target.all()]);
    [mtu + 4, mtu].into_iter().for_each(|length| puppet.send(packet(&qp, 0, body), &noise(length)));
    assert_eq!(qp.received().length as usize, GRH_BYTES + mtu);
    await_drops(&qp, Discard::Malformed, 1);
}

#[test]
fn a_qp_that_stops_acknowledges_what_asked_for_no_ack() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    qp.receive(0, []);
    puppet.send(Packet { asks_ack: false, ..packet(&qp, 0, sending(Only)) }, &[]);
    qp.received();
    puppet.assert_hears_nothing();
    qp.move_to(State::Error);
    puppet.assert_verdict(0, Syndrome::Ack);
}

#[test]
fn memory_that_keeps_changing_can_be_read() {
    let (near, far) = (member(), member());
    let patient =
        |path: &mut Attributes| (path.mtu, path.timeout) = (near.port().mtu, AckTimeout::new(17).unwrap());
    let (own, theirs, is_done) = (near.buffer(64 * KIB), far.buffer(64 * KIB), AtomicBool::new(false));
    let (a, _b) = connect_with(near.endpoint(Rc), far.endpoint(Rc), patient);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..=u8::MAX)
                .cycle()
                .take(1 << 20)
                .take_while(|_| !is_done.load(Relaxed))
                .for_each(|byte| theirs.write(0, &[byte; 64 * KIB]))
        });
        (0..300).for_each(|_| _ = a.run(read([own.sge(0, 8 * KIB)], theirs.remote(0))));
        assert_eq!(near.device.drops().unwrap()[Discard::BadIcrc], 0);
        (0..300).for_each(|_| _ = a.run(read([own.all()], theirs.remote(0))));
        is_done.store(true, Relaxed);
    });
}
