//! Requests take effect and complete in the order of posting (specification, 10.8.3).

use fastrand::Rng;
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use crate::harness::Status::Success;
use crate::harness::*;

on_every_link![
    a_write_or_read_finds_an_earlier_send_in_place,
    a_receive_completion_vouches_for_earlier_writes,
    a_fenced_request_waits_for_earlier_reads_and_atomics,
    reads_beyond_the_agreed_depth_wait_their_turn,
    a_random_stream_matches_a_plain_model,
    a_stream_deeper_than_any_ring_keeps_its_order,
    both_directions_stream_at_once,
    threads_on_their_own_qps_do_not_disturb_each_other,
    threads_that_share_a_qp_and_its_cq_lose_nothing,
    the_last_byte_of_a_write_lands_last;
    not_on_iwarp:
    nothing_overtakes_a_send_that_waits_for_a_receive,
];

fn nothing_overtakes_a_send_that_waits_for_a_receive(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in FEW_SIZES {
        let (source, back, far) = (a.buffer(size), a.buffer(size + 8), b.buffer(2 * size + 8));
        a.post_list([
            send([]),
            write([source.all()], far.remote(0)),
            read([back.sge(0, size)], far.remote(size)),
            fetch_add(back.sge(size, 8), far.remote(2 * size), 1),
        ]);
        pause();
        a.assert_quiet();
        [&far, &back].into_iter().for_each(Buffer::assert_as_expected);
        b.receive(0, []);
        a.assert_sends(all(0..4, Success));
        far.expect(0, &source.bytes());
        back.assert_gained(0, &far.expected(size, size + 8));
        far.assert_gained(2 * size, &back.word(size).wrapping_add(1).to_ne_bytes());
    }
}

fn a_write_or_read_finds_an_earlier_send_in_place(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for (sent, later) in FEW_SIZES.into_iter().flat_map(|sent| FEW_SIZES.map(|later| (sent, later))) {
        let (first, second, back) = (a.buffer(sent), a.buffer(later), a.buffer(later));
        let far = b.buffer(sent.max(later));
        (0..2).for_each(|id| b.receive(id, [far.all()]));
        a.post_list([send([first.all()]).signaled(false), read([back.all()], far.remote(0))]);
        a.assert_sends([(1, Success)]);
        far.expect(0, &first.bytes());
        back.assert_gained(0, &far.expected(0, later));
        a.post_list([send([first.all()]).signaled(false), write([second.all()], far.remote(0))]);
        a.assert_sends([(1, Success)]);
        far.assert_gained(0, &second.bytes());
    }
}

fn a_receive_completion_vouches_for_earlier_writes(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in SIZES {
        let (source, target) = (a.buffer(size + 1), b.buffer(size + 1));
        b.receive(0, []);
        a.post_list([write([source.sge(0, size)], target.remote(0)).signaled(false), send([])]);
        b.received();
        target.assert_gained(0, &source.read(0, size));
        a.assert_sends([(1, Success)]);
    }
}

fn a_fenced_request_waits_for_earlier_reads_and_atomics(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in FEW_SIZES {
        let (relay, source, echo) = (a.buffer(size + 8), b.buffer(size + 8), b.buffer(size + 8));
        let original = source.bytes();
        b.receive(0, [echo.all()]);
        a.post_list([
            read([relay.sge(0, size)], source.remote(0)),
            fetch_add(relay.sge(size, 8), source.remote(size), 1),
            send([relay.all()]).with(SendFlags::FENCE),
        ]);
        a.assert_sends(all(0..3, Success));
        b.received();
        echo.assert_gained(0, &original);
    }
}

fn reads_beyond_the_agreed_depth_wait_their_turn(bed: &Testbed) {
    let (a, b) = connect_with(bed.member().endpoint(Rc), bed.member().endpoint(Rc), |path| {
        (path.initiator_depth, path.responder_resources) = (1, 1)
    });
    let (target, source) = (a.buffer(50_000), b.buffer(50_000));
    a.post_list((0..100).map(|nth| read([target.sge(500 * nth, 500)], source.remote(500 * nth))));
    a.assert_sends(all(0..100, Success));
    target.assert_gained(0, &source.bytes());
}

fn a_random_stream_matches_a_plain_model(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for seed in 0..12 {
        Stream::new(&a, &b, seed, 60, 19).run();
    }
}

fn a_stream_deeper_than_any_ring_keeps_its_order(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let deep =
        |options: &mut QpOptions| (options.capacities.sends, options.capacities.receives) = (8192, 8192);
    let (a, b) = connect(bed.member().endpoint_with(Rc, deep), bed.member().endpoint_with(Rc, deep));
    Stream::new(&a, &b, 100, 8192, 5).run();
    Stream::new(&a, &b, 101, 3000, 14).run();
}

fn both_directions_stream_at_once(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b) = bed.pair(Rc);
    thread::scope(|scope| {
        scope.spawn(|| (200..204).for_each(|seed| Stream::new(&a, &b, seed, 100, 18).run()));
        (300..304).for_each(|seed| Stream::new(&b, &a, seed, 100, 18).run());
    });
}

fn threads_on_their_own_qps_do_not_disturb_each_other(bed: &Testbed) {
    let (near, far) = &bed.members();
    thread::scope(|scope| {
        for seed in 400..406 {
            scope.spawn(move || {
                let (a, b) = near.pair(far, Rc);
                Stream::new(&a, &b, seed, 200, 17).run();
            });
        }
    });
}

fn threads_that_share_a_qp_and_its_cq_lose_nothing(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    const EACH: usize = 500;
    let (a, b) = &bed.pair(Rc);
    let (source, target) = (&a.buffer(4 * EACH * 40), b.buffer(4 * EACH * 40));
    let work = move |thread: usize| {
        let step = |nth: usize| {
            source.write(40 * nth, &nth.to_ne_bytes());
            a.post(send([source.sge(40 * nth, 40)]).id(nth as u64));
            (nth % 10 == 9).then(|| outcomes(a.send_cq(), 10))
        };
        (thread * EACH..(thread + 1) * EACH).filter_map(step).flatten().collect::<Vec<_>>()
    };
    let mut completed = thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
        let mut due = [0, EACH, 2 * EACH, 3 * EACH];
        for place in 0..4 * EACH {
            b.receive(0, [target.sge(40 * place, 40)]);
            b.received();
            let nth = target.word(40 * place) as usize;
            assert_eq!(nth, due[nth / EACH]);
            due[nth / EACH] += 1;
            target.expect(40 * place, &source.read(40 * nth, 40));
        }
        threads.map(|thread| thread.join().unwrap()).concat()
    });
    completed.sort_by_key(|(id, _)| *id);
    assert_eq!(completed, all(0..4 * EACH as u64, Success));
    target.assert_as_expected();
}

/// The specification does not promise it, but adapters do it and programs spin on a last byte.
fn the_last_byte_of_a_write_lands_last(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in [2, 33, 100, 4097, 16 * KIB + 1, 100 * KIB, MIB + 3] {
        let (source, target) = (a.buffer(size), &b.buffer(size));
        target.write(size - 1, &[0]);
        let (ask, asked) = mpsc::channel();
        thread::scope(|scope| {
            scope.spawn(|| {
                for round in asked {
                    source.write(0, &vec![round; size]);
                    a.run(write([source.all()], target.remote(0)));
                }
            });
            let ask = ask;
            for round in 1..=20 {
                ask.send(round).unwrap();
                until("the last byte", || (0..20_000).find(|_| target.peek(size - 1) == round));
                let behind = (0..size.min(256)).chain((0..size).step_by(509)).map(|back| size - 1 - back);
                assert_eq!(behind.into_iter().find(|at| target.peek(*at) != round), None, "of {size}");
            }
        });
    }
}

/// A list of mixed requests onto overlapping memory. The model runs each in turn, on what the
/// buffers expect to hold.
pub struct Stream<'a> {
    ends: (&'a Endpoint, &'a Endpoint),
    random: Rng,
    source: Buffer,
    far: Buffer,
    /// Each READ and atomic has a place of its own here.
    results: Buffer,
    results_used: usize,
    /// What has been fetched since the last fence. A later request may change it too soon.
    being_fetched: Vec<Range<usize>>,
    requests: Vec<Request>,
    receives: Vec<(Sge, Opcode, u32)>,
}

impl<'a> Stream<'a> {
    /// Lengths are spread evenly over the powers of two up to `1 << scale`.
    pub fn new(a: &'a Endpoint, b: &'a Endpoint, seed: u64, count: usize, scale: usize) -> Self {
        println!("stream with seed {seed}");
        let mut random = Rng::with_seed(seed);
        let mut length = || random.usize(..) % (2 << random.usize(..scale));
        let lengths: Vec<_> = (0..count).map(|_| length()).collect();
        let mut stream = Self {
            ends: (a, b),
            random,
            source: a.buffer(2 << scale),
            far: b.buffer(2 << scale),
            results: a.buffer(lengths.iter().sum::<usize>() + 16 * count),
            results_used: 0,
            being_fetched: Vec::new(),
            requests: Vec::new(),
            receives: Vec::new(),
        };
        lengths.into_iter().for_each(|length| stream.add(length, 1 << scale));
        stream
    }

    fn add(&mut self, length: usize, spread: usize) {
        let at = self.random.usize(..spread - 8);
        let request = match self.random.usize(..7) {
            0 | 1 => self.read(at, length),
            2 => self.atomic(at & !7),
            _ => self.put(at, length),
        };
        self.requests.push(request.signaled(self.random.usize(..3) == 0));
    }

    fn put(&mut self, at: usize, length: usize) -> Request {
        let (from, cut) = (self.random.usize(..at + 1), self.random.usize(..length + 1));
        let sges = [self.source.sge(from, cut), self.source.sge(from + cut, length - cut)];
        self.far.expect(at, &self.source.read(from, length));
        let (request, opcode) = match self.random.usize(..5) {
            0 | 1 => (send(sges), Some(Opcode::Receive)),
            2 => (write_immediate(sges, self.far.remote(at)), Some(Opcode::ReceiveWrite)),
            _ => (write(sges, self.far.remote(at)), None),
        };
        self.receives.extend(opcode.map(|opcode| (self.far.sge(at, length), opcode, length as u32)));
        let is_inline = length <= 256 && self.random.usize(..2) == 0;
        let flags = if is_inline { SendFlags::INLINE } else { SendFlags::empty() };
        request.with(flags | self.fence_for(at..at + length))
    }

    fn read(&mut self, at: usize, length: usize) -> Request {
        read([self.fetch(at, length)], self.far.remote(at))
    }

    fn atomic(&mut self, at: usize) -> Request {
        let (fence, word, operand) = (self.fence_for(at..at + 8), self.far.remote(at), self.random.u64(..));
        let old = u64::from_ne_bytes(self.far.expected(at, 8).try_into().unwrap());
        let result = self.fetch(at, 8);
        let (request, new) = match self.random.usize(..3) {
            0 => (compare_swap(result, word, old, operand), operand),
            1 => (compare_swap(result, word, !old, operand), old),
            _ => (fetch_add(result, word, operand), old.wrapping_add(operand)),
        };
        self.far.expect(at, &new.to_ne_bytes());
        request.with(fence)
    }

    fn fetch(&mut self, at: usize, length: usize) -> Sge {
        let place = self.results_used;
        self.results_used += length.next_multiple_of(8);
        self.results.expect(place, &self.far.expected(at, length));
        self.being_fetched.push(at..at + length);
        self.results.sge(place, length)
    }

    fn fence_for(&mut self, changed: Range<usize>) -> SendFlags {
        if self.being_fetched.iter().all(|read| read.end <= changed.start || changed.end <= read.start) {
            return SendFlags::empty();
        }
        self.being_fetched.clear();
        SendFlags::FENCE
    }

    pub fn run(mut self) {
        let (a, b) = self.ends;
        self.requests.last_mut().unwrap().flags |= SendFlags::SIGNALED;
        let is_signaled = |id: &u64| self.requests[*id as usize].flags.contains(SendFlags::SIGNALED);
        let signaled = all((0..self.requests.len() as u64).filter(is_signaled), Success);
        // The stream runs out of receives part of the way through, where it may.
        let count = self.receives.len();
        let (early, late) = self.receives.split_at(if b.takes_late_receives() {
            self.random.usize(..count + 1)
        } else {
            count
        });
        early.iter().for_each(|(sge, ..)| b.receive(0, [*sge]));
        a.post_list(self.requests);
        late.iter().for_each(|(sge, ..)| b.receive(0, [*sge]));
        a.assert_sends(signaled);
        for (_, opcode, length) in self.receives {
            let arrival = b.received();
            assert_eq!((arrival.opcode, arrival.length), (opcode, length));
        }
        [&self.far, &self.results, &self.source].into_iter().for_each(Buffer::assert_as_expected);
    }
}
