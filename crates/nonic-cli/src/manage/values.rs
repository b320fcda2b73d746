//! LIDs and P_Keys, as users type them.

use nonic::raw::{Lid, PKey};

#[derive(Clone)]
pub struct PKeys(pub Vec<PKey>);

pub fn lid(text: &str) -> Result<Lid, String> {
    let text = text.trim().to_lowercase();
    let number = text.strip_prefix("0x").map_or_else(|| text.parse().ok(), hexadecimal);
    number.map(Lid).ok_or_else(|| format!("{text:?} is not a LID: use 1 to 49151, or 0x1 to 0xbfff"))
}

pub fn pkeys(text: &str) -> Result<PKeys, String> {
    let pkey = |word: &str| {
        let number = hexadecimal(word.strip_prefix("0x").unwrap_or(word));
        number.map(PKey).ok_or_else(|| {
            format!("{word:?} is not a P_Key: use up to four hexadecimal digits, as in 0x8001")
        })
    };
    text.to_lowercase().replace(',', " ").split_whitespace().map(pkey).collect::<Result<_, _>>().map(PKeys)
}

/// `from_str_radix` would also take a sign.
fn hexadecimal(digits: &str) -> Option<u16> {
    u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}
