//! Requests, calls and connections that fail on request, and fatal events.

use crate::harness::cm::*;
use crate::harness::*;

on_each_medium!(
    the_nth_matching_request_fails_with_the_chosen_status,
    the_nth_receive_fails_with_the_chosen_status,
    a_forced_rnr_uses_the_senders_retries,
    a_qp_fails_at_the_nth_request_or_at_once,
    a_cq_fails_and_takes_its_qp_with_it,
    a_device_fails_for_its_own_process_only,
    each_call_can_be_made_to_fail_once,
    a_connection_is_rejected_or_times_out,
);

fn the_nth_matching_request_fails_with_the_chosen_status(testbed: &Testbed) {
    for (name, status) in [("rem_access_err", Status::RemoteAccess), ("IBV_WC_GENERAL_ERR", Status::General)]
    {
        let (a, b) = testbed.pair(Rc);
        let (local, remote) = (a.buffer(8), b.buffer(32));
        a.run(write([local.all()], remote.remote(0)));
        a.set_faults(&format!("fail=write:{name}@2"));
        let writing = |offset| write([local.all()], remote.remote(offset));
        a.post_list([writing(8), read([], remote.remote(0)), writing(16).signaled(false), writing(24)]);
        a.assert_sends([(0, Status::Success), (1, Status::Success), (2, status), (3, Status::Flushed)]);
        remote.assert_gained(0, &local.bytes().repeat(2));
        assert_eq!((a.state(), b.state()), (State::Error, State::Rts));
    }
}

fn the_nth_receive_fails_with_the_chosen_status(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    let (source, target) = (a.buffer(5 * KIB), b.buffer(5 * KIB));
    b.set_faults("fail=recv:loc_len_err@3");
    (0..4).for_each(|id| b.receive(id, [target.all()]));
    a.post_list([
        send([source.all()]),
        write_immediate([source.all()], target.remote(0)),
        send([source.all()]),
    ]);
    b.assert_receives([
        (0, Status::Success),
        (1, Status::Success),
        (2, Status::LocalLength),
        (3, Status::Flushed),
    ]);
    a.assert_sends([(0, Status::Success), (1, Status::Success), (2, Status::RemoteOperation)]);

    let (a, b) = (a.endpoint(Ud).ready(), b.endpoint(Ud).ready());
    b.set_faults("fail=recv");
    b.receive(0, [target.all()]);
    a.run(send([]).to(a.address_of(&b)));
    b.assert_receives([(0, Status::LocalProtection)]);
}

fn a_forced_rnr_uses_the_senders_retries(testbed: &Testbed) {
    for (faults, status) in [("rnr=1..2", Status::Success), ("rnr", Status::RnrRetryExceeded)] {
        let (a, b) = testbed.members();
        let (a, b) =
            connect_with(a.endpoint(Rc), b.endpoint(Rc), |path| path.rnr_retry = RnrRetry::saturating(2));
        b.set_faults(faults);
        b.receive(1, []);
        a.assert_ends(send([]), status);
        assert_eq!(b.state(), State::Rts);
    }
}

fn a_qp_fails_at_the_nth_request_or_at_once(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    a.set_faults("fatal=qp@3");
    (0..2).for_each(|_| a.assert_reaches(&b));
    a.receive(5, []);
    a.assert_ends(send([]), Status::Flushed);
    a.assert_receives([(5, Status::Flushed)]);
    a.assert_failed(AsyncKind::QpFatal);

    b.assert_quiet();
    b.set_faults("fatal=qp");
    b.assert_failed(AsyncKind::QpFatal);
    let (a, b) = a.pair(&b, Rc);
    b.assert_reaches(&a);
}

fn a_cq_fails_and_takes_its_qp_with_it(testbed: &Testbed) {
    let (member, peer) = testbed.members();
    let watched = member.watched_cq(16);
    let own = member.endpoint_with(Rc, |options| {
        (options.send_cq, options.receive_cq) = (watched.cq.clone(), watched.cq.clone())
    });
    let (a, _b) = connect(own, peer.endpoint(Rc));
    a.set_faults("fatal=cq@2");
    a.run(write([], Remote::default()));
    a.post(write([], Remote::default()));
    a.assert_event(AsyncKind::CqOverrun, watched.cookie);
    a.assert_failed(AsyncKind::QpFatal);
    a.assert_quiet();
}

fn a_device_fails_for_its_own_process_only(testbed: &Testbed) {
    for faults in ["fatal=device@1", "fatal=device"] {
        let (a, _b) = testbed.pair(Rc);
        let (idle, neighbour) = (a.endpoint(Ud).ready(), a.neighbour());
        idle.receive(1, []);
        a.set_faults(faults);
        a.assert_ends(send([]), Status::Flushed);
        assert_eq!(a.event().kind, AsyncKind::DeviceFatal);
        idle.assert_receives([(1, Status::Flushed)]);
        assert_refused(Pd::new(&a.context), Errno::IO);
        let (c, d) = neighbour.pair(&neighbour, Rc);
        c.assert_reaches(&d);
    }
}

fn each_call_can_be_made_to_fail_once(testbed: &Testbed) {
    let (a, b) = testbed.pair(Rc);
    let check = |name: &str, call: &dyn Fn() -> Option<Errno>| {
        a.set_faults(&format!("fail={name}:EPERM@1"));
        assert_eq!([call(), call()], [Some(Errno::PERM), None], "{name}");
    };
    let (buffer, datagrams, srq) =
        (a.buffer(8), a.endpoint(Ud).ready(), Srq::new(&a.pd, 4, 1, cookie()).unwrap());
    let (options, group) = (a.qp_options(Rc), Gid::from(new_group(a.ip())));
    check("ibv_open_device", &|| errno(Context::new(&a.device)));
    check("ibv_alloc_pd", &|| errno(Pd::new(&a.context)));
    check("ibv_reg_mr", &|| errno(register(&a, buffer.extent(), Access::empty())));
    check("ibv_alloc_mw", &|| errno(Window::new(&a.pd, WindowKind::Type1)));
    check("ibv_create_comp_channel", &|| errno(CompletionChannel::new(&a.context)));
    check("ibv_create_cq", &|| errno(Cq::new(&a.context, CqOptions { capacity: 1, ..CqOptions::default() })));
    check("ibv_resize_cq", &|| errno(a.send_cq().resize(512)));
    check("ibv_req_notify_cq", &|| errno(a.send_cq().arm(Arm::Any)));
    check("ibv_create_qp", &|| errno(Qp::new(&a.pd, options.clone())));
    check("ibv_modify_qp", &|| errno(a.qp.modify(&Change::to(State::Rts))));
    check("ibv_create_srq", &|| errno(Srq::new(&a.pd, 4, 1, cookie())));
    check("ibv_create_ah", &|| errno(AddressHandle::new(&a.pd, a.vector_to(&b))));
    check("ibv_attach_mcast", &|| {
        errno(datagrams.qp.attach(if a.port().is_ethernet() { group } else { Gid([0xff; 16]) }, Lid(0xc001)))
    });
    check("ibv_post_send", &|| errno(a.try_post(write([], Remote::default()))));
    check("ibv_post_recv", &|| errno(a.qp.post_receive(1, &[])));
    check("ibv_post_srq_recv", &|| errno(srq.post(1, &[])));

    let (channel, own) = (Channel::new().unwrap(), a.cm_id(Rc));
    check("rdma_create_id", &|| errno(Id::new(&a.device, PortSpace::Tcp, Rc, &channel, cookie())));
    check("rdma_bind_addr", &|| errno(own.bind((a.ip(), 0).into())));
    check("rdma_listen", &|| errno(own.listen()));
    let active = a.cm_id(Rc);
    check("rdma_resolve_addr", &|| errno(active.resolve_address(None, own.address())));
    expect_event!(active, AddressResolved);
    check("rdma_resolve_route", &|| errno(active.resolve_route()));
    expect_event!(active, RouteResolved);
    let active = active.with_qp(a.endpoint(Rc));
    check("rdma_connect", &|| errno(active.id.connect(&Parameters::default())));
    let passive = own.request().0.with_qp(a.endpoint(Rc));
    check("rdma_accept", &|| errno(passive.id.accept(&Parameters::default())));
    establish(&active.id, &passive.id);
    check("rdma_disconnect", &|| errno(active.id.disconnect()));
}

fn a_connection_is_rejected_or_times_out(testbed: &Testbed) {
    let (a, listener) = (testbed.member(), testbed.member().listener(Rc));
    a.set_faults("connect=reject@1, connect=reject:8@2, connect=timeout@3");
    expect_event!(a.call(&listener).id, Rejected(RejectReason::Consumer));
    expect_event!(a.call(&listener).id, Rejected(RejectReason::InvalidServiceId));
    expect_event!(a.call(&listener).id, Unreachable(_));
    assert!(!listener.has_event());
    let (active, passive) = a.connection(&listener);
    active.qp.assert_reaches(&passive.qp);
}
