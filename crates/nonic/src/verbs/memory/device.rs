//! Memory that belongs to the device, which a program reaches only by copying or through a region.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nonic_os::Errno;
use nonic_os::fork::PerProcess;
use nonic_os::span::Span;

use super::Allocation;
use crate::error::{Error, Result, require};
use crate::limits;
use crate::verbs::context::Context;

/// How many bytes the process has. A forked child cannot free its parent's, so they do not count.
static TAKEN: PerProcess<AtomicUsize> = PerProcess::new();

pub struct DeviceMemory {
    context: Arc<Context>,
    pages: Allocation,
    length: usize,
    /// That of the process that made it.
    taken: &'static AtomicUsize,
}

impl DeviceMemory {
    /// It starts as zeroes. A forked child may call this with a context that it has inherited.
    pub fn new(context: &Arc<Context>, length: usize) -> Result<Arc<Self>> {
        context.check_not_removed()?;
        require(
            (1..=limits::DEVICE_MEMORY_BYTES).contains(&length),
            "the length is out of the device's range",
        )?;
        let take = |taken: usize| {
            Some(taken + length).filter(|taken| *taken as u64 <= context.node().limits.device_memory_bytes)
        };
        let full = |_| Error::new(Errno::NOMEM, "the process has too little device memory left");
        let taken = TAKEN.get();
        taken.fetch_update(Relaxed, Relaxed, take).map_err(full)?;
        let pages = Allocation::new(context, length).inspect_err(|_| _ = taken.fetch_sub(length, Relaxed))?;
        Ok(Arc::new(Self { context: context.clone(), pages, length, taken }))
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.aligned_part(offset, bytes.len()).map(|part| part.copy_from_bytes(bytes))
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.aligned_part(offset, bytes.len()).map(|part| Span::of(bytes).copy_from(part))
    }

    /// Adapters reach such memory in words of four bytes.
    fn aligned_part(&self, offset: u64, length: usize) -> Result<Span<'_>> {
        let part = self.part(offset, length)?;
        require((offset | length as u64).is_multiple_of(4), "the offset or the length is not a multiple of 4")
            .map(|()| part)
    }

    pub(super) fn part(&self, offset: u64, length: usize) -> Result<Span<'_>> {
        if offset.checked_add(length as u64).is_none_or(|end| end > self.length as u64) {
            return Err(Error::new(Errno::FAULT, "the range ends past the device memory"));
        }
        Ok(self.pages.span().split(offset as usize).1.split(length).0)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.length, Relaxed);
    }
}
