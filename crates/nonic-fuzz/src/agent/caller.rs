//! One connection to an agent. All that the agent says on it must make sense.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Duration;

use nonic_agent::FabricId;
use nonic_agent::messages::{
    self, Greeting, Hello, Notice, ProcessId, Purpose, Refusal, Reply, Request, Serial, Versions,
};
use nonic_os::await_readable;
use nonic_os::socket::Socket;
use nonic_os::uninherited::Uninherited;
use nonic_os::vitals::Vitals;

use crate::victim::PATIENCE;

/// As under an emulator. The agent then takes a caller to have gone once it hangs up.
const UNWATCHED_PULSE: u32 = 1 << 31;

/// Every request and hint carries it, whatever descriptor that ought to have.
static SCRAP: LazyLock<File> = LazyLock::new(|| File::options().write(true).open("/dev/null").unwrap());

pub struct Caller {
    calls: Socket,
    notices: Option<Socket>,
    pub process: Option<ProcessId>,
    pub serial: Serial,
}

pub fn hello(purpose: Purpose) -> Vec<u8> {
    messages::encode(&(Hello(Versions::OURS), purpose))
}

impl Caller {
    pub fn connect(fabric: &FabricId) -> Self {
        let calls = Socket::connect(&fabric.socket_name()).expect("the agent is there");
        Self { calls, notices: None, process: None, serial: Serial::default() }
    }

    /// None if the agent has hung up.
    pub fn greet(&mut self, hello: &[u8]) -> Option<Greeting> {
        let memory = nonic_os::segment::create(c"fuzz", size_of::<Vitals>()).unwrap();
        let pulse = std::mem::offset_of!(Vitals, pulse) as u64;
        rustix::io::pwrite(&memory, &UNWATCHED_PULSE.to_ne_bytes(), pulse).unwrap();
        let (greeting, notices) = self.send_and_wait(hello, memory.as_fd())?;
        let greeting = messages::decode(&greeting).unwrap();
        if let Greeting::Welcome { process, .. } = greeting {
            (self.process, self.notices) = (Some(process), notices.map(Socket::from));
        }
        Some(greeting)
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply, Refusal> {
        let message = messages::encode(&(self.serial.advance(), request));
        messages::decode(&self.exchange(&message).expect("every request is answered")).unwrap()
    }

    pub fn exchange(&self, message: &[u8]) -> Option<Vec<u8>> {
        self.send_and_wait(message, SCRAP.as_fd()).map(|(answer, _)| answer)
    }

    fn send_and_wait(&self, message: &[u8], carried: BorrowedFd) -> Option<(Vec<u8>, Option<Uninherited>)> {
        self.calls.send(message, Some(carried)).unwrap();
        assert!(await_readable(&self.calls, PATIENCE), "the agent has stalled");
        self.calls.receive().ok()
    }

    pub fn hint(&self, hint: &[u8]) {
        _ = self.notices.as_ref().map(|socket| socket.try_send(hint, Some(SCRAP.as_fd())));
    }

    pub fn read_notices(&self) {
        while let Some(socket) = self.notices.as_ref().filter(|socket| await_readable(socket, Duration::ZERO))
            && let Ok((notice, _)) = socket.receive()
        {
            messages::decode::<(Serial, Notice)>(&notice).unwrap();
        }
    }
}
