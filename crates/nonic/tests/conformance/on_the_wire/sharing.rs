//! One UDP port, and the many processes of a host.

use std::net::UdpSocket;

use super::*;

#[test]
fn each_process_gets_its_own_packets_as_others_come_and_go() {
    let (first, far) = (member(), member());
    let mut pairs = VecDeque::new();
    for round in 0..12 {
        pairs.push_back(first.neighbour().pair(&far, Rc));
        if round % 3 == 2 {
            pairs.remove(round % pairs.len());
        }
        for (a, b) in &pairs {
            a.assert_reaches(b);
            b.assert_reaches(a);
        }
    }
    assert!(pairs.iter().all(|(a, _)| a.device.drops().unwrap()[Discard::NoSuchQp] == 0));
}

#[test]
fn a_neighbour_is_reached_without_the_network() {
    let near = member();
    let (a, b) = near.pair(&near.neighbour(), Rc);
    // On a wire, a QP that is asked to stop receiving would count what came for it.
    b.move_to(State::Error);
    let lonely = near.endpoint(Rc);
    lonely.climb(State::Rts, impatient(lonely.path_to(&b)));
    lonely.assert_ends(send([]), Status::RetryExceeded);
    assert_eq!([a, b].map(|end| end.device.drops().unwrap()), [Drops::default(); 2]);
}

#[test]
fn one_datagram_qp_reaches_this_host_and_others_in_one_list() {
    let near = member();
    let sender = near.endpoint(Ud).ready();
    let receivers = [near.neighbour(), member(), member()].map(|member| member.endpoint(Ud).ready());
    let targets = receivers.each_ref().map(|receiver| receiver.buffer(GRH_BYTES));
    for (receiver, target) in receivers.iter().zip(&targets) {
        (0..3).for_each(|id| receiver.receive(id, [target.all()]));
    }
    sender.post_list([1, 1, 0, 2, 0, 1, 2, 2, 0].map(|to| send([]).to(sender.address_of(&receivers[to]))));
    sender.assert_sends(all(0..9, Status::Success));
    receivers.iter().for_each(|receiver| receiver.assert_receives(all(0..3, Status::Success)));
}

#[test]
fn packets_for_different_processes_come_from_different_ports() {
    let sender = member().endpoint(Ud).ready();
    let mut puppet = Puppet::facing(&sender);
    let ports = [0x1001, 0x1002, 0x2001].map(|qpn| {
        sender.run(send([]).to(Destination { vector: puppet.vector(), qpn: Qpn::truncate(qpn), qkey: QKEY }));
        puppet.hear().port
    });
    assert!(ports[0] == ports[1] && ports[1] != ports[2], "{ports:?}");
}

#[test]
fn a_port_that_is_taken_is_refused_with_its_likely_holder() {
    let holder = member();
    let open = |settings: &nonic::settings::Settings| {
        let agent = Agent::bind(settings.fabric_id()).unwrap();
        std::thread::spawn(move || agent.run(Duration::from_secs(5)));
        let error = Device::open(settings).err().unwrap();
        assert_eq!(error.errno(), Errno::ADDRINUSE);
        error.to_string()
    };
    let mut settings = holder.settings.clone();
    settings.fabric = format!("{}-other", settings.fabric).parse().unwrap();
    assert!(open(&settings).contains("another fabric"));
    let address = new_address();
    let _squatter = UdpSocket::bind((address, UDP_PORT)).unwrap();
    settings.net = nonic::settings::Net::Address(address);
    assert!(open(&settings).contains("rdma_rxe"));
}

/// Together they ask for many times what any socket buffer holds, with the usual time-out.
#[test]
fn a_thousand_qps_that_all_start_at_once_all_finish() {
    for hosts in [1, 25] {
        let (senders, far): (Vec<_>, _) = ((0..hosts).map(|_| member()).collect(), member());
        let (buffers, theirs): (Vec<_>, _) =
            (senders.iter().map(|near| near.buffer(64 * KIB)).collect(), far.buffer(64 * KIB));
        // One unoptimised receiver shares its cores with all the senders, and with other cases.
        let patient = |path: &mut Attributes| path.timeout = AckTimeout::new(18).unwrap();
        let pairs: Vec<_> = (0..1000)
            .map(|nth| connect_with(senders[nth % hosts].endpoint(Rc), far.endpoint(Rc), patient))
            .collect();
        for request in [write, read] {
            pairs
                .iter()
                .zip(buffers.iter().cycle())
                .for_each(|((a, _), own)| a.post(request([own.all()], theirs.remote(0))));
            pairs.iter().for_each(|(a, _)| a.assert_sends([(0, Status::Success)]));
        }
    }
}
