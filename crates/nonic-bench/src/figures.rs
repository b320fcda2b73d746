//! Medians, ranges and targets, and how they are written.

use std::fmt;

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(values).median
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    /// There must be a value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted = Vec::from_iter(values);
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { least: sorted[0], median, most: sorted[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({} to {})", rounded(self.median), rounded(self.least), rounded(self.most))
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

impl Target {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
            Self::Under(bound) => value < bound,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(bound) => write!(f, "at least {bound}"),
            Self::AtMost(bound) => write!(f, "at most {bound}"),
            Self::Under(bound) => write!(f, "under {bound}"),
        }
    }
}

/// Three significant digits, but no more than two decimals.
pub fn rounded(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|bound| value.abs() < **bound).count();
    format!("{value:.decimals$}")
}

/// For a power of two.
pub fn size_name(bytes: u32) -> String {
    let thousands = bytes.max(1).ilog(1024);
    format!("{} {}", bytes >> (10 * thousands), ["B", "KiB", "MiB", "GiB"][thousands as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Spread { least: 1.0, median: 2.0, most: 9.0 });
        assert_eq!(Spread::of([4.0, 9.0, 1.0, 2.0]).to_string(), "3.00 (1.00 to 9.00)");
        assert_eq!(median([7.0]), 7.0);
    }

    #[test]
    fn only_a_strict_target_refuses_its_own_bound() {
        let targets = [Target::AtLeast(2.0), Target::AtMost(2.0), Target::Under(2.0)];
        let verdicts = |value| targets.map(|target| target.is_met_by(value));
        assert_eq!(verdicts(1.0), [false, true, true]);
        assert_eq!(verdicts(2.0), [true, true, false]);
        assert_eq!(verdicts(f64::NAN), [false; 3]);
    }

    #[test]
    fn numbers_are_short() {
        assert_eq!([0.416, 9.999, 17.14, 1234.4].map(rounded), ["0.42", "10.0", "17.1", "1234"]);
        assert_eq!([512, 1024, 1 << 18, 1 << 20].map(size_name), ["512 B", "1 KiB", "256 KiB", "1 MiB"]);
    }
}
