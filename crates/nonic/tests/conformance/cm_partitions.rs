//! The P_Key that the connection manager gives a connection.

use crate::harness::cm::*;
use crate::harness::*;

on_every_link_but_iwarp![
    a_connection_takes_the_first_full_key,
    a_limited_key_serves_when_the_peer_is_a_full_member,
    a_datagram_service_is_in_its_callers_partition,
];

on_one_host![a_key_that_the_peer_lacks_is_passed_over, ports_with_no_partition_in_common_have_no_route];

/// Connects ports that have these tables, and gives the keys that their QPs use.
fn keys_of_connection(bed: &Testbed, tables: [&[u16]; 2]) -> [u16; 2] {
    let [near, far] = bed.apart();
    near.set_pkeys(tables[0]);
    far.set_pkeys(tables[1]);
    let (active, passive) = near.connection_from_own_port(&far.listener(Rc));
    active.qp.assert_reaches(&passive.qp);
    passive.qp.assert_reaches(&active.qp);
    [active, passive].map(|end| {
        let pkey = end.qp.port().pkey(end.qp.qp.query().unwrap().pkey_index);
        assert_eq!(end.id.route().unwrap().passage.unwrap().pkey, pkey);
        pkey.0
    })
}

fn a_connection_takes_the_first_full_key(bed: &Testbed) {
    assert_eq!(
        keys_of_connection(bed, [&[0x7fff, 0x8002, 0x8003], &[0xffff, 0x8003, 0x0002]]),
        [0x8002, 0x0002]
    );
}

fn a_limited_key_serves_when_the_peer_is_a_full_member(bed: &Testbed) {
    assert_eq!(keys_of_connection(bed, [&[0x0004], &[0x0004, 0xffff, 0x8004]]), [0x0004, 0x8004]);
}

fn a_key_that_the_peer_lacks_is_passed_over(bed: &Testbed) {
    assert_eq!(keys_of_connection(bed, [&[0x8001, 0x8002], &[0xffff, 0x8002]]), [0x8002, 0x8002]);
}

fn a_datagram_service_is_in_its_callers_partition(bed: &Testbed) {
    let [near, far] = bed.apart();
    near.set_pkeys(&[0x7fff, 0x8002]);
    far.set_pkeys(&[0xffff, 0x8002]);
    let listener = far.listener(Ud);
    let client = near.caller_from_own_port(Ud, listener.address()).with_qp(near.endpoint(Ud));
    client.id.connect(&Parameters::default()).unwrap();
    let server = listener.request().0.with_qp(far.endpoint(Ud));
    server.id.accept(&Parameters::default()).unwrap();
    let DatagramServiceFound(service) = client.id.event().kind else { panic!("no service was found") };
    assert_eq!([&client, &server].map(|end| end.qp.qp.query().unwrap().pkey_index), [1, 1]);
    let to = Destination { vector: service.vector, qpn: service.qpn, qkey: service.qkey };
    client.qp.assert_heard_by(to, &[&server.qp], &[]);
}

fn ports_with_no_partition_in_common_have_no_route(bed: &Testbed) {
    let [near, far] = bed.apart();
    near.set_pkeys(&[0x8001, 0x0002]);
    far.set_pkeys(&[0xffff, 0x0002]);
    let (listener, id) = (far.listener(Rc), near.cm_id(Rc));
    id.resolve_address(Some((near.ip(), 0).into()), listener.address()).unwrap();
    expect_event!(id, AddressResolved);
    id.resolve_route().unwrap();
    expect_event!(id, RouteError(Errno::NETUNREACH));
    assert_refused(id.connect(&Parameters::default()), Errno::INVAL);
    far.set_pkeys(&[0x8002]);
    id.resolve_route().unwrap();
    expect_event!(id, RouteResolved);
}
