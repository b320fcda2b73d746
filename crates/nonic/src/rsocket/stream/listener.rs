//! A listening socket. As with TCP, its callers are connected before the program accepts them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic_proto::rsocket::Hello;

use super::handshake::Handshake;
use crate::cm::api::{Id, Request};
use crate::rsocket::Result;
use crate::rsocket::descriptors::Number;
use crate::rsocket::options::Options;
use crate::rsocket::socket::{Role, Socket};
use crate::verbs::context::Cookie;

/// rdma-core has no limit, so programs ask for 1 and expect many.
const LEAST_BACKLOG: usize = 128;
const MOST_BACKLOG: usize = 4096;

/// Programs set their sizes just after they listen, and here a caller may be waiting already. So
/// nobody is answered until the program accepts or polls, or this time has passed.
const GRACE: Duration = Duration::from_millis(20);

pub struct Listener {
    pub id: Id,
    backlog: usize,
    is_answering: bool,
    /// They wait for room in the backlog.
    requests: VecDeque<(Request, Hello)>,
    handshakes: usize,
    established: VecDeque<Arc<Socket>>,
}

impl Listener {
    pub fn new(id: Id, backlog: usize) -> Self {
        let (requests, established) = Default::default();
        Self { id, backlog, is_answering: false, requests, handshakes: 0, established }
    }

    pub fn first_answer() -> Instant {
        Instant::now() + GRACE
    }

    pub fn begin_answering(&mut self) {
        self.is_answering = true;
    }

    pub fn set_backlog(&mut self, backlog: usize) {
        self.backlog = backlog;
    }

    pub(super) fn take_request(&mut self, request: Request, peer: Hello) {
        self.requests.push_back((request, peer));
    }

    pub fn answer_requests(&mut self, listening: &Socket, options: &Options) {
        while self.is_answering
            && self.handshakes + self.established.len() < self.backlog.clamp(LEAST_BACKLOG, MOST_BACKLOG)
            && let Some(request) = self.requests.pop_front()
        {
            let options = Options { status_flags: 0, descriptor_flags: 0, ..*options };
            let socket = Socket::new(listening.stack, listening.family, listening.kind, options);
            // Its first event must find it ready.
            let mut state = socket.lock();
            match Handshake::passive(&socket, options.sizes, listening.cookie, request) {
                Ok(handshake) => {
                    (state.role, self.handshakes) = (Role::Opening(handshake), self.handshakes + 1)
                }
                Err(_) => listening.stack.withdraw(&socket, &mut state),
            }
        }
    }

    pub fn has_connection(&self) -> bool {
        !self.established.is_empty()
    }

    /// A connection for which there is no descriptor stays in the queue.
    pub fn accept(&mut self, listening: &Socket, options: &Options) -> Result<Option<(Number, Arc<Socket>)>> {
        let accepted =
            self.has_connection().then(Number::take).transpose()?.zip(self.established.pop_front());
        self.begin_answering();
        self.answer_requests(listening, options);
        Ok(accepted)
    }

    pub fn close(&mut self) {
        self.id.stop();
        self.requests.clear();
        self.established.drain(..).for_each(|socket| socket.begin_close());
    }
}

impl Socket {
    /// Its handshake has ended. It is closed unless the listener takes it.
    pub(super) fn report_to(self: &Arc<Self>, listener: Cookie, is_established: bool) {
        let is_taken = self.stack.find(listener).is_some_and(|listening| {
            listening.change(|state| {
                let Role::Listening(listener) = &mut state.role else { return Ok(false) };
                listener.handshakes = listener.handshakes.saturating_sub(1);
                listener.established.extend(is_established.then(|| self.clone()));
                Ok(is_established)
            }) == Ok(true)
        });
        if !is_taken {
            self.begin_close();
        }
    }
}
