//! Counting the occasions of each verbs fault, and saying when one acts.

use super::{Effect, Faults, Rule, When, dice};

#[derive(Default)]
pub struct Script {
    seed: u64,
    /// Each with how many occasions it has seen.
    rules: Vec<(Rule, u64)>,
}

impl Script {
    pub fn new(faults: &Faults) -> Self {
        let rules = faults.rules.iter().map(|rule| (*rule, 0)).collect();
        Self { seed: faults.seed.unwrap_or_default(), rules }
    }

    /// Counts an occasion for every rule that `matches` picks, and gives the first that acts on it.
    pub fn meet<T>(&mut self, matches: impl Fn(Effect) -> Option<T>) -> Option<(T, Rule)> {
        let mut first = None;
        for (place, (rule, seen)) in (0..).zip(&mut self.rules) {
            let Some(outcome) = matches(rule.effect) else { continue };
            *seen += 1;
            let acts = match rule.when {
                When::Always => true,
                When::Between(first, last) => (first..=last).contains(seen),
                When::ByChance(chance) => chance.comes_up(dice::roll(self.seed, [place, *seen])),
            };
            first = first.or(acts.then_some((outcome, *rule)));
        }
        first
    }
}
