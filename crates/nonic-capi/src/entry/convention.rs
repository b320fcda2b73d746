//! The ways in which C functions report failure. All of them set `errno` too.

use std::ffi::c_int;
use std::ptr;

use rustix::io::Errno;

/// How a function that yields `T` answers in C.
pub trait Convention<T> {
    type C;

    /// Whether a result above 0 is a failure too.
    const GIVES_ERRNO: bool = false;

    fn success(value: T) -> Self::C;
    fn failure(errno: Errno) -> Self::C;
}

/// A pointer, or null.
pub struct Null;
/// 0, or the error's number.
pub struct ErrnoValue;
/// 0 or a count, or -1.
pub struct MinusOne;
/// 0 or a count, or the error's number negated.
pub struct NegativeErrno;
/// A value with no room for an error, so failure gives 0.
pub struct Zero;
/// Nothing.
pub struct Void;

macro_rules! conventions {
    ($(
        $convention:ident $(<$generic:ident>)?: $rust:ty => $c:ty,
        |$value:pat_param| $success:expr, |$errno:pat_param| $failure:expr;
    )+) => {$(
        impl$(<$generic>)? Convention<$rust> for $convention {
            type C = $c;

            fn success($value: $rust) -> Self::C {
                $success
            }

            fn failure($errno: Errno) -> Self::C {
                $failure
            }
        }
    )+};
}

conventions! {
    Null<T>: *mut T => *mut T, |pointer| pointer, |_| ptr::null_mut();
    Null<T>: *const T => *const T, |pointer| pointer, |_| ptr::null();
    MinusOne: () => c_int, |()| 0, |_| -1;
    MinusOne: c_int => c_int, |count| count, |_| -1;
    MinusOne: isize => isize, |count| count, |_| -1;
    NegativeErrno: () => c_int, |()| 0, |errno| -errno.raw_os_error();
    NegativeErrno: c_int => c_int, |count| count, |errno| -errno.raw_os_error();
    NegativeErrno: isize => isize, |count| count, |errno| -errno.raw_os_error() as isize;
}

impl Convention<()> for ErrnoValue {
    type C = c_int;

    const GIVES_ERRNO: bool = true;

    fn success((): ()) -> c_int {
        0
    }

    fn failure(errno: Errno) -> c_int {
        errno.raw_os_error()
    }
}

impl<T: Default> Convention<T> for Zero {
    type C = T;

    fn success(value: T) -> T {
        value
    }

    fn failure(_: Errno) -> T {
        T::default()
    }
}

impl Convention<()> for Void {
    type C = ();

    fn success((): ()) {}

    fn failure(_: Errno) {}
}
