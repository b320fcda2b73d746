//! Joining and leaving groups, as rdma_join_multicast(3) has it.

use std::net::{IpAddr, Ipv4Addr};

use crate::harness::cm::*;
use crate::harness::*;

on_every_link_but_iwarp![
    a_join_attaches_the_qp_and_a_leave_detaches_it,
    a_member_that_only_sends_hears_nothing,
    resolving_a_groups_address_ties_the_id_to_a_port,
    only_a_bound_datagram_id_joins_and_only_a_group,
    leaving_calls_off_a_join_whose_event_is_unread,
    a_join_fails_while_the_port_is_down_and_can_still_be_left,
    an_outage_resets_joins_on_infiniband_alone,
    destroying_the_id_leaves_its_groups,
];

on_infiniband![
    a_new_lid_or_manager_resets_joins,
    leaving_withdraws_the_unread_news_of_that_group_alone,
    a_wildcard_makes_a_new_group_that_others_can_join,
    each_partition_has_its_own_group_for_an_address,
];

const JOIN: Cookie = Cookie(42);

fn bound(member: &Member) -> End {
    let id = member.cm_id(Ud);
    id.bind((member.ip(), 0).into()).unwrap();
    id.with_qp(member.endpoint(Ud))
}

#[track_caller]
fn join(end: &End, group: IpAddr, is_send_only: bool) -> Destination {
    end.id.join_multicast(group, is_send_only, JOIN).unwrap();
    match end.id.event().kind {
        MulticastJoined(group, JOIN) => {
            Destination { vector: group.vector, qpn: group.qpn, qkey: group.qkey }
        }
        other => panic!("expected a join, got {other:?}"),
    }
}

fn a_join_attaches_the_qp_and_a_leave_detaches_it(bed: &Testbed) {
    let [a, b] = bed.apart().map(|member| bound(&member));
    let group = new_group(a.qp.ip());
    let [to, theirs] = [&a, &b].map(|end| join(end, group, false));
    assert_eq!(
        (to.qpn, to.vector.lid, to.vector.group()),
        (Qpn::MULTICAST, theirs.vector.lid, theirs.vector.group())
    );
    a.qp.assert_heard_by(to, &[&a.qp, &b.qp], &[]);
    b.id.leave_multicast(group).unwrap();
    assert_refused(b.id.leave_multicast(group), Errno::ADDRNOTAVAIL);
    a.qp.assert_heard_by(to, &[&a.qp], &[&b.qp]);
    b.qp.qp.check_unused().unwrap();
}

fn a_member_that_only_sends_hears_nothing(bed: &Testbed) {
    let [a, b] = bed.apart().map(|member| bound(&member));
    let group = new_group(a.qp.ip());
    a.qp.assert_heard_by(join(&a, group, true), &[], &[&a.qp]);
    b.qp.assert_heard_by(join(&b, group, false), &[&b.qp], &[&a.qp]);
    a.qp.assert_heard_by(join(&a, group, true), &[&b.qp], &[&a.qp]);
}

fn resolving_a_groups_address_ties_the_id_to_a_port(bed: &Testbed) {
    let member = bed.member();
    let (id, group) = (member.cm_id(Ud), new_group(member.ip()));
    id.resolve_address(None, (group, 0).into()).unwrap();
    expect_event!(id, AddressResolved);
    let end = id.with_qp(member.endpoint(Ud));
    end.qp.assert_heard_by(join(&end, group, false), &[&end.qp], &[]);
}

fn only_a_bound_datagram_id_joins_and_only_a_group(bed: &Testbed) {
    let member = bed.member();
    let (connected, wildcard) = (member.cm_id(Rc), member.cm_id(Ud));
    connected.bind((member.ip(), 0).into()).unwrap();
    wildcard.bind((Ipv4Addr::UNSPECIFIED, 0).into()).unwrap();
    for id in [connected, wildcard, member.cm_id(Ud), member.listener(Ud)] {
        assert_refused(id.join_multicast(new_group(member.ip()), false, JOIN), Errno::INVAL);
    }
    assert_refused(bound(&member).id.join_multicast(member.ip(), false, JOIN), Errno::INVAL);
}

fn leaving_calls_off_a_join_whose_event_is_unread(bed: &Testbed) {
    let end = bound(&bed.member());
    let group = new_group(end.qp.ip());
    end.id.join_multicast(group, false, JOIN).unwrap();
    end.id.leave_multicast(group).unwrap();
    assert!(!end.id.has_event());
    end.qp.qp.check_unused().unwrap();
}

fn a_join_fails_while_the_port_is_down_and_can_still_be_left(bed: &Testbed) {
    let end = bound(&bed.member());
    let group = new_group(end.qp.ip());
    end.qp.edit(Edit::Disable);
    end.id.join_multicast(group, false, JOIN).unwrap();
    expect_event!(end.id, MulticastError(Errno::NETDOWN, JOIN));
    end.id.leave_multicast(group).unwrap();
    end.qp.edit(Edit::Enable);
    end.qp.assert_heard_by(join(&end, group, false), &[&end.qp], &[]);
}

fn an_outage_resets_joins_on_infiniband_alone(bed: &Testbed) {
    let end = bound(&bed.member());
    let group = new_group(end.qp.ip());
    let mut to = join(&end, group, false);
    for edit in [Edit::Disable, Edit::Enable].repeat(2) {
        end.qp.edit(edit);
    }
    if !end.qp.port().is_ethernet() {
        expect_event!(end.id, MulticastError(Errno::NETRESET, JOIN));
        assert!(!end.id.has_event());
        end.id.leave_multicast(group).unwrap();
        to = join(&end, group, false);
    }
    assert!(!end.id.has_event());
    end.qp.assert_heard_by(to, &[&end.qp], &[]);
}

fn destroying_the_id_leaves_its_groups(bed: &Testbed) {
    let end = bound(&bed.member());
    let to = join(&end, new_group(end.qp.ip()), false);
    drop(end.id);
    end.qp.assert_heard_by(to, &[], &[&end.qp]);
    end.qp.qp.check_unused().unwrap();
}

fn a_new_lid_or_manager_resets_joins(bed: &Testbed) {
    for edit in [Edit::Lid, Edit::Manager] {
        let end = bound(&bed.member());
        join(&end, new_group(end.qp.ip()), false);
        end.qp.edit(|port| edit(port, Lid(9)));
        expect_event!(end.id, MulticastError(Errno::NETRESET, JOIN));
    }
}

fn leaving_withdraws_the_unread_news_of_that_group_alone(bed: &Testbed) {
    let end = bound(&bed.member());
    let groups = [(); 2].map(|()| new_group(end.qp.ip()));
    groups.into_iter().for_each(|group| _ = join(&end, group, false));
    end.qp.edit(Edit::Disable);
    end.id.leave_multicast(groups[0]).unwrap();
    expect_event!(end.id, MulticastError(Errno::NETRESET, JOIN));
    assert!(!end.id.has_event());
}

fn a_wildcard_makes_a_new_group_that_others_can_join(bed: &Testbed) {
    let [a, b, c] = bed.apart().map(|member| bound(&member));
    let [to, other] = [&a, &c].map(|end| join(end, Ipv4Addr::UNSPECIFIED.into(), false));
    assert_ne!(to.vector.lid, other.vector.lid);
    join(&b, to.vector.group().unwrap().to_ip(), false);
    a.qp.assert_heard_by(to, &[&a.qp, &b.qp], &[&c.qp]);
}

fn each_partition_has_its_own_group_for_an_address(bed: &Testbed) {
    let [near, far] = bed.apart();
    far.set_pkeys(&[0x8001]);
    let group = new_group(near.ip());
    let gids = [&near, &far].map(|member| join(&bound(member), group, false).vector.group().unwrap());
    assert_eq!(gids.map(|gid| [gid.0[4], gid.0[5]]), [[0xff, 0xff], [0x80, 0x01]]);
}
