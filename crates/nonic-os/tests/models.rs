//! The ring and its room, against plain models.

#![cfg(not(loom))]

use std::collections::VecDeque;
use std::ops::Range;

use nonic_os::ring::{Control, Frame, Ring, Slot};
use nonic_os::room::Room;
use nonic_os::span::{Span, Spans};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_ring_is_a_queue_even_as_its_position_wraps(steps in prop::collection::vec(any::<Option<(u32, [u64; 7])>>(), 0..100)) {
        let (control, slots) = (Control::default(), <[Slot; 4]>::default());
        let ring = Ring { control: &control, slots: &slots };
        let mut next = u32::MAX - 20;
        // A lap of frames that were consumed, as a ring that has come this far would hold.
        (next - 4..next).for_each(|position| ring.publish(position, &Frame::default()));
        let mut model = VecDeque::new();
        for step in steps {
            if let Some((head, body)) = step.filter(|_| model.len() < slots.len()) {
                ring.publish(next.wrapping_add(model.len() as u32), &Frame { head, body });
                model.push_back(Frame { head, body });
            } else {
                prop_assert_eq!(ring.frame(next), model.front().copied());
                next = next.wrapping_add(model.pop_front().map_or(0, |_| 1));
            }
        }
    }

    #[test]
    fn room_never_overlaps_and_always_fits_a_third_beside_one(steps in prop::collection::vec(prop::option::weighted(0.6, 1..=1024u32), 0..200)) {
        let mut room = Room::new(3072);
        let mut out: VecDeque<Range<u32>> = VecDeque::new();
        for step in steps {
            let Some(len) = step else {
                out.pop_front().inspect(|range| room.give_back(range));
                continue;
            };
            let Some(range) = room.take(len) else {
                prop_assert!(out.len() > 1);
                continue;
            };
            prop_assert!(range.len() == len as usize && range.end <= 3072);
            prop_assert!(out.iter().all(|other| other.end <= range.start || range.end <= other.start));
            out.push_back(range);
        }
    }

    #[test]
    fn scattering_fills_exactly_the_pieces(lengths in prop::collection::vec(0..20usize, 0..8)) {
        let mut source: Vec<u8> = (1..=lengths.iter().sum::<usize>() as u8).collect();
        let mut pieces: Vec<Vec<u8>> = lengths.iter().map(|len| vec![0; len + 1]).collect();
        let mut spans = Spans::new();
        pieces.iter_mut().zip(&lengths).for_each(|(piece, len)| spans.push(Span::of(&mut piece[..*len])));
        spans.scatter_from(Span::of(&mut source)).unwrap();
        let mut gathered = vec![0; source.len()];
        spans.gather_into(Span::of(&mut gathered)).unwrap();
        drop(spans);
        prop_assert_eq!(&gathered, &source);
        prop_assert!(pieces.iter_mut().all(|piece| piece.pop() == Some(0)));
        prop_assert_eq!(pieces.concat(), source);
    }
}
