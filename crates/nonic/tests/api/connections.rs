//! Blocking connections.

use std::sync::atomic::Ordering;

use crate::support::*;

#[test]
fn messages_arrive_whole_and_in_order_and_then_the_end() {
    const SIZES: [usize; 7] = [0, 1, 64, 65, 5000, 20_000, 65_536];
    for (near, far, address) in each_link_that_connects() {
        let (mut active, mut passive) = join(&near, &far, &address, &ConnectionOptions::new());
        assert_eq!(active.local_address(), passive.peer_address());
        SIZES.iter().for_each(|size| active.send(&pattern(*size)).unwrap());
        drop(active);
        SIZES.iter().for_each(|size| assert_eq!(*passive.receive().unwrap().unwrap(), pattern(*size)));
        assert!(passive.receive().unwrap().is_none() && passive.receive().unwrap().is_none());
        assert_eq!(kind(passive.send(b"late")), ErrorKind::Disconnected);
    }
}

#[test]
fn reads_writes_and_atomics_reach_a_region() {
    for (near, far, address) in each_link_that_connects() {
        let (mut active, mut passive) = join(&near, &far, &address, &ConnectionOptions::new());
        let region = far.domain().region(300_008, Access::READ | Access::WRITE | Access::ATOMIC).unwrap();
        let (word, rest) = (region.remote(), region.remote().part(8, 300_000).unwrap());
        active.execute(Work::write(holding(&near.domain(), &pattern(300_000)), rest).immediate(7)).unwrap();
        let news = passive.receive().unwrap().unwrap();
        assert_eq!((news.immediate(), news.len()), (Some(7), 0));
        let mut landed = vec![0; 300_000];
        region.read_at(8, &mut landed).unwrap();
        assert_eq!(landed, pattern(300_000));
        assert_eq!(*active.read(near.domain().buffer(300_000).unwrap(), rest).unwrap(), landed);
        region.atomic(0).unwrap().store(40, Ordering::SeqCst);
        assert_eq!(active.fetch_add(word, 2).unwrap(), 40);
        assert_eq!([0, 42].map(|expected| active.compare_swap(word, expected, 9).unwrap()), [42, 42]);
        assert_eq!(region.atomic(0).unwrap().load(Ordering::SeqCst), 9);
    }
}

#[test]
fn a_sender_waits_for_a_receiver_that_is_behind() {
    for (near, far, address) in each_link() {
        let (mut active, mut passive) =
            join(&near, &far, &address, &ConnectionOptions::new().receive_depth(1));
        active.send(b"first").unwrap();
        active.set_timeout(BRIEFLY);
        assert_eq!(kind(active.send(b"second")), ErrorKind::TimedOut);
        active.set_timeout(PATIENCE);
        std::thread::scope(|scope| {
            scope.spawn(|| active.send(b"third").unwrap());
            for text in ["first", "second", "third"] {
                assert_eq!(&*passive.receive().unwrap().unwrap(), text.as_bytes());
            }
        });
    }
}

#[test]
fn a_failure_names_its_cause_at_both_ends() {
    let (mut active, mut passive) = pair_with(&ConnectionOptions::new().message_bytes(4));
    assert_eq!(kind(active.send(b"too long")), ErrorKind::TooLong);
    assert_eq!(kind(passive.receive()), ErrorKind::TooLong);
    let later = active.send(b"").unwrap_err();
    assert!(
        later.kind() == ErrorKind::Broken && later.to_string().contains("the receive has room for"),
        "{later}"
    );

    let (mut active, mut passive) = pair();
    let region = passive.domain().region(8, Access::READ).unwrap();
    assert_eq!(kind(active.write(holding(active.domain(), b"no"), region.remote())), ErrorKind::RemoteAccess);
    assert_eq!(kind(passive.receive()), ErrorKind::Broken);
}

#[test]
fn on_iwarp_either_end_sends_first_and_a_refusal_comes_after_its_write() {
    let (near, far, address) = on_iwarp();
    let (mut active, mut passive) = join(&near, &far, &address, &ConnectionOptions::new());
    passive.send(b"first").unwrap();
    assert_eq!(&*active.receive().unwrap().unwrap(), b"first");
    let region = passive.domain().region(8, Access::READ).unwrap();
    active.write(holding(active.domain(), b"no"), region.remote()).unwrap();
    assert_eq!([kind(active.receive()), kind(passive.receive())], [ErrorKind::Broken; 2]);
}

#[test]
fn a_bad_request_is_refused_and_spares_the_connection() {
    let (mut active, passive) = pair();
    let region = passive.domain().region(16, Access::READ | Access::ATOMIC).unwrap();
    let (domain, remote) = (active.domain().clone(), region.remote());
    let foreign = domain.device().new_domain().unwrap().buffer(8).unwrap();
    for work in [
        Work::send(foreign),
        Work::read(domain.buffer(17).unwrap(), remote),
        Work::read(domain.buffer(8).unwrap(), remote).immediate(1),
        Work::fetch_add(domain.buffer(4).unwrap(), remote, 1),
        Work::fetch_add(domain.buffer(8).unwrap(), remote.part(4, 8).unwrap(), 1),
    ] {
        let (error, buffer) = active.execute(work).unwrap_err().into_parts();
        assert_eq!((error.kind(), buffer.is_some()), (ErrorKind::InvalidInput, true));
    }
    assert_eq!(active.fetch_add(remote, 1).unwrap(), 0);
}

#[test]
fn connecting_says_why_it_failed() {
    let device = Device::private().unwrap();
    let mut listener = device.listen(ANY_PORT).unwrap();
    let address = listener.local_address();
    assert_eq!(kind(device.listen(address)), ErrorKind::AddressInUse);
    assert_eq!(kind(device.listen("192.0.2.1:1")), ErrorKind::AddressUnavailable);
    assert_eq!(kind(device.connect("no port")), ErrorKind::InvalidInput);
    assert!(device.connect("127.0.0.1:1").unwrap_err().to_string().contains("nobody listens there"));
    let options = ConnectionOptions::new;
    for bad in
        [options().private_data([0; 57]), options().receive_depth(0), options().receive_depth(u32::MAX)]
    {
        assert_eq!(kind(device.connect_with(address, &bad)), ErrorKind::InvalidInput);
    }
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| device.connect_with(address, &options().private_data("please")));
        let request = listener.request().unwrap();
        assert!(request.private_data().starts_with(b"please\0"));
        request.reject(b"no").unwrap();
        let refusal = caller.join().unwrap().unwrap_err();
        assert!(refusal.kind() == ErrorKind::Rejected && refusal.private_data().starts_with(b"no\0"));
    });
    assert_eq!(kind(device.connect_with(address, &options().connect_timeout(BRIEFLY))), ErrorKind::TimedOut);
}

#[test]
fn a_caller_that_has_given_up_does_not_hold_the_listener() {
    let device = Device::private().unwrap();
    let mut listener = device.listen(ANY_PORT).unwrap();
    let events = device.dispatcher(EventKinds::COMPLETIONS | EventKinds::CONNECTIONS, 4).unwrap();
    let caller = device.domain().queue_pair(&QueuePairOptions::new(&events)).unwrap();
    caller.connect(listener.local_address(), &[], None).unwrap();
    let request = listener.request().unwrap();
    drop(caller);
    let mut orphan = request.accept(&ConnectionOptions::new()).unwrap();
    assert_eq!((kind(orphan.receive()), kind(orphan.send(b""))), (ErrorKind::Broken, ErrorKind::Broken));
}

#[test]
fn halves_work_on_two_threads_and_a_kept_message_keeps_no_connection() {
    let (active, mut passive) = pair();
    let (mut sender, mut receiver) = active.split();
    let kept = std::thread::scope(|scope| {
        scope.spawn(move || (0..200u8).for_each(|number| sender.send(&[number]).unwrap()));
        scope.spawn(|| {
            for _ in 0..200 {
                let message = passive.receive().unwrap().unwrap();
                passive.send(&message).unwrap();
            }
        });
        (0..199).for_each(|number| assert_eq!(*receiver.receive().unwrap().unwrap(), [number]));
        receiver.receive().unwrap().unwrap()
    });
    drop(receiver);
    assert!(passive.receive().unwrap().is_none());
    assert_eq!(*kept, [199]);
}

#[test]
fn any_number_of_messages_can_be_kept_and_the_end_still_comes() {
    for (near, far, address) in each_link_that_connects() {
        for (depth, count) in [(1, 3), (4, 4), (4, 20)] {
            let (mut active, mut passive) =
                join(&near, &far, &address, &ConnectionOptions::new().receive_depth(depth));
            let kept: Vec<Message> = std::thread::scope(|scope| {
                scope.spawn(move || (0..count).for_each(|number| active.send(&[number]).unwrap()));
                std::iter::from_fn(|| passive.receive().unwrap()).collect()
            });
            assert_eq!(kept.iter().map(|message| message[0]).collect::<Vec<_>>(), Vec::from_iter(0..count));
        }
    }
}

#[test]
fn an_error_gives_the_buffer_back_unless_the_device_still_has_it() {
    let (mut active, mut passive) = pair_with(&ConnectionOptions::new().receive_depth(1));
    let (domain, region) = (active.domain().clone(), passive.domain().region(8, Access::READ).unwrap());
    let failure = |outcome: Result<Buffer, Refused<Option<Buffer>>>| {
        let (error, buffer) = outcome.unwrap_err().into_parts();
        (error.kind(), buffer.map(|buffer| buffer.to_vec()))
    };
    let (buffer, mine) = (|| holding(&domain, b"mine"), || Some(b"mine".to_vec()));
    active.send(b"fills the queue").unwrap();
    active.set_timeout(BRIEFLY);
    assert_eq!(failure(active.execute(Work::send(buffer()))), (ErrorKind::TimedOut, None));
    assert_eq!(failure(active.read(buffer(), region.remote())), (ErrorKind::TimedOut, mine()));
    passive.receive().unwrap();
    active.set_timeout(PATIENCE);
    assert_eq!(failure(active.write(buffer(), region.remote())), (ErrorKind::RemoteAccess, mine()));
    assert_eq!(failure(active.read(buffer(), region.remote())), (ErrorKind::Broken, mine()));
}
