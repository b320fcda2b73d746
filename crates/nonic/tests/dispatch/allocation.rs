//! Posting allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

fn allocations_in(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

#[test]
fn a_software_post_allocates_nothing_even_to_wake_or_to_overflow() {
    let host = Host::new();
    let dispatcher = host.dispatcher(Streams::SOFTWARE, 100, "");
    dispatcher.set_notifier(Some(&Notifier::new(&host.hub, Trigger::Edge).unwrap())).unwrap();
    while_waiting(&dispatcher, 1, || assert_eq!(allocations_in(|| dispatcher.post(0).unwrap()), 0)).unwrap();
    assert_eq!(allocations_in(|| (0..110).for_each(|payload| _ = dispatcher.post(payload))), 0);
}

#[test]
fn a_steady_exchange_allocates_nothing() {
    let (active, passive) = Host::new().pair();
    let exchange = |cookie| {
        passive.receive(cookie);
        active.send(cookie);
        while passive.receives.dequeue().unwrap().is_none() {}
        while active.sends.dequeue().unwrap().is_none() {}
    };
    // The device's own tables grow now and then, as leases come and go.
    assert!((0..100).any(|_| allocations_in(|| (0..100).for_each(exchange)) == 0));
}

#[test]
fn nor_does_one_through_the_safe_interface() {
    let device = nonic::Device::private().unwrap();
    let mut listener = device.listen(loopback(0)).unwrap();
    let address = listener.local_address();
    let accepting = std::thread::spawn(move || listener.accept().unwrap());
    let (mut active, mut passive) = (device.connect(address).unwrap(), accepting.join().unwrap());
    let mut exchange = |size| {
        active.send(&[7; 200][..size]).unwrap();
        assert_eq!(passive.receive().unwrap().unwrap().len(), size);
    };
    assert!((0..100).any(|_| allocations_in(|| (0..200).for_each(&mut exchange)) == 0));
}
