//! Memory shared between processes, as sealed memfds that leave no file behind.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::span::Span;
use crate::standard_streams;

/// A type that can live in memory that other processes write.
///
/// # Safety
///
/// It is made of atomics and padding only, has a fixed layout, and holds no pointer that is
/// followed, so any bytes at any moment are a valid value.
pub unsafe trait Shared: Sync {}

// SAFETY: nothing but atomics.
unsafe impl<const N: usize> Shared for [std::sync::atomic::AtomicU64; N] {}

/// Makes a zeroed file of `len` bytes, whose pages exist only once touched.
pub fn create(name: &CStr, len: usize) -> Result<OwnedFd, Errno> {
    let file = standard_streams::above(|| {
        rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
    })?;
    crate::signals::unraised(|| rustix::fs::ftruncate(&file, len as u64))?;
    rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// A mapping that starts with a `T`. The bytes after it stay inaccessible until they are exposed,
/// so that `mlockall` and memory checkers do not fault in what was never used.
pub struct Segment<T> {
    base: NonNull<u8>,
    len: usize,
    head: PhantomData<T>,
}

// SAFETY: the mapping belongs to no thread, and is reached only through `Shared` types and spans.
unsafe impl<T: Shared> Send for Segment<T> {}
// SAFETY: as above.
unsafe impl<T: Shared> Sync for Segment<T> {}

impl<T: Shared> Segment<T> {
    pub fn map(file: BorrowedFd, len: usize) -> Result<Self, Errno> {
        let cannot_shrink = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        if !cannot_shrink || (rustix::fs::fstat(file)?.st_size as u64) < len as u64 || len < size_of::<T>() {
            return Err(Errno::PROTO);
        }
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: a new mapping at an address that the kernel picks overlaps nothing.
        let base = unsafe { mm::mmap(ptr::null_mut(), len, ProtFlags::empty(), flags, file, 0)? };
        let segment = Self { base: NonNull::new(base.cast()).ok_or(Errno::NOMEM)?, len, head: PhantomData };
        // SAFETY: the range is this mapping, and none of these calls changes its contents. They
        // only save memory, so a refusal is of no account.
        unsafe {
            _ = mm::munlock(base, len);
            _ = mm::madvise(base, len, Advice::LinuxDontDump);
        }
        segment.expose(0..size_of::<T>())?;
        Ok(segment)
    }

    /// Makes `range`, which starts on a page, readable and writable for as long as the mapping lives.
    pub fn expose(&self, range: Range<usize>) -> Result<(), Errno> {
        let start = self.start_of(&range).ok_or(Errno::RANGE)?;
        // SAFETY: the range is inside this mapping, and gains permissions only.
        unsafe { mm::mprotect(start.cast(), range.len(), MprotectFlags::READ | MprotectFlags::WRITE) }
    }

    /// Gives the whole pages inside `range` back to the kernel, if it will take them.
    pub fn discard(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let range = range.start.next_multiple_of(page)..range.end / page * page;
        if let Some(start) = self.start_of(&range) {
            // SAFETY: the range is inside this mapping, whose bytes may change at any time anyway.
            _ = unsafe { mm::madvise(start.cast(), range.len(), Advice::LinuxRemove) };
        }
    }

    /// The `count` values at `offset`, which must have been exposed.
    pub fn hold<U: Shared>(self: &Arc<Self>, offset: usize, count: usize) -> Held<U>
    where
        T: 'static,
    {
        let start = self.start_of(&(offset..offset + count * size_of::<U>())).map(<*mut u8>::cast::<U>);
        let start = start.filter(|start| start.is_aligned() && count > 0).and_then(NonNull::new);
        Held { first: start.expect("aligned values inside the segment"), count, _segment: self.clone() }
    }

    /// The bytes of `range`, which must have been exposed.
    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> Span<'_> {
        let start = self.start_of(&range).expect("a range inside the segment");
        // SAFETY: the range is inside this mapping, which the span borrows.
        unsafe { Span::new(start.expose_provenance(), range.len()) }
    }

    #[inline]
    fn start_of(&self, range: &Range<usize>) -> Option<*mut u8> {
        (range.start <= range.end && range.end <= self.len)
            .then(|| self.base.as_ptr().wrapping_add(range.start))
    }
}

impl<T: Shared> Deref for Segment<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `map` exposed a page-aligned `T`, and any bytes are a valid one.
        unsafe { self.base.cast().as_ref() }
    }
}

impl<T> Drop for Segment<T> {
    fn drop(&mut self) {
        // SAFETY: everything that points into the mapping borrows `self`.
        _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len) };
    }
}

/// One or more values in a segment, which stays mapped for them. Their bounds were checked once.
pub struct Held<U> {
    first: NonNull<U>,
    count: usize,
    _segment: Arc<dyn Send + Sync>,
}

// SAFETY: it is a shared reference to `Shared` values.
unsafe impl<U: Shared> Send for Held<U> {}
// SAFETY: as above.
unsafe impl<U: Shared> Sync for Held<U> {}

impl<U: Shared> Held<U> {
    #[inline]
    pub fn first(&self) -> &U {
        // SAFETY: there is at least one, in bounds and aligned, and any bytes are a valid value.
        unsafe { self.first.as_ref() }
    }

    #[inline]
    pub fn all(&self) -> &[U] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.count) }
    }
}

impl<U> Clone for Held<U> {
    fn clone(&self) -> Self {
        Self { first: self.first, count: self.count, _segment: self._segment.clone() }
    }
}
