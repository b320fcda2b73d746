//! The `nonic` command.

// Before a Rust `main`, the runtime ignores SIGPIPE and opens closed standard streams. A program
// under `nonic run` would inherit both changes.
#![no_main]

mod agent;
mod arguments;
mod demo;
mod env;
mod environment;
mod failure;
mod library;
mod run;
mod usage;

use std::ffi::{c_char, c_int};

use clap::Parser;

use arguments::{Arguments, Command};
use environment::Environment;
use failure::Failure;

#[unsafe(no_mangle)]
extern "C" fn main(_count: c_int, _arguments: *const *const c_char) -> c_int {
    // Unlike a return, this flushes Rust's standard output.
    std::process::exit(dispatch().map_or_else(Failure::report, |()| 0))
}

fn dispatch() -> Result<(), Failure> {
    match Arguments::try_parse().map_err(usage::explain)?.command {
        Command::Run { flags, program } => {
            // `env` makes no such check, since its output may be for another machine.
            flags.settings()?.fabric_id().map_err(|error| Failure::Usage(error.to_string()))?;
            Err(run::exec(&Environment::prepare(&flags)?, &program))
        }
        Command::Env { flags, format } => env::print(&Environment::prepare(&flags)?, format),
        Command::Demo { flags, call } => demo::run(&flags, call),
        Command::Agent { fabric } => agent::serve(fabric),
    }
}
