//! Keeping trees on disk: one for each view of a fabric, private to the user, and only the recent ones.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use nonic::settings::Settings;
use nonic_os::{private_folder, standard_streams};
use rustix::process::geteuid;

use super::entry::Entry;

/// The preload knows a tree by it, when a program starts in one.
const EXTENSION: &str = "nonic-tree";

/// Beyond this many trees, those that have lain unused for `IN_USE` are removed.
const KEPT: usize = 8;
const IN_USE: Duration = Duration::from_secs(60);

/// Whoever has the turn may be stopped in a debugger.
const PATIENCE: Duration = Duration::from_millis(250);

/// A folder that stands for `/`, and this thread's turn to write in it.
pub struct Tree {
    root: PathBuf,
    turn: File,
}

impl Tree {
    pub fn take_turn(settings: &Settings) -> io::Result<Self> {
        let home = home()?;
        let root = home.join(format!("{:016x}.{EXTENSION}", view(settings)));
        let is_new = make_folder(&root, 0o700)?;
        let turn = standard_streams::above(|| File::open(&root))?;
        turn.set_modified(SystemTime::now())?;
        if is_new {
            private_folder::clear_out(&home, KEPT, IN_USE, last_use);
        }
        let began = Instant::now();
        while matches!(turn.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < PATIENCE {
            thread::sleep(Duration::from_micros(200));
        }
        Ok(Self { root, turn })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Makes the way to `path`, and everything below it, the same as in `wanted`.
    pub fn update(&self, wanted: Entry, path: &Path) -> io::Result<()> {
        let steps = path.components().filter(|step| matches!(step, Component::Normal(_)));
        self.write(wanted, &self.root, &steps.map(Component::as_os_str).collect::<Vec<_>>())
    }

    fn write(&self, wanted: Entry, place: &Path, way_on: &[&OsStr]) -> io::Result<()> {
        match (wanted, way_on) {
            (Entry::Later(make), _) => self.write(make(), place, way_on),
            (Entry::File(text), _) => self.write_file(&text, place),
            (Entry::Link(target), _) if fs::read_link(place).is_ok_and(|found| found == target) => Ok(()),
            (Entry::Link(target), _) => self.replace(place, |draft| symlink(target, draft)),
            (Entry::Folder(entries), []) => self.write_folder(entries, place),
            (Entry::Folder(mut entries), [step, rest @ ..]) => {
                make_folder(place, 0o755)?;
                let next = place.join(step);
                entries.remove(*step).map_or_else(|| remove(&next), |entry| self.write(entry, &next, rest))
            }
        }
    }

    fn write_folder(&self, entries: BTreeMap<OsString, Entry>, place: &Path) -> io::Result<()> {
        make_folder(place, 0o755)?;
        let present = standard_streams::avoid(|| fs::read_dir(place))?.flatten();
        let mut gone = present.filter(|found| !entries.contains_key(&found.file_name()));
        gone.try_for_each(|found| remove(&found.path()))?;
        entries.into_iter().try_for_each(|(name, entry)| self.write(entry, &place.join(name), &[]))
    }

    fn write_file(&self, text: &str, place: &Path) -> io::Result<()> {
        if standard_streams::avoid(|| fs::read(place)).is_ok_and(|found| found == text.as_bytes()) {
            return Ok(());
        }
        self.replace(place, |draft| {
            let mut file = standard_streams::above(|| {
                File::options().write(true).create_new(true).mode(0o444).open(draft)
            })?;
            nonic_os::signals::unraised(|| file.write_all(text.as_bytes()))
        })
    }

    /// Readers take no turn, and see the old entry or the whole new one.
    fn replace(&self, place: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let draft = self.root.join(format!("draft-{:x}", nonic_os::random()?));
        create(&draft).and_then(|()| fs::rename(&draft, place)).inspect_err(|_| _ = fs::remove_file(&draft))
    }
}

impl Drop for Tree {
    /// Closing would not end the turn if another thread has forked meanwhile.
    fn drop(&mut self) {
        _ = self.turn.unlock();
    }
}

/// Processes that could see different devices must not share a tree.
fn view(settings: &Settings) -> u64 {
    let network = fs::read_link("/proc/thread-self/ns/net").ok();
    let mut hasher = DefaultHasher::new();
    (format!("{settings:?}"), network, rustix::system::uname().nodename()).hash(&mut hasher);
    hasher.finish()
}

fn home() -> io::Result<PathBuf> {
    let chosen = env::var_os("TMPDIR").map(PathBuf::from).filter(|path| path.is_absolute() && path.is_dir());
    let mut shared = chosen.into_iter().chain(["/tmp", "/dev/shm"].map(PathBuf::from));
    shared.find_map(|shared| home_in(&shared)).ok_or(ErrorKind::PermissionDenied.into())
}

fn home_in(shared: &Path) -> Option<PathBuf> {
    let folder = private_folder::trusted(shared).ok()?.join(format!("nonic-{}-paths", geteuid().as_raw()));
    private_folder::make(&folder).ok()?;
    // A container's image may hold the folder, and be mounted read-only.
    nonic_os::is_writable_folder(&folder).then_some(folder)
}

fn last_use(tree: &Path) -> Option<SystemTime> {
    fs::metadata(tree).ok().filter(|_| tree.extension() == Some(OsStr::new(EXTENSION)))?.modified().ok()
}

/// Says whether it is new.
fn make_folder(path: &Path, mode: u32) -> io::Result<bool> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        result => result.map(|()| true),
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(status) if status.is_dir() => standard_streams::avoid(|| fs::remove_dir_all(path)),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
