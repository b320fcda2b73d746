//! Folders that no other user can change, or swap for another.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::geteuid;

use crate::standard_streams;

pub const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Makes the folder if need be, and gives a path to it with no symlink and no step that another
/// user could swap. Nothing is made inside a folder that fails the test.
pub fn trusted(path: &Path) -> io::Result<PathBuf> {
    let real = match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            let real = trusted(parent)?.join(name);
            create(&real)?;
            real
        }
        (resolved, ..) => resolved?,
    };
    check_steps(&real)?;
    Ok(real)
}

/// Makes the folder if need be, and checks that it is ours alone.
pub fn make(path: &Path) -> io::Result<()> {
    create(path)?;
    let status = fs::symlink_metadata(path)?;
    require(status.is_dir(), || "it is a file or a symlink".into())?;
    require(status.uid() == geteuid().as_raw(), || "another user owns it".into())?;
    require(status.mode() & WRITABLE_BY_OTHERS == 0, || "other users can write to it".into())
}

/// Finds what another user left in a folder while it was open to them.
pub fn check_contents(path: &Path) -> io::Result<()> {
    for entry in standard_streams::avoid(|| fs::read_dir(path))? {
        let entry = entry?;
        // Another of our processes may have renamed it since.
        let is_foreign = entry.metadata().is_ok_and(|status| status.uid() != geteuid().as_raw());
        require(!is_foreign, || format!("another user owns {:?}", entry.path()))?;
    }
    Ok(())
}

/// Removes the subfolders that have lain unused for `idle`, except for the `kept` that were used last,
/// and those that `last_use` does not know.
pub fn clear_out(path: &Path, kept: usize, idle: Duration, last_use: impl Fn(&Path) -> Option<SystemTime>) {
    let listing = standard_streams::avoid(|| fs::read_dir(path));
    let folders = listing.into_iter().flatten().flatten().map(|entry| entry.path());
    let idle_time = |folder: &Path| Some(last_use(folder)?.elapsed().unwrap_or_default());
    let mut folders: Vec<_> = folders.filter_map(|folder| Some((idle_time(&folder)?, folder))).collect();
    folders.sort();
    for (_, folder) in folders.iter().skip(kept).filter(|(time, _)| *time > idle) {
        // Another process may be removing it too, and what stays only takes up room.
        _ = standard_streams::avoid(|| fs::remove_dir_all(folder));
    }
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

fn create(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}

fn require(condition: bool, reason: impl FnOnce() -> String) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::other(reason())) }
}
