//! A call that may have to wait, as it goes from one attempt to the next.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Instant;

use nonic_os::Errno;
use nonic_os::bell::{self, Sleep};

use super::socket::{Ready, Socket, State, Waiter};
use super::{Result, descriptors};
use crate::verbs::context::Cookie;

pub enum Step<T> {
    Done(T),
    /// Take it, and try again.
    Sleep(Sleep),
}

impl<T> Step<T> {
    pub fn and_then<U>(self, next: impl FnOnce(T) -> Result<U>) -> Result<Step<U>> {
        match self {
            Self::Done(value) => next(value).map(Step::Done),
            Self::Sleep(sleep) => Ok(Step::Sleep(sleep)),
        }
    }
}

/// It holds nothing, so that a cancellation has nothing to drop.
#[derive(Clone, Copy)]
pub struct Call {
    descriptor: RawFd,
    may_wait: bool,
    /// The descriptor may come to name another socket during a sleep.
    socket: Option<Cookie>,
    first_wait: Option<Instant>,
    /// How many bytes it has moved. They count even if it then fails.
    pub progress: usize,
}

impl Call {
    pub fn new(descriptor: RawFd, may_wait: bool) -> Self {
        Self { descriptor, may_wait, socket: None, first_wait: None, progress: 0 }
    }

    pub(super) fn is_first_attempt(&self) -> bool {
        self.socket.is_none()
    }

    pub(super) fn socket(&mut self) -> Result<Arc<Socket>> {
        let socket = descriptors::find_socket(self.descriptor)?;
        if *self.socket.get_or_insert(socket.cookie) == socket.cookie { Ok(socket) } else { Err(Errno::BADF) }
    }

    /// Runs `work` until it gives something, or the socket is not `wanted` for a while. It is lent the progress.
    pub(super) fn attempt<T>(
        &mut self,
        socket: &Arc<Socket>,
        wanted: Ready,
        mut work: impl FnMut(&mut State, &mut usize) -> Result<Option<T>>,
    ) -> Result<Step<T>> {
        let mut idle_since = None;
        loop {
            let (mut state, before) = (socket.lock_open()?, self.progress);
            socket.advance(&mut state);
            let outcome = work(&mut state, &mut self.progress);
            socket.follow_up(&mut state);
            if let Some(value) = outcome? {
                return Ok(Step::Done(value));
            }
            if !self.may_wait || !state.options.is_blocking() {
                return Err(Errno::AGAIN);
            }
            let now = Instant::now();
            let timeout =
                if wanted == Ready::IN { state.options.read_timeout } else { state.options.write_timeout };
            let began = *self.first_wait.get_or_insert(now);
            let deadline = timeout.and_then(|timeout| began.checked_add(timeout));
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Err(Errno::AGAIN);
            }
            idle_since.take_if(|_| self.progress > before);
            if now >= *idle_since.get_or_insert(now) + state.spin() {
                let (ticket, sleep) = bell::prepare(&[], deadline);
                socket.enlist(&mut state, Waiter { ticket, wanted, seen: None });
                return Ok(Step::Sleep(sleep));
            }
            drop(state);
            socket.give_way();
        }
    }
}
