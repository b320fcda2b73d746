//! Memory that peers may use at any moment.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Access, Block, RemoteRegion};
use crate::api::debug_by;
use crate::api::device::Domain;
use crate::api::error::{Error, Result};

const WORD: usize = size_of::<u64>();

/// Memory that peers in its domain may read or change at any moment. Once it has been dropped, no
/// access is under way and none follows.
///
/// Its bytes are copied in and out, and a copy that overlaps a peer's write may mix old and new.
/// They are never lent as a slice:
///
/// ```compile_fail,E0308
/// fn lend(region: &nonic::Region) -> &[u8] {
///     region
/// }
/// ```
pub struct Region {
    block: Block,
    len: usize,
}

impl Domain {
    /// A region of `bytes` zeroes, which peers may use as `access` says.
    pub fn region(&self, bytes: usize, access: Access) -> Result<Region> {
        if bytes == 0 {
            return Err(Error::invalid("a region needs at least one byte"));
        }
        Ok(Region { block: Block::new(self, bytes, access.0)?, len: bytes })
    }
}

impl Region {
    /// How many bytes it has.
    #[expect(clippy::len_without_is_empty, reason = "it never is")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// What a peer needs in order to reach it.
    pub fn remote(&self) -> RemoteRegion {
        let address = self.block.start().addr().get() as u64;
        RemoteRegion::new(address, self.block.region.remote_key().0, self.len as u64)
    }

    /// Fills `bytes` with a copy of what is at `offset`.
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        for (word, inside, outside) in self.pieces(offset, bytes.len())? {
            let value = word.load(Acquire).to_ne_bytes();
            match <&mut [u8; WORD]>::try_from(&mut bytes[outside.clone()]) {
                Ok(whole) => *whole = value,
                Err(_) => bytes[outside].copy_from_slice(&value[inside]),
            }
        }
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    pub fn write_at(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        for (word, inside, outside) in self.pieces(offset, bytes.len())? {
            let piece = &bytes[outside];
            let merge = |old: u64| {
                let mut merged = old.to_ne_bytes();
                merged[inside.clone()].copy_from_slice(piece);
                Some(u64::from_ne_bytes(merged))
            };
            match piece.try_into() {
                Ok(whole) => word.store(u64::from_ne_bytes(whole), Release),
                Err(_) => _ = word.fetch_update(Release, Relaxed, merge),
            }
        }
        Ok(())
    }

    /// The word at `offset`, which is a multiple of 8. Its operations are atomic with those of peers.
    pub fn atomic(&self, offset: usize) -> Result<&AtomicU64> {
        if !offset.is_multiple_of(WORD) {
            return Err(Error::invalid(format!(
                "an atomic word's offset is a multiple of 8, and {offset} is not"
            )));
        }
        self.check(offset, WORD).map(|()| &self.words()[offset / WORD])
    }

    /// Each word that the range touches, with the part of the word and the part of the range.
    /// Every access is of a whole word, because Rust does not let atomics of different sizes race.
    fn pieces(
        &self,
        offset: usize,
        len: usize,
    ) -> Result<impl Iterator<Item = (&AtomicU64, Range<usize>, Range<usize>)>> {
        self.check(offset, len)?;
        let (first, end) = (offset / WORD, offset + len);
        let starts = (first * WORD..).step_by(WORD);
        Ok(self.words()[first..end.div_ceil(WORD)].iter().zip(starts).map(move |(word, start)| {
            let (from, to) = (start.max(offset), (start + WORD).min(end));
            (word, from - start..to - start, from - offset..to - offset)
        }))
    }

    fn check(&self, offset: usize, len: usize) -> Result<()> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(()),
            _ => Err(Error::invalid(format!("{len} bytes at {offset} are outside a region of {}", self.len))),
        }
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is whole pages, so the words are aligned and the last is mapped. Anyone
        // may change an atomic.
        unsafe { std::slice::from_raw_parts(self.block.start().as_ptr().cast(), self.len.div_ceil(WORD)) }
    }
}

debug_by!(Region: len);
