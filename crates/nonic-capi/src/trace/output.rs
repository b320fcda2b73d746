//! Writing a trace's lines, in ways that cannot hang the program or raise a signal in it.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nonic::settings::Trace;
use nonic_os::{complain, signals, standard_streams};

use crate::entry::Errno;

pub fn write(destination: &Trace, line: &str) {
    static HAS_STOPPED: AtomicBool = AtomicBool::new(false);
    match destination {
        Trace::File(_) if HAS_STOPPED.load(Relaxed) => {}
        Trace::File(path) => match append(path, &format!("{line}\n")) {
            Ok(()) => {}
            Err(error) if nonic_os::errno_of(&error) == Errno::MFILE => {
                complain(&"the trace lacks the calls that were made while no descriptor was free")
            }
            Err(error) => {
                HAS_STOPPED.store(true, Relaxed);
                complain(&format_args!("the trace has stopped: cannot write {path:?}: {error}"));
            }
        },
        _ => nonic_os::write_line(&line),
    }
}

/// No descriptor is kept, since the program could close it and open a file of its own under that number.
fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut file = standard_streams::above(|| {
        File::options().create(true).append(true).custom_flags(libc::O_NONBLOCK).open(path)
    })?;
    if file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other("it is a pipe, so use --trace alone and read standard error"));
    }
    signals::unraised(|| file.write_all(line.as_bytes()))
}
