//! Which folders are fit to load code from.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

pub const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Makes the folder if need be, and gives a path to it with no symlink and no step that another
/// user could swap. Nothing is made inside a folder that fails the test.
pub fn trusted(path: &Path) -> io::Result<PathBuf> {
    let real = match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            let real = trusted(parent)?.join(name);
            check_spelling(&real)?;
            make(&real)?;
            real
        }
        (resolved, ..) => resolved?,
    };
    check_spelling(&real)?;
    check_steps(&real)?;
    Ok(real)
}

/// Makes the folder if need be, and checks that it is ours alone and can hold code.
pub fn make_private(path: &Path) -> io::Result<()> {
    make(path)?;
    let status = fs::symlink_metadata(path)?;
    require(status.is_dir(), || "it is a file or a symlink".into())?;
    require(status.uid() == geteuid().as_raw(), || "another user owns it".into())?;
    require(status.mode() & WRITABLE_BY_OTHERS == 0, || "other users can write to it".into())?;
    let noexec = statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    require(!noexec, || "it is mounted noexec".into())
}

/// The loader splits its search path at colons and semicolons, and expands names after a `$`.
fn check_spelling(path: &Path) -> io::Result<()> {
    let plain = !path.as_os_str().as_bytes().iter().any(|byte| b":;$".contains(byte));
    require(plain, || "LD_LIBRARY_PATH cannot carry ':', ';' or '$'".into())
}

fn check_steps(path: &Path) -> io::Result<()> {
    // In a user namespace root may show as another ID, and whoever owns `/` is trusted in any case.
    let trusted_owners = [geteuid().as_raw(), 0, fs::metadata("/")?.uid()];
    for step in path.ancestors() {
        let status = fs::symlink_metadata(step)?;
        require(trusted_owners.contains(&status.uid()), || format!("another user owns {step:?}"))?;
        // In a sticky folder, others can add names but cannot move ours.
        let guarded = status.mode() & WRITABLE_BY_OTHERS == 0 || status.mode() & STICKY != 0;
        require(guarded, || format!("other users can write to {step:?}"))?;
    }
    Ok(())
}

fn make(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

fn require(condition: bool, reason: impl FnOnce() -> String) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::other(reason())) }
}
