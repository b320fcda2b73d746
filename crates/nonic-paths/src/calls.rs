//! The calls that need only another path. glibc's own calls skip a preload, so each family is here whole.

use core::ffi::{CStr, c_char, c_int, c_long, c_uint, c_void};

use libc::{AT_FDCWD, DIR, FILE};

use crate::redirect::Access::{Read, Write};
use crate::redirect::{Access, with_real_path};

pub type Text = *const c_char;
/// A pointer that is only passed on.
type Any = *mut c_void;

/// Each line has the names that share a signature, then where the path starts, the path, and its use.
macro_rules! redirect {
    ($([$($name:ident),+] $parameters:tt -> $result:ty = $how:tt;)+) => {
        $($(redirect!(@one $name $parameters $result, $how);)+)+
    };
    (
        @one $name:ident ($($argument:ident: $type:ty),+) $result:ty,
        ($base:expr, $path:ident, $access:expr)
    ) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),+) -> $result {
            let call = move |$path| call_next!($name($($argument: $type),+) -> $result);
            // SAFETY: the caller passes null or a C string, for the path and for a mode.
            unsafe { with_real_path($base, $path, move || $access, call) }
        }
    };
}

redirect! {
    [creat, creat64](path: Text, mode: c_uint) -> c_int = (AT_FDCWD, path, Write);
    [fopen, fopen64](path: Text, mode: Text) -> *mut FILE = (AT_FDCWD, path, by_mode(mode));
    [freopen, freopen64](path: Text, mode: Text, stream: Any) -> *mut FILE = (AT_FDCWD, path, by_mode(mode));

    [opendir](path: Text) -> *mut DIR = (AT_FDCWD, path, Read);
    [scandir, scandir64](path: Text, list: Any, filter: Any, order: Any) -> c_int = (AT_FDCWD, path, Read);
    [scandirat, scandirat64](base: c_int, path: Text, list: Any, filter: Any, order: Any) -> c_int =
        (base, path, Read);

    [stat, stat64, lstat, lstat64](path: Text, status: Any) -> c_int = (AT_FDCWD, path, Read);
    [fstatat, fstatat64](base: c_int, path: Text, status: Any, flags: c_int) -> c_int = (base, path, Read);
    [statx](base: c_int, path: Text, flags: c_int, mask: c_uint, status: Any) -> c_int = (base, path, Read);
    [__xstat, __xstat64, __lxstat, __lxstat64](version: c_int, path: Text, status: Any) -> c_int =
        (AT_FDCWD, path, Read);
    [__fxstatat, __fxstatat64](version: c_int, base: c_int, path: Text, status: Any, flags: c_int) -> c_int =
        (base, path, Read);
    [statfs, statfs64, statvfs, statvfs64](path: Text, status: Any) -> c_int = (AT_FDCWD, path, Read);
    [pathconf](path: Text, name: c_int) -> c_long = (AT_FDCWD, path, Read);

    [access, eaccess, euidaccess](path: Text, rights: c_int) -> c_int = (AT_FDCWD, path, Read);
    [faccessat](base: c_int, path: Text, rights: c_int, flags: c_int) -> c_int = (base, path, Read);

    [readlink](path: Text, text: Any, size: usize) -> isize = (AT_FDCWD, path, Read);
    [__readlink_chk](path: Text, text: Any, size: usize, room: usize) -> isize = (AT_FDCWD, path, Read);
    [readlinkat](base: c_int, path: Text, text: Any, size: usize) -> isize = (base, path, Read);
    [__readlinkat_chk](base: c_int, path: Text, text: Any, size: usize, room: usize) -> isize =
        (base, path, Read);

    [getxattr, lgetxattr](path: Text, name: Text, value: Any, size: usize) -> isize = (AT_FDCWD, path, Read);
    [listxattr, llistxattr](path: Text, list: Any, size: usize) -> isize = (AT_FDCWD, path, Read);
}

/// # Safety
///
/// `mode` is a C string.
unsafe fn by_mode(mode: Text) -> Access {
    // SAFETY: the caller's promise.
    match unsafe { CStr::from_ptr(mode) }.to_bytes() {
        [b'r', more @ ..] if !more.contains(&b'+') => Read,
        _ => Write,
    }
}
