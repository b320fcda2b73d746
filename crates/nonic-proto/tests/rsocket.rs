//! Two ends of an rsocket stream, over a link that keeps order but takes its time.

use std::collections::VecDeque;

use nonic_proto::rsocket::*;
use nonic_proto::{Remote, RemoteKey};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const RING_AT: u64 = 0x7000;
const DEPTH: usize = 16;

struct End {
    flow: Flow,
    credits: u16,
    ring: Vec<u8>,
    staging: Vec<u8>,
    areas: [Option<Area>; AREA_SLOTS as usize],
    /// Its own posts, which have yet to reach the peer.
    under_way: VecDeque<Post>,
    completions: usize,
    signals: VecDeque<Signal>,
    written: usize,
    read: usize,
}

fn hello(half: u32, credits: u16) -> Hello {
    let first = Area { start: Remote { address: RING_AT, key: RemoteKey(1) }, length: half };
    Hello {
        is_big_endian: false,
        credits,
        table: Remote::default(),
        area_slots: AREA_SLOTS,
        map_slots: 2,
        first,
    }
}

fn byte_at(place: usize) -> u8 {
    (place ^ place >> 8 ^ place >> 16) as u8
}

impl End {
    fn new(own: &Hello, peer: &Hello, staging: u32) -> Self {
        Self {
            flow: Flow::new(own, peer, staging, DEPTH),
            credits: own.credits,
            ring: vec![0; 2 * own.first.length as usize],
            staging: vec![0; staging as usize],
            areas: [None; _],
            under_way: VecDeque::new(),
            completions: 0,
            signals: VecDeque::new(),
            written: 0,
            read: 0,
        }
    }

    /// As in every call, it first looks at its CQ.
    fn poll(&mut self) {
        (0..std::mem::take(&mut self.completions)).for_each(|_| self.flow.handle_completion());
        for signal in self.signals.drain(..) {
            self.flow.handle_signal(signal, |slot| self.areas[slot as usize].take());
        }
        self.under_way.extend(std::iter::from_fn(|| self.flow.poll_post()));
        assert!(self.under_way.len() + self.completions <= DEPTH);
    }

    fn write(&mut self, wanted: usize) {
        self.poll();
        let was_writable = self.flow.is_writable();
        let Some(post) = self.flow.write(wanted) else { return assert!(!was_writable) };
        let Post::Data { staged, .. } = &post else { panic!("{post:?}") };
        assert!((1..=wanted).contains(&staged.len()));
        for place in staged.clone() {
            (self.staging[place as usize], self.written) = (byte_at(self.written), self.written + 1);
        }
        self.under_way.push_back(post);
    }

    fn read(&mut self, wanted: usize) {
        self.poll();
        let bytes: Vec<_> =
            self.flow.unread().into_iter().flatten().take(wanted).map(|at| self.ring[at as usize]).collect();
        assert!(bytes.iter().copied().eq((self.read..self.read + bytes.len()).map(byte_at)));
        self.flow.mark_read(bytes.len());
        self.read += bytes.len();
        self.poll();
    }

    fn deliver_to(&mut self, peer: &mut Self) -> bool {
        let Some(post) = self.under_way.pop_front() else { return false };
        peer.signals.extend(match post {
            Post::Data { staged, to } => {
                let bytes = &self.staging[staged.start as usize..staged.end as usize];
                peer.ring[(to.address - RING_AT) as usize..][..bytes.len()].copy_from_slice(bytes);
                Some(Signal::Data(bytes.len() as u32))
            }
            Post::Offer { slot, area, credit } => {
                assert_eq!(peer.areas[slot as usize].replace(area), None);
                Some(Signal::Credit(credit))
            }
            Post::Signal(signal) => Some(signal),
            _ => None,
        });
        assert!(peer.signals.len() <= usize::from(peer.credits) + SPARE_RECEIVES as usize);
        self.completions += 1;
        true
    }
}

fn pair(halves: [u32; 2], credits: [u16; 2], staging: u32) -> [End; 2] {
    let hellos = [0, 1].map(|end| hello(halves[end], credits[end]));
    [0, 1].map(|end| End::new(&hellos[end], &hellos[1 - end], staging))
}

fn settle([one, other]: &mut [End; 2]) {
    loop {
        [&mut *one, &mut *other].into_iter().for_each(|end| end.read(usize::MAX));
        if !(one.deliver_to(other) | other.deliver_to(one)) {
            return;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_byte_arrives_in_order_and_no_writer_is_left_stuck(
        halves in [1..5000u32, 1..5000u32],
        credits in [16..40u16, 16..40u16],
        staging in 4096..9000u32,
        steps in prop::collection::vec((any::<bool>(), 0..8u8, prop_oneof![1..4usize, 1..7000usize]), 0..600),
    ) {
        let mut ends = pair(halves, credits, staging);
        for (is_first, step, size) in steps {
            let [end, peer] = ends.get_disjoint_mut(if is_first { [0, 1] } else { [1, 0] }).unwrap();
            match step {
                0..3 => end.write(size),
                3 => end.read(size),
                4 => end.flow.probe(),
                _ => _ = end.deliver_to(peer),
            }
        }
        settle(&mut ends);
        prop_assert!(ends.iter().all(|end| end.flow.is_writable() && end.flow.failure().is_none()));
        prop_assert_eq!([ends[0].read, ends[1].read], [ends[1].written, ends[0].written]);
    }
}

#[test]
fn credits_wrap_round() {
    let mut ends = pair([4096; 2], [16; 2], 4096);
    for _ in 0..70_000 {
        ends[0].write(1);
        settle(&mut ends);
    }
    assert_eq!(ends[1].read, 70_000);
}

#[test]
fn a_writer_leaves_receives_for_the_signals_that_cost_no_credit() {
    let [mut writer, mut idle] = pair([4096; 2], [384; 2], 4096);
    for _ in 0..400 {
        writer.write(1);
        while writer.deliver_to(&mut idle) {}
    }
    assert_eq!(writer.written, 376);
}

#[test]
fn the_end_follows_the_data_though_the_send_queue_is_full() {
    let mut ends = pair([4096; 2], [64; 2], 4096);
    (0..DEPTH).for_each(|_| ends[0].write(10));
    for _ in 0..DEPTH {
        ends[0].flow.probe();
        ends[0].poll();
    }
    ends[0].flow.shut_writing();
    ends[0].poll();
    assert!(ends[0].flow.owes_post() && !ends[0].flow.is_drained());
    settle(&mut ends);
    assert!(ends[0].flow.is_drained() && ends[1].flow.has_input_ended() && ends[1].flow.is_writable());
    assert_eq!(ends[1].read, ends[0].written);
}

#[test]
fn two_shutdowns_need_no_disconnect() {
    let mut ends = pair([4096; 2], [16; 2], 4096);
    ends.iter_mut().for_each(|end| end.flow.shut_writing());
    settle(&mut ends);
    ends[0].flow.shut_reading();
    assert_eq!((ends[0].flow.poll_post(), ends[0].flow.is_drained()), (None, true));
}

#[test]
fn data_that_was_not_asked_for_breaks_the_stream_and_is_never_read() {
    for signals in [[Signal::Data(100), Signal::Data(3997)], [Signal::Shutdown, Signal::Data(1)]] {
        let mut flow = Flow::new(&hello(4096, 16), &hello(4096, 16), 4096, DEPTH);
        flow.handle_signal(signals[0], |_| None);
        let unread = flow.unread();
        flow.handle_signal(signals[1], |_| None);
        assert_eq!((flow.failure(), flow.unread()), (Some(Failure::Violation), unread));
    }
}

#[test]
fn a_slot_is_emptied_before_it_takes_another_mapping() {
    let [End { mut flow, .. }, _] = pair([4096; 2], [16; 2], 4096);
    let [first, second, third] = [0, 100, 200].map(|offset| Mapping { offset, area: hello(50, 16).first });
    assert_eq!([first, second, third].map(|mapping| flow.map(mapping)), [Some(0), Some(1), None]);
    assert_eq!((flow.write(1), flow.poll_post()), (None, Some(Post::Map { slot: 0, mapping: first })));
    [0, 1].into_iter().for_each(|slot| flow.unmap(slot));
    flow.map(third);
    let posts = [Post::Unmap { slot: 0 }, Post::Map { slot: 0, mapping: third }];
    assert_eq!([flow.poll_post(), flow.poll_post()], posts.map(Some));
    assert_eq!(
        [199, 200, 249, 250].map(|offset| third.from(offset).map(|area| area.length)),
        [None, Some(50), Some(1), None]
    );
}
