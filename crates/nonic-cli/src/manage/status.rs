//! `nonic status`: a fabric's devices, ports and programs. The JSON is a stable interface.

use std::fmt;
use std::io::{self, Write};
use std::net::Ipv6Addr;

use nonic::raw::fabric::{Console, Counter, Survey};
use nonic::raw::{Guid, Port};
use nonic::settings::Settings;
use serde::Serialize;

use super::programs::{self, ProgramStatus};
use super::{describe, explain};
use crate::failure::Failure;

#[derive(Serialize)]
struct Status {
    fabric: String,
    link: String,
    net: String,
    kept_up: bool,
    devices: Vec<DeviceStatus>,
    programs: Vec<ProgramStatus>,
}

#[derive(Serialize)]
struct DeviceStatus {
    name: String,
    guid: String,
    ports: Vec<PortStatus>,
}

#[derive(Serialize)]
struct PortStatus {
    number: u8,
    state: &'static str,
    guid: String,
    subnet: u8,
    lid: u16,
    lmc: u8,
    manager_lid: u16,
    mtu: u32,
    pkeys: Vec<String>,
    gids: Vec<GidStatus>,
    counters: CounterStatus,
}

#[derive(Serialize)]
struct GidStatus {
    index: u8,
    gid: Ipv6Addr,
}

#[derive(Serialize)]
struct CounterStatus {
    sent_bytes: u64,
    sent_packets: u64,
    received_bytes: u64,
    received_packets: u64,
    pkey_violations: u64,
    qkey_violations: u64,
}

pub fn show_status(settings: &Settings, as_json: bool) -> Result<(), Failure> {
    let status = gather(settings).map_err(explain(settings))?;
    let text = if as_json {
        serde_json::to_string_pretty(&status).expect("these types always serialise") + "\n"
    } else {
        format!("Fabric {}{}\n{status}", describe(settings), if status.kept_up { ", kept up" } else { "" })
    };
    io::stdout().write_all(text.as_bytes()).map_err(Failure::Output)
}

fn gather(settings: &Settings) -> nonic::raw::Result<Status> {
    let console = Console::open(settings)?;
    let survey = console.survey()?;
    let device = |(index, guid)| DeviceStatus {
        name: settings.device_name.of(index),
        guid: guid_text(guid),
        ports: survey.layout.ports_by_guid(guid).map(|port| port_status(&survey, port)).collect(),
    };
    Ok(Status {
        fabric: settings.fabric.to_string(),
        link: settings.link.to_string(),
        net: settings.net.to_string(),
        kept_up: survey.is_kept_up,
        devices: survey.layout.devices().map(device).collect(),
        programs: programs::gather(&console, settings, &survey.layout)?,
    })
}

fn port_status(survey: &Survey, port: &Port) -> PortStatus {
    let counters = survey.counters(port.id);
    PortStatus {
        number: port.id.number(),
        state: match (port.is_enabled, port.has_carrier) {
            (false, _) => "down",
            (true, false) => "no carrier",
            (true, true) => "active",
        },
        guid: guid_text(port.guid),
        subnet: port.subnet.0,
        lid: port.lid.0,
        lmc: port.lmc,
        manager_lid: port.manager.lid.0,
        mtu: port.mtu.bytes(),
        pkeys: port.pkeys.iter().map(|pkey| format!("{pkey:?}")).collect(),
        gids: port.gid_entries().map(|(index, gid)| GidStatus { index, gid: gid.0.into() }).collect(),
        counters: CounterStatus {
            sent_bytes: counters[Counter::SentBytes],
            sent_packets: counters[Counter::SentPackets],
            received_bytes: counters[Counter::ReceivedBytes],
            received_packets: counters[Counter::ReceivedPackets],
            pkey_violations: counters[Counter::PKeyViolations],
            qkey_violations: counters[Counter::QKeyViolations],
        },
    }
}

fn guid_text(Guid(bits): Guid) -> String {
    [48, 32, 16, 0].map(|shift| format!("{:04x}", (bits >> shift) as u16)).join(":")
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for device in &self.devices {
            writeln!(f, "\n{}  GUID {}", device.name, device.guid)?;
            device.ports.iter().try_for_each(|port| port.fmt(f))?;
        }
        writeln!(f, "\nPrograms{}", if self.programs.is_empty() { ": none" } else { "" })?;
        self.programs.iter().try_for_each(|program| program.fmt(f))
    }
}

impl fmt::Display for PortStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { number, state, subnet, lid, lmc, manager_lid, mtu, counters, .. } = self;
        write!(f, "  port {number}: {state}, subnet {subnet}, MTU {mtu}")?;
        if *lid != 0 {
            write!(f, ", LID {lid}, LMC {lmc}, manager at LID {manager_lid}")?;
        }
        writeln!(f, "\n    P_Keys    {}", self.pkeys.join(" "))?;
        self.gids.iter().try_for_each(|GidStatus { index, gid }| writeln!(f, "    GID {index:<5} {gid}"))?;
        writeln!(f, "    sent      {} bytes in {} packets", counters.sent_bytes, counters.sent_packets)?;
        writeln!(
            f,
            "    received  {} bytes in {} packets",
            counters.received_bytes, counters.received_packets
        )?;
        match (counters.pkey_violations, counters.qkey_violations) {
            (0, 0) => Ok(()),
            (pkey, qkey) => writeln!(f, "    dropped   {pkey} for their P_Key, {qkey} for their Q_Key"),
        }
    }
}
