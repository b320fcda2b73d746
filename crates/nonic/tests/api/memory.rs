//! Who owns memory, whatever is dropped or forgotten.

use std::any::Any;

use crate::support::*;

#[test]
fn buffers_of_one_allocation_do_not_overlap() {
    let domain = Device::private().unwrap().domain();
    let mut buffers = domain.buffers(5, 100).unwrap();
    buffers.iter_mut().zip(1..).for_each(|(buffer, number)| buffer.fill(number));
    buffers.iter().zip(1..).for_each(|(buffer, number)| assert_eq!(**buffer, [number; 100]));
    assert_eq!(kind(buffers[0].assign(&[0; 101])), ErrorKind::InvalidInput);
    assert_eq!(kind(domain.buffer(usize::MAX)), ErrorKind::InvalidInput);
    assert_eq!(kind(domain.buffers(usize::MAX, 1)), ErrorKind::InvalidInput);
    assert!(domain.buffers(0, 0).unwrap().is_empty());
}

#[test]
fn a_region_is_copied_at_any_offset_and_checks_its_bounds() {
    let region = Device::private().unwrap().domain().region(29, Access::READ).unwrap();
    let (mut model, mut copy) = ([0; 29], [0; 29]);
    for (start, end) in (0..=29).flat_map(|start| (start..=29).map(move |end| (start, end))) {
        model[start..end].iter_mut().for_each(|byte: &mut u8| *byte = byte.wrapping_add(end as u8));
        region.write_at(start, &model[start..end]).unwrap();
        for part in [0..start, start..end, end..29] {
            region.read_at(part.start, &mut copy[part]).unwrap();
        }
        assert_eq!(copy, model);
    }
    let refusals = [kind(region.write_at(29, &[0])), kind(region.read_at(usize::MAX, &mut copy))];
    assert_eq!(
        (refusals, [4, 24].map(|at| kind(region.atomic(at)))),
        ([ErrorKind::InvalidInput; 2], refusals)
    );
    assert_eq!(RemoteRegion::from_bytes(&region.remote().to_bytes()).unwrap(), region.remote());
    assert_eq!(kind(RemoteRegion::from_bytes(&[0; 19])), ErrorKind::InvalidInput);
}

#[test]
fn a_peer_cannot_reach_memory_that_has_been_taken_back() {
    let (mut active, passive) = pair();
    let mut fast = passive.domain().fast_region().unwrap();
    assert_eq!(kind(fast.unmap()), ErrorKind::WrongState);
    let remote = fast.map(passive.domain().buffer(3).unwrap(), Access::WRITE).unwrap();
    assert_eq!(kind(fast.map(passive.domain().buffer(3).unwrap(), Access::WRITE)), ErrorKind::InUse);
    active.write(holding(active.domain(), b"one"), remote).unwrap();
    let buffer = fast.unmap().unwrap();
    assert_eq!(kind(active.write(holding(active.domain(), b"two"), remote)), ErrorKind::RemoteAccess);
    assert_eq!(&*buffer, b"one");

    let (mut active, passive) = pair();
    let gone = passive.domain().region(8, Access::READ).unwrap().remote();
    assert_eq!(kind(active.read(active.domain().buffer(8).unwrap(), gone)), ErrorKind::RemoteAccess);
}

#[test]
fn a_forgotten_queue_pair_keeps_its_buffers_and_goes_on() {
    let device = Device::private().unwrap();
    let (events, domain) = (device.dispatcher(EventKinds::COMPLETIONS, 4).unwrap(), device.domain());
    let [here, there] = [(); 2].map(|()| domain.queue_pair(&QueuePairOptions::new(&events)).unwrap());
    here.connect_by_hand(&there.address().unwrap()).unwrap();
    there.connect_by_hand(&here.address().unwrap()).unwrap();
    there.post_receive(domain.buffer(40_000).unwrap(), 0).unwrap();
    std::mem::forget(there);
    here.post(Work::send(holding(&domain, &pattern(40_000)))).unwrap();
    (0..2).for_each(|_| assert_eq!(**completion(&events).buffer(), pattern(40_000)));
}

/// Each rotation of the list, forwards and backwards, with requests outstanding. If the device then
/// closes, nothing has leaked.
#[test]
fn objects_can_be_dropped_in_any_order() {
    let device = Device::private().unwrap();
    for turn in 0..16 {
        let all = EventKinds::COMPLETIONS | EventKinds::CONNECTIONS | EventKinds::REQUESTS;
        let (events, domain) = (device.dispatcher(all, 8).unwrap(), device.new_domain().unwrap());
        let (notifier, shared) = (device.notifier().unwrap(), domain.shared_receive_queue(4).unwrap());
        let options = QueuePairOptions::new(&events);
        let active = domain.queue_pair(&options).unwrap();
        let passive = domain.queue_pair(&options.shared_receive_queue(&shared)).unwrap();
        let point = device.service_point(ANY_PORT, &events).unwrap();
        let region = domain.region(1 << 20, Access::READ).unwrap();
        active.connect(point.local_address(), &[], None).unwrap();
        for _ in 0..3 {
            if let Event::Request(request) = events.wait(PATIENCE).unwrap() {
                request.accept_on(&passive, &[]).unwrap();
            }
        }
        events.set_notifier(Some(&notifier)).unwrap();
        shared.post_receive(domain.buffer(1 << 20).unwrap(), 0).unwrap();
        active.post_receive(domain.buffer(8).unwrap(), 0).unwrap();
        (0..2).for_each(|_| active.post(Work::send(domain.buffer(1 << 20).unwrap())).unwrap());
        active.post(Work::read(domain.buffer(1 << 20).unwrap(), region.remote())).unwrap();
        let mut objects: Vec<Box<dyn Any>> = vec![
            Box::new(events),
            Box::new(domain),
            Box::new(notifier),
            Box::new(shared),
            Box::new(active),
            Box::new(passive),
            Box::new(point),
            Box::new(region),
        ];
        objects.rotate_left(turn / 2);
        if turn % 2 == 1 {
            objects.reverse();
        }
    }
    device.close().unwrap();
}

#[test]
fn buffers_and_regions_lie_in_shared_pages() {
    let domain = Device::private().unwrap().domain();
    let (buffer, small) = (domain.buffer(1 << 20).unwrap(), domain.buffers(2, 8).unwrap());
    let region = domain.region(8, Access::READ).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for address in [buffer.as_ptr().addr(), small[1].as_ptr().addr(), region.remote().address() as usize] {
        let has_it = |line: &&str| {
            let mut bounds = line.split(['-', ' ']).map(|bound| usize::from_str_radix(bound, 16).unwrap());
            (bounds.next().unwrap()..bounds.next().unwrap()).contains(&address)
        };
        let mapping = maps.lines().find(has_it).unwrap();
        assert!(mapping.contains(" rw-s ") && mapping.contains("memfd:nonic"), "{mapping}");
    }
}
