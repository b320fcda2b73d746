//! Deciding where a path really leads.

use core::ffi::{CStr, c_char, c_int};

use libc::AT_FDCWD;

use crate::errno::{self, Outcome};
use crate::path::{self, KEYWORD, Path};
use crate::{library, working_folder};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Makes `call` with the path that stands for `path`, which starts at the folder `base` if it is relative.
///
/// # Safety
///
/// `path` is null or a C string.
#[inline(always)]
pub unsafe fn with_real_path<R: Outcome>(
    base: c_int,
    path: *const c_char,
    access: impl FnOnce() -> Access,
    call: impl FnOnce(*const c_char) -> R,
) -> R {
    // SAFETY: the caller's promise.
    match unsafe { if_it_may_be_ours(base, path) } {
        None => call(path),
        Some(path) => with_target(base, path, move |target| match target {
            Target::Attribute(_) if access() == Access::Write => errno::fail(libc::EACCES),
            target => call(target.real()),
        }),
    }
}

/// All that a call on any other path pays for.
///
/// # Safety
///
/// `path` is null or a C string that outlives `'a`.
#[inline(always)]
pub unsafe fn if_it_may_be_ours<'a>(base: c_int, path: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise, and null is ruled out first.
    unsafe {
        let starts_in_tree =
            || working_folder::is_in_tree() && base == AT_FDCWD && !matches!(*path as u8, 0 | b'/');
        let may_be = !path.is_null() && (starts_in_tree() || !libc::strstr(path, KEYWORD.as_ptr()).is_null());
        may_be.then(|| CStr::from_ptr(path))
    }
}

pub enum Target<'a> {
    Elsewhere(*const c_char),
    /// A file or folder in the tree, whether or not it exists.
    Attribute(&'a Path),
    /// A device node, by the name that programs know.
    Node(&'a Path),
}

impl Target<'_> {
    pub fn real(&self) -> *const c_char {
        match self {
            Self::Elsewhere(path) => *path,
            Self::Attribute(real) => real.as_ptr(),
            // Making a character device takes root, and this one is open to all.
            Self::Node(_) => c"/dev/null".as_ptr(),
        }
    }
}

#[cold]
#[inline(never)]
pub fn with_target<R: Outcome>(base: c_int, path: &CStr, call: impl FnOnce(Target) -> R) -> R {
    let (mut shown, mut real) = (Path::root(), Path::root());
    errno::preserved(|| find_target(base, path, &mut shown, &mut real)).map_or_else(errno::fail, call)
}

#[inline(never)]
fn find_target<'a>(
    base: c_int,
    path: &CStr,
    shown: &'a mut Path,
    real: &'a mut Path,
) -> Result<Target<'a>, c_int> {
    let (steps, as_given) = (path.to_bytes(), Ok(Target::Elsewhere(path.as_ptr())));
    if spell_out(base, steps, shown, real) != Some(true) {
        return as_given;
    }
    if !path::is_ours(shown.bytes()) {
        // It left again by `..`, through a folder that the kernel does not have.
        keep_final_slash(steps, shown)?;
        return Ok(Target::Elsewhere(if shown.bytes().is_empty() { c"/".as_ptr() } else { shown.as_ptr() }));
    }
    if !library::refresh(shown, real)? {
        return as_given;
    }
    real.append(shown.bytes()).ok_or(libc::ENAMETOOLONG)?;
    keep_final_slash(steps, real)?;
    let is_node = path::names_a_node(shown.bytes()) && exists(real);
    Ok(if is_node { Target::Node(shown) } else { Target::Attribute(real) })
}

/// Makes `shown` the absolute form of `steps`, and says whether any place on the way was ours.
fn spell_out(base: c_int, steps: &[u8], shown: &mut Path, start: &mut Path) -> Option<bool> {
    match (steps, base) {
        ([b'/', ..], _) => {}
        (_, AT_FDCWD) => {
            working_folder::read_into(start)?;
            shown.append(path::as_shown(start.bytes()).unwrap_or(start.bytes()))?;
        }
        // A folder that is open in a tree is left to the kernel. It was refreshed as it was opened.
        _ => shown.fill_from_descriptor(base)?,
    }
    shown.walk(steps)
}

/// It tells the kernel that only a folder will do.
fn keep_final_slash(steps: &[u8], path: &mut Path) -> Result<(), c_int> {
    let is_folder = matches!(steps, [.., b'/'] | [.., b'/', b'.']);
    path.append(if is_folder { b"/" } else { b"" }).ok_or(libc::ENAMETOOLONG)
}

fn exists(path: &Path) -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::syscall(libc::SYS_faccessat, AT_FDCWD, path.as_ptr(), libc::F_OK) == 0 }
}
