//! The commands that look at a running fabric, or change it.

mod faults;
mod names;
pub mod programs;
mod status;
mod values;

use std::io::{self, Write};

use clap::Subcommand;
use nonic::raw::fabric::{self, Console};
use nonic::raw::{Edit, Errno, Error, Layout, Lid, SubnetId};
use nonic::settings::{Net, Number, Settings};

pub use self::faults::change_faults;
pub use self::status::show_status;
use self::values::PKeys;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum PortCommand {
    /// Take a port down, so that its traffic stops
    Down {
        /// As in nonic0:1 [default: the only port]
        port: Option<String>,
    },
    /// Bring a port up again
    Up {
        /// As in nonic0:1 [default: the only port]
        port: Option<String>,
    },
    /// Give a port another LID
    #[command(allow_missing_positional = true)]
    Lid {
        /// As in nonic0:1 [default: the only port]
        port: Option<String>,
        /// In decimal, or in hexadecimal after 0x
        #[arg(value_parser = values::lid)]
        lid: Lid,
    },
    /// Replace a port's P_Key table
    #[command(allow_missing_positional = true, alias = "pkey")]
    Pkeys {
        /// As in nonic0:1 [default: the only port]
        port: Option<String>,
        /// In hexadecimal, as in 0xffff,0x8001. The top bit is full membership
        #[arg(value_parser = values::pkeys)]
        keys: PKeys,
    },
    /// Have a new manager take over a port's subnet
    #[command(allow_missing_positional = true, alias = "sm")]
    Manager {
        /// As in nonic0:1 [default: the only port]
        port: Option<String>,
        /// The new manager's LID
        #[arg(value_parser = values::lid)]
        lid: Lid,
    },
    /// Move a port to another subnet
    #[command(allow_missing_positional = true)]
    Subnet {
        /// As in nonic0:1 [default: the only port]
        port: Option<String>,
        /// Subnets are numbered from 1
        subnet: Number,
    },
}

#[derive(Subcommand)]
pub enum DeviceCommand {
    /// Take a device from under its programs
    Remove {
        /// [default: the only device]
        device: Option<String>,
    },
}

pub fn change_port(settings: &Settings, command: PortCommand) -> Result<(), Failure> {
    edit(settings, |layout| {
        let find = |port: Option<String>| names::find_port(settings, layout, port.as_deref());
        Ok(match command {
            PortCommand::Down { port } => Edit::Disable(find(port)?),
            PortCommand::Up { port } => Edit::Enable(find(port)?),
            PortCommand::Lid { port, lid } => Edit::Lid(find(port)?, lid),
            PortCommand::Pkeys { port, keys } => Edit::PKeys(find(port)?, keys.0),
            PortCommand::Manager { port, lid } => Edit::Manager(find(port)?, lid),
            PortCommand::Subnet { port, subnet } => Edit::Subnet(find(port)?, SubnetId(subnet.0)),
        })
    })
}

pub fn change_device(
    settings: &Settings,
    DeviceCommand::Remove { device }: DeviceCommand,
) -> Result<(), Failure> {
    edit(settings, |layout| names::find_device(settings, layout, device.as_deref()).map(Edit::Remove))
}

pub fn keep_up(mut settings: Settings) -> Result<(), Failure> {
    settings.agent = Some(std::env::current_exe().map_err(Failure::OwnPath)?);
    check_can_run(&settings)?;
    fabric::keep_up(&settings).map_err(explain(&settings))
}

pub fn let_go(settings: &Settings) -> Result<(), Failure> {
    match Console::open(settings).and_then(|console| console.let_go()).map_err(explain(settings))? {
        0 => Ok(()),
        programs => writeln!(io::stdout(), "The fabric goes on until its {programs} program(s) have ended.")
            .map_err(Failure::Output),
    }
}

/// Refuses what the program would only find out when it looked for a device.
pub fn check_can_run(settings: &Settings) -> Result<(), Failure> {
    settings.check_net().map_err(|error| Failure::Usage(error.to_string()))?;
    match fabric::survey(settings) {
        Err(error) if error.errno() == Errno::INVAL => Err(Failure::Usage(error.to_string())),
        _ => Ok(()),
    }
}

fn edit(settings: &Settings, make: impl FnOnce(&Layout) -> Result<Edit, Failure>) -> Result<(), Failure> {
    let console = Console::open(settings).map_err(explain(settings))?;
    let edit = make(&console.survey().map_err(explain(settings))?.layout)?;
    console.edit(edit).map_err(explain(settings))
}

pub fn explain(settings: &Settings) -> impl Fn(Error) -> Failure {
    move |error| match error.errno() {
        Errno::NODEV => Failure::NotRunning(describe(settings)),
        Errno::INVAL => Failure::Usage(error.to_string()),
        _ => error.into(),
    }
}

/// The flags that pick the fabric.
pub fn describe(Settings { fabric, link, net, .. }: &Settings) -> String {
    let net = if *net == Net::Off { String::new() } else { format!(" --net {net}") };
    format!("{:?} (--link {link}{net})", fabric.to_string())
}
