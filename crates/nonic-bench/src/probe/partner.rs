//! The other processes of a probe, and the cores that they run on.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::sys::{prctl, wait};
use nix::unistd::{ForkResult, Pid, fork};
use nonic::raw::Agent;
use nonic::settings::Settings;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// They are the same where only one may be used.
#[derive(Clone, Copy)]
pub struct Cores {
    pub first: usize,
    pub second: usize,
}

impl Cores {
    pub fn allowed() -> Result<Self> {
        let set = sched_getaffinity(THIS_THREAD)?;
        let mut allowed = (0..CpuSet::count()).filter(|core| set.is_set(*core) == Ok(true));
        let first = allowed.next().context("no core may be used")?;
        Ok(Self { first, second: allowed.next().unwrap_or(first) })
    }

    /// Pins the caller to the first, and starts a partner on the second.
    pub fn pair(self, work: impl FnOnce(&Phone) -> Result<()>) -> Result<Partner> {
        pin(&[self.first])?;
        Partner::start(|phone| pin(&[self.second]).and_then(|()| work(phone)))
    }
}

/// The threads and processes that this thread starts from now on are pinned too.
pub fn pin(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|core| set.set(*core))?;
    Ok(sched_setaffinity(THIS_THREAD, &set)?)
}

/// Carries words between a process and its partner.
pub struct Phone(UnixStream);

impl Phone {
    pub fn say(&self, word: u64) -> Result<()> {
        (&self.0).write_all(&word.to_ne_bytes()).context("the other process has gone")
    }

    pub fn hear(&self) -> Result<u64> {
        let mut bytes = [0; 8];
        (&self.0).read_exact(&mut bytes).context("the other process has gone")?;
        Ok(u64::from_ne_bytes(bytes))
    }

    /// Returns once the other side has called this too.
    pub fn meet(&self) -> Result<()> {
        self.say(0).and_then(|()| self.hear()).map(drop)
    }
}

/// A forked process, which is killed when this is dropped or its parent ends.
pub struct Partner {
    pub id: Pid,
    pub phone: Phone,
}

impl Partner {
    pub fn start(work: impl FnOnce(&Phone) -> Result<()>) -> Result<Self> {
        ensure!(std::fs::read_dir("/proc/self/task")?.count() == 1, "a process with threads cannot fork");
        let (ours, theirs) = UnixStream::pair()?;
        // SAFETY: this is the only thread, so the child finds no lock held.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { id: child, phone: Phone(ours) });
        }
        drop(ours);
        let phone = Phone(theirs);
        // Unwinding any further would drop what belongs to the parent.
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            work(&phone)
        }));
        if let Ok(Err(error)) = &outcome {
            eprintln!("nonic-bench: {error:#}");
        }
        std::process::exit((!matches!(outcome, Ok(Ok(())))).into())
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        _ = kill(self.id, Signal::SIGKILL);
        _ = wait::waitpid(self.id, None);
    }
}

/// A fabric that nobody else uses. Its agent is a partner, so that it can be measured and ends with us.
pub struct Fabric {
    pub settings: Settings,
    pub agent: Partner,
}

impl Fabric {
    pub fn start() -> Result<Self> {
        let mut settings = Settings::default();
        settings.fabric = format!("bench{}", std::process::id()).parse()?;
        let agent = Partner::start(|phone| {
            let agent = Agent::bind(settings.fabric_id())?;
            phone.say(0)?;
            Ok(agent.run(Duration::from_secs(3600))?)
        })?;
        agent.phone.hear()?;
        Ok(Self { settings, agent })
    }
}
