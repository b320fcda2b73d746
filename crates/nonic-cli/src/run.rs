//! `nonic run`: becomes the program.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, io, ptr};

use crate::environment::Environment;
use crate::failure::Failure;

/// Returns only if the program could not be started.
pub fn exec(environment: &Environment, command: &[OsString]) -> Failure {
    for (name, value) in environment.variables() {
        // SAFETY: this process has one thread.
        unsafe { env::set_var(name, value) };
    }
    explain(&command[0], execvp(command))
}

/// `Command::exec` would reset SIGPIPE, which our own caller may have chosen to ignore.
fn execvp(command: &[OsString]) -> io::Error {
    let words: Vec<_> =
        command.iter().map(|word| CString::new(word.as_bytes()).expect("it came from a C string")).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: `pointers` is a null-terminated list of C strings, which outlive the call.
    unsafe { libc::execvp(pointers[0], pointers.as_ptr()) };
    io::Error::last_os_error()
}

/// The error alone misleads: a missing interpreter gives "not found", and a missing program gives
/// "permission denied" if any folder on `PATH` is closed to us.
fn explain(program: &OsStr, error: io::Error) -> Failure {
    let program = program.to_owned();
    if !may_exist(&program) {
        Failure::NoProgram(program)
    } else if error.kind() == io::ErrorKind::NotFound {
        Failure::NotExecutable(program, io::Error::other("the interpreter that it names is missing"))
    } else {
        Failure::NotExecutable(program, error)
    }
}

fn may_exist(program: &OsStr) -> bool {
    if program.as_bytes().contains(&b'/') {
        return Path::new(program).try_exists().unwrap_or(true);
    }
    let search_path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&search_path).any(|folder| folder.join(program).is_file())
}
