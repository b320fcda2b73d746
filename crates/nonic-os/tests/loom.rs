//! The rings and the wake-up protocol, under the interleavings and weak-memory outcomes that loom
//! models. The doorbell has no time-out here, so a lost wake-up is reported as a deadlock.
//!
//! Run with `RUSTFLAGS="--cfg loom" cargo test -p nonic-os --test loom`.

#![cfg(loom)]

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;
use nonic_os::biased::Favour;
use nonic_os::published::Published;
use nonic_os::ready::ReadySet;
use nonic_os::ring::{Control, Frame, Ring, Slot};
use nonic_os::tray::Tray;
use nonic_os::wake::{Address, Switchboard, Watch};

const ADDRESS: Address = Address { watch: 0, member: 1 };

/// Taking out any one fence of the protocol fails a test within this bound.
const PREEMPTIONS: usize = 3;

/// Two processes' shares of one ring. Each test uses the wake-up chain of one of them.
#[derive(Default)]
struct World {
    control: Control,
    slots: [Slot; 2],
    /// The payload that goes with each slot. Loom reports any access that is not ordered.
    room: [UnsafeCell<u32>; 2],
    watch: Watch,
    switchboard: Switchboard,
}

impl World {
    fn ring(&self) -> Ring<'_> {
        Ring { control: &self.control, slots: &self.slots }
    }

    fn send(&self, position: u32) {
        // SAFETY: loom checks that this is so.
        self.room[position as usize % 2].with_mut(|room| unsafe { *room = position });
        self.ring().publish(position, &frame(position));
        self.report(self.control.consumer_bell().unwatched());
    }

    fn take(&self, position: u32) -> bool {
        self.ring().frame(position).is_some_and(|found| {
            // SAFETY: loom checks that this is so.
            let payload = self.room[position as usize % 2].with(|room| unsafe { *room });
            assert_eq!((found, payload), (frame(position), position));
            true
        })
    }

    fn report(&self, address: Option<Address>) {
        address.into_iter().for_each(|address| self.switchboard.report(&self.watch, address));
    }

    /// Looks at the ring only if it is in the ready set, as a poller does.
    fn serve_ready(&self, look: impl Fn() -> bool) -> bool {
        let mut found = false;
        self.watch.ready.drain(|_| found |= look());
        found
    }

    /// The service thread: sleeps until it is summoned for the watch and `look` finds something.
    fn cover(&self, look: impl Fn() -> bool) {
        loop {
            let heard = self.switchboard.doorbell.listen();
            let mut found = false;
            self.switchboard.ready.drain(|_| found |= self.serve_ready(&look));
            if found {
                return;
            }
            self.switchboard.doorbell.wait(heard, None);
        }
    }
}

fn frame(position: u32) -> Frame {
    Frame { head: position, body: [position.into(), 0, 0, 0, 0, 0, 0] }
}

/// Runs `setup`, and then `far` and `near` at once.
fn check(setup: fn(&World), far: fn(&World), near: fn(&World)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(PREEMPTIONS);
    model.check(move || {
        let world = Arc::new(World::default());
        setup(&world);
        let other = world.clone();
        let far = thread::spawn(move || far(&other));
        near(&world);
        far.join().unwrap();
    });
}

fn spin_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::yield_now();
    }
}

#[test]
fn frames_arrive_whole_and_in_order_as_slots_are_reused() {
    check(
        |_| {},
        |world| {
            for position in 0..3 {
                spin_until(|| position - world.control.verdict().consumed < 2);
                world.send(position);
            }
        },
        |world| {
            for position in 0..3 {
                spin_until(|| world.take(position));
                world.control.acknowledge(position + 1);
            }
        },
    );
}

#[test]
fn an_answer_is_there_with_its_verdict() {
    check(
        |world| world.send(0),
        |world| {
            world.ring().set_answer(0, 77);
            world.control.acknowledge(1);
        },
        |world| {
            spin_until(|| world.control.verdict().consumed == 1);
            assert_eq!(world.ring().answer(0), 77);
        },
    );
}

#[test]
fn whoever_sees_the_close_sees_the_last_frame() {
    check(
        |_| {},
        |world| {
            world.send(0);
            world.control.close();
        },
        |world| assert!(!world.control.is_closed() || world.take(0)),
    );
}

#[test]
fn a_frame_sent_while_the_consumer_attaches_is_not_missed() {
    check(
        |_| {},
        |world| world.send(0),
        |world| {
            world.control.consumer_bell().listen(ADDRESS);
            if !world.take(0) {
                world.cover(|| world.take(0));
            }
        },
    );
}

#[test]
fn each_of_two_frames_wakes_a_sleeping_service_thread() {
    check(
        |world| world.control.consumer_bell().listen(ADDRESS),
        |world| (0..2).for_each(|position| world.send(position)),
        |world| {
            world.cover(|| world.take(0));
            if !world.take(1) {
                world.cover(|| world.take(1));
            }
        },
    );
}

#[test]
fn a_frame_sent_while_a_poller_stops_is_not_missed() {
    check(
        |world| {
            world.watch.lease();
            world.control.consumer_bell().watch(ADDRESS);
        },
        |world| world.send(0),
        |world| {
            world.watch.end_lease();
            world.control.consumer_bell().listen(ADDRESS);
            if !world.take(0) && !world.serve_ready(|| world.take(0)) {
                world.cover(|| world.take(0));
            }
        },
    );
}

#[test]
fn a_frame_on_an_unwatched_ring_is_not_missed_as_a_lease_comes_and_goes() {
    check(
        |world| world.control.consumer_bell().listen(ADDRESS),
        |world| world.send(0),
        |world| {
            world.watch.lease();
            let polled = world.serve_ready(|| world.take(0));
            world.watch.end_lease();
            if !polled && !world.serve_ready(|| world.take(0)) {
                world.cover(|| world.take(0));
            }
        },
    );
}

#[test]
fn a_producer_that_begins_to_wait_hears_of_a_verdict_it_never_asked_for() {
    check(
        |world| world.control.producer_bell().listen(ADDRESS),
        |world| {
            world.control.acknowledge(1);
            world.report(world.control.producer_to_wake(false));
        },
        |world| {
            let has_verdict = || world.control.verdict().consumed == 1;
            world.control.set_waiting(true);
            if !has_verdict() {
                world.cover(has_verdict);
            }
        },
    );
}

#[test]
fn a_release_reaches_a_producer_that_was_watching() {
    check(
        |world| {
            world.watch.lease();
            world.control.producer_bell().watch(ADDRESS);
        },
        |world| world.report(world.control.release(0, 3)),
        |world| {
            let is_released = || world.control.verdict().released == Some(3);
            world.watch.end_lease();
            if !world.serve_ready(is_released) {
                world.cover(is_released);
            }
        },
    );
}

#[test]
fn a_ready_set_loses_no_member_to_a_concurrent_drain() {
    loom::model(|| {
        let set = Arc::new(ReadySet::default());
        let markers = [3, 5].map(|member| {
            let set = set.clone();
            thread::spawn(move || set.mark(member))
        });
        let mut seen = Vec::new();
        set.drain(|member| seen.push(member));
        markers.into_iter().for_each(|marker| marker.join().unwrap());
        set.drain(|member| seen.push(member));
        seen.sort_unstable();
        assert_eq!(seen, [3, 5]);
    });
}

#[test]
fn a_published_record_is_read_whole_or_not_at_all() {
    loom::model(|| {
        let record = Arc::new(Published::default());
        record.write([1, 0, 0, 0, 1]);
        let writer = record.clone();
        let writer = thread::spawn(move || writer.write([2, 0, 0, 0, 2]));
        assert!(record.read().is_none_or(|words| words[0] == words[4]));
        writer.join().unwrap();
    });
}

#[test]
fn a_patron_is_outside_once_its_favour_is_withdrawn() {
    const PATRON: u64 = 1;
    loom::model(|| {
        let lock = Arc::new((Favour::default(), UnsafeCell::new(0)));
        // SAFETY: loom checks that this is so.
        let count = |value: &UnsafeCell<u32>| value.with_mut(|value| unsafe { *value += 1 });
        lock.0.grant(PATRON);
        let shared = lock.clone();
        let patron = thread::spawn(move || {
            if shared.0.try_enter(PATRON) {
                count(&shared.1);
                shared.0.leave();
            }
        });
        lock.0.withdraw(|_| thread::yield_now());
        count(&lock.1);
        patron.join().unwrap();
    });
}

#[test]
fn a_tray_gives_each_packet_once_and_a_place_to_one_sender_at_a_time() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(PREEMPTIONS);
    model.check(|| {
        let shared = Arc::new((Tray::default(), [UnsafeCell::new(0), UnsafeCell::new(0)]));
        let senders = [1, 2].map(|packet| {
            let shared = shared.clone();
            thread::spawn(move || {
                let place = shared.0.claim().unwrap();
                // SAFETY: loom checks that this is so.
                shared.1[place.0].with_mut(|room| unsafe { *room = packet });
                shared.0.link(place);
            })
        });
        let mut taken = Vec::new();
        let mut take = || {
            for place in shared.0.take_all() {
                // SAFETY: as above.
                taken.push(shared.1[place.0].with(|room| unsafe { *room }));
                shared.0.free(place);
            }
        };
        take();
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        take();
        taken.sort();
        assert_eq!(taken, [1, 2]);
    });
}
