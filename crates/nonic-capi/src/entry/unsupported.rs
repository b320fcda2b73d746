//! What an exported name leads to when no function has that name.
//!
//! One function serves every signature of a convention: the caller cleans up its own arguments, and
//! one that expects a narrower integer reads the low part of the result.

use std::ffi::c_void;

use super::Errno;

macro_rules! unsupported {
    ($($name:ident: $convention:ident<$value:ty>,)+) => {$(
        std::arch::global_asm!(concat!(".hidden nonic_unsupported_", stringify!($convention)));
        slot! {
            #[unsafe(export_name = concat!("nonic_unsupported_", stringify!($convention)))]
            fn $name() -> $convention<$value> {
                Err(Errno::OPNOTSUPP)
            }
        }
    )+};
}

unsupported! {
    null: Null<*mut c_void>,
    errno_value: ErrnoValue<()>,
    minus_one: MinusOne<isize>,
    negative_errno: NegativeErrno<isize>,
    zero: Zero<u64>,
    void: Void<()>,
}
