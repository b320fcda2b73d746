//! What to do about a program that works here by luck.

use std::fmt;
use std::str::FromStr;

use super::{BadValue, Switch};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strictness {
    #[default]
    Off,
    Report,
    /// The first report ends the process.
    Fail,
}

impl Strictness {
    pub fn is_on(self) -> bool {
        self != Self::Off
    }
}

impl FromStr for Strictness {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match (text.trim().to_lowercase().as_str(), text.parse()) {
            ("fail" | "error" | "fatal", _) => Ok(Self::Fail),
            ("report" | "warn", _) | (_, Ok(Switch(true))) => Ok(Self::Report),
            (_, Ok(Switch(false))) => Ok(Self::Off),
            _ => Err(BadValue::new(text, "a strictness: use report, fail or off")),
        }
    }
}

impl fmt::Display for Strictness {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Off => "off",
            Self::Report => "report",
            Self::Fail => "fail",
        })
    }
}
