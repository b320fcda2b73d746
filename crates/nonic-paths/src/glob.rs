//! `glob`, which can be told to read folders through our calls, and so keeps the pattern's spelling.

use core::ffi::{c_char, c_int, c_void};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, GLOB_ALTDIRFUNC};

use crate::calls;
use crate::redirect::{Access, if_it_may_be_ours, with_real_path};

/// glibc's `glob_t`, whose last members the `libc` crate keeps private.
#[repr(C)]
struct Matches {
    count: usize,
    paths: *mut *mut c_char,
    reserved: usize,
    flags: c_int,
    readers: Readers,
}

#[repr(C)]
struct Readers {
    close: unsafe extern "C" fn(*mut libc::DIR) -> c_int,
    read: unsafe extern "C" fn(*mut libc::DIR) -> *mut libc::dirent,
    open: unsafe extern "C" fn(*const c_char) -> *mut libc::DIR,
    lstat: unsafe extern "C" fn(*const c_char, *mut c_void) -> c_int,
    stat: unsafe extern "C" fn(*const c_char, *mut c_void) -> c_int,
}

const _: () = assert!(size_of::<Matches>() == size_of::<libc::glob_t>());

const OURS: Readers = Readers {
    close: libc::closedir,
    read: libc::readdir,
    open: calls::opendir,
    lstat: status::<AT_SYMLINK_NOFOLLOW>,
    stat: status::<0>,
};

macro_rules! search {
    ($($name:ident),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pattern: *const c_char,
            flags: c_int,
            on_error: *mut c_void,
            matches: *mut Matches,
        ) -> c_int {
            let call = |flags| call_next!(
                $name(pattern: *const c_char, flags: c_int, on_error: *mut c_void, matches: *mut Matches)
                    -> c_int
            );
            // SAFETY: the caller keeps the same contract.
            unsafe { with_our_readers(pattern, flags, matches, call) }
        }
    )+};
}

search!(glob, glob64);

/// # Safety
///
/// `pattern` is null or a C string, and `matches` is null or writable.
unsafe fn with_our_readers(
    pattern: *const c_char,
    flags: c_int,
    matches: *mut Matches,
    call: impl FnOnce(c_int) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. A search that succeeded has set the flags.
    unsafe {
        if flags & GLOB_ALTDIRFUNC != 0 || matches.is_null() || if_it_may_be_ours(AT_FDCWD, pattern).is_none()
        {
            return call(flags);
        }
        (&raw mut (*matches).readers).write(OURS);
        let result = call(flags | GLOB_ALTDIRFUNC);
        if result == 0 {
            (*matches).flags &= !GLOB_ALTDIRFUNC;
        }
        result
    }
}

/// Asks the kernel, because glibc has no function named `stat` before 2.33.
unsafe extern "C" fn status<const FLAGS: c_int>(path: *const c_char, place: *mut c_void) -> c_int {
    // SAFETY: `glob` passes a C string and room for a `stat`.
    unsafe {
        let call =
            |path: *const c_char| libc::syscall(libc::SYS_newfstatat, AT_FDCWD, path, place, FLAGS) as c_int;
        with_real_path(AT_FDCWD, path, || Access::Read, call)
    }
}
