//! Where the log of a program's calls goes.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::{BadValue, Switch};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trace {
    #[default]
    Off,
    StandardError,
    /// It is absolute, since the program may change its folder.
    File(PathBuf),
}

impl FromStr for Trace {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match (text.parse(), text) {
            (Ok(Switch(false)), _) => Ok(Self::Off),
            (Ok(Switch(true)), _) | (_, "-") => Ok(Self::StandardError),
            _ => std::path::absolute(text)
                .map(Self::File)
                .map_err(|_| BadValue::new(text, "on, off or a file")),
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            other => Switch(*other == Self::StandardError).fmt(f),
        }
    }
}
