//! UD: one packet to any QP that has the Q_Key, behind 40 bytes of room for a routing header.

use std::net::IpAddr;

use crate::harness::Status::{Flushed, LocalLength, Success};
use crate::harness::*;

on_every_link_but_iwarp![
    a_datagram_arrives_behind_the_room_for_its_header,
    the_header_and_the_payload_can_go_to_different_pieces,
    the_routing_header_describes_the_packet,
    a_completion_and_its_header_give_the_way_back,
    an_address_handle_needs_an_address_that_the_port_can_use,
    only_the_receivers_qkey_is_let_in,
    a_datagram_that_finds_no_receive_is_lost,
    a_datagram_to_nobody_succeeds_and_reaches_nobody,
    a_datagram_longer_than_the_mtu_fails_its_send_queue,
    a_receive_must_have_room_for_the_header_too,
    a_receiver_that_was_reset_is_reached_again,
    many_senders_reach_one_qp_each_in_order,
    one_sender_reaches_many_qps,
    a_completed_datagram_outlives_its_sender,
];

fn header_of(buffer: &Buffer) -> [u8; GRH_BYTES] {
    buffer.read(0, GRH_BYTES).try_into().unwrap()
}

fn a_datagram_arrives_behind_the_room_for_its_header(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    for (size, tag) in [0, 1, 32, 33, 1000, 1024].into_iter().flat_map(|size| [(size, false), (size, true)]) {
        let (source, target) = (a.buffer(size + 1), b.buffer(size + 100));
        let (to, tag) = (a.address_of(&b), tag.then_some(Tag::Immediate(IMMEDIATE)));
        b.receive(3, [target.all()]);
        let sges = [source.sge(0, size)];
        a.run(tag.map_or(send(sges), |tag| send_with(tag, sges)).to(to));
        let arrival = b.received();
        assert_eq!((arrival.id, arrival.opcode, arrival.tag), (3, Opcode::Receive, tag));
        assert_eq!((arrival.length as usize, arrival.source), (GRH_BYTES + size, a.number()));
        assert_eq!(arrival.has_grh, to.vector.global.is_some());
        target.expect(0, &header_of(&target));
        target.assert_gained(GRH_BYTES, &source.read(0, size));
    }
}

fn the_header_and_the_payload_can_go_to_different_pieces(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    let (source, header, payload) = (a.buffer(200), b.buffer(GRH_BYTES), b.buffer(300));
    b.receive(0, [header.sge(0, 15), header.sge(15, 25), payload.sge(200, 70), payload.sge(0, 130)]);
    a.run(send([source.sge(0, 1), source.sge(1, 199)]).with(SendFlags::INLINE).to(a.address_of(&b)));
    assert_eq!(b.received().length, 240);
    payload.expect(200, &source.read(0, 70));
    payload.assert_gained(0, &source.read(70, 130));
}

/// Specification, 8.3, and annex A17.4.5.2 for RoCEv2.
fn the_routing_header_describes_the_packet(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    let (source, target, is_roce) = (a.buffer(101), b.buffer(200), a.port().is_ethernet());
    for (index, is_tagged) in bed.gid_indices().flat_map(|index| [(index, false), (index, true)]) {
        let mut to = Destination { vector: a.global_vector_to(&b, index), ..a.address_of(&b) };
        let route = to.vector.global.as_mut().unwrap();
        (route.traffic_class, route.flow_label, route.hop_limit) = (0x68, 0x1_2345, 33);
        b.receive(0, [target.all()]);
        let sges = [source.all()];
        a.run(if is_tagged { send_with(Tag::Immediate(IMMEDIATE), sges) } else { send(sges) }.to(to));
        assert!(b.received().has_grh);

        let grh = header_of(&target);
        let [from, onto] = [&a, &b].map(|end| end.port().gids[usize::from(index)]);
        // UDP, BTH, DETH, immediate data, the padded payload and the ICRC.
        let length = if is_roce { 8 } else { 0 } + 12 + 8 + 4 * u16::from(is_tagged) + 104 + 4;
        if let (true, IpAddr::V4(from), IpAddr::V4(onto)) = (is_roce, from.to_ip(), onto.to_ip()) {
            let ip = &grh[20..];
            assert_eq!(ip[..4], [[0x45, 0x68], (20 + length).to_be_bytes()].concat());
            assert_eq!(ip[8..10], [33, 17]);
            assert_eq!(ip[12..], [from.octets(), onto.octets()].concat());
            let sum: u32 = ip.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
            assert_eq!(sum % 0xffff, 0, "the checksum");
        } else {
            assert_eq!(grh[..4], if bed.is_wire() { [0x66, 0x80, 0, 0] } else { [0x66, 0x81, 0x23, 0x45] });
            assert_eq!(grh[4..8], [length.to_be_bytes(), [if is_roce { 17 } else { 0x1b }, 33]].concat());
            assert_eq!(grh[8..], [from.0, onto.0].concat());
        }
    }
}

fn a_completion_and_its_header_give_the_way_back(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    for vector in bed.gid_indices().map(|index| a.global_vector_to(&b, index)).chain([a.vector_to(&b)]) {
        let (asked, answered) = (b.buffer(GRH_BYTES), a.buffer(GRH_BYTES));
        b.receive(0, [asked.all()]);
        a.run(
            send([])
                .to(Destination { vector: AddressVector { service_level: 5, ..vector }, ..a.address_of(&b) }),
        );
        let completion @ Completion { source, source_lid, service_level, has_grh, .. } = b.received();
        if !a.port().is_ethernet() {
            assert_eq!((source_lid, service_level), (a.port().lid, 5));
        }
        let back = way_back(&b.port(), &completion, has_grh.then_some(&header_of(&asked))).unwrap();
        let ends = |route: GlobalRoute| (route.source_index, route.destination);
        let index = vector.global.map(|route| route.source_index);
        assert_eq!(back.global.map(ends), index.map(|index| (index, a.port().gids[usize::from(index)])));

        a.receive(0, [answered.all()]);
        let vector = AddressHandle::new(&b.pd, back).unwrap().vector();
        b.run(send([]).to(Destination { vector, qpn: source, qkey: QKEY }));
        assert_eq!(a.received().source, b.number());
    }
}

fn an_address_handle_needs_an_address_that_the_port_can_use(bed: &Testbed) {
    let a = bed.member();
    let good = a.global_vector_to(&a, 1);
    let empty_entry = good.global.map(|route| GlobalRoute { source_index: 255, ..route });
    for bad in [0, 2].map(|port| AddressVector { port, ..good }) {
        assert_refused(AddressHandle::new(&a.pd, bad), Errno::INVAL);
    }
    assert_refused(AddressHandle::new(&a.pd, AddressVector { global: empty_entry, ..good }), Errno::INVAL);
    let without_gid = AddressHandle::new(&a.pd, AddressVector { global: None, ..good });
    assert_eq!(errno(without_gid), (a.port().is_ethernet()).then_some(Errno::INVAL));
    assert_refused(a.endpoint(Ud).ready().try_post(send([])), Errno::INVAL);
}

/// Specification, 10.2.5.
fn only_the_receivers_qkey_is_let_in(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    let (source, target) = (a.buffer(16), b.buffer(100));
    let send_under =
        |qkey, size| a.run(send([source.sge(0, size)]).to(Destination { qkey, ..a.address_of(&b) }));
    (0..3).for_each(|id| b.receive(id, [target.all()]));
    send_under(QKey(QKEY.0 + 1), 1);
    send_under(QKEY, 2);
    // The top bit stands for the sender's own key.
    send_under(QKey(1 << 31), 3);
    assert_eq!([b.received().length, b.received().length], [42, 43]);

    b.qp.modify(&Change::new(Mask::QKEY, Attributes { qkey: QKey(7), ..Attributes::default() })).unwrap();
    send_under(QKEY, 4);
    send_under(QKey(1 << 31), 5);
    send_under(QKey(7), 6);
    assert_eq!(b.received().length, 46);
    b.assert_quiet();
}

fn a_datagram_that_finds_no_receive_is_lost(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    for _ in 0..2 {
        a.run(send([]).to(a.address_of(&b)));
        pause();
        a.assert_reaches(&b);
    }
    b.assert_quiet();
}

fn a_datagram_to_nobody_succeeds_and_reaches_nobody(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    let (room, early, gone) = (b.buffer(100), b.endpoint(Ud), b.endpoint(Ud).ready().number());
    let (connected, _peer) = b.pair(&a, Rc);
    early.climb(State::Init, early.path_to(&a));
    [&b, &early, &connected].iter().for_each(|bystander| bystander.receive(0, [room.all()]));
    for qpn in [gone, early.number(), connected.number(), Qpn::truncate(b.number().get() ^ 0x80_0000)] {
        a.run(send([]).to(Destination { qpn, ..a.address_of(&b) }));
    }
    a.run(send([]).to(Destination { vector: a.vector_to_nobody(), ..a.address_of(&b) }));
    pause();
    [&a, &b, &early, &connected].into_iter().for_each(Endpoint::assert_quiet);
    room.assert_as_expected();
}

fn a_datagram_longer_than_the_mtu_fails_its_send_queue(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    let source = a.buffer(4097);
    a.assert_ends(send([source.all()]).to(a.address_of(&b)), LocalLength);
    assert_eq!(a.state(), State::Sqe);
}

fn a_receive_must_have_room_for_the_header_too(bed: &Testbed) {
    let (a, b) = bed.pair(Ud);
    let (source, target) = (a.buffer(100), b.buffer(GRH_BYTES + 99));
    (0..2).for_each(|id| b.receive(id, [target.all()]));
    a.run(send([source.all()]).to(a.address_of(&b)));
    b.assert_receives([(0, LocalLength), (1, Flushed)]);
    assert_eq!((a.state(), b.state()), (State::Rts, State::Error));
}

fn a_receiver_that_was_reset_is_reached_again(bed: &Testbed) {
    let (a, mut b) = bed.pair(Ud);
    for _ in 0..5 {
        a.assert_reaches(&b);
        b.move_to(State::Reset);
        b = b.ready();
    }
}

fn many_senders_reach_one_qp_each_in_order(bed: &Testbed) {
    const EACH: usize = 10;
    let members = [(); 4].map(|()| bed.member());
    let senders: Vec<_> = members.iter().cycle().take(24).map(|member| member.endpoint(Ud).ready()).collect();
    let sources: Vec<_> = senders.iter().map(|sender| sender.buffer(60 * EACH)).collect();
    let hub = bed.member().endpoint(Ud).ready();
    let target = hub.buffer(100 * 24 * EACH);
    (0..24 * EACH).for_each(|nth| hub.receive(100 * nth as u64, [target.sge(100 * nth, 100)]));
    let mut heard = [0; 24];
    for (sender, source) in senders.iter().zip(&sources) {
        sender.post_list((0..EACH).map(|nth| send([source.sge(60 * nth, 60)]).to(sender.address_of(&hub))));
    }
    for _ in 0..24 * EACH {
        let arrival = hub.received();
        let who = senders.iter().position(|sender| sender.number() == arrival.source).unwrap();
        assert_same(
            &target.read(arrival.id as usize + GRH_BYTES, 60),
            &sources[who].read(60 * heard[who], 60),
        );
        heard[who] += 1;
    }
}

fn one_sender_reaches_many_qps(bed: &Testbed) {
    const COUNT: usize = 1100;
    let (sender, members) = (bed.member().endpoint(Ud).ready(), [(); 2].map(|()| bed.member()));
    let (source, targets) = (sender.buffer(COUNT + 8), members.each_ref().map(|far| far.buffer(48 * COUNT)));
    let receivers: Vec<_> = members.iter().cycle().take(COUNT).map(|far| far.endpoint(Ud).ready()).collect();
    for shift in 0..2 {
        for (nth, receiver) in receivers.iter().enumerate() {
            receiver.receive(0, [targets[nth % 2].sge(48 * nth, 48)]);
            sender.run(send([source.sge(nth + shift, 8)]).to(sender.address_of(receiver)));
        }
        for (nth, receiver) in receivers.iter().enumerate() {
            assert_eq!(receiver.received().source, sender.number());
            assert_eq!(targets[nth % 2].word(48 * nth + GRH_BYTES), source.word(nth + shift));
        }
    }
}

fn a_completed_datagram_outlives_its_sender(bed: &Testbed) {
    let b = bed.member().endpoint(Ud).ready();
    let target = b.buffer(20 * 1040);
    for _ in 0..10 {
        (0..20).for_each(|nth| b.receive(nth as u64, [target.sge(1040 * nth, 1040)]));
        let sent = {
            let a = bed.member().endpoint(Ud).ready();
            let source = a.buffer(20 * 1000);
            a.post_list((0..20).map(|nth| send([source.sge(1000 * nth, 1000)]).to(a.address_of(&b))));
            a.assert_sends(all(0..20, Success));
            source.bytes()
        };
        b.assert_receives(all(0..20, Success));
        assert_same(&(0..20).flat_map(|nth| target.read(1040 * nth + 40, 1000)).collect::<Vec<_>>(), &sent);
    }
}
