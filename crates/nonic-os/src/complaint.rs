//! Telling the user what an errno or a status cannot.

use std::fmt::Display;

use crate::fork::PerProcess;
use crate::sync::Mutex;

const MOST_LINES: usize = 100;

/// Writes one line to standard error, unless this process has already written the same one.
pub fn complain(cause: &impl Display) {
    static SAID: PerProcess<Mutex<Vec<String>>> = PerProcess::new();
    let (line, mut said) = (format!("nonic: {cause}\n"), SAID.get().lock());
    if said.len() < MOST_LINES && !said.contains(&line) {
        // Rust's own `stderr` has a lock that a fork can leave held, and is a cancellation point.
        _ = rustix::io::write(std::io::stderr(), line.as_bytes());
        said.push(line);
    }
}
