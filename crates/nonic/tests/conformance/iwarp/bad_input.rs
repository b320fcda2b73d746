//! Whatever a peer sends ends that one connection, with a Terminate where one is due.

use fastrand::Rng;
use std::net::Shutdown;

use super::*;
use crate::harness::AsyncKind::{QpAccessViolation, QpFatal, QpInvalidRequest};

over_tcp![
    each_fault_gets_its_layer_type_and_code,
    a_bad_crc_places_nothing,
    a_terminate_quotes_the_headers_of_a_read,
    a_response_reaches_only_the_memory_that_is_due,
    more_reads_than_were_agreed_find_no_buffer,
    a_frame_that_is_cut_anywhere_is_an_abortive_close,
    a_reset_is_an_abortive_close,
    a_good_read_is_answered_before_a_bad_one_is_refused,
    a_passive_end_that_fails_before_it_may_speak_resets,
    rejected_callers_cannot_all_stay,
    a_client_that_is_not_speaking_mpa_is_dropped,
    silent_clients_block_nobody_and_time_out,
    random_frames_harm_no_memory,
];

/// The same frame with one byte changed, and a CRC to match.
fn altered(mut frame: Vec<u8>, at: usize, byte: u8) -> Vec<u8> {
    frame[at] = byte;
    let length = 2 + usize::from(u16::from_be_bytes([frame[0], frame[1]]));
    frame.resize(length + 8, 0);
    let sealed = iwarp::seal(&mut frame, length);
    frame[..sealed].into()
}

fn fetch_add_at(word: Remote) -> Body {
    Body::AtomicRequest {
        msn: Msn(1),
        id: 5,
        word,
        atomic: MaskedAtomic::FetchAdd { addend: 1, boundaries: 0 },
    }
}

#[track_caller]
fn assert_broken(end: &End, ending: Ending) {
    expect_event!(end.id, Disconnected);
    assert_eq!((end.id.ending(), end.qp.state()), (Some(ending), State::Error));
    assert_eq!(end.id.ending_errno(), Some(Errno::CONNRESET));
}

fn each_fault_gets_its_layer_type_and_code(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (member, bystander) = (&listener.member, bed.member().connection(&listener));
    let (open, closed) = (member.buffer(64), member.buffer_with(64, Access::LOCAL_WRITE));
    let (foreign, good) = (member.with_other_pd().buffer(64), open.remote(0));
    let (unknown, wrapping) =
        (Remote { key: RemoteKey(0x7777_0000), ..good }, Remote { address: u64::MAX - 3, ..good });
    let write_to = |remote| frame(Body::Write(remote), &[0; 8]);
    let read_from = |remote| frame(read_of(1, remote, 8), &[]);
    let invalidating = Body::Send { msn: Msn(1), offset: 0, solicited: false, invalidate: Some(good.key) };
    for (bytes, code, event) in [
        (write_to(unknown), (1, 1, 0), Some(QpAccessViolation)),
        (write_to(open.remote(57)), (1, 1, 1), Some(QpAccessViolation)),
        (write_to(foreign.remote(0)), (1, 1, 2), Some(QpAccessViolation)),
        (write_to(wrapping), (1, 1, 3), Some(QpAccessViolation)),
        (write_to(closed.remote(0)), (0, 1, 2), Some(QpAccessViolation)),
        (altered(write_to(good), 2, 0xc2), (1, 1, 4), Some(QpFatal)),
        (read_from(unknown), (0, 1, 0), Some(QpAccessViolation)),
        (read_from(open.remote(57)), (0, 1, 1), Some(QpAccessViolation)),
        (read_from(closed.remote(0)), (0, 1, 2), Some(QpAccessViolation)),
        (read_from(foreign.remote(0)), (0, 1, 3), Some(QpAccessViolation)),
        (read_from(wrapping), (0, 1, 4), Some(QpAccessViolation)),
        (frame(fetch_add_at(closed.remote(0)), &[]), (0, 1, 2), Some(QpAccessViolation)),
        (frame(fetch_add_at(open.remote(4)), &[]), (0, 2, 7), Some(QpInvalidRequest)),
        (altered(write_to(good), 3, 0x80), (0, 2, 5), Some(QpFatal)),
        (altered(write_to(good), 3, 0x43), (0, 2, 6), Some(QpFatal)),
        (altered(frame(send_at(1, 0), &[]), 3, 0x4f), (0, 2, 6), Some(QpFatal)),
        (frame(Body::ReadResponse(good), &[0; 8]), (0, 2, 6), Some(QpFatal)),
        (altered(write_to(good), 1, 5), (0, 2, 7), Some(QpFatal)),
        (frame(invalidating, &[]), (0, 2, 9), None),
        (altered(frame(send_at(1, 0), &[]), 11, 4), (1, 2, 1), Some(QpFatal)),
        ([frame(send_at(1, 0), &[]), frame(send_at(2, 0), &[])].concat(), (1, 2, 2), Some(QpFatal)),
        (frame(send_at(2, 0), &[]), (1, 2, 3), Some(QpFatal)),
        (frame(read_of(0, good, 8), &[]), (1, 2, 3), Some(QpFatal)),
        (frame(send_at(1, 4), &[0; 4]), (1, 2, 4), Some(QpFatal)),
        (frame(send_at(1, 0), &[0; 65]), (1, 2, 5), None),
        (altered(frame(send_at(1, 0), &[]), 2, 0x40), (1, 2, 6), Some(QpFatal)),
    ] {
        let (mut script, end) = Script::connected(&listener);
        end.qp.receive(1, [open.all()]);
        script.say(&bytes);
        script.expect_terminate(code);
        expect_event!(end.id, Disconnected);
        event.into_iter().for_each(|kind| end.qp.assert_failed(kind));
        end.qp.assert_no_event();
        assert_eq!(next(end.qp.receive_cq()).id, 1);
    }
    [&open, &closed, &foreign].into_iter().for_each(Buffer::assert_as_expected);
    bystander.0.qp.assert_reaches(&bystander.1.qp);
}

fn a_bad_crc_places_nothing(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let target = listener.member.buffer(60_000);
    for (length, from_end) in [(5, 1), (5, 5), (5, 6), (5, 14), (60_000, 1), (60_000, 30_000)] {
        let (mut script, end) = Script::connected(&listener);
        let mut bytes = frame(Body::Write(target.remote(0)), &noise(length));
        *bytes.iter_mut().nth_back(from_end - 1).unwrap() ^= 0x10;
        script.say(&bytes);
        // Headers that failed their CRC are not worth quoting.
        assert_eq!(script.expect_terminate((2, 0, 2))[22], 0);
        assert_broken(&end, Ending::Terminated(Fault::BadCrc));
        end.qp.assert_failed(QpFatal);
    }
    target.assert_as_expected();
}

/// RFC 5040, 4.8.
fn a_terminate_quotes_the_headers_of_a_read(bed: &Testbed) {
    let (mut script, _end) = Script::connected(&bed.member().listener(Rc));
    let culprit = frame(read_of(1, Remote::default(), 8), &[]);
    script.say(&culprit);
    let terminate = script.expect_terminate((0, 1, 0));
    assert_eq!((terminate[22], &terminate[24..72]), (0xe0, &culprit[..48]));
}

fn a_response_reaches_only_the_memory_that_is_due(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (sink, other) = (listener.member.buffer(64), listener.member.buffer(64));
    for (response, code) in [
        (frame(Body::ReadResponse(other.remote(0)), &[0; 8]), (1, 1, 0)),
        (frame(Body::ReadResponse(sink.remote(1)), &[0; 8]), (1, 1, 1)),
        (frame(Body::ReadResponse(sink.remote(0)), &[0; 9]), (1, 1, 1)),
        (frame(Body::ReadResponse(sink.remote(0)), &[0; 7]), (0, 2, 7)),
        (frame(Body::AtomicResponse { msn: Msn(1), id: 1, original: 0 }, &[]), (0, 2, 6)),
    ] {
        let (mut script, end) = Script::connected(&listener);
        script.say(&frame(Body::Write(Remote::default()), &[]));
        end.qp.post(read([sink.sge(0, 8)], SINK));
        script.hear();
        script.say(&response);
        script.expect_terminate(code);
        end.qp.assert_sends([(0, Status::Flushed)]);
    }
    [sink, other].iter().for_each(Buffer::assert_as_expected);
}

fn more_reads_than_were_agreed_find_no_buffer(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let ((mut script, end), source) = (Script::connected(&listener), listener.member.buffer(MIB));
    // Their answers overfill both sockets, so most stay outstanding.
    script.say(
        &(1..400).flat_map(|msn| frame(read_of(msn, source.remote(0), MIB as u32), &[])).collect::<Vec<_>>(),
    );
    assert_broken(&end, Ending::Terminated(Fault::NoBuffer));
    // The frame that was under way is finished first.
    let last =
        std::iter::repeat_with(|| script.hear().0.body).find(|body| !matches!(body, Body::ReadResponse(_)));
    assert!(matches!(last, Some(Body::Terminate { fault: Fault::NoBuffer, request: Some(_) })), "{last:?}");
    script.expect_end();
}

fn a_frame_that_is_cut_anywhere_is_an_abortive_close(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (room, whole) = (listener.member.buffer(8), frame(send_at(1, 0), b"hello"));
    for length in 1..whole.len() {
        let (mut script, end) = Script::connected(&listener);
        end.qp.receive(1, [room.all()]);
        script.say(&whole[..length]);
        script.0.shutdown(Shutdown::Write).unwrap();
        assert_broken(&end, Ending::Cut);
        end.qp.assert_failed(QpFatal);
        end.qp.assert_receives([(1, Status::Flushed)]);
        script.expect_end();
    }
    room.assert_as_expected();
    let greeting = request(CRC | ENHANCED, 2, b"\0\x01\0\x01its");
    for length in 0..greeting.len() {
        let mut script = Script::call(listener.address());
        script.say(&greeting[..length]);
        script.0.shutdown(Shutdown::Write).unwrap();
        script.expect_end();
    }
    assert!(!listener.has_event());
}

fn a_reset_is_an_abortive_close(bed: &Testbed) {
    let (script, end) = Script::connected(&bed.member().listener(Rc));
    end.qp.receive(1, []);
    rustix::net::sockopt::set_socket_linger(&script.0, Some(Duration::ZERO)).unwrap();
    drop(script);
    assert_broken(&end, Ending::Lost(Errno::CONNRESET.raw_os_error()));
    end.qp.assert_failed(QpFatal);
    end.qp.assert_receives([(1, Status::Flushed)]);
}

fn a_client_that_is_not_speaking_mpa_is_dropped(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    for bytes in [
        b"GET /".to_vec(),
        reply(CRC, 1, &[]),
        request(CRC, 0, &[]),
        request(CRC, 3, &[]),
        request(CRC, 1, &[0; 513])[..20].to_vec(),
        request(ENHANCED, 2, &[0; 3]),
        frame(send_at(1, 0), b"hello"),
    ] {
        let mut script = Script::call(listener.address());
        script.say(&bytes);
        script.expect_end();
    }
    assert!(!listener.has_event());
    Script::connected(&listener);
}

fn silent_clients_block_nobody_and_time_out(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let mut silent = [(); 3].map(|()| Script::call(listener.address()));
    silent[0].say(b"MPA ID");
    let (active, passive) = bed.member().connection(&listener);
    active.qp.assert_reaches(&passive.qp);
    silent.iter_mut().for_each(Script::expect_end);
    active.qp.assert_reaches(&passive.qp);
}

fn random_frames_harm_no_memory(bed: &Testbed) {
    let (listener, mut random) = (bed.member().listener(Rc), Rng::with_seed(7));
    let (open, closed) = (listener.member.buffer(64), listener.member.buffer_with(64, Access::LOCAL_WRITE));
    let bodies = [
        Body::Write(open.remote(0)),
        send_at(1, 0),
        read_of(1, open.remote(0), 64),
        fetch_add_at(open.remote(8)),
    ];
    for _ in 0..200 {
        let ((mut script, end), body) = (Script::connected(&listener), bodies[random.usize(..4)]);
        end.qp.receive(1, [open.all()]);
        let good =
            frame(body, &noise(if matches!(body, Body::Write(_) | Body::Send { .. }) { 64 } else { 0 }));
        script.say(&altered(good.clone(), 1 + random.usize(..good.len().min(48) - 1), random.u8(..)));
        script.0.shutdown(Shutdown::Write).unwrap();
        expect_event!(end.id, Disconnected);
    }
    closed.assert_as_expected();
}

fn a_good_read_is_answered_before_a_bad_one_is_refused(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (buffer, (mut script, _passive)) = (listener.member.buffer(64), Script::connected(&listener));
    script.say(
        &[frame(read_of(1, buffer.remote(0), 8), &[]), frame(read_of(2, buffer.remote(57), 8), &[])].concat(),
    );
    assert_eq!(script.hear().1, buffer.read(0, 8));
    script.expect_terminate((0, 1, 1));
}

fn a_passive_end_that_fails_before_it_may_speak_resets(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (mut script, passive) = Script::connected(&listener);
    passive.qp.move_to(State::Error);
    assert_eq!(script.0.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

/// A socket that has been closed answers more bytes with a reset, where one that lingers reads them.
fn rejected_callers_cannot_all_stay(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let reject = |_| {
        let mut script = Script::call(listener.address());
        script.say(&request(MARKERS | CRC, 1, &[]));
        script.expect(&reply(CRC | REJECTED, 1, &[]));
        script
    };
    let began = std::time::Instant::now();
    for mut script in (0..40).map(reject).collect::<Vec<_>>() {
        until("the socket's end", || script.0.write(&[0]).err());
    }
    assert!(began.elapsed() < Duration::from_secs(59), "they lingered as connections do");
}
