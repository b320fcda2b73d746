//! Each fault's status, and what it costs the responder (specification, 9.9).

use crate::harness::AsyncKind::{QpAccessViolation, QpInvalidRequest};
use crate::harness::Status::*;
use crate::harness::*;

on_every_link![
    a_bad_local_key_or_range_fails_only_the_requester,
    fetching_needs_local_write_access_and_sending_does_not,
    an_atomic_has_eight_bytes,
    requests_before_a_fault_succeed_and_those_after_it_are_flushed,
    a_send_longer_than_its_receive_fails_both_ends,
    a_receive_with_a_bad_key_or_range_fails_both_ends,
    a_bad_remote_key_or_range_is_an_access_violation,
    each_operation_needs_its_own_right_on_the_region,
    each_operation_needs_its_own_right_on_the_qp,
    a_responder_with_no_resources_for_reads_refuses_them,
    a_misaligned_atomic_is_an_invalid_request,
    a_forbidden_write_with_immediate_data_fails_its_receive,
    a_responders_fault_flushes_its_own_sends_and_spares_other_qps;
    not_on_iwarp:
    packets_longer_than_the_responders_mtu_are_invalid,
];

fn a_bad_local_key_or_range_fails_only_the_requester(bed: &Testbed) {
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let (own, foreign, target) =
            (near.buffer(size), near.with_other_pd().buffer(size), far.buffer(size + 8));
        let good = own.all();
        for sges in [
            vec![Sge { key: LocalKey(good.key.0 ^ 1), ..good }],
            vec![Sge { address: good.address - 1, ..good }],
            vec![Sge { address: good.address + 1, ..good }],
            vec![Sge { address: u64::MAX - 3, ..good }],
            vec![foreign.all()],
            vec![foreign.sge(0, 1), good],
        ] {
            let remote = target.remote(0);
            for request in [send(&*sges), write(&*sges, remote), read(&*sges, remote)] {
                let (a, b) = near.pair(&far, Rc);
                b.receive(0, [target.all()]);
                a.assert_ends(request.signaled(false), LocalProtection);
                assert_eq!(a.state(), State::Error);
                a.assert_quiet();
                b.assert_spared_but_on_iwarp([0]);
            }
        }
        [own, foreign, target].iter().for_each(Buffer::assert_as_expected);
    }
}

fn fetching_needs_local_write_access_and_sending_does_not(bed: &Testbed) {
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let (own, target) = (near.buffer_with(size, Access::empty()), far.buffer(size));
        for (request, right) in one_sided(own.all(), target.remote(0)) {
            let (a, _b) = near.pair(&far, Rc);
            a.assert_ends(request, if right == Access::REMOTE_WRITE { Success } else { LocalProtection });
        }
        own.assert_as_expected();
    }
}

fn an_atomic_has_eight_bytes(bed: &Testbed) {
    let (near, far) = bed.members();
    let (result, target) = (near.buffer(16), far.buffer(16));
    for length in [0, 4, 7] {
        let (a, _b) = near.pair(&far, Rc);
        a.assert_ends(fetch_add(result.sge(0, length), target.remote(0), 1), LocalLength);
        assert_eq!(a.state(), State::Error);
    }
    result.assert_as_expected();
}

fn requests_before_a_fault_succeed_and_those_after_it_are_flushed(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let source = near.buffer(size);
        // On iWARP a WRITE has completed before it is refused.
        let nowhere = Remote::default();
        let forbidden = bed.or_on_iwarp(write([source.all()], nowhere), read([source.all()], nowhere));
        for (fault, status) in [(bad_send(), LocalProtection), (forbidden, RemoteAccess)] {
            let ((a, b), target) = (near.pair(&far, Rc), far.buffer(4 * size));
            let good = |at| [send([source.all()]), write([source.all()], target.remote(at))];
            a.receive(9, []);
            a.post_list(good(size).into_iter().chain([fault]).chain(good(3 * size)));
            b.receive(0, [target.sge(0, size)]);
            b.receive(1, [target.sge(2 * size, size)]);
            a.assert_sends([(0, Success), (1, Success), (2, status), (3, Flushed), (4, Flushed)]);
            a.assert_receives([(9, Flushed)]);
            b.assert_receives([(0, Success)]);
            target.assert_gained(0, &source.bytes().repeat(2));
        }
    }
}

fn a_send_longer_than_its_receive_fails_both_ends(bed: &Testbed) {
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let ((a, b), source, target) = (near.pair(&far, Rc), near.buffer(size), far.buffer(size));
        b.receive(0, [target.sge(0, size - 1)]);
        b.receive(1, [target.all()]);
        a.assert_ends(send([source.all()]), RemoteInvalidRequest);
        b.assert_receives([(0, LocalLength), (1, Flushed)]);
        assert_eq!((a.state(), b.state()), (State::Error, State::Error));
        assert_eq!(target.read(size - 1, 1), target.expected(size - 1, 1));
        b.assert_quiet();
    }
}

fn a_receive_with_a_bad_key_or_range_fails_both_ends(bed: &Testbed) {
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let (source, short) = (near.buffer(size), far.buffer(size - 1));
        let (foreign, fixed) = (far.with_other_pd().buffer(size), far.buffer_with(size, Access::REMOTE_READ));
        for sge in [short.sge(0, size), foreign.all(), fixed.all(), Sge { key: LocalKey(0), ..fixed.all() }] {
            let (a, b) = near.pair(&far, Rc);
            (0..2).for_each(|id| b.receive(id, [sge]));
            a.assert_ends(send([source.all()]), RemoteOperation);
            b.assert_receives([(0, LocalProtection), (1, Flushed)]);
            assert_eq!((a.state(), b.state()), (State::Error, State::Error));
            b.assert_quiet();
        }
        [foreign, fixed].iter().for_each(Buffer::assert_as_expected);
    }
}

/// The responder has no request of its own to blame, so it gets an event and its receives are flushed.
#[track_caller]
fn assert_refused_with((a, b): (Endpoint, Endpoint), request: Request, status: Status, kind: AsyncKind) {
    b.receive(1, []);
    a.assert_ends(request, status);
    assert_eq!(a.state(), State::Error);
    b.assert_failed(kind);
    b.assert_receives([(1, Flushed)]);
    [a, b].iter().for_each(Endpoint::assert_quiet);
}

fn a_bad_remote_key_or_range_is_an_access_violation(bed: &Testbed) {
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let (own, target, foreign) = (near.buffer(size), far.buffer(size), far.with_other_pd().buffer(size));
        let good = target.remote(0);
        // A wire carries a long READ as several, of which only the last is out of bounds.
        let (sink, spare) = (near.buffer(size), far.buffer(size));
        // No segment of iWARP's says how long its WRITE is, so those before the bad one land.
        let overrun = bed.or_on_iwarp(&target, &spare).remote(1);
        let one_byte_over = [write([own.all()], overrun), read([sink.all()], target.remote(1))];
        let wholly_wrong = [
            Remote { key: RemoteKey(good.key.0 ^ 1), ..good },
            Remote { key: RemoteKey(good.key.0 ^ 1 << 31), ..good },
            Remote { key: RemoteKey(u32::MAX), ..good },
            Remote { address: good.address - 8, ..good },
            Remote { address: u64::MAX - 7, ..good },
            target.remote(size),
            foreign.remote(0),
        ];
        let requests = wholly_wrong.into_iter().flat_map(|remote| one_sided(own.all(), remote));
        for request in requests.map(|(request, _)| request).chain(one_byte_over) {
            assert_refused_with(near.pair(&far, Rc), request, RemoteAccess, QpAccessViolation);
        }
        [own, target, foreign].iter().for_each(Buffer::assert_as_expected);
    }
}

fn each_operation_needs_its_own_right_on_the_region(bed: &Testbed) {
    let (near, far) = bed.members();
    for (size, nth) in FEW_SIZES.into_iter().flat_map(|size| (0..4).map(move |nth| (size, nth))) {
        let own = near.buffer(size);
        let on = |target: &Buffer| one_sided(own.all(), target.remote(0))[nth].0.clone();
        let right = one_sided(own.all(), Remote::default())[nth].1;
        let (closed, open) =
            (far.buffer_with(size, EVERY_RIGHT - right), far.buffer_with(size, Access::LOCAL_WRITE | right));
        assert_refused_with(near.pair(&far, Rc), on(&closed), RemoteAccess, QpAccessViolation);
        [&own, &closed].into_iter().for_each(Buffer::assert_as_expected);
        let (a, _b) = near.pair(&far, Rc);
        a.run(on(&open));
    }
}

fn each_operation_needs_its_own_right_on_the_qp(bed: &Testbed) {
    let (near, far) = bed.members();
    let (own, target) = (near.buffer(1000), far.buffer(1000));
    let for_settling = bed.or_on_iwarp(Access::empty(), Access::REMOTE_READ);
    for (request, right) in one_sided(own.all(), target.remote(0)) {
        let (a, b) =
            connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.access = right | for_settling);
        a.run(request.clone());
        [&own, &target].into_iter().for_each(|buffer| buffer.write(0, &noise(1000)));
        let others = Attributes { access: Access::REMOTE - right, ..Attributes::default() };
        b.qp.modify(&Change::new(Mask::ACCESS_FLAGS, others)).unwrap();
        assert_refused_with(
            (a, b),
            request,
            bed.or_on_iwarp(RemoteInvalidRequest, RemoteAccess),
            QpInvalidRequest,
        );
        [&own, &target].into_iter().for_each(Buffer::assert_as_expected);
    }
}

fn a_responder_with_no_resources_for_reads_refuses_them(bed: &Testbed) {
    let (near, far) = bed.members();
    let (own, target) = (near.buffer(8), far.buffer(8));
    for (request, _) in one_sided(own.all(), target.remote(0)).into_iter().skip(1) {
        let pair = connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.responder_resources = 0);
        assert_refused_with(pair, request, RemoteInvalidRequest, QpInvalidRequest);
    }
    [own, target].iter().for_each(Buffer::assert_as_expected);
}

fn a_misaligned_atomic_is_an_invalid_request(bed: &Testbed) {
    let (near, far) = bed.members();
    let (result, target) = (near.buffer(8), far.buffer(24));
    for offset in [1, 4, 15] {
        let request = fetch_add(result.all(), target.remote(offset), 1);
        assert_refused_with(near.pair(&far, Rc), request, RemoteInvalidRequest, QpInvalidRequest);
    }
    [result, target].iter().for_each(Buffer::assert_as_expected);
}

fn packets_longer_than_the_responders_mtu_are_invalid(bed: &Testbed) {
    let (a, b) = (bed.member().endpoint(Rc), bed.member().endpoint(Rc));
    a.climb(State::Rts, a.path_to(&b));
    b.climb(State::Rts, Attributes { mtu: Mtu::B256, ..b.path_to(&a) });
    let (source, target) = (a.buffer(5000), b.buffer(5000));
    a.run(write([source.sge(0, 256)], target.remote(0)));
    assert_refused_with(
        (a, b),
        write([source.all()], target.remote(0)),
        RemoteInvalidRequest,
        QpInvalidRequest,
    );
    target.assert_gained(0, &source.read(0, 256));
}

/// Specification, 11.6.2: this is the one use of "local access error".
fn a_forbidden_write_with_immediate_data_fails_its_receive(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, closed) = (a.buffer(100), b.buffer_with(100, Access::LOCAL_WRITE));
    (0..2).for_each(|id| b.receive(id, []));
    a.assert_ends(write_immediate([source.all()], closed.remote(0)), RemoteAccess);
    // On iWARP the WRITE fails before its immediate data comes.
    b.assert_receives([(0, bed.or_on_iwarp(LocalAccess, Flushed)), (1, Flushed)]);
    assert_eq!((a.state(), b.state()), (State::Error, State::Error));
    closed.assert_as_expected();
}

fn a_responders_fault_flushes_its_own_sends_and_spares_other_qps(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (source, (c, d)) = (a.buffer(8), a.pair(&b, Rc));
    b.hold_sends();
    b.post_list([send([]), send([])]);
    a.assert_ends(write([source.all()], Remote::default()), RemoteAccess);
    b.assert_failed(QpAccessViolation);
    b.assert_sends(all(0..2, Flushed));
    c.assert_reaches(&d);
    d.assert_reaches(&c);
}
