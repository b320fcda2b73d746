//! Whether relative paths start in a tree. It is remembered, so that they cost no system call.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::path::{self, Path};
use crate::redirect::{Access, with_real_path};
use crate::{errno, library};

static IS_IN_TREE: AtomicBool = AtomicBool::new(false);

at_load!(look());

#[inline]
pub fn is_in_tree() -> bool {
    IS_IN_TREE.load(Relaxed)
}

/// Asks the kernel, since our own `getcwd` hides the tree.
pub fn read_into(path: &mut Path) -> Option<()> {
    // SAFETY: the buffer has that size. The length that comes back counts the NUL.
    path.fill(|buffer, size| unsafe { libc::syscall(libc::SYS_getcwd, buffer, size) as isize - 1 })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn chdir(path: *const c_char) -> c_int {
    let call = |path| call_next!(chdir(path: *const c_char) -> c_int);
    // SAFETY: the caller passes null or a C string.
    after_move(unsafe { with_real_path(libc::AT_FDCWD, path, || Access::Read, call) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fchdir(folder: c_int) -> c_int {
    after_move(call_next!(fchdir(folder: c_int) -> c_int))
}

/// A process can get into a tree only by using the library.
fn after_move(result: c_int) -> c_int {
    if is_in_tree() || library::is_loaded() {
        look();
    }
    result
}

#[inline(never)]
fn look() {
    let mut here = Path::root();
    let is_known = errno::preserved(|| read_into(&mut here)).is_some();
    IS_IN_TREE.store(is_known && path::as_shown(here.bytes()).is_some(), Relaxed);
}
