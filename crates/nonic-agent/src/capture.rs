//! A capture file, which any number of processes and their agent add packets to.
//!
//! Each packet is one `write` at the end of the file. So nothing waits in a buffer for a process that
//! may be killed, and no lock is held by one that may be stopped.

use std::io::{BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use nonic_os::signals::unraised;
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;
use nonic_os::{Errno, clock};
use nonic_proto::subnet::LinkLayer;
pub use nonic_wire::pcapng::Direction;
use nonic_wire::pcapng::{self, BLOCK_HEAD};
use rustix::fs::{self, FileType, FlockOperation, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

pub struct Capture {
    file: Uninherited,
    id: FileId,
    layer: LinkLayer,
    /// Where the last block that it wrote ends.
    end: Mutex<u64>,
    is_running: AtomicBool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId(u64, u64);

impl FileId {
    fn of(file: impl AsFd) -> Result<Self, Errno> {
        fs::fstat(file).map(|status| Self(status.st_dev, status.st_ino))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("cannot open the capture {0:?}: {1}")]
    Os(PathBuf, Errno),
    #[error("the capture {0:?} is a pipe: give a file, and follow that with `tail -c +1 -f`")]
    Pipe(PathBuf),
    #[error("{0:?} is not a nonic capture of this kind of link: delete it, or choose another name")]
    Foreign(PathBuf),
}

impl Unusable {
    pub fn errno(&self) -> Errno {
        if let Self::Os(_, errno) = self { *errno } else { Errno::INVAL }
    }
}

impl Capture {
    /// Adds to what the file has. With it comes the reason to stop, if it has no room even for its header.
    pub fn open(path: &Path, layer: LinkLayer) -> Result<(Self, Option<Errno>), Unusable> {
        let (file, header) = (create(path)?, pcapng::file_header(layer));
        let failure = |errno| Unusable::Os(path.into(), errno);
        // This only tells `clear` that the file is in use, so a file system without locks will do.
        _ = retry_on_intr(|| fs::flock(&file, FlockOperation::LockShared));
        let found = read_start(&file, header.len()).map_err(failure)?;
        if !header.starts_with(&found) {
            return Err(Unusable::Foreign(path.into()));
        }
        // Those who open it together all write the same bytes to the same place.
        let begin = || unraised(|| rustix::io::pwrite(&file, &header, 0));
        let begun = if found == header { Ok(()) } else { whole(begin(), &header) };
        fs::fcntl_setfl(&file, OFlags::APPEND).map_err(failure)?;
        Ok((Self::of(file, layer).map_err(failure)?, begun.err()))
    }

    /// For a descriptor that came from `open`.
    pub fn of(file: Uninherited, layer: LinkLayer) -> Result<Self, Errno> {
        let id = FileId::of(&file)?;
        let end = Mutex::new(fs::fstat(&file)?.st_size as u64);
        Ok(Self { file, id, layer, end, is_running: true.into() })
    }

    /// Empties an older capture, unless a process is still writing to it.
    pub fn clear(path: &Path, layer: LinkLayer) -> Result<(), Unusable> {
        let (file, header) = (create(path)?, pcapng::file_header(layer));
        let failure = |errno| Unusable::Os(path.into(), errno);
        let is_in_use = fs::flock(&file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK);
        match (read_start(&file, header.len()).map_err(failure)?, is_in_use) {
            (found, _) if found.is_empty() => Ok(()),
            // A flag that has lost its value takes the program's name, which must not cost the program.
            (found, _) if !pcapng::is_capture(&found) => Err(Unusable::Foreign(path.into())),
            (found, true) if !header.starts_with(&found) => Err(Unusable::Foreign(path.into())),
            (_, true) => Ok(()),
            // The header stays, since an agent may yet add a program's last words.
            (found, false) => {
                fs::ftruncate(&file, if found == header { found.len() as u64 } else { 0 }).map_err(failure)
            }
        }
    }

    pub fn id(&self) -> FileId {
        self.id
    }

    pub fn is_running(&self) -> bool {
        self.is_running.load(Relaxed)
    }

    pub fn is_being_written(&self) -> bool {
        self.end.try_lock().is_none()
    }

    /// Returns whether it was running.
    pub fn stop(&self) -> bool {
        self.is_running.swap(false, Relaxed)
    }

    /// The caller is to stop it after an error. While it writes, `unfinished` is what `mend` needs.
    pub fn record(
        &self,
        frame: impl FnOnce() -> Vec<u8>,
        (direction, comment): (Direction, Option<&str>),
        unfinished: &AtomicU64,
    ) -> Result<(), Errno> {
        let mut end = self.end.lock();
        let start = *end;
        if !self.is_running() {
            return Ok(());
        }
        // The program may have closed the descriptor, and have its number for a file of its own.
        if FileId::of(&self.file)? != self.id {
            return Err(Errno::BADF);
        }
        let block =
            pcapng::packet(self.layer, clock::wall_time_of(clock::now()), frame(), direction, comment);
        unfinished.store(start.max(1), Relaxed);
        let written = unraised(|| retry_on_intr(|| rustix::io::write(&self.file, &block)));
        if written.is_ok_and(|length| length < block.len()) {
            self.mend(start);
        }
        unfinished.store(0, Relaxed);
        whole(written, &block)?;
        *end = fs::tell(&self.file).unwrap_or_default();
        Ok(())
    }

    /// SIGKILL, a full disk and `ulimit -f` can each cut a write short. This cuts the file at the block
    /// that was left unfinished, which is likely to be after `likely_start`.
    pub fn mend(&self, likely_start: u64) {
        let file = self.file.as_fd();
        let length = fs::fstat(file).map_or(0, |status| status.st_size as u64);
        let mut end = if ends_block(file, likely_start) == Some(true) { likely_start } else { 0 };
        let mut reader = BufReader::with_capacity(1 << 16, At(file, end));
        while end < length {
            let Some(block) = pass_block(&mut reader) else {
                _ = fs::ftruncate(file, end);
                return;
            };
            end += u64::from(block);
        }
    }

    /// Its process has left. The agent's descriptor shares that one's lock.
    pub fn let_go(&self) {
        _ = fs::flock(&self.file, FlockOperation::Unlock);
    }
}

impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn create(path: &Path) -> Result<Uninherited, Unusable> {
    let failure = |errno| Unusable::Os(path.into(), errno);
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
    // It holds whatever the program sends.
    let file = Uninherited::open(|| fs::open(path, flags, Mode::RUSR | Mode::WUSR)).map_err(failure)?;
    let is_pipe = FileType::from_raw_mode(fs::fstat(&file).map_err(failure)?.st_mode) == FileType::Fifo;
    if is_pipe { Err(Unusable::Pipe(path.into())) } else { Ok(file) }
}

/// A device has no length, and is not read.
fn read_start(file: &Uninherited, most: usize) -> Result<Vec<u8>, Errno> {
    let mut start = vec![0; most.min(fs::fstat(file)?.st_size as usize)];
    let length = if start.is_empty() { 0 } else { rustix::io::pread(file, &mut start[..], 0)? };
    start.truncate(length);
    Ok(start)
}

/// A short write does not say why it is short.
fn whole(written: Result<usize, Errno>, bytes: &[u8]) -> Result<(), Errno> {
    let likely_cause = || getrlimit(Resource::Fsize).current.map_or(Errno::NOSPC, |_| Errno::FBIG);
    if written? == bytes.len() { Ok(()) } else { Err(likely_cause()) }
}

/// Reads from an offset, and leaves the position that the writers share alone.
struct At<'a>(BorrowedFd<'a>, u64);

impl Read for At<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> std::io::Result<usize> {
        Ok(rustix::io::pread(self.0, bytes, self.1).inspect(|length| self.1 += *length as u64)?)
    }
}

/// The length of the next block, if it is whole.
fn pass_block(reader: &mut impl Read) -> Option<u32> {
    let (mut head, mut tail) = ([0; BLOCK_HEAD], [0; 4]);
    reader.read_exact(&mut head).ok()?;
    let length = pcapng::claimed_length(head)?;
    let body = u64::from(length).checked_sub((head.len() + tail.len()) as u64)?;
    std::io::copy(&mut reader.take(body), &mut std::io::sink()).ok()?;
    reader.read_exact(&mut tail).ok()?;
    (u32::from_le_bytes(tail) == length).then_some(length)
}

fn ends_block(file: BorrowedFd, offset: u64) -> Option<bool> {
    let mut tail = [0; 4];
    At(file, offset.checked_sub(4)?).read_exact(&mut tail).ok()?;
    let length = u32::from_le_bytes(tail);
    Some(pass_block(&mut At(file, offset.checked_sub(length.into())?))? == length)
}
