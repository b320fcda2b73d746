//! Chances, and random numbers that depend on nothing but what they are for.

use serde::{Deserialize, Serialize};

/// In parts per billion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chance(pub(super) u32);

impl Chance {
    pub(super) const CERTAIN: Self = Self(1_000_000_000);

    pub fn is_possible(self) -> bool {
        self.0 > 0
    }

    pub(super) fn is_uncertain(self) -> bool {
        self.is_possible() && self != Self::CERTAIN
    }

    pub(super) fn comes_up(self, roll: u64) -> bool {
        roll % u64::from(Self::CERTAIN.0) < self.0.into()
    }
}

/// A hash, and not a sequence, so that no decision shifts those that follow it. The mixer is SplitMix64's.
pub(super) fn roll<const N: usize>(seed: u64, purpose: [u64; N]) -> u64 {
    let mix = |word: u64| {
        let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    };
    purpose.into_iter().fold(mix(seed), |state, part| mix(state ^ part))
}
