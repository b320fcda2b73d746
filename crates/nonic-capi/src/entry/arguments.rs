//! Taking arguments from C, and handing results back through them.

use std::ffi::c_char;
use std::{ptr, slice};

use super::Errno;

/// Refuses with EINVAL unless `holds`.
#[inline]
pub fn require(holds: bool) -> Result<(), Errno> {
    if holds { Ok(()) } else { Err(Errno::INVAL) }
}

/// Refuses with EINVAL a null pointer, or a code that names nothing.
#[inline]
pub fn given<T>(value: Option<T>) -> Result<T, Errno> {
    value.ok_or(Errno::INVAL)
}

/// Gives EINVAL for a flag in neither set, and else EOPNOTSUPP for one that is `unsupported`.
pub fn check_flags<F: Into<u64>>(flags: F, supported: F, unsupported: F) -> Result<(), Errno> {
    let (flags, supported, unsupported) = (flags.into(), supported.into(), unsupported.into());
    require(flags & !(supported | unsupported) == 0)?;
    if flags & unsupported == 0 { Ok(()) } else { Err(Errno::OPNOTSUPP) }
}

/// A C array of at most `max` items. An empty one may have any address.
///
/// # Safety
///
/// If `count` is in range, `first` is null or points to that many items, which outlive `'a`.
#[inline]
pub unsafe fn array<'a, T>(first: *const T, count: usize, max: u32) -> Result<&'a [T], Errno> {
    if count == 0 {
        return Ok(&[]);
    }
    require(count <= max as usize && !first.is_null())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// Fills a struct that is shorter than ours in an older program, and longer in a newer one.
///
/// # Safety
///
/// `place` is null, or has `size` writable bytes.
pub unsafe fn write_sized<T: Copy>(place: *mut T, size: usize, value: &T) -> Result<(), Errno> {
    require(!place.is_null())?;
    let (place, shared) = (place.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: both writes end within `size` bytes, and the read within `value`.
    unsafe {
        place.copy_from_nonoverlapping(ptr::from_ref(value).cast(), shared);
        place.add(shared).write_bytes(0, size - shared);
    }
    Ok(())
}

/// As much of `text` as fits in a C string of `N` bytes.
pub fn c_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut bytes = text.bytes().take(N - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}
