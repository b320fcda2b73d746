//! How many users each shared page has.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each entry holds from its address to the next one's. No two neighbours have the same count.
#[derive(Default)]
pub struct Counts(BTreeMap<usize, u32>);

impl Counts {
    pub fn add(&mut self, range: Range<usize>) {
        self.change(range, |count, _| *count += 1);
    }

    /// Returns the runs that have no user left.
    pub fn remove(&mut self, range: Range<usize>) -> Vec<Range<usize>> {
        let mut unused = Vec::new();
        self.change(range, |count, run| {
            *count -= 1;
            unused.extend((*count == 0).then_some(run));
        });
        unused
    }

    pub fn has_any(&self, range: Range<usize>) -> bool {
        self.at(range.start) > 0 || self.0.range(range).any(|(_, count)| *count > 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The runs that have users.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let ends = self.0.keys().skip(1);
        self.0.iter().zip(ends).filter(|((_, count), _)| **count > 0).map(|((start, _), end)| *start..*end)
    }

    fn change(&mut self, range: Range<usize>, mut change: impl FnMut(&mut u32, Range<usize>)) {
        let edges = [range.start, range.end];
        edges.into_iter().for_each(|edge| _ = self.0.insert(edge, self.at(edge)));
        let mut end = range.end;
        for (start, count) in self.0.range_mut(range).rev() {
            change(count, *start..std::mem::replace(&mut end, *start));
        }
        for edge in edges {
            if self.at(edge) == edge.checked_sub(1).map_or(0, |before| self.at(before)) {
                self.0.remove(&edge);
            }
        }
    }

    fn at(&self, address: usize) -> u32 {
        self.0.range(..=address).next_back().map_or(0, |(_, count)| *count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn exactly_the_pages_that_lose_their_last_user_are_given(ranges in prop::collection::vec((0..20usize, 1..10usize), 0..12)) {
            let (mut counts, mut model) = (Counts::default(), [0; 30]);
            let ranges: Vec<_> = ranges.into_iter().map(|(start, len)| start..start + len).collect();
            for range in &ranges {
                prop_assert_eq!(counts.has_any(range.clone()), model[range.clone()].iter().any(|count| *count > 0));
                counts.add(range.clone());
                model[range.clone()].iter_mut().for_each(|count| *count += 1);
            }
            prop_assert!(counts.runs().flatten().eq((0..30).filter(|page| model[*page] > 0)));
            for range in ranges {
                model[range.clone()].iter_mut().for_each(|count| *count -= 1);
                let mut unused: Vec<_> = counts.remove(range.clone()).into_iter().flatten().collect();
                unused.sort();
                prop_assert_eq!(unused, range.filter(|page| model[*page] == 0).collect::<Vec<_>>());
            }
            prop_assert!(counts.is_empty());
        }
    }
}
