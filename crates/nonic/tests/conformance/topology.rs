//! Several devices and ports, the subnets that they are on, and how long a fabric keeps its shape.

use std::collections::HashSet;

use nonic::settings::{Number, Settings, Subnets};

use crate::harness::cm::*;
use crate::harness::*;

on_one_host![
    every_port_has_a_guid_and_gids_of_its_own,
    a_device_has_only_the_ports_that_were_asked_for,
    every_port_of_a_subnet_reaches_every_other,
    a_qp_hears_nothing_that_is_sent_to_another_port,
    an_address_must_name_its_qps_port,
    ports_of_separate_subnets_cannot_reach_each_other,
    a_port_that_moves_reaches_only_its_new_subnet,
    a_call_joins_the_ports_that_own_its_addresses,
    a_call_finds_no_way_to_another_subnet,
    a_conflicting_topology_is_refused_and_an_unstated_one_is_taken,
    an_impossible_topology_is_refused,
    a_fabric_that_is_kept_up_keeps_its_changes_until_it_is_let_go,
];

fn every_port_has_a_guid_and_gids_of_its_own(bed: &Testbed) {
    let member = bed.shaped(Topology::MOST_DEVICES, Topology::MOST_PORTS).member();
    let layout = member.layout();
    let guids: HashSet<_> = layout.ports().map(|port| port.guid.0).collect();
    let gids: Vec<_> = layout.ports().flat_map(Port::gid_entries).map(|(_, gid)| gid).collect();
    assert_eq!((layout.devices().count(), guids.len()), (16, 128));
    assert_eq!(gids.iter().collect::<HashSet<_>>().len(), gids.len());
    assert!(layout.ports().all(|port| port.is_active() && port.gids[0].0[8..] == port.guid.0.to_be_bytes()));
    let (first, last) = member.pair(&member.neighbour().at(15, 8), Rc);
    first.assert_reaches(&last);
}

fn a_device_has_only_the_ports_that_were_asked_for(bed: &Testbed) {
    let member = bed.shaped(2, 3).member();
    assert_refused(member.device.sibling(DeviceIndex(2)), Errno::NODEV);
    assert_refused(member.device.sibling(DeviceIndex(200)), Errno::NODEV);
    let qp = member.endpoint(Ud);
    for port in [0, 4, 9, 255] {
        assert_refused(member.device.port(port), Errno::INVAL);
        assert_refused(
            AddressHandle::new(&member.pd, AddressVector { port, ..member.vector_to(&member) }),
            Errno::INVAL,
        );
        let values = Attributes { state: State::Init, port, ..Attributes::default() };
        assert_refused(qp.qp.modify(&Change::new(required(Ud, State::Init), values)), Errno::INVAL);
    }
}

fn every_port_of_a_subnet_reaches_every_other(bed: &Testbed) {
    let (near, far) = bed.shaped(2, 2).members();
    let ports = [(0, 1), (0, 2), (1, 1), (1, 2)];
    for (from, to) in ports.into_iter().flat_map(|from| ports.map(|to| (from, to))) {
        for transport in [Rc, Uc, Ud] {
            let (a, b) = near.at(from.0, from.1).pair(&far.at(to.0, to.1), transport);
            a.assert_reaches(&b);
        }
    }
}

fn a_qp_hears_nothing_that_is_sent_to_another_port(bed: &Testbed) {
    let (near, far) = bed.shaped(1, 2).members();
    for transport in [Rc, Uc, Ud] {
        let (a, b) = (near.endpoint(transport), far.at(0, 2).endpoint(transport));
        let vector = near.vector_to(&far);
        a.climb(State::Rts, Attributes { vector, ..impatient(a.path_to(&b)) });
        b.climb(State::Rts, b.path_to(&a));
        a.assert_misses(&b, Destination { vector, ..a.address_of(&b) });
    }
}

fn an_address_must_name_its_qps_port(bed: &Testbed) {
    let member = bed.shaped(1, 2).member();
    let qp = member.at(0, 2).endpoint(Rc);
    qp.climb(State::Init, qp.path_to(&qp));
    let values = Attributes { state: State::Rtr, vector: member.vector_to(&member), ..qp.path_to(&qp) };
    assert_refused(qp.qp.modify(&Change::new(required(Rc, State::Rtr), values)), Errno::INVAL);
}

fn ports_of_separate_subnets_cannot_reach_each_other(bed: &Testbed) {
    let (near, far) = bed.shaped(2, 2).on_subnets(&[2]).members();
    for transport in [Rc, Uc, Ud] {
        for stranger in [far.at(0, 2), far.at(1, 2)] {
            let [a, b] = doomed_pair(&near, &stranger, transport);
            a.assert_misses(&b, Destination { vector: a.global_vector_to(&b, 0), ..a.address_of(&b) });
        }
        let (a, b) = near.at(0, 2).pair(&far.at(1, 2), transport);
        a.assert_reaches(&b);
    }
}

fn a_port_that_moves_reaches_only_its_new_subnet(bed: &Testbed) {
    let [old, mover, new] = bed.on_subnets(&[1, 1, 2]).apart();
    let [a, b] = doomed_pair(&old, &mover, Rc);
    mover.edit(|port| Edit::Subnet(port, SubnetId(2)));
    use AsyncKind::*;
    mover.assert_port_events(match mover.port().is_ethernet() {
        true => &[PortError, PortActive],
        false => &[PortError, GidChange, ManagerChange, ClientReregister, PortActive],
    });
    assert_eq!(mover.port().manager, new.port().manager);
    a.assert_misses(&b, a.address_of(&b));
    let (c, d) = new.pair(&mover, Rc);
    c.assert_reaches(&d);
    for number in [0, 129] {
        assert_refused(mover.try_edit(Edit::Subnet(mover.port().id, SubnetId(number))), Errno::INVAL);
    }
}

fn a_call_joins_the_ports_that_own_its_addresses(bed: &Testbed) {
    let (near, far) = bed.shaped(2, 2).members();
    let (near, far) = (near.at(0, 2), far.at(1, 2));
    let (active, passive) = near.connection_from_own_port(&far.listener(Rc));
    for (end, own, peer) in [(&active, &near, &far), (&passive, &far, &near)] {
        let passage = end.id.route().unwrap().passage.unwrap();
        assert_eq!((passage.from, passage.to), (own.port().id, peer.port().id));
        assert_eq!(end.qp.qp.query().unwrap().port, 2);
    }
    active.qp.assert_reaches(&passive.qp);
    passive.qp.assert_reaches(&active.qp);
    let of_other_device = far.endpoint(Rc);
    assert_refused(
        near.caller_from_own_port(Rc, passive.id.address()).manage(of_other_device.number()),
        Errno::INVAL,
    );
}

fn a_call_finds_no_way_to_another_subnet(bed: &Testbed) {
    let [near, far] = bed.on_subnets(&[2]).apart();
    let (listener, id) = (far.listener(Rc), near.cm_id(Rc));
    id.resolve_address(Some((near.ip(), 0).into()), listener.address()).unwrap();
    expect_event!(id, AddressError(Errno::HOSTUNREACH));
}

fn a_conflicting_topology_is_refused_and_an_unstated_one_is_taken(bed: &Testbed) {
    let first = bed.shaped(2, 2).on_subnets(&[2]).member();
    for conflicting in
        [bed.shaped(1, 2), bed.shaped(2, 3), bed.on_subnets(&[1]), bed.on_subnets(&[1, 1, 2, 2])]
    {
        assert_refused(Device::open(conflicting.settings()), Errno::INVAL);
        assert_refused(fabric::survey(conflicting.settings()), Errno::INVAL);
        assert_refused(fabric::keep_up(conflicting.settings()), Errno::INVAL);
    }
    for agreeing in [bed.member(), bed.on_subnets(&[1, 2, 1, 2]).member()] {
        assert_eq!(agreeing.layout(), first.layout());
    }
}

fn an_impossible_topology_is_refused(bed: &Testbed) {
    let mistakes: [fn(&mut Settings); 8] = [
        |settings| settings.devices = Some(Number(0)),
        |settings| settings.devices = Some(Number(17)),
        |settings| settings.ports = Some(Number(9)),
        |settings| settings.lmc = Some(Number(8)),
        |settings| (settings.link, settings.lmc) = (Link::Roce, Some(Number(1))),
        |settings| settings.subnets = Some(Subnets(vec![2])),
        |settings| settings.subnets = Some(Subnets(vec![1, 1])),
        |settings| (settings.ports, settings.subnets) = (Some(Number(2)), Some(Subnets(vec![0, 1]))),
    ];
    mistakes
        .into_iter()
        .for_each(|mistake| assert_refused(fabric::survey(bed.with(mistake).settings()), Errno::INVAL));
}

fn a_fabric_that_is_kept_up_keeps_its_changes_until_it_is_let_go(bed: &Testbed) {
    assert_refused(Console::open(bed.settings()), Errno::NODEV);
    let member = bed.shaped(1, 2).member();
    fabric::keep_up(bed.settings()).unwrap();
    member.edit(Edit::Disable);
    drop(member);
    let console = Console::open(bed.settings()).unwrap();
    until("the member to leave", || console.programs().unwrap().is_empty().then_some(()));
    let survey = console.survey().unwrap();
    assert!(survey.is_kept_up && !survey.layout.first_port().is_active());
    assert_refused(Device::open(bed.shaped(1, 1).settings()), Errno::INVAL);

    assert_eq!(console.let_go().unwrap(), 0);
    assert_refused(console.edit(Edit::Enable(PortId::FIRST)), Errno::NODEV);
    let layout = bed.member().layout();
    assert!(layout.first_port().is_active() && layout.ports().count() == 1);
}
