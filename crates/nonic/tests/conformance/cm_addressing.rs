//! The connection manager's ports, addresses and channels, as Linux's has them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::harness::cm::*;
use crate::harness::*;

on_every_link![
    a_call_that_comes_just_before_its_listener_finds_it,
    port_zero_gets_a_free_port,
    a_port_has_one_holder_in_each_space_until_it_lets_go,
    ids_that_all_ask_can_share_a_port_but_not_listen_on_it,
    an_ipv6_wildcard_covers_ipv4_unless_told_not_to,
    listening_binds_an_unbound_id_to_the_wildcard,
    a_listener_can_do_nothing_else,
    an_address_that_no_port_has_can_be_neither_bound_nor_resolved,
    resolving_goes_step_by_step_and_fills_in_the_route,
    the_two_ends_have_mirrored_addresses,
    migrating_moves_unread_and_later_events,
    an_ids_unread_events_go_with_it,
];

fn bound(member: &Member, address: impl Into<SocketAddr>, options: &[IdOption]) -> Result<CmId> {
    let id = member.cm_id(Rc);
    options.iter().for_each(|option| id.set_option(*option).unwrap());
    id.bind(address.into()).map(|()| id)
}

fn port_zero_gets_a_free_port(bed: &Testbed) {
    let member = bed.member();
    let ids: Vec<_> = (0..50).map(|_| bound(&member, (member.ip(), 0), &[]).unwrap()).collect();
    let ports: std::collections::HashSet<_> = ids.iter().map(|id| id.address().port()).collect();
    assert!(ports.len() == 50 && ports.iter().all(|port| *port >= 1024));
    assert_refused(ids[0].bind((member.ip(), 0).into()), Errno::INVAL);
}

fn a_port_has_one_holder_in_each_space_until_it_lets_go(bed: &Testbed) {
    let member = bed.member();
    let (address, any) = ((member.ip(), 7471), (Ipv4Addr::UNSPECIFIED, 7471));
    let holder = bound(&member, address, &[]).unwrap();
    assert_refused(bound(&member, address, &[]), Errno::ADDRINUSE);
    assert_refused(bound(&member, any, &[]), Errno::ADDRNOTAVAIL);
    assert_eq!(errno(member.cm_id(Ud).bind(address.into())), bed.or_on_iwarp(None, Some(Errno::OPNOTSUPP)));
    drop(holder);
    let _wildcard = bound(&member, any, &[]).unwrap();
    assert_refused(bound(&member, address, &[]), Errno::ADDRNOTAVAIL);
}

fn ids_that_all_ask_can_share_a_port_but_not_listen_on_it(bed: &Testbed) {
    let member = bed.member();
    let (address, reuse) = ((member.ip(), 7471), &[IdOption::ReuseAddress(true)]);
    let [first, second] = [(); 2].map(|()| bound(&member, address, reuse).unwrap());
    assert_refused(bound(&member, address, &[]), Errno::ADDRINUSE);
    assert_refused(first.listen(), Errno::ADDRINUSE);
    drop(second);
    first.listen().unwrap();
    assert_refused(bound(&member, address, reuse), Errno::ADDRINUSE);
}

fn an_ipv6_wildcard_covers_ipv4_unless_told_not_to(bed: &Testbed) {
    let (near, far) = bed.members();
    for (port, one_family) in [(7471, false), (7472, true)] {
        let listener =
            bound(&far, (Ipv6Addr::UNSPECIFIED, port), &[IdOption::OneFamily(one_family)]).unwrap();
        listener.listen().unwrap();
        assert_eq!(bound(&far, (Ipv4Addr::UNSPECIFIED, port), &[]).is_ok(), one_family);
        let caller = near.call_address((far.ip(), port).into());
        if one_family && far.ip().is_ipv4() {
            expect_event!(caller.id, Rejected(RejectReason::InvalidServiceId));
        } else {
            assert_eq!(listener.request().0.address(), (far.ip(), port).into());
        }
    }
}

fn listening_binds_an_unbound_id_to_the_wildcard(bed: &Testbed) {
    let (near, far) = bed.members();
    let listener = far.cm_id(Rc);
    listener.listen().unwrap();
    assert!(listener.address().ip().is_unspecified());
    assert_eq!(listener.route().unwrap().local_gid, None);
    let caller = near.call_address((far.ip(), listener.address().port()).into());
    if far.ip().is_ipv4() {
        assert_eq!(listener.request().0.address().ip(), far.ip());
    } else {
        expect_event!(caller.id, Rejected(RejectReason::InvalidServiceId));
    }
}

fn a_listener_can_do_nothing_else(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    assert_refused(listener.resolve_address(None, listener.address()), Errno::INVAL);
    assert_refused(listener.listen(), Errno::INVAL);
    bed.member().connection(&listener);
}

fn an_address_that_no_port_has_can_be_neither_bound_nor_resolved(bed: &Testbed) {
    let member = bed.member();
    let vacant = SocketAddr::new(member.route_to_nobody().destination.to_ip(), 7471);
    assert_refused(bound(&member, vacant, &[]), Errno::ADDRNOTAVAIL);
    let id = member.cm_id(Rc);
    // On a wire, only the want of a route is known this early.
    let no_route = SocketAddr::new(
        if vacant.is_ipv4() { [0xfd00, 0, 0, 0, 0, 0, 0, 1].into() } else { [127, 0, 0, 9].into() },
        7471,
    );
    id.resolve_address(None, if bed.is_wire() { no_route } else { vacant }).unwrap();
    expect_event!(id, AddressError(_));
    assert_refused(id.resolve_route(), Errno::INVAL);
}

fn resolving_goes_step_by_step_and_fills_in_the_route(bed: &Testbed) {
    let (near, far) = bed.members();
    let (id, destination) = (near.cm_id(Rc), SocketAddr::new(far.ip(), 7471));
    assert_refused(id.resolve_route(), Errno::INVAL);
    id.resolve_address(Some((near.ip(), 7000).into()), destination).unwrap();
    expect_event!(id, AddressResolved);
    let route = id.route().unwrap();
    assert_eq!((route.local, route.remote), (Some((near.ip(), 7000).into()), Some(destination)));
    assert!(near.port().gids.contains(&route.local_gid.unwrap()));
    assert!(far.port().gids.contains(&route.remote_gid.unwrap()));
    assert_refused(id.connect(&Parameters::default()), Errno::INVAL);
    assert_refused(id.resolve_address(None, destination), Errno::INVAL);
    assert_refused(id.listen(), Errno::INVAL);

    id.resolve_route().unwrap();
    expect_event!(id, RouteResolved);
    let handle = AddressHandle::new(&near.pd, id.route().unwrap().vector.unwrap());
    assert_eq!(errno(handle), bed.or_on_iwarp(None, Some(Errno::OPNOTSUPP)));
    assert_refused(id.resolve_route(), Errno::INVAL);
}

fn the_two_ends_have_mirrored_addresses(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let (active, passive) = bed.member().connection(&listener);
    let (out, back) = (active.id.route().unwrap(), passive.id.route().unwrap());
    assert_eq!((out.local, out.remote), (back.remote, Some(listener.address())));
    assert_eq!((back.local, back.local_gid, back.remote_gid), (out.remote, out.remote_gid, out.local_gid));
}

fn migrating_moves_unread_and_later_events(bed: &Testbed) {
    let (active, mut passive) = bed.connection();
    passive.id.post(1, 0, 0).unwrap();
    passive.id.post(2, -5, 99).unwrap();
    let old = std::mem::replace(&mut passive.id.channel, Channel::new().unwrap());
    passive.id.cookie = cookie();
    passive.id.migrate(&passive.id.channel, passive.id.cookie).unwrap();
    active.id.disconnect().unwrap();
    expect_event!(passive.id, Posted { code: 1, .. });
    expect_event!(passive.id, Posted { code: 2, status: -5, argument: 99 });
    expect_event!(passive.id, Disconnected);
    assert!(!is_readable(old.events()));
}

fn an_ids_unread_events_go_with_it(bed: &Testbed) {
    let member = bed.member();
    let (doomed, kept) = (member.cm_id(Rc), member.cm_id(Rc));
    doomed.migrate(&kept.channel, doomed.cookie).unwrap();
    for id in [&doomed, &kept] {
        id.resolve_address(None, (member.ip(), 7471).into()).unwrap();
    }
    drop(doomed);
    expect_event!(kept, AddressResolved);
    assert!(!kept.has_event());
}

/// A stall of the test's own can outlast the grace, so one success in several is asked for.
fn a_call_that_comes_just_before_its_listener_finds_it(bed: &Testbed) {
    let (near, far) = bed.members();
    let finds_it = |_| {
        let late = bound(&far, (far.ip(), 0), &[]).unwrap();
        let early = near.call(&late);
        pause();
        late.listen().unwrap();
        until("a request or a refusal", || (late.has_event() || early.id.has_event()).then_some(()));
        late.has_event()
    };
    assert!((0..20).any(finds_it));
}
