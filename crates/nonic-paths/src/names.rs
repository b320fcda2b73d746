//! The calls that give a path back, which must not show where the tree is.

use core::ffi::{CStr, c_char};
use core::ptr;

use libc::AT_FDCWD;

use crate::calls::Text;
use crate::redirect::{Target, if_it_may_be_ours, with_target};
use crate::{path, working_folder};

#[unsafe(no_mangle)]
unsafe extern "C" fn realpath(path: Text, place: *mut c_char) -> *mut c_char {
    let call = |path| call_next!(realpath(path: Text, place: *mut c_char) -> *mut c_char);
    // SAFETY: the caller keeps the same contract.
    unsafe { resolve(path, place, call) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __realpath_chk(path: Text, place: *mut c_char, room: usize) -> *mut c_char {
    let call = |path| call_next!(__realpath_chk(path: Text, place: *mut c_char, room: usize) -> *mut c_char);
    // SAFETY: the caller keeps the same contract.
    unsafe { resolve(path, place, call) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn canonicalize_file_name(path: Text) -> *mut c_char {
    let call = |path| call_next!(canonicalize_file_name(path: Text) -> *mut c_char);
    // SAFETY: the caller passes null or a C string.
    unsafe { resolve(path, ptr::null_mut(), call) }
}

macro_rules! name_the_working_folder {
    ($($name:ident($($argument:ident: $type:ty),*);)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> *mut c_char {
            let name = call_next!($name($($argument: $type),*) -> *mut c_char);
            // SAFETY: the call gave null or a writable C string.
            if working_folder::is_in_tree() { unsafe { hide_tree(name) } } else { name }
        }
    )+};
}

name_the_working_folder! {
    getcwd(place: *mut c_char, size: usize);
    __getcwd_chk(place: *mut c_char, size: usize, room: usize);
    get_current_dir_name();
}

/// # Safety
///
/// `path` is null or a C string, and `place` is null or has `PATH_MAX` bytes.
unsafe fn resolve(path: Text, place: *mut c_char, call: impl FnOnce(Text) -> *mut c_char) -> *mut c_char {
    // SAFETY: the caller's promise. A `Path` is a C string shorter than `PATH_MAX`.
    unsafe {
        let Some(path) = if_it_may_be_ours(AT_FDCWD, path) else { return call(path) };
        with_target(AT_FDCWD, path, |target| match target {
            Target::Elsewhere(path) => call(path),
            Target::Attribute(real) => hide_tree(call(real.as_ptr())),
            Target::Node(shown) if place.is_null() => libc::strdup(shown.as_ptr()),
            Target::Node(shown) => libc::strcpy(place, shown.as_ptr()),
        })
    }
}

/// # Safety
///
/// `name` is null or a writable C string.
unsafe fn hide_tree(name: *mut c_char) -> *mut c_char {
    if name.is_null() {
        return name;
    }
    // SAFETY: the caller's promise. What is moved is the string's own tail, with its NUL.
    unsafe {
        let real = CStr::from_ptr(name).to_bytes();
        let (whole, tail) = (real.len(), path::as_shown(real).unwrap_or(real).len());
        name.copy_from(name.add(whole - tail), tail + 1);
    }
    name
}
