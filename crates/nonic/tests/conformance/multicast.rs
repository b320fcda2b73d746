//! Multicast groups, as ibv_attach_mcast(3) has them. On a wire they are IP multicast groups.

use std::convert::identity;

use crate::harness::*;

on_every_link_but_iwarp![
    each_attached_qp_gets_one_copy,
    a_sender_hears_itself_unless_it_blocks_that,
    the_header_names_the_group_and_leads_back_to_the_sender,
    attaching_twice_is_undone_by_one_detach,
    a_list_of_datagrams_reaches_every_member_in_order,
    a_datagram_needs_the_multicast_qp_number_and_each_members_qkey,
    partitions_hold_within_a_group,
    a_port_that_is_down_neither_sends_nor_hears,
    only_a_ud_qp_attaches_and_only_to_a_group,
    an_attached_qp_is_in_use,
];

on_one_host![
    a_group_does_not_cross_subnets,
    a_fabric_has_room_for_as_many_groups_as_it_says,
    a_group_has_room_for_as_many_qps_as_it_says,
];

on_infiniband![a_groups_lid_must_be_multicast_and_match];

fn each_attached_qp_gets_one_copy(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (group, sender) = (near.new_group(), near.endpoint(Ud).ready());
    let to = sender.address_of_group(group);
    sender.assert_heard_by(to, &[], &[]);
    let members =
        [&near, &near.neighbour(), &far, &far, &far.neighbour()].map(|member| member.attached_to(group));
    let (outsider, of_other_group) = (far.endpoint(Ud).ready(), far.attached_to(far.new_group()));
    sender.assert_heard_by(to, &members.each_ref(), &[&sender, &outsider, &of_other_group]);
}

fn a_sender_hears_itself_unless_it_blocks_that(bed: &Testbed) {
    let member = bed.member();
    let group = member.new_group();
    let (plain, blocking) = (
        member.attached_to(group),
        member.endpoint_with(Ud, |options| options.blocks_own_multicast = true).ready(),
    );
    blocking.qp.attach(group, GROUP_LID).unwrap();
    plain.assert_heard_by(member.address_of_group(group), &[&plain, &blocking], &[]);
    blocking.assert_heard_by(member.address_of_group(group), &[&plain], &[&blocking]);
}

fn the_header_names_the_group_and_leads_back_to_the_sender(bed: &Testbed) {
    let [near, far] = bed.apart();
    let group = near.new_group();
    let (sender, hearer, target) = (near.endpoint(Ud).ready(), far.attached_to(group), far.buffer(GRH_BYTES));
    hearer.receive(0, [target.all()]);
    sender.run(send_with(Tag::Immediate(IMMEDIATE), []).to(sender.address_of_group(group)));
    let (completion, header) = (hearer.received(), target.bytes());
    assert_eq!((completion.has_grh, completion.tag), (true, Some(Tag::Immediate(IMMEDIATE))));
    // Both forms of the header end in the destination.
    assert_eq!(header[GRH_BYTES - 4..], group.0[12..]);
    let vector = way_back(&far.port(), &completion, Some(&header.try_into().unwrap())).unwrap();
    hearer.assert_heard_by(Destination { vector, qpn: completion.source, qkey: QKEY }, &[&sender], &[]);
}

fn attaching_twice_is_undone_by_one_detach(bed: &Testbed) {
    let [near, far] = bed.apart();
    let group = near.new_group();
    let (sender, to) = (near.endpoint(Ud).ready(), near.address_of_group(group));
    let [leaver, stayer] = [(); 2].map(|()| far.attached_to(group));
    leaver.qp.attach(group, GROUP_LID).unwrap();
    sender.assert_heard_by(to, &[&leaver, &stayer], &[]);
    leaver.qp.detach(group, GROUP_LID).unwrap();
    assert_refused(leaver.qp.detach(group, GROUP_LID), Errno::INVAL);
    sender.assert_heard_by(to, &[&stayer], &[&leaver]);
    drop(stayer);
    sender.assert_heard_by(to, &[], &[&leaver]);
    leaver.qp.attach(group, GROUP_LID).unwrap();
    sender.assert_heard_by(to, &[&leaver], &[]);
}

fn a_list_of_datagrams_reaches_every_member_in_order(bed: &Testbed) {
    const COUNT: usize = 100;
    let [near, far] = bed.apart();
    let (group, sender, source) = (near.new_group(), near.endpoint(Ud).ready(), near.buffer(COUNT));
    let members =
        [&near, &far, &far].map(|member| (member.attached_to(group), member.buffer(GRH_BYTES + COUNT)));
    for (qp, target) in &members {
        (0..=COUNT).for_each(|_| qp.receive(0, [target.all()]));
    }
    sender.post_list((0..COUNT).map(|length| send([source.sge(0, length)]).to(near.address_of_group(group))));
    sender.assert_sends(all(0..COUNT as u64, Status::Success));
    for (qp, _) in &members {
        (0..COUNT).for_each(|length| assert_eq!(qp.received().length as usize, GRH_BYTES + length));
        qp.assert_quiet();
    }
}

fn a_datagram_needs_the_multicast_qp_number_and_each_members_qkey(bed: &Testbed) {
    let [near, far] = bed.apart();
    let group = near.new_group();
    let (sender, hearer, to) =
        (near.endpoint(Ud).ready(), far.attached_to(group), near.address_of_group(group));
    sender.assert_heard_by(Destination { qpn: hearer.number(), ..to }, &[], &[&hearer]);
    sender.assert_heard_by(Destination { qkey: QKey(5), ..to }, &[], &[&hearer]);
    sender.assert_heard_by(to, &[&hearer], &[]);
}

fn partitions_hold_within_a_group(bed: &Testbed) {
    let [near, far] = bed.apart();
    [&near, &far].into_iter().for_each(|member| member.set_pkeys(&[0xffff, 0x8005, 0x0005]));
    let group = near.new_group();
    let [(_, stranger), (full_sender, full), (limited_sender, limited)] = [0, 1, 2].map(|index| {
        let [sender, hearer] = pair_by_pkeys([(&near, index), (&far, index)], Ud, identity);
        hearer.qp.attach(group, GROUP_LID).unwrap();
        (sender, hearer)
    });
    full_sender.assert_heard_by(near.address_of_group(group), &[&full, &limited], &[&stranger]);
    limited_sender.assert_heard_by(near.address_of_group(group), &[&full], &[&limited, &stranger]);
}

fn a_port_that_is_down_neither_sends_nor_hears(bed: &Testbed) {
    let [near, far] = bed.apart();
    let group = near.new_group();
    let ([a, b], to) = ([&near, &far].map(|member| member.attached_to(group)), near.address_of_group(group));
    far.edit(Edit::Disable);
    a.assert_heard_by(to, &[&a], &[&b]);
    b.assert_heard_by(to, &[], &[&a, &b]);
    far.edit(Edit::Enable);
    b.assert_heard_by(to, &[&a, &b], &[]);
}

fn only_a_ud_qp_attaches_and_only_to_a_group(bed: &Testbed) {
    let member = bed.member();
    [Rc, Uc].into_iter().for_each(|transport| {
        assert_refused(member.endpoint(transport).qp.attach(member.new_group(), GROUP_LID), Errno::INVAL)
    });
    for gid in [member.port().gids[0], member.port().gids[1], Gid::default()] {
        assert_refused(member.endpoint(Ud).qp.attach(gid, GROUP_LID), Errno::INVAL);
    }
}

fn an_attached_qp_is_in_use(bed: &Testbed) {
    let member = bed.member();
    let (group, endpoint) = (member.new_group(), member.endpoint(Ud));
    endpoint.qp.attach(group, GROUP_LID).unwrap();
    assert_refused(endpoint.qp.check_unused(), Errno::BUSY);
    member.remove_device();
    endpoint.qp.detach(group, GROUP_LID).unwrap();
    endpoint.qp.check_unused().unwrap();
}

fn a_groups_lid_must_be_multicast_and_match(bed: &Testbed) {
    let member = bed.member();
    let (group, endpoint) = (member.new_group(), member.endpoint(Ud));
    [0, 1, 0xbfff, 0xffff]
        .into_iter()
        .for_each(|lid| assert_refused(endpoint.qp.attach(group, Lid(lid)), Errno::INVAL));
    endpoint.qp.attach(group, GROUP_LID).unwrap();
    assert_refused(endpoint.qp.attach(group, Lid(0xc002)), Errno::INVAL);
    assert_refused(endpoint.qp.detach(group, Lid(0xc002)), Errno::INVAL);
}

fn a_group_does_not_cross_subnets(bed: &Testbed) {
    let members: [_; 3] = bed.on_subnets(&[1, 1, 2]).apart();
    let group = members[0].new_group();
    let [a, b, c] = members.map(|member| member.attached_to(group));
    a.assert_heard_by(a.address_of_group(group), &[&a, &b], &[&c]);
    c.assert_heard_by(c.address_of_group(group), &[&c], &[&a, &b]);
}

fn a_fabric_has_room_for_as_many_groups_as_it_says(bed: &Testbed) {
    let member = bed.member();
    let group = |nth: u32| Gid((0xff12 << 112 | u128::from(nth)).to_be_bytes());
    let qps: Vec<_> = (0..32).map(|_| member.endpoint(Ud)).collect();
    (0..limits::MULTICAST_GROUPS)
        .for_each(|nth| qps[nth as usize % 32].qp.attach(group(nth), GROUP_LID).unwrap());
    assert_refused(qps[0].qp.attach(group(u32::MAX), GROUP_LID), Errno::NOMEM);
    qps[0].qp.attach(group(1), GROUP_LID).unwrap();
    qps[0].qp.detach(group(0), GROUP_LID).unwrap();
    qps[0].qp.attach(group(u32::MAX), GROUP_LID).unwrap();
}

fn a_group_has_room_for_as_many_qps_as_it_says(bed: &Testbed) {
    let member = bed.member();
    let (group, cq) = (member.new_group(), member.cq(2 * limits::QPS_IN_GROUP));
    let (options, target) = (member.qp_options(Ud), member.buffer(GRH_BYTES));
    let new_qp = || {
        let capacities = Capacities { sends: 1, receives: 1, send_sges: 1, receive_sges: 1, inline_bytes: 0 };
        let options = QpOptions { receive_cq: cq.clone(), capacities, cookie: cookie(), ..options.clone() };
        Endpoint { qp: Qp::new(&member.pd, options).unwrap(), member: member.clone(), id: None }.ready()
    };
    let (mut qps, extra) = ((0..limits::QPS_IN_GROUP).map(|_| new_qp()).collect::<Vec<_>>(), new_qp());
    for (endpoint, id) in qps.iter().zip(0..) {
        endpoint.qp.attach(group, GROUP_LID).unwrap();
        endpoint.receive(id, [target.all()]);
    }
    assert_refused(extra.qp.attach(group, GROUP_LID), Errno::NOMEM);
    extra.run(send([]).to(member.address_of_group(group)));
    let mut heard = outcomes(&cq, qps.len());
    heard.sort_by_key(|(id, _)| *id);
    assert_eq!(heard, all(0..qps.len() as u64, Status::Success));
    qps.pop();
    extra.qp.attach(group, GROUP_LID).unwrap();
}
