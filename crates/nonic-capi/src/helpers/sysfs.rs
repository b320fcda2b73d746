//! Reading sysfs on a program's behalf.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::LazyLock;
use std::{env, slice};

use nonic_os::standard_streams;
use rustix::process::{geteuid, getuid};

use crate::abi::IBV_SYSFS_PATH_MAX;
use crate::entry::Errno;

export!(
    fn ibv_get_sysfs_path() -> Null<*const c_char> {
        static ROOT: LazyLock<CString> = LazyLock::new(|| chosen_root().unwrap_or_else(|| c"/sys".into()));
        Ok(ROOT.as_ptr())
    }

    fn ibv_read_sysfs_file(
        folder: *const c_char,
        file: *const c_char,
        buffer: *mut c_char,
        size: usize,
    ) -> MinusOne<c_int> {
        if folder.is_null() || file.is_null() || buffer.is_null() {
            return Err(Errno::INVAL);
        }
        // SAFETY: the caller passes two C strings.
        let parts = unsafe { [CStr::from_ptr(folder).to_bytes(), CStr::from_ptr(file).to_bytes()] };
        let path = parts.join(&b'/');
        // SAFETY: the caller lends `size` writable bytes.
        let buffer = unsafe { slice::from_raw_parts_mut(buffer.cast(), size.min(c_int::MAX as usize)) };
        Ok(read_as_c_string(&path, buffer)? as c_int)
    }
);

fn chosen_root() -> Option<CString> {
    // A set-user-ID program must not trust its caller's environment.
    let mut root = env::var_os("SYSFS_PATH").filter(|_| getuid() == geteuid())?.into_vec();
    root.truncate(IBV_SYSFS_PATH_MAX);
    while root.pop_if(|byte| *byte == b'/').is_some() {}
    CString::new(root).ok()
}

/// Drops a final newline, and gives the length of what is left.
fn read_as_c_string(path: &[u8], buffer: &mut [MaybeUninit<u8>]) -> Result<usize, Errno> {
    // Unlike rustix, `File` opens through libc, and so through the preload that shows our devices.
    let opened = standard_streams::above(|| File::open(OsStr::from_bytes(path)));
    let file = opened.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))?;
    let (text, _) = rustix::io::read(file, &mut *buffer)?;
    let length = text.strip_suffix(b"\n").unwrap_or(text).len();
    buffer.get_mut(length).ok_or(Errno::OVERFLOW)?.write(0);
    Ok(length)
}
