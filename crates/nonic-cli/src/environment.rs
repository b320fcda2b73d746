//! The environment that gives a program a nonic device.

use std::env;
use std::ffi::OsString;
use std::iter::once;
use std::path::PathBuf;

use nonic::settings::variable;

use crate::arguments::{Flags, Variable};
use crate::failure::Failure;
use crate::library;

pub const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

pub struct Environment {
    /// The `NONIC_*` variables.
    pub settings: Vec<Variable>,
    pub library_folder: PathBuf,
}

impl Environment {
    /// Checks the settings and unpacks the library.
    pub fn prepare(flags: &Flags) -> Result<Self, Failure> {
        let mut settings = flags.variables()?;
        settings.push((variable::AGENT, env::current_exe().map_err(Failure::OwnPath)?.into()));
        Ok(Self { settings, library_folder: library::unpack()? })
    }

    pub fn variables(&self) -> impl Iterator<Item = Variable> {
        self.settings.iter().cloned().chain([(SEARCH_PATH, self.search_path())])
    }

    /// Empty elements are dropped, because the loader would search the current folder for them.
    fn search_path(&self) -> OsString {
        let inherited = env::var_os(SEARCH_PATH).unwrap_or_default();
        let others = env::split_paths(&inherited)
            .filter(|folder| !folder.as_os_str().is_empty() && *folder != self.library_folder);
        env::join_paths(once(self.library_folder.clone()).chain(others)).expect("no element has a colon")
    }
}
