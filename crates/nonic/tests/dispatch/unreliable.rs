//! What a failed send does to UC and UD endpoints.

use crate::support::*;

/// An endpoint that sends to itself, with one dispatcher for everything.
struct Looped {
    endpoint: Endpoint<Plain>,
    events: Evd,
    destination: Option<Destination>,
}

impl Looped {
    fn new(transport: Transport) -> Self {
        let host = Host::new();
        let events = host.dispatcher(Streams::COMPLETIONS | Streams::CONNECTIONS, 4, "events");
        let options = EndpointOptions {
            transport,
            capacities: Capacities { sends: 4, receives: 4, send_sges: 1, ..Capacities::default() },
            receives: Some(&events),
            sends: Some(&events),
            connection: Some(&events),
            shared_queue: None,
            tag: "endpoint",
        };
        let endpoint = Endpoint::new(&host.hub, &host.pd, options).unwrap();
        let (lid, qpn) = (host.hub.context().device().port(1).unwrap().lid, endpoint.qp().number());
        let vector = AddressVector { port: 1, lid, ..AddressVector::default() };
        let destination =
            (transport == Transport::Ud).then_some(Destination { vector, qpn, qkey: cm::DATAGRAM_QKEY });
        let path = if destination.is_some() {
            Mask::empty()
        } else {
            Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN
        };
        take_through(
            &endpoint,
            [(State::Rtr, path), (State::Rts, Mask::SQ_PSN)],
            Attributes { vector, peer: qpn, ..Attributes::default() },
        );
        Self { endpoint, events, destination }
    }

    fn send(&self, sges: &[Sge]) -> Status {
        let (work, destination) = (Work::Transfer(Operation::Send(None)), self.destination.as_ref());
        let request = SendRequest { id: 0, work, flags: SendFlags::SIGNALED, sges, destination };
        // SAFETY: it is not inline.
        unsafe { self.endpoint.post_send(&request, 0) }.unwrap();
        completion(&self.events).1
    }
}

fn take_through(endpoint: &Endpoint<Plain>, steps: [(State, Mask); 2], values: Attributes) {
    let change = |(state, mask)| Change::new(Mask::STATE | mask, Attributes { state, ..values });
    endpoint.connect_by_hand(|qp| steps.map(change).iter().try_for_each(|change| qp.modify(change))).unwrap();
}

const UNREGISTERED: Sge = Sge { address: 4096, length: 8, key: LocalKey(0xdead) };

#[test]
fn datagrams_go_on_after_one_has_failed() {
    let looped = Looped::new(Transport::Ud);
    for _ in 0..2 {
        assert_eq!(looped.send(&[UNREGISTERED]), Status::LocalProtection);
        until(|| (looped.send(&[]) == Status::Success).then_some(()));
    }
    assert_eq!(looped.endpoint.status().unwrap().phase, Phase::Connected);
}

#[test]
fn a_failed_send_ends_an_unreliable_connection() {
    let looped = Looped::new(Transport::Uc);
    assert_eq!(looped.send(&[UNREGISTERED]), Status::LocalProtection);
    assert!(matches!(next(&looped.events), Event::Connection { change: ConnectionChange::Broken, .. }));
}
