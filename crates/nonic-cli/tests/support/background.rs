//! Programs that may hang or leave children, and fabrics and ports for them that nothing else uses.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

/// Longer than the C programs' own patience, so that they get to say what they were waiting for, and
/// than valgrind needs on a crowded machine.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn new_fabric() -> String {
    format!("test-{:016x}", nonic_os::random().unwrap())
}

/// A TCP port. While the socket is open the kernel hands it to nobody, but a server may ask for it by number.
pub fn reserve_port() -> (String, OwnedFd) {
    let socket =
        net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)).unwrap();
    (SocketAddrV4::try_from(net::getsockname(&socket).unwrap()).unwrap().port().to_string(), socket)
}

/// Whether `holds` came true in time.
pub fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if holds() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    false
}

/// A program in a process group of its own, which ends with this value.
pub struct Background {
    child: Child,
    output: File,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let output = tempfile::tempfile().unwrap();
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
        let child = command.process_group(0).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, output }
    }

    pub fn has_ended(&self) -> bool {
        self.peek().is_some()
    }

    fn printed(&self) -> String {
        let mut bytes = vec![0; self.output.metadata().unwrap().len() as usize];
        self.output.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// All that it printed, as an error unless its status was 0.
    pub fn finish(self) -> Result<String, String> {
        eventually(|| self.has_ended());
        let text = self.printed();
        match self.peek().map(|status| (status.exit_status(), status.terminating_signal())) {
            Some((Some(0), _)) => Ok(text),
            Some((Some(status), _)) => Err(format!("status {status}\n{text}")),
            Some((None, signal)) => Err(format!("signal {}\n{text}", signal.unwrap_or_default())),
            None => Err(format!("still running after {PATIENCE:?}\n{text}")),
        }
    }

    /// Leaves it unreaped, so that its ID names no other group when this one is killed.
    fn peek(&self) -> Option<rustix::process::WaitIdStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // A client's failure is often explained by its server.
        if std::thread::panicking() {
            eprintln!("a program in the background had printed:\n{}", self.printed());
        }
        _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        _ = self.child.wait();
    }
}
