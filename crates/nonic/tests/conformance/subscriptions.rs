//! Notices of GIDs and multicast groups that come and go.

use std::time::Duration;

use crate::harness::SubnetNotice::*;
use crate::harness::*;

on_one_host![
    each_gid_is_reported_once_as_it_goes_and_comes,
    a_port_that_moves_leaves_one_subnet_and_enters_another,
    a_group_lasts_from_its_first_member_to_its_last_on_each_subnet,
    a_members_group_moves_with_its_port,
    ports_that_are_down_are_listed_and_can_be_tried_again,
];

#[track_caller]
fn assert_notices(subscription: &Subscription, expected: impl IntoIterator<Item = (u8, SubnetNotice)>) {
    for (subnet, notice) in expected {
        assert_eq!(
            until("a notice", || subscription.events().wait(Duration::ZERO)),
            (SubnetId(subnet), notice)
        );
    }
    pause();
    assert_eq!(subscription.events().wait(Duration::ZERO), None);
}

fn of_gids(subnet: u8, port: &Port, notice: fn(Gid) -> SubnetNotice) -> Vec<(u8, SubnetNotice)> {
    port.gid_entries().map(|(_, gid)| (subnet, notice(gid))).collect()
}

fn subscribe(member: &Member) -> Subscription {
    let (subscription, failed) = Subscription::new(&member.device).unwrap();
    assert_eq!(failed, []);
    subscription
}

fn each_gid_is_reported_once_as_it_goes_and_comes(bed: &Testbed) {
    let [own, _, other] = bed.apart();
    let (subscriptions, port) = ([subscribe(&own), subscribe(&own)], other.port());
    other.edit(Edit::Disable);
    other.edit(Edit::Enable);
    other.set_pkeys(&[0x8001]);
    other.remove_device();
    let expected = [GidOutOfService, GidInService, GidOutOfService].map(|notice| of_gids(1, &port, notice));
    subscriptions.iter().for_each(|subscription| assert_notices(subscription, expected.concat()));
}

fn a_port_that_moves_leaves_one_subnet_and_enters_another(bed: &Testbed) {
    let [own, mover, _] = bed.on_subnets(&[1, 1, 2]).apart();
    let (subscription, before) = (subscribe(&own), mover.port());
    mover.edit(|port| Edit::Subnet(port, SubnetId(2)));
    assert_notices(
        &subscription,
        [of_gids(1, &before, GidOutOfService), of_gids(2, &mover.port(), GidInService)].concat(),
    );
}

fn a_group_lasts_from_its_first_member_to_its_last_on_each_subnet(bed: &Testbed) {
    let [own, neighbour, stranger] = bed.on_subnets(&[1, 1, 2]).apart();
    let (subscription, group) = (subscribe(&own), own.new_group());
    let [first, second, foreign] = [&own, &neighbour, &stranger].map(|member| member.attached_to(group));
    assert_notices(&subscription, [(1, GroupCreated(group)), (2, GroupCreated(group))]);
    first.qp.detach(group, GROUP_LID).unwrap();
    assert_notices(&subscription, []);
    drop((second, foreign));
    assert_notices(&subscription, [(1, GroupDeleted(group)), (2, GroupDeleted(group))]);
}

fn a_members_group_moves_with_its_port(bed: &Testbed) {
    let [own, mover, _] = bed.on_subnets(&[1, 1, 2]).apart();
    let group = own.new_group();
    mover.edit(Edit::Disable);
    let ((subscription, _), qp) = (Subscription::new(&own.device).unwrap(), mover.attached_to(group));
    mover.edit(|port| Edit::Subnet(port, SubnetId(2)));
    assert_notices(
        &subscription,
        [(1, GroupCreated(group)), (1, GroupDeleted(group)), (2, GroupCreated(group))],
    );
    mover.remove_device();
    assert_notices(&subscription, [(2, GroupDeleted(group))]);
    drop(qp);
    assert_notices(&subscription, []);
}

fn ports_that_are_down_are_listed_and_can_be_tried_again(bed: &Testbed) {
    let [own, stranger] = bed.on_subnets(&[2]).apart();
    stranger.edit(Edit::Disable);
    let (subscription, failed) = Subscription::new(&own.device).unwrap();
    assert_eq!(failed, [stranger.port().id]);
    assert_eq!(subscription.subscribe_remaining().unwrap(), failed);
    stranger.edit(Edit::Enable);
    assert_notices(&subscription, []);
    assert_eq!(subscription.subscribe_remaining().unwrap(), []);
    let group = stranger.new_group();
    let _qp = stranger.attached_to(group);
    assert_notices(&subscription, [(2, GroupCreated(group))]);
}
