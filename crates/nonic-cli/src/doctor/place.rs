//! Whether nonic can run here at all, and how this place's limits and namespaces will show.

use std::net::{IpAddr, Ipv6Addr};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, process, thread};

use nonic::raw::fabric::Console;
use nonic::settings::{Settings, Switch, variable};
use nonic_os::{Errno, interfaces};
use rustix::process::{Resource, geteuid, getrlimit};

use super::Finding;
use super::machine::kernel_setting;
use crate::arguments::Flags;
use crate::environment::Environment;
use crate::library::{PRELOAD_FILE, Unpacked};

/// The limit that Linux gives a process unless it is told otherwise.
const USUAL_DESCRIPTORS: u64 = 1024;

pub fn examine(flags: &Flags, settings: &Settings) -> impl Iterator<Item = Finding> + use<> {
    let always = [device(), fabric(settings), cores()];
    let if_unusual = [descriptors(), loopback(), ipv6(), pid_namespace(), user_namespace()];
    library(flags).into_iter().chain(always).chain(if_unusual.into_iter().flatten())
}

fn library(flags: &Flags) -> Vec<Finding> {
    const CHOOSE: &str = "Set XDG_CACHE_HOME to a folder of your own that can hold programs.";
    let environment = match Environment::prepare(flags) {
        Ok(environment) => environment,
        Err(failure) => return vec![Finding::bad("the library cannot be unpacked", failure.to_string())],
    };
    let Unpacked { folder, passed_over, is_in_temporary } = &environment.library;
    let fact = format!("the library is unpacked in {}", folder.display());
    let found = if *is_in_temporary {
        let danger = "If that folder is deleted while programs use it, another user can put a library there.";
        Finding::note(fact, format!("{danger} {CHOOSE}"))
    } else {
        Finding::good(fact)
    };
    let refusal = |place| Finding::note(format!("the library cannot go in {place}"), CHOOSE);
    passed_over.iter().map(refusal).chain([found]).chain(paths(&environment)).collect()
}

/// Nothing can be told where there is no `test` to run.
fn paths(environment: &Environment) -> Option<Finding> {
    environment.own_preloads.iter().find(|file| file.ends_with(PRELOAD_FILE))?;
    let mut look = Command::new("test");
    look.args(["-d", "/sys/class/infiniband"]).envs(environment.variables()).env(variable::FABRIC, "doctor");
    (!look.output().ok()?.status.success()).then(|| {
        let advice = "UCX and Open MPI look there. Set TMPDIR to a folder that you can write to.";
        Finding::note("the devices do not show under /sys and /dev", advice)
    })
}

/// On a fabric of its own, and without the copies that a filter might kill it for.
fn device() -> Finding {
    let mut settings = Settings::default();
    settings.fabric = format!("doctor-{}", process::id()).parse().expect("the name is short and plain");
    (settings.two_copy, settings.agent) = (Switch(true), env::current_exe().ok());
    match nonic::raw::Device::open(&settings) {
        Ok(_) => Finding::good("an agent starts, and a device opens"),
        Err(error) => Finding::bad("no device opens", error.to_string()),
    }
}

/// An agent that is starting or ending holds the socket and takes no calls too, but not for long.
fn fabric(settings: &Settings) -> Finding {
    const LOOKS: usize = 10;
    let (name, id) = (&settings.fabric, settings.fabric_id());
    let unusable = |cause| Finding::bad(format!("the fabric {name} cannot be joined"), cause);
    for _ in 0..LOOKS {
        match Console::open(settings) {
            Ok(_) => return Finding::good(format!("the fabric {name} is running, and its agent answers")),
            Err(error) if error.errno() != Errno::NODEV => {
                return unusable(error.to_string());
            }
            Err(_) if id.is_socket_taken() => thread::sleep(Duration::from_millis(50)),
            Err(_) => return Finding::good(format!("the fabric {name} is free to start")),
        }
    }
    unusable(format!(
        "Something holds the fabric's socket, @{}, and takes no calls. \
         Find it with `ss -xap`, or choose another name with --fabric.",
        id.socket_name()
    ))
}

fn cores() -> Finding {
    match thread::available_parallelism().map_or(1, usize::from) {
        1 => Finding::note("there is one core", "Two programs that poll take turns on it. Give each a core."),
        cores => Finding::good(format!("there are {cores} cores")),
    }
}

fn descriptors() -> Option<Finding> {
    let most = getrlimit(Resource::Nofile).current.filter(|most| *most < USUAL_DESCRIPTORS)?;
    let advice = "Each event channel, rsocket and iWARP connection takes some, and the hard limit bounds \
                  a fabric's programs. Raise it with `ulimit -n`.";
    Some(Finding::note(format!("a process may have only {most} descriptors"), advice))
}

fn loopback() -> Option<Finding> {
    let advice = "Programs on this host reach each other, and --net reaches no other host.";
    let is_alone = interfaces::addresses().iter().all(IpAddr::is_loopback);
    if !interfaces::has_carrier("lo") {
        let advice = "Programs that meet over TCP first, as perftest does, will not. Run: ip link set lo up";
        return Some(Finding::note("loopback is down", advice));
    }
    is_alone.then(|| Finding::note("there is no network but loopback", advice))
}

fn ipv6() -> Option<Finding> {
    let is_off = interfaces::has_carrier("lo") && interfaces::index_of(Ipv6Addr::LOCALHOST.into()).is_none();
    is_off.then(|| Finding::note("IPv6 is off", "Give programs and --net IPv4 addresses."))
}

fn pid_namespace() -> Option<Finding> {
    /// `PROC_PID_INIT_INO` in the kernel.
    const FIRST: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").ok().filter(|namespace| namespace.ino() != FIRST)?;
    let advice =
        "Large transfers with programs outside it are copied twice. To share one, use Docker's --pid.";
    Some(Finding::note("this is a PID namespace of its own", advice))
}

/// See "Unmapped user and group IDs" in user_namespaces(7).
fn user_namespace() -> Option<Finding> {
    let user = geteuid().as_raw();
    let map = fs::read_to_string("/proc/self/uid_map").ok()?;
    let maps_everyone = map.split_whitespace().nth(2) == Some(&u32::MAX.to_string());
    (!maps_everyone && kernel_setting("kernel/overflowuid") == Some(user as usize)).then(|| {
        Finding::note(
            format!("every user outside this user namespace looks like this one, {user}"),
            "Those who share its network can join its fabrics. Run as another user.",
        )
    })
}
