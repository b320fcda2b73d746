//! Requests and their replies. A member's request is carried out once, whenever its agent is killed.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::cancel::NoCancel;
use nonic_os::inode::Witness;
use nonic_os::socket::Socket;
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;

use super::JoinError;
use super::comeback::Comeback;
use crate::messages::{self, Order, Refusal, Reply, Request, Serial};

/// Changes that never stop coming must not hold a caller for ever.
const SETTLE_LIMIT: Duration = Duration::from_secs(2);

/// A request that outlasts this many agents may be what ends them.
const MOST_AGENTS: usize = 16;

type Answer = (Result<Reply, Refusal>, Option<Uninherited>);

pub struct Calls {
    line: Mutex<Line>,
    /// Of a descriptor that a member keeps throughout.
    witness: Option<Witness>,
    /// Present while no agent can be had. Requests then fail at once, and those that let go of something
    /// wait here for the listening thread to find one.
    owed: Mutex<Option<VecDeque<Debt>>>,
}

/// It has a number if the last agent may have carried it out.
type Debt = (Option<Serial>, Request);

struct Line {
    socket: Option<Socket>,
    last_request: Serial,
    comeback: Option<Comeback>,
}

impl Calls {
    pub(super) fn new(socket: Socket, comeback: Option<Comeback>) -> Result<Self, Errno> {
        let witness = comeback.as_ref().map(|comeback| Witness::of(comeback.worn.as_fd())).transpose()?;
        let line = Line { socket: Some(socket), last_request: Serial::default(), comeback };
        Ok(Self { line: Mutex::new(line), witness, owed: Mutex::default() })
    }

    pub(crate) fn of_console(socket: Socket) -> Result<Self, Errno> {
        Self::new(socket, None)
    }

    pub fn call(&self, request: &Request) -> Result<Reply, Refusal> {
        self.call_for_descriptor(request).map(|(reply, _)| reply)
    }

    pub fn call_for_descriptor(&self, request: &Request) -> Result<(Reply, Option<Uninherited>), Refusal> {
        self.call_with(request, None)
    }

    /// It does not wait for a process that has yet to come back to a new agent.
    pub fn call_at_once(&self, request: &Request) -> Result<(Reply, Option<Uninherited>), Refusal> {
        let _no_cancel = NoCancel::begin();
        self.ask(request, None).and_then(|(reply, descriptor)| Ok((reply?, descriptor)))
    }

    pub fn call_with(
        &self,
        request: &Request,
        carried: Option<BorrowedFd>,
    ) -> Result<(Reply, Option<Uninherited>), Refusal> {
        let (_no_cancel, began) = (NoCancel::begin(), Instant::now());
        loop {
            match self.ask(request, carried)? {
                (Err(Refusal::Away { is_awaited: true }), _) => pause_since(began),
                (reply, descriptor) => return Ok((reply?, descriptor)),
            }
        }
    }

    fn ask(&self, request: &Request, carried: Option<BorrowedFd>) -> Result<Answer, Refusal> {
        if !self.is_intact() || self.put_off_if_lost(None, request) {
            return Err(Refusal::AgentLost);
        }
        let mut line = self.line.lock();
        if self.put_off_if_lost(None, request) {
            return Err(Refusal::AgentLost);
        }
        let serial = line.last_request.advance();
        for _ in 0..MOST_AGENTS {
            match line.socket.as_ref().map(|socket| exchange(socket, (serial, request), carried)) {
                Some(Ok(answer)) => return Ok(answer),
                Some(Err(Errno::CONNRESET | Errno::PIPE)) if self.come_back(&mut line).is_ok() => {}
                _ => break,
            }
        }
        self.put_off_if_lost(Some(serial), request);
        Err(Refusal::AgentLost)
    }

    /// Returns whether no agent can be had. A request that lets go of something is then kept for the next.
    fn put_off_if_lost(&self, serial: Option<Serial>, request: &Request) -> bool {
        let mut owed = self.owed.lock();
        let Some(debts) = owed.as_mut() else { return false };
        if request.is_release() {
            // The agent remembers only its last answer, so one that it may have given is asked for first.
            debts.insert(if serial.is_some() { 0 } else { debts.len() }, (serial, request.clone()));
        }
        true
    }

    fn pay_debts(&self, line: &mut Line, socket: &Socket) -> Result<(), Errno> {
        loop {
            let mut owed = self.owed.lock();
            let Some((serial, request)) = owed.as_mut().and_then(VecDeque::pop_front) else {
                *owed = None;
                return Ok(());
            };
            drop(owed);
            let serial = serial.unwrap_or_else(|| line.last_request.advance());
            if let Err(errno) = exchange(socket, (serial, &request), None) {
                self.put_off_if_lost(Some(serial), &request);
                return Err(errno);
            }
        }
    }

    /// Finds a new agent, unless `has_found` says that a request has just done so.
    pub(super) fn come_back_unless(&self, has_found: impl Fn() -> bool) -> Result<(), JoinError> {
        let mut line = self.line.lock();
        if !self.is_intact() {
            return Err(JoinError::Severed);
        }
        if has_found() { Ok(()) } else { self.come_back(&mut line).map(|()| _ = has_found()) }
    }

    fn come_back(&self, line: &mut Line) -> Result<(), JoinError> {
        // The process may have no descriptor to spare but this one.
        line.socket.take().iter().for_each(Socket::shut_down);
        let found = line.comeback.as_ref().ok_or(JoinError::Forgotten).and_then(Comeback::perform);
        let socket = found.inspect_err(|_| _ = self.owed.lock().get_or_insert_default())?;
        self.pay_debts(line, &socket)?;
        line.socket = Some(socket);
        Ok(())
    }

    /// False once the program has closed the descriptors, whose numbers may then be its own.
    pub fn is_intact(&self) -> bool {
        self.witness.as_ref().is_none_or(Witness::is_unchanged)
    }

    pub(super) fn hang_up(&self) {
        let mut line = self.line.lock();
        line.comeback = None;
        line.socket.take().iter().for_each(Socket::shut_down);
    }

    pub fn order(&self, order: Order) -> Result<Reply, Refusal> {
        self.call(&Request::Manage(order))
    }

    /// Returns once every process that is running has acted on the changes made so far.
    pub fn settle(&self) {
        let (_no_cancel, began) = (NoCancel::begin(), Instant::now());
        while began.elapsed() < SETTLE_LIMIT
            && matches!(self.order(Order::CountLagging), Ok(Reply::Count(1..)))
        {
            pause_since(began);
        }
    }
}

pub fn exchange(
    socket: &Socket,
    request: (Serial, &Request),
    carried: Option<BorrowedFd>,
) -> Result<Answer, Errno> {
    socket.send(&messages::encode(&request), carried)?;
    let (reply, descriptor) = socket.receive()?;
    Ok((messages::decode(&reply)?, descriptor))
}

fn pause_since(began: Instant) {
    std::thread::sleep(Duration::from_micros(50) + began.elapsed() / 8);
}
