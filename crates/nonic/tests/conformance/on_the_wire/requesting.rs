//! The device as requester.

use std::time::Instant;

use nonic_proto::transport::Position::{First, Last, Middle, Only};
use nonic_proto::transport::Target;

use super::*;

/// A QP with no time-out that matters, and no retry, sends nothing twice however slow the test.
fn without_retries(path: &mut Attributes) {
    (path.timeout, path.retry_count) = (AckTimeout::new(0).unwrap(), RetryCount::saturating(0));
}

#[test]
fn a_message_is_cut_at_the_path_mtu_and_carries_its_traffic_class_and_hop_limit() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |path| {
        without_retries(path);
        path.vector.global.iter_mut().for_each(|route| (route.traffic_class, route.hop_limit) = (0x68, 33));
    });
    let source = qp.buffer(2 * KIB + 1);
    qp.post(send_with(Tag::Immediate(IMMEDIATE), [source.all()]).with(SendFlags::SOLICITED));
    let heard = [(); 3].map(|()| puppet.hear());
    let last = Body::Send { position: Last, tag: Some(Tag::Immediate(IMMEDIATE)) };
    assert_eq!(heard.each_ref().map(|heard| heard.packet.body), [sending(First), sending(Middle), last]);
    assert_eq!(heard.each_ref().map(|heard| heard.packet.psn.get()), [0xff_fffe, 0xff_ffff, 0]);
    assert_eq!(
        heard.each_ref().map(|heard| (heard.packet.solicited, heard.packet.asks_ack)),
        [(false, false), (false, false), (true, true)]
    );
    assert!(heard.iter().all(|heard| heard.marks == Marks { traffic_class: 0x68, hop_limit: 33 }));
    assert_same(&heard.map(|heard| heard.payload).concat(), &source.bytes());
    qp.assert_quiet();
    puppet.send(packet(&qp, 2, verdict(Syndrome::Ack)), &[]);
    qp.assert_sends([(0, Status::Success)]);
}

#[test]
fn a_silent_peer_gets_the_retries_that_the_qp_asks_for_and_no_sooner() {
    for retries in [0, 3] {
        let timeout = AckTimeout::new(12).unwrap();
        let (mut puppet, qp) = Puppet::with_qp(Rc, |path| {
            (path.timeout, path.retry_count) = (timeout, RetryCount::saturating(retries))
        });
        let began = Instant::now();
        qp.assert_ends(send([]), Status::RetryExceeded);
        assert!(began.elapsed() >= timeout.duration().unwrap() * (u32::from(retries) + 1));
        assert_eq!(std::iter::from_fn(|| puppet.poll()).count(), usize::from(retries) + 1);
    }
}

#[test]
fn a_sequence_nak_completes_what_came_before_it_and_brings_the_rest_again() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    qp.post_list([send([]), send([]), send([])]);
    assert_eq!([(); 3].map(|()| puppet.hear().packet.psn.since(FIRST)), [0, 1, 2]);
    puppet.send(packet(&qp, 1, verdict(Syndrome::OutOfSequence)), &[]);
    assert_eq!([(); 2].map(|()| puppet.hear().packet.psn.since(FIRST)), [1, 2]);
    qp.assert_sends([(0, Status::Success)]);
    puppet.send(packet(&qp, 2, verdict(Syndrome::Ack)), &[]);
    qp.assert_sends(all(1..3, Status::Success));
}

#[test]
fn a_long_read_asks_for_no_more_than_a_socket_holds_and_keeps_to_the_read_limit() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |path| {
        without_retries(path);
        path.initiator_depth = 1;
    });
    let (target, source, from) =
        (qp.buffer(40 * KIB), noise(40 * KIB), Remote { address: 0x1000, key: RemoteKey(9) });
    qp.post(read([target.all()], from));
    let mut done = 0;
    while done < 40 {
        let Packet { body: Body::Read(Target { remote, length }), psn, .. } = puppet.hear().packet else {
            panic!()
        };
        assert_eq!((remote.address, psn), (from.address + u64::from(done) * 1024, FIRST.plus(done)));
        assert!(length <= 32 * 1024);
        puppet.assert_hears_nothing();
        for nth in 0..length / 1024 {
            let body = Body::ReadResponse {
                position: Position::new(nth == 0, nth + 1 == length / 1024),
                msn: Msn::default(),
            };
            puppet.send(packet(&qp, done, body), &source[done as usize * KIB..][..KIB]);
            done += 1;
        }
    }
    qp.assert_sends([(0, Status::Success)]);
    target.assert_gained(0, &source);
}

#[test]
fn a_nak_for_part_of_a_read_counts_though_earlier_responses_were_lost() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, without_retries);
    let target = qp.buffer(3 * KIB);
    qp.post(read([target.all()], Remote { address: 0x1000, key: RemoteKey(9) }));
    puppet.hear();
    puppet.send(packet(&qp, 2, verdict(Syndrome::Refused(nonic_proto::Nak::AccessViolation))), &[]);
    qp.assert_sends([(0, Status::RemoteAccess)]);
}

#[test]
fn a_response_of_the_wrong_kind_or_length_fails_its_request_and_touches_nothing() {
    let response = Body::ReadResponse { position: Only, msn: Msn::default() };
    for (body, length) in
        [(response, 4), (response, 12), (Body::AtomicResponse { original: 1, msn: Msn::default() }, 0)]
    {
        let (mut puppet, qp) = Puppet::with_qp(Rc, without_retries);
        let target = qp.buffer(8);
        qp.post(read([target.all()], Remote::default()));
        puppet.hear();
        puppet.send(packet(&qp, 0, body), &vec![1; length]);
        qp.assert_sends([(0, Status::BadResponse)]);
        target.assert_as_expected();
    }
}

#[test]
fn an_ack_never_completes_a_read_whose_response_was_lost() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |_| {});
    let target = qp.buffer(8);
    qp.post_list([read([target.all()], Remote::default()), send([])]);
    let first = [(); 2].map(|()| puppet.hear().packet);
    puppet.send(packet(&qp, 1, verdict(Syndrome::Ack)), &[]);
    assert_eq!([(); 2].map(|()| puppet.hear().packet), first);
    qp.assert_quiet();
}

#[test]
fn a_path_that_cannot_work_is_refused_at_once() {
    let qp = member().endpoint(Rc);
    let (puppet, path) = (Puppet::facing(&qp), qp.path_to(&qp));
    qp.climb(State::Init, path);
    let to_rtr = |vector, mtu| {
        qp.qp.modify(&Change::new(
            required(Rc, State::Rtr),
            Attributes { state: State::Rtr, vector, mtu, ..path },
        ))
    };
    let link_local = GlobalRoute { destination: Gid::link_local(Guid(1)), ..GlobalRoute::default() };
    let from_first_gid = AddressVector { global: Some(link_local), ..puppet.vector() };
    assert_refused(to_rtr(from_first_gid, Mtu::B1024), Errno::NETUNREACH);
    assert_refused(AddressHandle::new(&qp.pd, from_first_gid), Errno::NETUNREACH);
    let fits = qp.port().mtu == Mtu::B4096;
    assert_eq!(errno(to_rtr(puppet.vector(), Mtu::B4096)), (!fits).then_some(Errno::INVAL));
}

#[test]
fn a_hop_limit_of_one_does_not_stop_at_the_first_router() {
    let (mut puppet, qp) =
        Puppet::with_qp(Uc, |path| path.vector.global.iter_mut().for_each(|route| route.hop_limit = 1));
    qp.run(send([]));
    assert!(puppet.hear().marks.hop_limit > 1);
}
