//! The way in from libdat2. A body gives an [`Outcome`], and its function a `DAT_RETURN`.

use std::ffi::c_int;
use std::time::Duration;

use super::abi::*;
use super::failure::{Failure, INTERNAL_ERROR, Outcome};
use crate::entry::{self, Errno};

/// Calls that run with cancellation off.
macro_rules! control_calls {
    ($($functions:tt)+) => { calls! { control, $($functions)+ } };
}

/// Calls that post and poll. They leave cancellation on, so they must reach no cancellation point.
macro_rules! data_path_calls {
    ($($functions:tt)+) => { calls! { data_path, $($functions)+ } };
}

macro_rules! calls {
    ($guard:ident, $(
        $(#[$attribute:meta])*
        $visibility:vis fn $name:ident $parameters:tt $body:block
    )+) => {$(
        $(#[$attribute])*
        $visibility unsafe extern "C" fn $name $parameters -> u32 {
            $crate::dat::entry::code($crate::dat::entry::$guard(move || $body))
        }
    )+};
}

pub fn control<T>(body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    flatten(entry::guard(|| Ok(body())))
}

#[inline(always)]
pub fn data_path(body: impl FnOnce() -> Outcome) -> Outcome {
    flatten(entry::catch_panic(|| Ok(body())))
}

#[inline(always)]
fn flatten<T>(caught: Result<Outcome<T>, Errno>) -> Outcome<T> {
    caught.unwrap_or(Err(INTERNAL_ERROR))
}

#[inline(always)]
pub fn code(outcome: Outcome) -> u32 {
    outcome.map_or_else(Failure::code, |()| DAT_SUCCESS)
}

/// Blames the argument at `position`, which counts from 1, unless `holds`.
#[inline]
pub fn require(holds: bool, position: u32) -> Outcome {
    if holds { Ok(()) } else { Err(Failure::argument(position)) }
}

/// Refuses a null pointer.
#[inline]
pub fn given<T>(value: Option<T>, position: u32) -> Outcome<T> {
    value.ok_or(Failure::argument(position))
}

/// A count from `least` to `most`.
#[inline]
pub fn count(value: c_int, least: u32, most: u32, position: u32) -> Outcome<u32> {
    given(u32::try_from(value).ok().filter(|value| (least..=most).contains(value)), position)
}

/// The last two arguments of a query. All fields are then filled in, whichever the mask names.
pub fn query_result<T, M: Into<u64>>(mask: M, known: M, result: Option<&mut T>) -> Outcome<&mut T> {
    require(mask.into() & !known.into() == 0, 2)?;
    given(result, 3)
}

/// For a result that the caller need not want.
pub fn offer<T>(place: Option<&mut T>, value: T) {
    if let Some(place) = place {
        *place = value;
    }
}

#[inline]
pub fn timeout(microseconds: u32) -> Option<Duration> {
    (microseconds != DAT_TIMEOUT_INFINITE).then(|| Duration::from_micros(microseconds.into()))
}

/// A size, at `position`, and the pointer that follows it.
///
/// # Safety
///
/// `data` is null, or has `size` bytes.
pub unsafe fn private_data(size: c_int, data: *const u8, room: usize, position: u32) -> Outcome<Vec<u8>> {
    let size = count(size, 0, room as u32, position)?;
    // SAFETY: the caller's promise.
    let bytes = unsafe { entry::array(data, size as usize, size) };
    given(bytes.ok(), position + 1).map(<[u8]>::to_vec)
}
