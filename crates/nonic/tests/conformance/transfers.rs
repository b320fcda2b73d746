//! Each operation moves exactly its bytes, and its completions describe it.

use crate::harness::*;
use fastrand::Rng;

on_every_link![
    a_send_fills_the_front_of_its_receive,
    a_write_lands_at_its_address_and_takes_no_receive,
    a_write_with_immediate_data_takes_a_receive_but_not_its_memory,
    a_read_fetches_from_its_address,
    an_empty_read_or_write_has_no_key_checked,
    fetch_and_add_gives_the_old_value_and_wraps,
    compare_and_swap_swaps_only_on_a_match_of_all_bits,
    atomics_from_several_members_lose_no_update,
    a_send_gathers_and_scatters_uneven_pieces,
    a_write_gathers_and_a_read_scatters_uneven_pieces,
    inline_data_is_taken_at_posting_and_needs_no_key,
    qps_of_one_member_reach_each_other;
    not_on_iwarp:
    a_send_carries_its_immediate_data,
    a_small_path_mtu_carries_any_length,
    a_qp_can_be_connected_to_itself,
    every_link_takes_addresses_by_gid,
];

fn a_send_fills_the_front_of_its_receive(bed: &Testbed) {
    for transport in bed.having([Rc, Uc]) {
        let (a, b) = bed.pair(transport);
        for size in bed.lossless(transport, SIZES) {
            let (source, target) = (a.buffer(size + 3), b.buffer(size + 64));
            b.receive(size as u64, [target.sge(5, size + 50)]);
            assert_eq!(a.run(send([source.sge(3, size)])).opcode, Opcode::Send);
            let Completion { id, opcode, length, tag, has_grh, .. } = b.received();
            assert_eq!(
                (id, opcode, length, tag, has_grh),
                (size as u64, Opcode::Receive, size as u32, None, false)
            );
            target.assert_gained(5, &source.read(3, size));
            source.assert_as_expected();
        }
    }
}

fn a_send_carries_its_immediate_data(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in SIZES {
        let (source, target) = (a.buffer(size + 1), b.buffer(size + 1));
        let tag = Tag::Immediate(Immediate((size as u32).to_be_bytes()));
        b.receive(0, [target.sge(0, size)]);
        assert_eq!(a.run(send_with(tag, [source.sge(0, size)])).opcode, Opcode::Send);
        let arrival = b.received();
        assert_eq!((arrival.opcode, arrival.length, arrival.tag), (Opcode::Receive, size as u32, Some(tag)));
        target.assert_gained(0, &source.read(0, size));
    }
}

fn a_write_lands_at_its_address_and_takes_no_receive(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    b.receive(0, []);
    for size in SIZES {
        let (source, target) = (a.buffer(size + 1), b.buffer(size + 64));
        assert_eq!(a.run(write([source.sge(1, size)], target.remote(13))).opcode, Opcode::Write);
        target.assert_gained(13, &source.read(1, size));
        source.assert_as_expected();
    }
    b.assert_quiet();
}

fn a_write_with_immediate_data_takes_a_receive_but_not_its_memory(bed: &Testbed) {
    for transport in bed.having([Rc, Uc]) {
        let (a, b) = bed.pair(transport);
        let unused = b.buffer(16);
        for size in bed.lossless(transport, SIZES) {
            let (source, target) = (a.buffer(size + 1), b.buffer(size + 64));
            b.receive(9, [unused.all()]);
            assert_eq!(a.run(write_immediate([source.sge(0, size)], target.remote(7))).opcode, Opcode::Write);
            let Completion { id, opcode, length, tag, .. } = b.received();
            assert_eq!((id, opcode, length), (9, Opcode::ReceiveWrite, size as u32));
            assert_eq!(tag, Some(Tag::Immediate(IMMEDIATE)));
            target.assert_gained(7, &source.read(0, size));
        }
        unused.assert_as_expected();
    }
}

fn a_read_fetches_from_its_address(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    for size in SIZES {
        let (target, source) = (a.buffer(size + 64), b.buffer(size + 11));
        let done = a.run(read([target.sge(9, size)], source.remote(11)));
        assert_eq!((done.opcode, done.length), (Opcode::Read, size as u32));
        target.assert_gained(9, &source.read(11, size));
        source.assert_as_expected();
    }
    b.assert_quiet();
}

/// Specification, C9-88.
fn an_empty_read_or_write_has_no_key_checked(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let nowhere = Remote { address: 0xdead_beef, key: RemoteKey(0x1234_5678) };
    a.run(write([], nowhere));
    a.run(read([], nowhere));
    b.receive(0, []);
    a.run(write_immediate([], nowhere));
    assert_eq!(b.received().length, 0);
}

fn fetch_and_add_gives_the_old_value_and_wraps(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (result, target) = (a.buffer(24), b.buffer(24));
    for (old, addend, new) in [(5u64, 7, 12u64), (0xffff_ffff, 1, 1 << 32), (u64::MAX, 3, 2), (9, 0, 9)] {
        target.write(8, &old.to_ne_bytes());
        let done = a.run(fetch_add(result.sge(8, 8), target.remote(8), addend));
        assert_eq!((done.opcode, done.length), (Opcode::FetchAdd, 8));
        result.assert_gained(8, &old.to_ne_bytes());
        target.assert_gained(8, &new.to_ne_bytes());
    }
}

fn compare_and_swap_swaps_only_on_a_match_of_all_bits(bed: &Testbed) {
    let (a, b) = bed.pair(Rc);
    let (result, target) = (a.buffer(24), b.buffer(24));
    for (old, compare, new) in [(5u64, 5, u64::MAX), (5, 4, 5), (5, 5 | 1 << 63, 5), (0, 0, u64::MAX)] {
        target.write(16, &old.to_ne_bytes());
        let done = a.run(compare_swap(result.sge(0, 8), target.remote(16), compare, u64::MAX));
        assert_eq!((done.opcode, done.length), (Opcode::CompareSwap, 8));
        result.assert_gained(0, &old.to_ne_bytes());
        target.assert_gained(16, &new.to_ne_bytes());
    }
}

fn atomics_from_several_members_lose_no_update(bed: &Testbed) {
    const EACH: usize = 200;
    let owner = bed.member();
    let counter = owner.buffer(8);
    counter.write(0, &[0; 8]);
    let count = || {
        let (a, _b) = bed.member().pair(&owner, Rc);
        let results = a.buffer(8 * EACH);
        a.post_list((0..EACH).map(|nth| fetch_add(results.sge(8 * nth, 8), counter.remote(0), 1)));
        a.assert_sends(all(0..EACH as u64, Status::Success));
        (0..EACH).map(|nth| results.word(8 * nth)).collect::<Vec<_>>()
    };
    let seen = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(count)).map(|t| t.join().unwrap()));
    assert!(seen.iter().all(|own| own.is_sorted()));
    let mut seen = seen.concat();
    seen.sort();
    assert!(seen.into_iter().eq(0..4 * EACH as u64));
    assert_eq!(counter.word(0), 4 * EACH as u64);
}

/// Uneven pieces with gaps between them, spread over two regions. Some are empty.
struct Pieces {
    buffers: [Buffer; 2],
    /// The offset and length of each, which is in the buffer of its own parity.
    places: Vec<(usize, usize)>,
}

impl Pieces {
    fn new(member: &Member, total: usize, count: usize, random: &mut Rng) -> Self {
        let mut cuts: Vec<_> = (1..count).map(|_| random.usize(..total + 1) >> random.usize(..3)).collect();
        cuts.extend([0, total]);
        cuts.sort();
        // They run backwards through memory, so a copy that strays from one is not put right by the next.
        let place = |(nth, cut): (usize, &[usize])| (total - cut[1] + 3 * (count - nth), cut[1] - cut[0]);
        let places = cuts.windows(2).enumerate().map(place).collect();
        Self { buffers: [(); 2].map(|()| member.buffer(total + 3 * count + 1)), places }
    }

    fn each(&self) -> impl Iterator<Item = (&Buffer, usize, usize)> {
        self.buffers.iter().cycle().zip(&self.places).map(|(buffer, place)| (buffer, place.0, place.1))
    }

    fn sges(&self) -> Vec<Sge> {
        self.each().map(|(buffer, offset, length)| buffer.sge(offset, length)).collect()
    }

    fn bytes(&self) -> Vec<u8> {
        self.each().map(|(buffer, offset, length)| buffer.read(offset, length)).collect::<Vec<_>>().concat()
    }

    #[track_caller]
    fn assert_gained(&self, mut bytes: &[u8]) {
        for (buffer, offset, length) in self.each() {
            buffer.expect(offset, bytes.split_off(..length.min(bytes.len())).unwrap());
        }
        self.buffers.iter().for_each(Buffer::assert_as_expected);
    }
}

fn shapes() -> impl Iterator<Item = (usize, usize)> {
    let totals = [5, 32, 33, 5000, 16 * KIB + 1, 200 * KIB, 2 * MIB + 1];
    totals.into_iter().flat_map(|total| [2, 7, 32].map(|count| (total, count)))
}

fn a_send_gathers_and_scatters_uneven_pieces(bed: &Testbed) {
    let ((a, b), mut random) = (bed.pair(Rc), Rng::with_seed(1));
    for (total, count) in shapes() {
        let source = Pieces::new(&a, total, count, &mut random);
        let target = Pieces::new(&b, total + total / 4, 34 - count, &mut random);
        b.receive(0, target.sges());
        a.run(send(source.sges()));
        assert_eq!(b.received().length as usize, total);
        target.assert_gained(&source.bytes());
    }
}

fn a_write_gathers_and_a_read_scatters_uneven_pieces(bed: &Testbed) {
    let ((a, b), mut random) = (bed.pair(Rc), Rng::with_seed(2));
    for (total, count) in shapes() {
        let [source, target] = [(); 2].map(|()| Pieces::new(&a, total, count, &mut random));
        let far = b.buffer(total + 2);
        a.run(write(source.sges(), far.remote(1)));
        far.assert_gained(1, &source.bytes());
        assert_eq!(a.run(read(target.sges(), far.remote(1))).length as usize, total);
        target.assert_gained(&source.bytes());
    }
}

fn inline_data_is_taken_at_posting_and_needs_no_key(bed: &Testbed) {
    let bed = &bed.with_late_receives();
    let (a, b) = bed.pair(Rc);
    let (source, target) = (a.buffer(300), b.buffer(600));
    for size in [0, 1, 31, 32, 33, 64, 255, 256] {
        let halves = [source.sge(0, size / 2), source.sge(size / 2 + 9, size - size / 2)];
        let keyless = halves.map(|sge| Sge { key: LocalKey(0xbad), ..sge });
        let posted = [source.read(0, size / 2), source.read(size / 2 + 9, size - size / 2)].concat();
        // With no receive posted, neither can be finished before its source changes.
        a.post_list([send(keyless), write(keyless, target.remote(300))].map(|r| r.with(SendFlags::INLINE)));
        source.write(0, &noise(300));
        b.receive(0, [target.sge(0, 300)]);
        a.assert_sends(all(0..2, Status::Success));
        assert_eq!(b.received().length as usize, size);
        target.expect(0, &posted);
        target.assert_gained(300, &posted);
    }
}

fn a_small_path_mtu_carries_any_length(bed: &Testbed) {
    let (near, far) = bed.members();
    for mtu in [Mtu::B256, Mtu::B512, Mtu::B1024] {
        let (a, b) = connect_with(near.endpoint(Rc), far.endpoint(Rc), |path| path.mtu = mtu);
        let packet = mtu.bytes() as usize;
        for size in [packet - 1, packet, packet + 1, 2 * packet, 40 * packet + 3] {
            assert_round_trip(&a, &b, size);
        }
    }
}

fn qps_of_one_member_reach_each_other(bed: &Testbed) {
    let member = bed.member();
    let (a, b) = member.pair(&member, Rc);
    FEW_SIZES.into_iter().for_each(|size| assert_round_trip(&a, &b, size));
}

fn a_qp_can_be_connected_to_itself(bed: &Testbed) {
    let a = bed.member().endpoint(Rc);
    a.climb(State::Rts, a.path_to(&a));
    FEW_SIZES.into_iter().for_each(|size| assert_round_trip(&a, &a, size));
}

fn every_link_takes_addresses_by_gid(bed: &Testbed) {
    let (near, far) = bed.members();
    for index in bed.gid_indices() {
        let (a, b) = (near.endpoint(Rc), far.endpoint(Rc));
        for (own, peer) in [(&a, &b), (&b, &a)] {
            let vector = own.global_vector_to(peer, index);
            own.climb(State::Rts, Attributes { vector, ..own.path_to(peer) });
        }
        assert_round_trip(&a, &b, 1000);
    }
}

/// Bytes go out by SEND and by WRITE, and come back by READ.
#[track_caller]
pub fn assert_round_trip(a: &Endpoint, b: &Endpoint, size: usize) {
    let (source, far, back) = (a.buffer(2 * size + 1), b.buffer(2 * size + 1), a.buffer(2 * size + 1));
    b.receive(0, [far.sge(0, size)]);
    a.run(send([source.sge(0, size)]));
    assert_eq!(b.received().length as usize, size);
    a.run(write([source.sge(size, size)], far.remote(size)));
    a.run(read([back.sge(0, 2 * size)], far.remote(0)));
    far.assert_gained(0, &source.read(0, 2 * size));
    back.assert_gained(0, &source.read(0, 2 * size));
}
