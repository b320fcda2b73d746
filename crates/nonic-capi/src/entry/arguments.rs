//! Taking arguments from C, and handing results back through them.

use std::ffi::c_char;
use std::fmt::Display;
use std::{ptr, slice};

use super::{Errno, refuse};

/// Refuses with EINVAL unless `holds`.
#[inline]
pub fn require(holds: bool) -> Result<(), Errno> {
    insist(holds, "an argument is null, or has a value that the call does not take")
}

/// The same, where the cause can be named.
#[inline]
pub fn insist(holds: bool, cause: &'static str) -> Result<(), Errno> {
    if holds { Ok(()) } else { Err(refuse(Errno::INVAL, cause)) }
}

/// Refuses with EINVAL the field of that `name`, unless its `code` has a meaning.
#[inline]
pub fn decoded<C: Copy + Display, T>(
    name: &str,
    code: C,
    decode: impl FnOnce(C) -> Option<T>,
) -> Result<T, Errno> {
    decode(code).ok_or_else(|| meaningless(name, code))
}

#[cold]
pub fn meaningless(name: &str, code: impl Display) -> Errno {
    refuse(Errno::INVAL, format!("{name} is {code}, which is not a value that it can have"))
}

/// Refuses with EINVAL a null pointer, or a code that names nothing.
#[inline]
pub fn given<T>(value: Option<T>) -> Result<T, Errno> {
    value.ok_or_else(|| refuse(Errno::INVAL, "a pointer is null, or a code names nothing"))
}

/// Gives EINVAL for a flag in neither set, and else EOPNOTSUPP for one that is `unsupported`.
pub fn check_flags<F: Into<u64>>(flags: F, supported: F, unsupported: F) -> Result<(), Errno> {
    let (flags, supported, unsupported) = (flags.into(), supported.into(), unsupported.into());
    match (flags & !(supported | unsupported), flags & unsupported) {
        (0, 0) => Ok(()),
        (0, bits) => Err(refuse(
            Errno::OPNOTSUPP,
            format!("nonic does not support the bits {bits:#x} of the mask {flags:#x}"),
        )),
        (bits, _) => {
            Err(refuse(Errno::INVAL, format!("the bits {bits:#x} of the mask {flags:#x} have no meaning")))
        }
    }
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
    insist(count <= max as usize && !first.is_null(), "a list is null, or longer than the device allows")?;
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
