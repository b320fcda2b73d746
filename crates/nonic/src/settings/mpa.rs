//! How an iWARP device calls.

use std::fmt;
use std::str::FromStr;

use nonic_proto::iwarp::Revision;

use super::BadValue;

/// The MPA revision of its requests. It answers any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mpa(pub(crate) Revision);

impl FromStr for Mpa {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.to_lowercase().replace([' ', '\t', '-', '_'], "").as_str() {
            "1" | "v1" | "rev1" => Ok(Self(Revision::One)),
            "2" | "v2" | "rev2" => Ok(Self(Revision::Two)),
            "p2p" | "peertopeer" | "peer2peer" => Ok(Self(Revision::PeerToPeer)),
            _ => Err(BadValue::new(text, "a mode of MPA: use 1, 2 or p2p")),
        }
    }
}

impl fmt::Display for Mpa {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            Revision::One => "1",
            Revision::Two => "2",
            Revision::PeerToPeer => "p2p",
        })
    }
}
