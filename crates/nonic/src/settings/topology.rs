//! The numbers that shape a fabric. Whether they go together is checked when it is laid out.

use std::fmt;
use std::str::FromStr;

use super::BadValue;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number(pub u8);

impl FromStr for Number {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        text.trim().parse().map(Self).map_err(|_| BadValue::new(text, "a whole number below 256"))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A count of subnets, to which the ports are dealt in turn, or the subnet of each port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnets(pub Vec<u8>);

impl FromStr for Subnets {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let numbers: Option<Vec<u8>> =
            text.replace(',', " ").split_whitespace().map(|number| number.parse().ok()).collect();
        let numbers = numbers.filter(|numbers| !numbers.is_empty());
        numbers.map(Self).ok_or_else(|| BadValue::new(text, "a count of subnets, or a list such as 1,1,2,2"))
    }
}

impl fmt::Display for Subnets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(u8::to_string).collect::<Vec<_>>().join(","))
    }
}
