//! A running realm: its hosts, its workers, and waiting while keeping an eye on them.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::agent::Agent;
use crate::board::{Tallies, Weather, Words};
use crate::realms::Layout;
use crate::support::background::{Background, new_fabric};
use crate::watch::{Watch, is_beat};
use crate::worker::{Order, Worker};
use crate::{Outcome, Run};

/// Low enough that a worker can make them all, and that an ID which leaks soon shows.
const LIMITS: &str = "qps=256,cqs=32,pds=32,mrs=32,srqs=32";

pub struct Realm<'a> {
    pub run: &'a Run,
    pub layout: &'static Layout,
    pub seed: u64,
    pub hosts: Vec<Host>,
    pub workers: Vec<Worker>,
    pub weather: Weather,
    folder: PathBuf,
    watch: Watch,
    events: BTreeMap<&'static str, u64>,
    times: BTreeMap<&'static str, u64>,
    diary: VecDeque<(Instant, String)>,
}

pub struct Host {
    pub fabric: String,
    net: String,
    /// Its death is a failure.
    pub agent: Option<Agent>,
}

impl<'a> Realm<'a> {
    pub fn new(run: &'a Run, layout: &'static Layout) -> Self {
        let folder = run.sandbox.folder(layout.name, 0o700);
        let new_host = |_| {
            // Other tests keep to 127.200.0.0 and up.
            let address =
                format!("127.{}.{}.{}", fastrand::u8(100..200), fastrand::u8(..), fastrand::u8(1..255));
            Host {
                fabric: new_fabric(),
                net: if layout.hosts > 1 { address } else { "off".into() },
                agent: None,
            }
        };
        let mut realm = Self {
            run,
            layout,
            seed: fastrand::Rng::with_seed(
                layout.name.bytes().fold(run.seed, |sum, byte| sum.rotate_left(7) ^ u64::from(byte)),
            )
            .u64(..),
            hosts: (0..layout.hosts).map(new_host).collect(),
            workers: Vec::new(),
            weather: Weather::create(&folder),
            folder,
            watch: Watch::default(),
            events: BTreeMap::new(),
            times: BTreeMap::new(),
            diary: VecDeque::new(),
        };
        realm.workers = (0..layout.hosts * layout.workers.len()).map(|seat| realm.new_worker(seat)).collect();
        realm
    }

    fn new_worker(&self, seat: usize) -> Worker {
        let per_host = self.layout.workers.len();
        let (host, nth) = (seat / per_host, seat % per_host);
        let log = File::options().create(true).append(true).open(self.folder.join("log")).unwrap();
        let mut command = self.nonic(host, &["run", "--limits", LIMITS]);
        command
            .args(self.layout.workers[nth].split_whitespace())
            .arg("--")
            .arg(self.run.sandbox.path("worker"));
        command.args(
            [seat as u64, (self.hosts.len() * per_host) as u64, self.seed].map(|number| number.to_string()),
        );
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let words = Words::create(&self.folder.join(format!("words-{seat}")), self.run.word_names.len());
        Worker::new(host, nth == 0, words, command)
    }

    fn nonic(&self, host: usize, arguments: &[&str]) -> Command {
        let (mut command, Host { fabric, net, .. }) = (self.run.sandbox.nonic(arguments), &self.hosts[host]);
        command.envs([
            ("NONIC_FABRIC", fabric.as_str()),
            ("NONIC_NET", net),
            ("NONIC_LINK", self.layout.link),
        ]);
        // Otherwise `malloc` keeps mappings of its own, which the census would take for the device's.
        command.env("GLIBC_TUNABLES", "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0");
        command.current_dir(&self.folder);
        command
    }

    pub fn manage(&self, host: usize, arguments: &[&str]) -> Outcome<String> {
        let outcome = Background::start(&mut self.nonic(host, arguments)).finish();
        outcome.map_err(|failure| format!("nonic {}: {failure}", arguments.join(" ")))
    }

    /// The programs that the host's agent knows, as `nonic status` gives them.
    pub fn programs(&self, host: usize) -> Outcome<Vec<serde_json::Value>> {
        let status: serde_json::Value =
            serde_json::from_str(&self.manage(host, &["status", "--json"])?).unwrap();
        Ok(status["programs"].as_array().unwrap().clone())
    }

    pub fn note(&mut self, event: &'static str, details: String) {
        *self.events.entry(event).or_default() += 1;
        self.diary.push_front((Instant::now(), format!("{event}: {details}")));
        self.diary.truncate(25);
    }

    pub fn add_time(&mut self, name: &'static str, began: Instant) {
        *self.times.entry(name).or_default() += began.elapsed().as_millis() as u64;
    }

    /// Fails if anything has. Otherwise gives the longest time for which some thread has made no progress.
    pub fn check(&mut self) -> Outcome<Duration> {
        let ending = self.workers.iter_mut().try_for_each(Worker::attend);
        if let Ok(failures) = fs::read_to_string(self.folder.join("failures")) {
            std::thread::sleep(Duration::from_millis(200));
            return Err(fs::read_to_string(self.folder.join("failures")).unwrap_or(failures));
        }
        ending?;
        if self.hosts.iter().flat_map(|host| &host.agent).any(Agent::has_ended) {
            return Err("an agent has died by itself".into());
        }
        if self.run.has_failed.load(Ordering::SeqCst) {
            return Err("another realm has failed".into());
        }
        let stall = self.watch.longest_stall(&self.workers, &self.run.word_names);
        if stall.length > self.run.patience {
            return Err(format!(
                "hang: the {} in seat {} has stopped\n{}",
                stall.beat,
                stall.seat,
                self.stacks()
            ));
        }
        Ok(stall.length)
    }

    /// Waits until `lacks` has no complaint.
    pub fn wait(&mut self, mut lacks: impl FnMut(&mut Self) -> Option<String>) -> Outcome {
        let began = Instant::now();
        while let Some(complaint) = lacks(self) {
            self.check()?;
            // A hang is the better explanation, so it gets to come first.
            if began.elapsed() > self.run.patience + Duration::from_secs(10) {
                return Err(format!("{complaint}\n{}", self.stacks()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn word(&self, seat: usize, name: &str) -> u64 {
        self.workers[seat].words.read()[self.run.word_names.iter().position(|own| own == name).unwrap()]
    }

    pub fn total(&self, name: &str) -> u64 {
        (0..self.workers.len()).map(|seat| self.word(seat, name)).sum()
    }

    /// Of the driver's events and then of the workers' words.
    pub fn tallies(&self) -> Tallies {
        let events = self.times.iter().chain(&self.events).map(|(name, count)| (name.to_string(), *count));
        let names = self.run.word_names.iter().filter(|name| !is_beat(name));
        events.chain(names.map(|name| (name.clone(), self.total(name)))).collect()
    }

    fn stacks(&mut self) -> String {
        self.workers.iter_mut().for_each(|worker| worker.order(Order::Describe));
        let agents = self.hosts.iter().filter_map(|host| Agent::of(&host.fabric)).map(|agent| agent.pid);
        let stacks_of = |pid: Pid| {
            let mut gdb = Command::new("gdb");
            gdb.args(["-batch", "-nx", "-ex", "thread apply all bt", "-p", &pid.as_raw_pid().to_string()]);
            let text = gdb.output().map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
            let text = text.unwrap_or_else(|error| format!("gdb: {error}\n"));
            format!("process {}:\n{text}", pid.as_raw_pid())
        };
        let stacks: String =
            self.workers.iter().filter_map(Worker::pid).chain(agents).map(stacks_of).collect();
        self.streams() + &stacks
    }

    /// Who holds each TCP socket, and what lies in it.
    fn streams(&self) -> String {
        let on_network = self.hosts.iter().filter(|host| host.net != "off");
        let listings =
            on_network.flat_map(|host| Command::new("ss").args(["-tnp", "src", &host.net]).output());
        listings.map(|listing| String::from_utf8_lossy(&listing.stdout).into_owned()).collect()
    }

    pub fn evidence(&self) -> String {
        let seats: Vec<_> =
            self.workers.iter().map(|worker| worker.pid().map_or(0, Pid::as_raw_pid)).collect();
        let mut text = format!("the seats have the processes {seats:?}\n");
        for (time, event) in self.diary.iter().rev() {
            writeln!(text, "{:>6} ms ago, {event}", time.elapsed().as_millis()).unwrap();
        }
        let log = String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap()).into_owned();
        let lines: Vec<_> = log.lines().collect();
        text + "the workers' last words:\n" + &lines[lines.len().saturating_sub(80)..].join("\n")
    }
}
