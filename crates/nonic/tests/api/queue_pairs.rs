//! The verbs level.

use crate::support::*;

fn on(device: &Device, transport: Transport) -> (QueuePair, Dispatcher) {
    let events = device.dispatcher(EventKinds::COMPLETIONS | EventKinds::CONNECTIONS, 8).unwrap();
    let options = QueuePairOptions::new(&events).transport(transport).send_depth(2).receive_depth(2);
    (device.domain().queue_pair(&options).unwrap(), events)
}

#[test]
fn each_transport_carries_a_message_by_hand() {
    for (near, far, _) in each_link() {
        for transport in
            [Transport::ReliableConnected, Transport::UnreliableConnected, Transport::UnreliableDatagram]
        {
            let ((here, sent), (there, received)) = (on(&near, transport), on(&far, transport));
            let address = QueuePairAddress::from_bytes(&there.address().unwrap().to_bytes()).unwrap();
            let mut work = Work::send(holding(&near.domain(), &pattern(200))).immediate(5).token(1);
            let source =
                Some(here.address().unwrap().number()).filter(|_| transport == Transport::UnreliableDatagram);
            if source.is_some() {
                work = work.to(&here.destination(&address).unwrap());
            } else {
                here.connect_by_hand(&address).unwrap();
                there.connect_by_hand(&here.address().unwrap()).unwrap();
            }
            there.post_receive(far.domain().buffer(200).unwrap(), 2).unwrap();
            here.post(work).unwrap();
            let (sent, received) = (completion(&sent), completion(&received));
            assert_eq!((sent.queue_pair(), sent.token(), sent.operation()), (here.id(), 1, Operation::Send));
            assert_eq!((received.token(), received.immediate(), received.source()), (2, Some(5), source));
            assert_eq!((received.result().unwrap(), &**received.buffer()), (200, &pattern(200)[..]));
        }
    }
}

#[test]
fn a_refused_post_gives_its_buffer_back() {
    let device = Device::private().unwrap();
    let ((here, _events), domain) = (on(&device, Transport::ReliableConnected), device.domain());
    let early = here.post(Work::send(holding(&domain, b"mine"))).unwrap_err();
    assert_eq!(early.error().kind(), ErrorKind::WrongState);
    assert_eq!(&*early.into_inner().into_buffer(), b"mine");
    here.connect_by_hand(&on(&device, Transport::ReliableConnected).0.address().unwrap()).unwrap();
    for _ in 0..2 {
        here.post(Work::send(domain.buffer(1).unwrap())).unwrap();
        here.post_receive(domain.buffer(1).unwrap(), 0).unwrap();
    }
    assert_eq!(kind(here.post(Work::send(domain.buffer(1).unwrap()))), ErrorKind::Full);
    let full = here.post_receive(holding(&domain, b"mine"), 0).unwrap_err();
    assert_eq!((full.error().kind(), &*full.into_inner()), (ErrorKind::Full, &b"mine"[..]));
}

#[test]
fn a_bad_address_is_refused() {
    let (datagrams, _events) = on(&Device::private().unwrap(), Transport::UnreliableDatagram);
    let own = datagrams.address().unwrap();
    assert_eq!(kind(datagrams.connect_by_hand(&own)), ErrorKind::InvalidInput);
    assert_eq!(
        kind(datagrams.post(Work::send(datagrams.domain().buffer(1).unwrap()))),
        ErrorKind::InvalidInput
    );
    assert_eq!(kind(QueuePairAddress::new(1, own.gid(), 1 << 24, 0, 256)), ErrorKind::InvalidInput);
    assert_eq!(kind(QueuePairAddress::new(1, own.gid(), 1, 0, 1000)), ErrorKind::InvalidInput);
    assert_eq!(kind(QueuePairAddress::from_bytes(&own.to_bytes()[1..])), ErrorKind::InvalidInput);
}

#[test]
fn one_dispatcher_serves_many_connections_from_a_shared_queue() {
    let device = Device::private().unwrap();
    let (all, domain) =
        (EventKinds::COMPLETIONS | EventKinds::CONNECTIONS | EventKinds::REQUESTS, device.domain());
    let (events, shared) = (device.dispatcher(all, 64).unwrap(), domain.shared_receive_queue(2).unwrap());
    domain.buffers(2, 1).unwrap().into_iter().for_each(|buffer| shared.post_receive(buffer, 0).unwrap());
    let point = device.service_point(ANY_PORT, &events).unwrap();
    let options = QueuePairOptions::new(&events).shared_receive_queue(&shared);
    let (mut accepted, mut established, mut ended, mut sum) = (Vec::new(), Vec::new(), 0, 0);
    std::thread::scope(|scope| {
        for number in 1..=8 {
            let (device, address) = (&device, point.local_address());
            scope.spawn(move || device.connect(address).unwrap().send(&[number]).unwrap());
        }
        while ended < 8 {
            match events.wait(PATIENCE).unwrap() {
                Event::Request(request) => {
                    assert_eq!(request.service_point(), point.id());
                    accepted.push(domain.queue_pair(&options).unwrap());
                    request.accept_on(accepted.last().unwrap(), &[]).unwrap();
                }
                Event::Established { queue_pair, .. } => established.push(queue_pair),
                Event::Completion(message) => {
                    assert!(established.contains(&message.queue_pair()));
                    sum += message.buffer()[0];
                    shared.post_receive(message.into_buffer(), 0).unwrap();
                }
                Event::Ended { cause, .. } if cause.kind() == ErrorKind::Disconnected => ended += 1,
                other => panic!("{other:?}"),
            }
        }
    });
    assert_eq!(sum, 36);
}

#[test]
fn a_queue_pair_disconnects_gracefully_and_connects_again() {
    for (near, far, address) in each_link_that_connects() {
        let ((caller, events), mut listener) =
            (on(&near, Transport::ReliableConnected), far.listen(address).unwrap());
        for round in 0..2 {
            caller.connect(listener.local_address(), &[], PATIENCE).unwrap();
            let mut peer = listener.accept().unwrap();
            assert!(matches!(events.wait(PATIENCE).unwrap(), Event::Established { .. }));
            caller.post(Work::send(holding(caller.domain(), &[round; 60_000]))).unwrap();
            caller.disconnect().unwrap();
            assert_eq!(completion(&events).result().unwrap(), 60_000);
            assert!(matches!(events.wait(PATIENCE).unwrap(), Event::Ended { .. }));
            assert_eq!(*peer.receive().unwrap().unwrap(), [round; 60_000]);
            assert!(peer.receive().unwrap().is_none());
            caller.reset().unwrap();
        }
    }
}

#[test]
fn a_datagram_longer_than_the_mtu_is_refused_and_the_next_goes() {
    for (near, far, _) in each_link() {
        let [(here, _sent), (there, received)] =
            [&near, &far].map(|device| on(device, Transport::UnreliableDatagram));
        let (mtu, to) =
            (here.address().unwrap().mtu() as usize, here.destination(&there.address().unwrap()).unwrap());
        there.post_receive(far.domain().buffer(mtu).unwrap(), 0).unwrap();
        let refused = here.post(Work::send(near.domain().buffer(mtu + 1).unwrap()).to(&to)).unwrap_err();
        assert_eq!(refused.error().kind(), ErrorKind::TooLong);
        let mut buffer = refused.into_inner().into_buffer();
        buffer.set_len(mtu).unwrap();
        here.post(Work::send(buffer).to(&to)).unwrap();
        assert_eq!(completion(&received).result().unwrap(), mtu);
    }
}

#[test]
fn a_request_is_accepted_only_on_its_own_device() {
    let (fabric, transport) = (DeviceOptions::private(), Transport::ReliableConnected);
    let device = fabric.open().unwrap();
    let (mut listener, _bystander) = (device.listen(ANY_PORT).unwrap(), on(&device, transport));
    for other in [Device::private().unwrap(), fabric.open().unwrap()] {
        let ((caller, events), (foreign, _)) = (on(&device, transport), on(&other, transport));
        caller.connect(listener.local_address(), &[], None).unwrap();
        let error = listener.request().unwrap().accept_on(&foreign, &[]).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains("another opened device"),
            "{error}"
        );
        assert_eq!(ending(&events), ErrorKind::Rejected);
    }
}

#[test]
fn aborting_rejects_the_requests_that_were_queued() {
    let fabric = DeviceOptions::private();
    let (device, (caller, events)) =
        (fabric.open().unwrap(), on(&fabric.open().unwrap(), Transport::ReliableConnected));
    let (requests, notifier) =
        (device.dispatcher(EventKinds::REQUESTS, 4).unwrap(), device.notifier().unwrap());
    requests.set_notifier(Some(&notifier)).unwrap();
    let point = device.service_point(ANY_PORT, &requests).unwrap();
    caller.connect(point.local_address(), &[], None).unwrap();
    notifier.wait(PATIENCE).unwrap();
    device.abort();
    assert_eq!(ending(&events), ErrorKind::Rejected);
}

#[test]
fn a_post_that_races_a_reset_is_refused_or_completes() {
    let device = Device::private().unwrap();
    let (events, domain) = (device.dispatcher(EventKinds::COMPLETIONS, 1).unwrap(), device.domain());
    let options = QueuePairOptions::new(&events).transport(Transport::UnreliableDatagram);
    let queue_pair = domain.queue_pair(&options).unwrap();
    // Nothing is posted there, so it drops what it is sent.
    let sink = domain.queue_pair(&options).unwrap();
    let (to, mut idle) =
        (queue_pair.destination(&sink.address().unwrap()).unwrap(), domain.buffers(32, 8).unwrap());
    let reclaim = |idle: &mut Vec<Buffer>| {
        while let Some(Event::Completion(completion)) = events.dequeue().unwrap() {
            idle.push(completion.into_buffer());
        }
    };
    std::thread::scope(|scope| {
        let resetter = scope
            .spawn(|| (0..2000).for_each(|_| queue_pair.abort().and_then(|()| queue_pair.reset()).unwrap()));
        while !resetter.is_finished() {
            let refused = idle.pop().and_then(|buffer| queue_pair.post_receive(buffer, 0).err());
            idle.extend(refused.map(Refused::into_inner));
            let refused = idle.pop().and_then(|buffer| queue_pair.post(Work::send(buffer).to(&to)).err());
            idle.extend(refused.map(|refused| refused.into_inner().into_buffer()));
            reclaim(&mut idle);
        }
    });
    queue_pair.abort().unwrap();
    reclaim(&mut idle);
    assert_eq!(idle.len(), 32);
}

#[test]
fn a_queue_pair_is_refused_if_its_completions_might_not_fit() {
    let device = Device::private().unwrap();
    let (events, domain) = (device.dispatcher(EventKinds::COMPLETIONS, 1).unwrap(), device.domain());
    let small = QueuePairOptions::new(&events).send_depth(1).receive_depth(1);
    let sharing = || small.clone().shared_receive_queue(&domain.shared_receive_queue(1).unwrap());
    let first = sharing();
    let _on_one_queue = [(); 2].map(|()| domain.queue_pair(&first).unwrap());
    let mut others: Vec<_> = (1..127).map(|_| domain.queue_pair(&sharing()).unwrap()).collect();
    let deep = [sharing(), small.clone().send_depth(32_768), small.clone().receive_depth(32_768)];
    deep.iter().for_each(|options| assert_eq!(kind(domain.queue_pair(options)), ErrorKind::Full));
    others.pop();
    deep.iter().for_each(|options| assert!(domain.queue_pair(options).is_ok()));
}

#[test]
fn a_datagram_that_does_not_fit_its_receive_ends_the_receiver_until_a_reset() {
    for (near, far, _) in each_link() {
        let [(here, _sent), (there, received)] =
            [&near, &far].map(|device| on(device, Transport::UnreliableDatagram));
        let to = here.destination(&there.address().unwrap()).unwrap();
        let deliver = |room| {
            there.post_receive(far.domain().buffer(room).unwrap(), 0).unwrap();
            here.post(Work::send(near.domain().buffer(200).unwrap()).to(&to)).unwrap();
            completion(&received).result()
        };
        assert_eq!(kind(deliver(100)), ErrorKind::TooLong);
        assert_eq!(ending(&received), ErrorKind::Broken);
        there.reset().unwrap();
        assert_eq!(deliver(200).unwrap(), 200);
    }
}
