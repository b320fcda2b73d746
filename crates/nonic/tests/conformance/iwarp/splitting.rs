//! A property: where the byte stream is split makes no difference.

use super::*;
use fastrand::Rng;

over_tcp![
    a_split_at_any_byte_changes_nothing,
    random_splits_of_long_messages_change_nothing,
    a_reader_that_takes_odd_amounts_gets_whole_frames,
];

/// A stream with every kind of request, and what is to come of it.
struct Play {
    greeting: Vec<u8>,
    frames: Vec<Vec<u8>>,
    memory: Buffer,
    /// The place, the kind and the length of each receive.
    receives: Vec<(Sge, Opcode, u32)>,
    answers: Vec<(Body, Vec<u8>)>,
}

impl Play {
    /// Each of `lengths` makes one message of each kind, cut into segments of up to `segment` bytes.
    fn new(member: &Member, lengths: &[usize], segment: usize, random: &mut Rng) -> Self {
        let memory =
            member.buffer(3 * lengths.iter().map(|length| length.next_multiple_of(8) + 8).sum::<usize>());
        let greeting = request(CRC | ENHANCED, 2, b"\x80\x40\x80\x40its");
        let frames = vec![frame(Body::Write(Remote::default()), &[])];
        let (mut play, mut used) =
            (Self { greeting, frames, memory, receives: Vec::new(), answers: Vec::new() }, 0);
        for (&length, nth) in lengths.iter().zip(0..) {
            let [sent, written, word] = [length, length, 8].map(|length| {
                used += length.next_multiple_of(8);
                used - length.next_multiple_of(8)
            });
            play.put(sent, length, segment, random, |offset| send_at(2 * nth + 1, offset as u32));
            let remote = play.memory.remote(written);
            play.put(written, length, segment, random, |offset| Body::Write(remote.plus(offset as u32)));
            let atomic = MaskedAtomic::FetchAdd { addend: u64::MAX, boundaries: 0x8080_8080_8080_8080 };
            let bodies = [
                Body::Immediate { msn: Msn(2 * nth + 2), solicited: false, data: IMMEDIATE },
                read_of(2 * nth + 1, remote, length.min(1000) as u32),
                Body::AtomicRequest { msn: Msn(2 * nth + 2), id: 77, word: play.memory.remote(word), atomic },
            ];
            play.frames.extend(bodies.map(|body| frame(body, &[])));
            play.receives.push((play.memory.sge(sent, length), Opcode::Receive, length as u32));
            play.receives.push((Sge::default(), Opcode::ReceiveWrite, length as u32));
            let original = play.memory.word(word);
            play.answers.push((Body::ReadResponse(SINK), play.memory.expected(written, length.min(1000))));
            play.answers.push((Body::AtomicResponse { msn: Msn(nth + 1), id: 77, original }, Vec::new()));
            play.memory.expect(word, &original.to_ne_bytes().map(|byte| byte.wrapping_sub(1)));
        }
        play
    }

    fn put(
        &mut self,
        at: usize,
        length: usize,
        segment: usize,
        random: &mut Rng,
        body: impl Fn(usize) -> Body,
    ) {
        let (bytes, mut offset) = (noise(length), 0);
        self.memory.expect(at, &bytes);
        loop {
            let end = length.min(offset + [segment, random.usize(..segment + 1)][random.usize(..2)]);
            let segment = Segment { is_last: end == length, ..Segment::bare(body(offset)) };
            self.frames.push(iwarp::encode(&segment, &bytes[offset..end]));
            offset = end;
            if segment.is_last {
                return;
            }
        }
    }

    /// `cuts` count from the first frame. The device has read each piece before the next is written.
    fn run(&self, listener: &CmId, greeting_cut: usize, mut cuts: Vec<usize>) {
        let mut script = Script::call(listener.address());
        let (start, rest) = self.greeting.split_at(greeting_cut);
        script.say(start);
        std::thread::sleep(Duration::from_micros(if start.is_empty() { 0 } else { 500 }));
        script.say(rest);
        let end = listener.answer();
        script.take(24);
        self.receives.iter().for_each(|(sge, ..)| end.qp.receive(0, [*sge]));
        let bytes = self.frames.concat();
        cuts.extend([0, bytes.len()]);
        cuts.sort();
        for cut in cuts.windows(2) {
            script.say(&bytes[cut[0]..cut[1]]);
            assert_eq!(poll(end.qp.send_cq()), None);
        }
        for (_, opcode, length) in &self.receives {
            let arrival = end.qp.received();
            assert_eq!((arrival.opcode, arrival.length), (*opcode, *length), "cut at {cuts:?}");
        }
        for (body, payload) in &self.answers {
            let (segment, found) = script.hear();
            assert_eq!((&segment.body, &found), (body, payload), "cut at {cuts:?}");
        }
        self.memory.assert_as_expected();
    }
}

/// That is within each length, header, payload, padding and CRC, and between each two of them.
fn a_split_at_any_byte_changes_nothing(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    let new_play = || Play::new(&listener.member, &[5, 0], 3, &mut Rng::with_seed(1));
    let Play { frames, greeting, .. } = new_play();
    let length = frames.concat().len();
    (0..length)
        .for_each(|cut| new_play().run(&listener, if cut < greeting.len() { cut } else { 0 }, vec![cut]));
    new_play().run(&listener, 0, (0..length).collect());
}

/// The cuts gather round the ends of frames, and the frames are as long as MPA can count.
fn random_splits_of_long_messages_change_nothing(bed: &Testbed) {
    let listener = bed.member().listener(Rc);
    for seed in 0..24 {
        let mut random = Rng::with_seed(seed);
        let lengths: Vec<_> = (0..6).map(|_| random.usize(..) % (2 << random.usize(..20))).collect();
        let play = Play::new(&listener.member, &lengths, 65_517, &mut random);
        let (mut cuts, mut at) = (Vec::new(), 0);
        for frame in &play.frames {
            let places = [
                0,
                1,
                2,
                16,
                20,
                frame.len() - 5,
                frame.len() - 4,
                frame.len() - 1,
                random.usize(..frame.len()),
            ];
            cuts.extend(
                places
                    .into_iter()
                    .filter(|_| random.usize(..4 << (seed % 4 * 2)) == 0)
                    .map(|place| at + place),
            );
            at += frame.len();
        }
        play.run(&listener, 0, cuts);
    }
}

/// The socket is full again and again, so the device's own sends stop and resume anywhere.
fn a_reader_that_takes_odd_amounts_gets_whole_frames(bed: &Testbed) {
    let ((mut script, end), mut random) = (Script::connected(&bed.member().listener(Rc)), Rng::with_seed(3));
    script.say(&frame(Body::Write(Remote::default()), &[]));
    let source = end.qp.buffer(MIB);
    let lists: Vec<Vec<_>> = (0..200)
        .map(|_| {
            (0..random.usize(..8))
                .map(|_| (random.usize(..MIB / 2), random.usize(..) % (2 << random.usize(..19))))
                .collect()
        })
        .collect();
    end.qp.post_list(
        lists
            .iter()
            .map(|list| send(list.iter().map(|(at, length)| source.sge(*at, *length)).collect::<Vec<_>>())),
    );
    for (list, msn) in lists.iter().zip(1..) {
        let mut message = Vec::new();
        loop {
            let (segment, payload) = script.hear();
            assert_eq!(segment.body, send_at(msn, message.len() as u32));
            message.extend(payload);
            if segment.is_last {
                break;
            }
        }
        assert_same(
            &message,
            &list.iter().flat_map(|(at, length)| source.read(*at, *length)).collect::<Vec<_>>(),
        );
    }
    end.qp.assert_sends(all(0..200, Status::Success));
}
