//! P_Keys and multicast groups, as another make of device would see them.

use super::*;

#[test]
fn packets_carry_the_key_at_their_qps_index() {
    let (mut puppet, qp) = Puppet::with_qp(Rc, |path| path.pkey_index = 1);
    qp.set_pkeys(&[0xffff, 0x0005]);
    qp.receive(0, []);
    for pkey in [0xffff, 0x0005, 0x8005] {
        puppet.send(Packet { pkey: PKey(pkey), ..packet(&qp, 0, sending(Position::Only)) }, &[]);
    }
    qp.received();
    qp.post(send([]));
    assert_eq!([(); 2].map(|()| puppet.hear().packet.pkey), [PKey(0x0005); 2]);
    assert_eq!(qp.count(Counter::PKeyViolations), 2);
}

#[test]
fn a_call_from_a_foreign_partition_is_dropped_and_counted() {
    let (near, far) = (member(), member());
    near.set_pkeys(&[0x8001]);
    let listener = far.listener(Rc);
    let _caller = near.call(&listener);
    until("the violation", || (far.count(Counter::PKeyViolations) > 0).then_some(()));
    assert!(!listener.has_event());
}

#[test]
fn a_datagram_to_a_group_is_an_ip_multicast_packet() {
    let sender = member().endpoint(Ud).ready();
    let (group, source) = (sender.new_group(), sender.buffer(50));
    let interface = nonic_os::interfaces::index_of(sender.ip()).unwrap();
    let socket = udp::join_multicast((group.to_ip(), UDP_PORT).into(), interface).unwrap();
    let mut puppet = Puppet { address: group.to_ip(), socket, ..Puppet::facing(&sender) };
    sender.run(send([source.all()]).to(sender.address_of_group(group)));
    let Heard { packet, payload, .. } = puppet.hear();
    assert_eq!((packet.destination, payload), (Qpn::MULTICAST, source.bytes()));
    puppet.assert_hears_nothing();
}
