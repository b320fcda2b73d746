//! The files that the `nonic-paths` preload shows under `/sys` and `/dev`.

mod attributes;
mod entry;
mod store;

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nonic::raw::fabric;
use nonic::settings::{self, Settings, Switch, variable};

use self::store::Tree;
use crate::entry::{Errno, require};

export!(
    /// Brings the absolute `path`, and all below it, up to date in a tree of ordinary files. Puts the
    /// folder that stands for `/` in `root`, and gives its length, or 0 if the user wants no tree.
    fn nonic_refresh_path(path: *const c_char, root: *mut u8, size: usize) -> NegativeErrno<isize> {
        require(!path.is_null() && !root.is_null())?;
        if let Ok(Some(Switch(true))) = settings::read(variable::NO_PATHS) {
            return Ok(0);
        }
        // SAFETY: the caller passes a C string.
        let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
        let tree = refresh(path)?;
        let name = tree.root().as_os_str().as_bytes();
        if name.len() >= size {
            return Err(Errno::NAMETOOLONG);
        }
        // SAFETY: the caller lends `size` bytes.
        unsafe { root.copy_from_nonoverlapping(name.as_ptr(), name.len()) };
        Ok(name.len() as isize)
    }
);

/// Settings that give no device give no files, and the verbs calls say why.
fn refresh(path: &Path) -> Result<Tree, Errno> {
    let errno = |error| Errno::from_io_error(&error).unwrap_or(Errno::ACCESS);
    let settings = Settings::from_env().map_err(|_| Errno::NOENT)?;
    // The turn comes before the survey, so that an older value never replaces a newer one.
    let tree = Tree::take_turn(&settings).map_err(errno)?;
    let survey = fabric::survey(&settings).map_err(|_| Errno::NOENT)?;
    tree.update(attributes::describe(&survey, &settings.device_name), path).map_err(errno)?;
    Ok(tree)
}
