//! The command line.

use std::ffi::OsString;
use std::fmt::Display;
use std::str::FromStr;

use clap::{Args, Parser, Subcommand};
use nonic::settings::{self, BadValue, BadVariable, DeviceName, FabricName, Link, Switch, variable};

use crate::env::Format;

/// RDMA without the NIC: run unmodified RDMA programs with no adapter, kernel module or root
#[derive(Parser)]
#[command(name = "nonic", bin_name = "nonic", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program with a nonic device
    #[command(args_override_self = true, override_usage = "nonic run [OPTIONS] -- <PROGRAM>...")]
    Run {
        #[command(flatten)]
        flags: Flags,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        program: Vec<OsString>,
    },
    /// Print the environment that `run` sets, as in: eval "$(nonic env)"
    #[command(args_override_self = true)]
    Env {
        #[command(flatten)]
        flags: Flags,
        /// What will read the output
        #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Shell)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Flags {
    /// Join a separate fabric, with its own ports and IDs [env: NONIC_FABRIC]
    #[arg(long, value_name = "NAME")]
    fabric: Option<FabricName>,
    /// What the device is: ib or roce [default: ib] [env: NONIC_LINK]
    #[arg(long)]
    link: Option<Link>,
    /// The device's name, for programs with one built in [default: nonic0] [env: NONIC_DEVICE_NAME]
    #[arg(long, value_name = "NAME")]
    device_name: Option<DeviceName>,
    /// Move all data through shared rings, never straight between processes [env: NONIC_TWO_COPY]
    #[arg(long, value_name = "1|0", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    two_copy: Option<Switch>,
    /// Leave Yama's ptrace restriction as it is [env: NONIC_NO_PTRACER]
    #[arg(long, value_name = "1|0", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    no_ptracer: Option<Switch>,
}

/// A variable's name and value.
pub type Variable = (&'static str, OsString);

impl Flags {
    /// The settings that the user chose. The rest stay unset, so that their defaults are the library's.
    pub fn variables(&self) -> Result<Vec<Variable>, BadVariable> {
        let choices = [
            choose(variable::FABRIC, &self.fabric)?,
            choose(variable::LINK, &self.link)?,
            choose(variable::DEVICE_NAME, &self.device_name)?,
            choose(variable::TWO_COPY, &self.two_copy)?,
            choose(variable::NO_PTRACER, &self.no_ptracer)?,
        ];
        Ok(choices.into_iter().flatten().collect())
    }
}

fn choose<T>(name: &'static str, flag: &Option<T>) -> Result<Option<Variable>, BadVariable>
where
    T: FromStr<Err = BadValue> + Default + Display,
{
    let is_set = || std::env::var_os(name).is_some_and(|value| !value.to_string_lossy().trim().is_empty());
    let value = match flag {
        Some(value) => value.to_string(),
        None if is_set() => settings::read::<T>(name)?.to_string(),
        None => return Ok(None),
    };
    Ok(Some((name, value.into())))
}
