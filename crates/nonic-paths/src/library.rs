//! The main library, which lies beside this one and is loaded when a path first turns out to be ours.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::{mem, ptr};

use crate::path::Path;

type Refresh = unsafe extern "C" fn(path: *const c_char, tree: *mut c_char, size: usize) -> isize;

static REFRESH: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

pub fn is_loaded() -> bool {
    !REFRESH.load(Acquire).is_null()
}

/// Brings `shown` up to date, and puts the folder that stands for `/` in `tree`. Gives `false` if
/// there is to be no tree.
pub fn refresh(shown: &Path, tree: &mut Path) -> Result<bool, c_int> {
    let Some(refresh) = entry() else { return Ok(false) };
    let mut answer = 0;
    let filled = tree.fill(|buffer, size| {
        // SAFETY: the path is a C string, and the buffer has that size.
        answer = unsafe { refresh(shown.as_ptr(), buffer, size) };
        answer
    });
    if answer < 0 { Err(-answer as c_int) } else { Ok(filled.is_some()) }
}

fn entry() -> Option<Refresh> {
    if !is_loaded() {
        REFRESH.store(load()?, Release);
    }
    // SAFETY: the address is null or of that function, in a library that is never unloaded.
    unsafe { mem::transmute::<*mut c_void, Option<Refresh>>(REFRESH.load(Acquire)) }
}

#[inline(never)]
fn load() -> Option<*mut c_void> {
    let mut file = Path::root();
    file.walk(own_file()?.to_bytes())?;
    // By this name the loader knows a copy that is already loaded, even if the cache has been emptied.
    file.walk(b"../libibverbs.so.1")?;
    // SAFETY: both names are C strings, and the handle is checked.
    unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        (!library.is_null()).then(|| libc::dlsym(library, c"nonic_refresh_path".as_ptr()))
    }
}

fn own_file() -> Option<&'static CStr> {
    // SAFETY: all zeroes are a valid `Dl_info`. On success it names this library, which stays loaded.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        (libc::dladdr((&raw const REFRESH).cast(), &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname))
    }
}
