//! A peer's memory, by address and key.

use crate::api::error::{Error, Result};
use crate::raw::{Remote, RemoteKey};

/// Names a range of a peer's memory. The owner gets one from [`Region::remote`](crate::Region::remote),
/// and sends it in a message or as private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RemoteRegion {
    address: u64,
    key: u32,
    len: u64,
}

impl RemoteRegion {
    /// The length of its encoding.
    pub const BYTES: usize = 20;

    /// From the `addr`, `rkey` and `length` that a C program's memory region has.
    pub const fn new(address: u64, key: u32, len: u64) -> Self {
        Self { address, key, len }
    }

    /// Where it starts, in its owner's terms.
    pub const fn address(&self) -> u64 {
        self.address
    }

    /// The remote key.
    pub const fn key(&self) -> u32 {
        self.key
    }

    /// How many bytes it has.
    pub const fn len(&self) -> u64 {
        self.len
    }

    /// Whether it has none.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` bytes at `offset`. The key is the same, so this narrows nobody's rights.
    pub fn part(&self, offset: u64, len: u64) -> Result<Self> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(Self::new(self.address.wrapping_add(offset), self.key, len)),
            _ => Err(Error::invalid(format!("{len} bytes at {offset} are outside a region of {}", self.len))),
        }
    }

    /// The address, the key and the length, each big-endian.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.key.to_be_bytes());
        bytes[12..].copy_from_slice(&self.len.to_be_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, from the start of `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = || {
            let (address, rest) = bytes.split_first_chunk()?;
            let (key, rest) = rest.split_first_chunk()?;
            let len = u64::from_be_bytes(*rest.first_chunk()?);
            Some(Self::new(u64::from_be_bytes(*address), u32::from_be_bytes(*key), len))
        };
        read().ok_or_else(|| Error::invalid(format!("a remote region takes 20 bytes, not {}", bytes.len())))
    }

    /// Its start, if it has `len` bytes.
    #[inline]
    pub(in crate::api) fn reach(&self, len: usize) -> Result<Remote> {
        self.part(0, len as u64).map(|_| Remote { address: self.address, key: RemoteKey(self.key) })
    }
}
