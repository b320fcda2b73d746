//! A socket's state, bringing it up to date, and waking those who wait for it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::bell::{self, Ticket};
use nonic_os::sync::{Mutex, MutexGuard};

use super::Result;
use super::datagram::Datagrams;
use super::opening::{Family, Kind};
use super::options::Options;
use super::stack::Stack;
use super::stream::{Connection, Handshake, Listener};
use crate::cm::api::Id;
use crate::verbs::context::Cookie;

/// How long a close waits for the peer, unless the program has said. The stack's thread then goes on.
pub(super) const LINGER: Duration = Duration::from_secs(10);

const GIVES_WAY_FOR: Duration = Duration::from_micros(50);

bitflags::bitflags! {
    /// The low bits are those of `poll` and `epoll`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Ready: u32 {
        const IN = (libc::EPOLLIN | libc::EPOLLRDNORM) as u32;
        const OUT = (libc::EPOLLOUT | libc::EPOLLWRNORM) as u32;
        const ERROR = libc::EPOLLERR as u32;
        const HUNG_UP = libc::EPOLLHUP as u32;
        const INPUT_ENDED = libc::EPOLLRDHUP as u32;
        /// A connection is past its handshake, and a write that needs nothing of the peer would not wait.
        const ROOM = 1 << 16;
        /// The peer has all that it will get.
        const DRAINED = 1 << 17;
    }
}

impl Ready {
    pub fn those_that_hold<const N: usize>(conditions: [(Self, bool); N]) -> Self {
        conditions.into_iter().filter_map(|(flag, holds)| holds.then_some(flag)).collect()
    }
}

pub struct Socket {
    pub(super) stack: &'static Stack,
    /// No other socket of the process has had it.
    pub(super) cookie: Cookie,
    pub family: Family,
    pub kind: Kind,
    state: Mutex<State>,
    /// How many threads are waiting for the lock.
    contenders: AtomicU32,
}

pub(super) struct State {
    pub role: Role,
    pub options: Options,
    /// Why the last attempt to connect failed, until the program has heard.
    pub error: Option<Errno>,
    /// Where the program has bound it, so that another attempt can start there too.
    pub bound: Option<std::net::SocketAddr>,
    /// It counts whatever may have made the socket readier.
    pub changes: u64,
    pub alarm: Option<Instant>,
    is_armed: bool,
    is_closed: bool,
    waiters: Vec<Waiter>,
}

pub(super) enum Role {
    /// It has an ID once it is bound.
    Unconnected(Option<Id>),
    Listening(Listener),
    Opening(Box<Handshake>),
    Connected(Box<Connection>),
    Datagrams(Box<Datagrams>),
}

pub(super) struct Waiter {
    pub ticket: Ticket,
    pub wanted: Ready,
    /// It is not to be woken while the count of changes is this.
    pub seen: Option<u64>,
}

impl Socket {
    /// The stack keeps it until it has been closed, and has nothing more to send.
    pub(super) fn new(stack: &'static Stack, family: Family, kind: Kind, options: Options) -> Arc<Self> {
        let state = State {
            role: if kind == Kind::Stream {
                Role::Unconnected(None)
            } else {
                Role::Datagrams(Box::default())
            },
            options,
            error: None,
            bound: None,
            changes: 0,
            alarm: None,
            is_armed: false,
            is_closed: false,
            waiters: Vec::new(),
        };
        stack.enrol(|cookie| Self {
            stack,
            cookie,
            family,
            kind,
            state: Mutex::new(state),
            contenders: 0.into(),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|| {
            self.contenders.fetch_add(1, Relaxed);
            let state = self.state.lock();
            self.contenders.fetch_sub(1, Relaxed);
            state
        })
    }

    pub(super) fn lock_open(&self) -> Result<MutexGuard<'_, State>> {
        Some(self.lock()).filter(|state| !state.is_closed).ok_or(Errno::BADF)
    }

    /// A thread that polls would otherwise have the lock again before one that sleeps on it had woken.
    pub(super) fn give_way(&self) {
        let mut began = None;
        while self.contenders.load(Relaxed) > 0
            && began.get_or_insert_with(Instant::now).elapsed() < GIVES_WAY_FOR
        {
            std::hint::spin_loop();
        }
    }

    /// Changes an open socket, and takes the consequences.
    pub(super) fn change<T>(self: &Arc<Self>, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.lock_open()?;
        let outcome = work(&mut state);
        self.settle(&mut state);
        outcome
    }

    pub(super) fn settle(self: &Arc<Self>, state: &mut State) {
        state.changes += 1;
        self.advance(state);
        self.follow_up(state);
    }

    /// Takes in what has completed. Follow it up before unlocking.
    pub(super) fn advance(self: &Arc<Self>, state: &mut State) {
        let has_news = match &mut state.role {
            Role::Connected(connection) => connection.advance(),
            Role::Datagrams(datagrams) => datagrams.advance(self, &state.options),
            Role::Listening(listener) => {
                listener.answer_requests(self, &state.options);
                false
            }
            Role::Unconnected(_) | Role::Opening(_) => false,
        };
        state.changes += u64::from(has_news);
    }

    /// Sends what is owed and wakes whoever can go on. If anything is still waited for, a completion will raise an event.
    pub(super) fn follow_up(self: &Arc<Self>, state: &mut State) {
        loop {
            let owes_more = match &mut state.role {
                Role::Connected(connection) => connection.send_what_is_owed(),
                _ => false,
            };
            if state.is_closed && state.role.can_go() {
                state.role = Role::Unconnected(None);
                self.stack.withdraw(self, state);
            }
            state.wake_the_ready();
            state.is_armed &=
                !matches!(&state.role, Role::Datagrams(datagrams) if datagrams.has_new_queues());
            if state.is_armed || state.waiters.is_empty() && !owes_more && !state.is_closed {
                return;
            }
            match &mut state.role {
                Role::Connected(connection) => connection.arm(),
                Role::Datagrams(datagrams) => datagrams.arm(),
                _ => return,
            }
            state.is_armed = true;
            self.advance(state);
        }
    }

    /// The ticket is rung at once if there is no need to wait.
    pub(super) fn enlist(self: &Arc<Self>, state: &mut State, waiter: Waiter) {
        state.waiters.push(waiter);
        self.follow_up(state);
    }

    pub(super) fn take_completion_event(self: &Arc<Self>) {
        let mut state = self.lock();
        state.is_armed = false;
        self.advance(&mut state);
        self.follow_up(&mut state);
    }

    pub(super) fn sound_alarm(self: &Arc<Self>) {
        let mut state = self.lock();
        match &mut state.role {
            Role::Listening(listener) => listener.begin_answering(),
            Role::Connected(connection) => connection.flow.probe(),
            _ => {}
        }
        self.stack.set_alarm(self, &mut state, None);
        self.schedule_probe(&mut state);
        self.settle(&mut state);
    }

    pub(super) fn schedule_probe(&self, state: &mut State) {
        if let Role::Connected(connection) = &state.role {
            let keepalive = state.options.keepalive.then_some(state.options.keepalive_period);
            self.stack.set_alarm(self, state, connection.next_probe(keepalive));
        }
    }

    pub fn options(&self) -> Result<Options> {
        Ok(self.lock_open()?.options)
    }

    /// `work` is told whether the sizes are fixed, and cannot then change them.
    pub fn configure(&self, work: impl FnOnce(&mut Options, bool) -> Result<()>) -> Result<()> {
        let mut state = self.lock_open()?;
        let (old, mut new, is_fixed) = (state.options, state.options, state.role.has_queues());
        work(&mut new, is_fixed)?;
        state.options = Options { sizes: if is_fixed { old.sizes } else { new.sizes.granted() }, ..new };
        if (old.keepalive, old.keepalive_period) != (new.keepalive, new.keepalive_period) {
            self.schedule_probe(&mut state);
        }
        Ok(())
    }

    /// Every other call on it fails from now on. It lives until the peer has what was written.
    pub(super) fn begin_close(self: &Arc<Self>) {
        let mut state = self.lock();
        state.is_closed = true;
        state.waiters.drain(..).for_each(|waiter| waiter.ticket.ring());
        state.role.end_traffic();
        self.settle(&mut state);
    }

    /// A program may end as soon as its close returns, and takes the device with it.
    pub(super) fn close(self: &Arc<Self>) {
        self.begin_close();
        let linger = self.lock().options.linger.unwrap_or(LINGER);
        self.await_drain(Instant::now() + linger);
        if let Role::Connected(connection) = &mut self.lock().role {
            connection.let_go_of_mappings();
        }
    }

    /// Ends the traffic of a process that is exiting, and leaves its other threads asleep.
    pub(super) fn abandon(self: &Arc<Self>) {
        let mut state = self.lock();
        state.waiters.clear();
        state.role.end_traffic();
        self.settle(&mut state);
    }

    pub(super) fn await_drain(self: &Arc<Self>, deadline: Instant) {
        while Instant::now() < deadline {
            let mut state = self.lock();
            if state.ready().contains(Ready::DRAINED) {
                return;
            }
            let (ticket, sleep) = bell::prepare(&[], Some(deadline));
            self.enlist(&mut state, Waiter { ticket, wanted: Ready::DRAINED, seen: None });
            drop(state);
            // SAFETY: this thread has just prepared it.
            _ = unsafe { sleep.take() };
        }
    }
}

impl State {
    pub fn ready(&self) -> Ready {
        match &self.role {
            Role::Unconnected(_) if self.error.is_some() => Ready::all(),
            Role::Unconnected(_) => Ready::all() - Ready::ERROR - Ready::INPUT_ENDED,
            Role::Listening(listener) if listener.has_connection() => Ready::IN | Ready::DRAINED,
            Role::Listening(_) | Role::Opening(_) => Ready::DRAINED,
            Role::Connected(connection) => connection.ready(),
            Role::Datagrams(datagrams) => datagrams.ready(),
        }
    }

    /// Polling helps only a socket that has a CQ.
    pub fn spin(&self) -> Duration {
        if matches!(self.role, Role::Connected(_) | Role::Datagrams(_)) {
            self.options.spin
        } else {
            Duration::ZERO
        }
    }

    fn wake_the_ready(&mut self) {
        if self.waiters.is_empty() {
            return;
        }
        let (ready, changes) = (self.ready(), Some(self.changes));
        self.waiters.retain(|Waiter { ticket, wanted, seen }| {
            if ready.intersects(*wanted) && *seen != changes {
                ticket.ring();
            }
            !ticket.has_lapsed()
        });
    }
}

impl Role {
    pub fn id(&self) -> Option<&Id> {
        match self {
            Self::Unconnected(id) => id.as_ref(),
            Self::Listening(listener) => Some(&listener.id),
            Self::Opening(handshake) => Some(&handshake.id),
            Self::Connected(connection) => Some(&connection.id),
            Self::Datagrams(_) => None,
        }
    }

    fn has_queues(&self) -> bool {
        match self {
            Self::Unconnected(_) | Self::Listening(_) => false,
            Self::Opening(_) | Self::Connected(_) => true,
            Self::Datagrams(datagrams) => datagrams.has_queues(),
        }
    }

    fn end_traffic(&mut self) {
        match self {
            Self::Connected(connection) => connection.close(),
            Self::Listening(listener) => listener.close(),
            _ => {}
        }
    }

    /// Whether a closed socket has nothing left to do.
    fn can_go(&self) -> bool {
        match self {
            Self::Connected(connection) => connection.is_over(),
            Self::Datagrams(datagrams) => datagrams.ready().contains(Ready::DRAINED),
            _ => true,
        }
    }
}
