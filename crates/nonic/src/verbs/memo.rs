//! Remembering a key that was good, so that using it again takes three comparisons.

use std::ops::Range;

use nonic_os::sharing::Epoch;

use super::key_table::Grant;

/// It stands for one kind of claim, and for as long as the epoch of the key's owner does.
#[derive(Clone, Copy, Default)]
pub struct Memo {
    pub epoch: Epoch,
    key: u32,
    iova: u64,
    length: u64,
    /// Where `iova` is to be found.
    address: usize,
}

impl Memo {
    /// `epoch` is from before `grant` was read. The `part` of it, in its owner's addresses, is found at `address`.
    pub fn new(epoch: Epoch, grant: &Grant, part: Range<usize>, address: usize) -> Self {
        let iova = grant.iova.wrapping_add((part.start - grant.address) as u64);
        Self { epoch, key: grant.key, iova, length: part.len() as u64, address }
    }

    pub fn of_whole(epoch: Epoch, grant: &Grant) -> Self {
        Self { epoch, key: grant.key, iova: grant.iova, length: grant.length, address: grant.address }
    }

    #[inline(always)]
    pub fn recall(&self, epoch: Epoch, key: u32, iova: u64, length: u32) -> Option<usize> {
        let offset = iova.wrapping_sub(self.iova);
        let is_inside = offset < self.length && u64::from(length) <= self.length - offset;
        (epoch == self.epoch && key == self.key && is_inside)
            .then(|| self.address.wrapping_add(offset as usize))
    }
}
