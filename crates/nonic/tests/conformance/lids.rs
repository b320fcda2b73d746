//! LIDs, their path bits, and the subnet managers that hand them out.

use nonic::settings::Number;

use crate::harness::AsyncKind::*;
use crate::harness::*;

on_infiniband![
    a_port_answers_to_each_lid_that_its_lmc_gives_and_no_other,
    a_datagram_tells_both_ends_path_bits_and_the_way_back,
    a_connection_may_use_any_of_its_peers_lids,
    a_new_lid_is_announced_and_the_old_one_leads_nowhere,
    a_lid_must_be_unicast_aligned_and_free_on_its_subnet,
    a_new_manager_is_announced_on_its_subnet_alone_and_traffic_goes_on,
];

on_every_link![only_infiniband_has_lids_and_managers];

fn with_four_lids(bed: &Testbed) -> Testbed {
    bed.with(|settings| settings.lmc = Some(Number(2)))
}

fn at_lid(to: Destination, lid: u16, source_path_bits: u8) -> Destination {
    Destination { vector: AddressVector { lid: Lid(lid), source_path_bits, ..to.vector }, ..to }
}

fn a_port_answers_to_each_lid_that_its_lmc_gives_and_no_other(bed: &Testbed) {
    let (a, b) = with_four_lids(bed).pair_apart(Ud);
    let base = b.port().lid.0;
    assert_eq!((base % 4, b.port().lmc), (0, 2));
    (base..base + 4).for_each(|lid| a.assert_heard_by(at_lid(a.address_of(&b), lid, 0), &[&b], &[]));
    [0, base - 1, base + 4]
        .into_iter()
        .for_each(|lid| a.assert_heard_by(at_lid(a.address_of(&b), lid, 0), &[], &[&b]));
}

fn a_datagram_tells_both_ends_path_bits_and_the_way_back(bed: &Testbed) {
    let (a, b) = with_four_lids(bed).pair_apart(Ud);
    let (near, far) = (a.buffer(GRH_BYTES), b.buffer(GRH_BYTES));
    a.receive(0, [near.all()]);
    b.receive(0, [far.all()]);
    // The LMC covers only the low two bits.
    a.run(send([]).to(at_lid(a.address_of(&b), b.port().lid.0 + 3, 0b101)));
    let request = b.received();
    assert_eq!((request.source_lid.0, request.path_bits), (a.port().lid.0 + 1, 3));
    b.run(
        send([]).to(Destination { vector: way_back(&b.port(), &request, None).unwrap(), ..b.address_of(&a) }),
    );
    let reply = a.received();
    assert_eq!((reply.source_lid.0, reply.path_bits), (b.port().lid.0 + 3, 1));
}

fn a_connection_may_use_any_of_its_peers_lids(bed: &Testbed) {
    let [near, far] = with_four_lids(bed).apart();
    let (a, b) = connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| {
        (path.vector.lid.0, path.vector.source_path_bits) = (path.vector.lid.0 + 2, 2)
    });
    a.assert_reaches(&b);
    b.assert_reaches(&a);
}

fn a_new_lid_is_announced_and_the_old_one_leads_nowhere(bed: &Testbed) {
    let [near, far] = bed.apart();
    let ([a, b], (c, d)) = (doomed_pair(&near, &far, Rc), near.pair(&far, Ud));
    let old = c.address_of(&d);
    far.edit(|port| Edit::Lid(port, Lid(0x777)));
    far.assert_port_events(&[LidChange]);
    near.assert_no_event();
    assert_eq!(far.port().lid, Lid(0x777));
    a.assert_misses(&b, old);
    c.assert_heard_by(old, &[], &[&d]);
    c.assert_heard_by(c.address_of(&d), &[&d], &[]);
}

fn a_lid_must_be_unicast_aligned_and_free_on_its_subnet(bed: &Testbed) {
    let [own, neighbour, stranger] = with_four_lids(bed).on_subnets(&[1, 1, 2]).apart();
    let (before, id) = (own.layout(), own.port().id);
    for lid in [0, 0xc000, 0xffff, 0x102, neighbour.port().lid.0] {
        assert_refused(own.try_edit(Edit::Lid(id, Lid(lid))), Errno::INVAL);
    }
    assert_eq!(own.layout(), before);
    own.assert_no_event();
    own.edit(|port| Edit::Lid(port, stranger.port().lid));
    assert_refused(own.try_edit(Edit::Subnet(id, SubnetId(2))), Errno::INVAL);
    let (a, b) = neighbour.pair(&own, Rc);
    a.assert_reaches(&b);
}

fn a_new_manager_is_announced_on_its_subnet_alone_and_traffic_goes_on(bed: &Testbed) {
    let [near, far, stranger] = bed.on_subnets(&[1, 1, 2]).apart();
    let (a, b) = near.pair(&far, Rc);
    assert_ne!(near.port().manager.lid, stranger.port().manager.lid);
    // A manager that restarts at the same LID has forgotten its clients all the same.
    for _ in 0..2 {
        near.edit(|port| Edit::Manager(port, Lid(9)));
        for member in [&near, &far] {
            member.assert_port_events(&[ManagerChange, ClientReregister]);
            assert_eq!(member.port().manager.lid, Lid(9));
        }
    }
    stranger.assert_no_event();
    a.assert_reaches(&b);
    assert_refused(near.try_edit(Edit::Manager(near.port().id, Lid(0))), Errno::INVAL);
}

fn only_infiniband_has_lids_and_managers(bed: &Testbed) {
    let member = bed.member();
    let port = member.port();
    assert_eq!([port.lid, port.manager.lid].map(|lid| lid == Lid(0)), [port.is_ethernet(); 2]);
    for edit in [Edit::Lid(port.id, Lid(9)), Edit::Manager(port.id, Lid(9))] {
        assert_eq!(errno(member.try_edit(edit)), port.is_ethernet().then_some(Errno::INVAL));
    }
}
