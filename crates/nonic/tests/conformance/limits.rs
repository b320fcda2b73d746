//! Each stated limit can be reached. These do not depend on the link, so they run on one.

use std::io::Write;

use rustix::process::{Resource, getrlimit};

use crate::harness::Status::{Flushed, Success};
use crate::harness::*;
use crate::ordering::Stream;
use crate::transfers::assert_round_trip;

const _: () = {
    assert!(limits::QPS >= 65_536 && limits::CQS >= 65_536 && limits::PDS >= 65_536);
    assert!(limits::SRQS >= 32_768 && limits::REGIONS >= 1_000_000 && limits::CQ_ENTRIES >= 4_000_000);
    assert!(limits::QUEUE_DEPTH >= 32_767 && limits::SGES >= 32 && limits::INLINE_BYTES >= 256);
    assert!(limits::OUTSTANDING_READS >= 16 && limits::REGION_BYTES >= 1 << 40);
    assert!(limits::MESSAGE_BYTES >= 1 << 31);
};

fn testbed() -> Testbed {
    Testbed::new(|_| {})
}

/// There is room for exactly `count` more, and freeing one makes room for one. Gives them all.
#[track_caller]
fn assert_room_for<T>(count: u32, make: impl Fn() -> Result<T>) -> Vec<T> {
    let mut made: Vec<_> = (0..count).map(|_| make().unwrap()).collect();
    for freed in [0, made.len() / 2] {
        assert_refused(make(), Errno::NOMEM);
        made.swap_remove(freed);
        made.push(make().unwrap());
    }
    made
}

#[test]
fn pds_run_out_at_their_limit() {
    let member = testbed().member();
    let last = assert_room_for(limits::PDS - 1, || Pd::new(&member.context)).swap_remove(60_000);
    let (a, b) = Member { pd: last, ..member.clone() }.pair(&member, Rc);
    assert_round_trip(&b, &a, 100);
}

#[test]
fn cqs_run_out_at_their_limit() {
    let (near, far) = testbed().members();
    let options = CqOptions { capacity: 1, ..CqOptions::default() };
    let mut cqs = assert_room_for(limits::CQS, || Cq::new(&far.context, options.clone()));
    cqs.drain(65_000..65_002);
    let (a, b) = near.pair(&far, Rc);
    assert_round_trip(&a, &b, 100);
    assert_round_trip(&b, &a, 100);
}

#[test]
fn srqs_run_out_at_their_limit() {
    let member = testbed().member();
    assert_room_for(limits::SRQS, || Srq::new(&member.pd, 1, 1, cookie()));
}

#[test]
fn qps_run_out_at_their_limit() {
    let (near, far) = testbed().members();
    let options = far.qp_options(Rc);
    let qps = assert_room_for(limits::QPS, || Qp::new(&far.pd, options.clone()));
    let numbers: std::collections::HashSet<_> = qps.iter().map(Qp::number).collect();
    assert_eq!(numbers.len(), qps.len());
    for qp in qps.into_iter().rev().step_by(8191) {
        let (a, b) = connect(near.endpoint(Rc), Endpoint { qp, member: far.clone(), id: None });
        assert_round_trip(&a, &b, 100);
    }
}

#[test]
fn regions_run_out_at_their_limit() {
    let (a, b) = testbed().pair(Rc);
    let (source, target) = (a.buffer(8), b.buffer(8));
    let regions = assert_room_for(limits::REGIONS - 1, || register(&b, target.extent(), EVERY_RIGHT));
    a.run(write([source.all()], Remote { key: regions.last().unwrap().remote_key(), ..target.remote(0) }));
    target.assert_gained(0, &source.bytes());
}

#[test]
fn windows_run_out_at_their_limit() {
    let member = testbed().member();
    assert_room_for(limits::WINDOWS, || Window::new(&member.pd, WindowKind::Type2));
}

const LARGEST: Capacities = Capacities {
    sends: limits::QUEUE_DEPTH,
    receives: limits::QUEUE_DEPTH,
    send_sges: limits::SGES,
    receive_sges: limits::SGES,
    inline_bytes: limits::INLINE_BYTES,
};

#[test]
fn no_qp_is_larger_than_the_limits() {
    let member = testbed().member();
    for capacities in [
        Capacities { sends: LARGEST.sends + 1, ..LARGEST },
        Capacities { receives: LARGEST.receives + 1, ..LARGEST },
        Capacities { send_sges: LARGEST.send_sges + 1, ..LARGEST },
        Capacities { receive_sges: LARGEST.receive_sges + 1, ..LARGEST },
        Capacities { inline_bytes: LARGEST.inline_bytes + 1, ..LARGEST },
    ] {
        assert_refused(Qp::new(&member.pd, QpOptions { capacities, ..member.qp_options(Rc) }), Errno::INVAL);
    }
}

#[test]
fn the_largest_qp_can_be_filled() {
    let (bed, depth, size) = (testbed(), limits::QUEUE_DEPTH as usize, limits::INLINE_BYTES as usize);
    let [a, b] = [(); 2].map(|()| bed.member().endpoint_with(Rc, |options| options.capacities = LARGEST));
    let (a, b) = connect(a, b);
    let (source, target) = (a.buffer(depth * size), b.buffer(depth * size));
    a.post_list((0..depth).map(|nth| send([source.sge(nth * size, size)]).with(SendFlags::INLINE)));
    assert_refused(a.try_post(send([])), Errno::NOMEM);
    (0..depth).for_each(|nth| b.receive(nth as u64, [target.sge(nth * size, size)]));
    a.assert_sends(all(0..depth as u64, Success));
    b.assert_receives(all(0..depth as u64, Success));
    target.assert_gained(0, &source.bytes());
}

#[test]
fn the_largest_cq_can_be_filled() {
    let member = testbed().member();
    let end = member.endpoint_with(Ud, |options| options.receive_cq = member.cq(limits::CQ_ENTRIES)).ready();
    end.move_to(State::Error);
    let mut ids = 0..limits::CQ_ENTRIES.into();
    ids.clone().for_each(|id| end.receive(id, []));
    member.assert_no_event();
    let take = |done: &Completion| assert_eq!((Some(done.id), done.status), (ids.next(), Flushed));
    assert_eq!(end.receive_cq().poll(usize::MAX, take), Ok(limits::CQ_ENTRIES as usize));
}

#[test]
fn a_region_can_cover_a_tebibyte() {
    let ((a, b), length) = (testbed().pair(Rc), 1 << 40);
    let (source, pages) = (a.buffer(100), Pages::new(length));
    let region = pages.register(&b, 0..length, EVERY_RIGHT).unwrap();
    let at = |offset| Remote { address: (pages.address + offset) as u64, key: region.remote_key() };
    a.run(write([source.all()], at(length - 100)));
    assert_same(&pages.read(length - 100..length), &source.bytes());
    a.assert_ends(write([source.all()], at(length - 99)), Status::RemoteAccess);
}

#[test]
fn a_message_can_have_two_gibibytes_and_no_more() {
    for bed in [testbed(), Testbed::new(|settings| (settings.link, settings.net) = (Link::Roce, new_host()))]
    {
        let ((a, b), piece) = (bed.pair(Rc), limits::MESSAGE_BYTES as usize / 32);
        let (source, target) = (a.buffer(piece + 32), b.buffer(piece));
        // The pieces overlap, so that the test needs little memory. The last is what stays.
        let mut sges: Vec<_> = (0..32).map(|shift| source.sge(shift, piece)).collect();
        b.receive(0, [target.all(); 32]);
        a.run(send(&*sges));
        assert_eq!(b.received().length, limits::MESSAGE_BYTES);
        target.assert_gained(0, &source.read(31, piece));
        sges[0].length += 1;
        a.assert_ends(send(sges), Status::LocalLength);
    }
}

/// On one host the later ones get narrower lanes, which every kind of message must still fit.
#[test]
fn thousands_of_qps_send_from_one_process() {
    const COUNT: usize = 2500;
    for bed in [testbed(), Testbed::new(|settings| settings.two_copy.0 = true)] {
        let (near, far) = bed.members();
        let pairs: Vec<_> = (0..COUNT).map(|_| near.pair(&far, Rc)).collect();
        let (source, target) = (near.buffer(100 * COUNT), far.buffer(100 * COUNT));
        for (nth, (a, b)) in pairs.iter().enumerate() {
            b.receive(0, [target.sge(100 * nth, 100)]);
            a.post(send([source.sge(100 * nth, 100)]));
        }
        pairs.iter().for_each(|(a, b)| _ = (a.assert_sends([(0, Success)]), b.received()));
        target.assert_gained(0, &source.bytes());

        let (a, b) = near.pair(&far, Rc);
        SIZES.into_iter().filter(|size| *size <= MIB).for_each(|size| assert_round_trip(&a, &b, size));
        Stream::new(&a, &b, 500, 250, 16).run();

        let ((a, b), mtu) = (near.pair(&far, Ud), limits::MTU.bytes() as usize);
        for vector in [a.vector_to(&b), a.global_vector_to(&b, 1)].repeat(10) {
            source.write(0, &noise(mtu));
            b.receive(0, [target.all()]);
            a.run(send([source.sge(0, mtu)]).to(Destination { vector, ..a.address_of(&b) }));
            assert_eq!(b.received().length as usize, GRH_BYTES + mtu);
            assert_same(&target.read(GRH_BYTES, mtu), &source.read(0, mtu));
        }
    }
}

#[test]
fn a_fabric_holds_1024_members() {
    // Here one process has the descriptors of every member and of their agent, and of other cases.
    Agent::raise_descriptor_limit();
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let count = (descriptors.saturating_sub(512) / 8).clamp(2, 1024);
    if count < 1024 {
        // Written past the test runner's capture, so that it is seen.
        writeln!(std::io::stderr(), "`ulimit -Hn` leaves room for only {count} of 1024 members").unwrap();
    }
    let bed = testbed();
    let members: Vec<_> = (0..count).map(|_| bed.member()).collect();
    let hub = members[0].endpoint(Ud).ready();
    for member in &members[1..] {
        let (a, b) = member.pair(&hub, Rc);
        a.assert_reaches(&b);
        hub.assert_reaches(&member.endpoint(Ud).ready());
    }
}

#[test]
fn datagram_qps_can_talk_to_more_peers_than_there_are_lanes() {
    let member = Testbed::new(|_| {}).member();
    let (qps, buffer): (Vec<_>, _) =
        ((0..370).map(|_| member.endpoint(Ud).ready()).collect(), member.buffer(GRH_BYTES));
    for senders in qps.chunks(DEPTH as usize) {
        for receiver in &qps {
            for sender in senders {
                receiver.receive(0, [buffer.all()]);
                sender.post(send([]).to(sender.address_of(receiver)));
            }
            senders.iter().for_each(|sender| sender.assert_sends([(0, Status::Success)]));
            receiver.assert_receives(vec![(0, Status::Success); senders.len()]);
        }
    }
}
