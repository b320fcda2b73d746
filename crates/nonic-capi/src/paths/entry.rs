//! A tree of files, in memory.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;

pub enum Entry<'a> {
    Folder(BTreeMap<OsString, Entry<'a>>),
    File(String),
    Link(PathBuf),
    /// Worked out only if it is asked for.
    Later(Box<dyn FnOnce() -> Entry<'a> + 'a>),
}

pub fn folder<'a, N: ToString>(entries: impl IntoIterator<Item = (N, Entry<'a>)>) -> Entry<'a> {
    Entry::Folder(entries.into_iter().map(|(name, entry)| (name.to_string().into(), entry)).collect())
}

/// A file of one line.
pub fn line<'a>(text: impl Display) -> Entry<'a> {
    Entry::File(format!("{text}\n"))
}

pub fn later<'a>(make: impl FnOnce() -> Entry<'a> + 'a) -> Entry<'a> {
    Entry::Later(Box::new(make))
}
