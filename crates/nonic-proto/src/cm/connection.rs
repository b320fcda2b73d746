//! The life cycle of one end of a connection.
//!
//! ```text
//! opening ──► open ──► closing ──► time-wait ──► closed
//!    │                                │          ▲  │
//!    └──────► aborted ────────────────┼──────────┘  ▼
//!                └────────────────────┴────────► reused
//! ```

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Message, Offer, RejectReason, Rejection};
use crate::Transport;

/// How long the number of a QP that a peer knew stays out of use.
pub const TIME_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The handshake is under way.
    Opening,
    /// The handshake was refused or given up. This end sits out the time-wait.
    Aborted,
    Open,
    /// One end has disconnected, and the other has not yet.
    Closing,
    TimeWait,
    Closed,
    /// The connection is over and its QP has joined a new one, so this one must leave it alone.
    Reused,
}

impl Phase {
    /// While this holds, the user may not reset or fail the QP, and its completion events wait.
    pub fn is_handshake(self) -> bool {
        self == Self::Opening
    }

    /// While this holds, the QP's number is not given to another QP, even if that one is destroyed.
    pub fn reserves_number(self) -> bool {
        !matches!(self, Self::Closed | Self::Reused)
    }

    /// Whether the QP is free to join another connection.
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Opening | Self::Open)
    }
}

/// What the local user asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    Accept(Offer),
    Reject(Rejection),
    /// The active end's QP is ready.
    Establish,
    /// The passive end's QP got data, which is as good as the word that it is waiting for.
    DataArrived,
    Disconnect,
    /// The user has destroyed its handle, or has died.
    Abandon,
    /// The QP has joined another connection.
    Reuse,
}

/// What the local user is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// The passive end has accepted. A connected active end is to ready its QP and establish.
    Replied(Offer),
    Rejected(Rejection),
    /// Only the passive end is told. The active end knows.
    Established,
    Disconnected,
    TimeWaitOver,
    /// The handshake has failed, for want of any answer from another host.
    Unreachable(Silence),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Silence {
    TimedOut,
    /// The network has said that the host cannot be reached.
    NoHost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    Send(Message),
    Tell(Event),
}

/// The command makes no sense at this point of the life cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrongState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    Opening(Step),
    Aborted,
    Open,
    Closing(Awaiting),
    TimeWait,
    Closed,
    Reused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Step {
    RequestSent,
    RequestReceived,
    ReplySent,
    ReplyReceived,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Awaiting {
    Peer,
    User,
}

/// One end of a connection, or of the look-up of a datagram service, which closes at the reply.
#[derive(Debug, Serialize, Deserialize)]
pub struct Connection {
    state: State,
    is_datagram: bool,
    #[serde(skip)]
    wait_ends: Option<Instant>,
    #[serde(skip)]
    outputs: VecDeque<Output>,
}

impl Connection {
    /// The end that has sent a request.
    pub fn active(transport: Transport) -> Self {
        Self::opening(Step::RequestSent, transport)
    }

    /// The end that a request creates when it reaches a listener.
    pub fn passive(transport: Transport) -> Self {
        Self::opening(Step::RequestReceived, transport)
    }

    fn opening(step: Step, transport: Transport) -> Self {
        Self {
            state: State::Opening(step),
            is_datagram: !transport.is_connected(),
            wait_ends: None,
            outputs: VecDeque::new(),
        }
    }

    /// For one that has been deserialised. Its time-wait begins again.
    pub fn resume(&mut self, now: Instant) {
        self.begin_wait(self.state, now);
    }

    pub fn phase(&self) -> Phase {
        match self.state {
            State::Opening(_) => Phase::Opening,
            State::Aborted => Phase::Aborted,
            State::Open => Phase::Open,
            State::Closing(_) => Phase::Closing,
            State::TimeWait => Phase::TimeWait,
            State::Closed => Phase::Closed,
            State::Reused => Phase::Reused,
        }
    }

    /// Whether the next step of the handshake is the peer's, and not this end's user's.
    pub fn awaits_peers_handshake(&self) -> bool {
        matches!(self.state, State::Opening(Step::RequestSent | Step::ReplySent))
    }

    pub fn handle_command(&mut self, command: Command, now: Instant) -> Result<(), WrongState> {
        use {Command as C, State as S, Step::*};
        self.state = match (command, self.state) {
            (C::Accept(offer), S::Opening(RequestReceived)) => {
                self.send(Message::Reply(offer));
                if self.is_datagram { S::Closed } else { S::Opening(ReplySent) }
            }
            (C::Reject(rejection), S::Opening(RequestReceived | ReplyReceived | ReplySent)) => {
                self.abort(rejection, now)
            }
            (C::Establish, S::Opening(ReplyReceived)) => {
                self.send(Message::ReadyToUse);
                S::Open
            }
            (C::DataArrived, S::Opening(ReplySent)) => {
                self.tell(Event::Established);
                S::Open
            }
            (C::Disconnect, _) if self.is_datagram => return Err(WrongState),
            (C::Disconnect, S::Opening(step)) => {
                self.tell(Event::Disconnected);
                self.abort(step.reason_to_give_up().into(), now)
            }
            (C::Abandon, S::Opening(step)) => self.abort(step.reason_to_give_up().into(), now),
            (C::Disconnect | C::Abandon, S::Open) => {
                self.send(Message::DisconnectRequest);
                S::Closing(Awaiting::Peer)
            }
            (C::Disconnect | C::Abandon, S::Closing(Awaiting::User)) => self.begin_wait(S::TimeWait, now),
            (C::Disconnect | C::Abandon, over) => over,
            (C::Reuse, _) if self.phase().is_over() => S::Reused,
            _ => return Err(WrongState),
        };
        Ok(())
    }

    /// A message that makes no sense here crossed with one of ours, and is dropped.
    pub fn handle_message(&mut self, message: Message, now: Instant) {
        use {Message as M, State as S, Step::*};
        self.state = match (message, self.state) {
            (M::Reply(offer), S::Opening(RequestSent)) => {
                self.tell(Event::Replied(offer));
                if self.is_datagram { S::Closed } else { S::Opening(ReplyReceived) }
            }
            (M::ReadyToUse, S::Opening(ReplySent)) => {
                self.tell(Event::Established);
                S::Open
            }
            // Whoever looks up a datagram service cannot take the question back.
            (M::Reject(_), S::Opening(RequestReceived)) if self.is_datagram => return,
            (M::Reject(rejection), S::Opening(_) | S::Open) => {
                self.tell(Event::Rejected(rejection));
                self.begin_wait(S::Aborted, now)
            }
            (M::DisconnectRequest, state) => {
                // Answered at once, so that the peer never waits for this end's user.
                self.send(M::DisconnectReply);
                let next = match state {
                    S::Open | S::Opening(ReplySent | ReplyReceived) => S::Closing(Awaiting::User),
                    // The two requests have crossed, and each answers the other.
                    S::Closing(Awaiting::Peer) => self.begin_wait(S::TimeWait, now),
                    _ => return,
                };
                self.tell(Event::Disconnected);
                next
            }
            (M::DisconnectReply, S::Closing(Awaiting::Peer)) => {
                self.tell(Event::Disconnected);
                self.begin_wait(S::TimeWait, now)
            }
            _ => return,
        };
    }

    /// The peer has not answered what this end last sent, and never will.
    pub fn handle_silence(&mut self, silence: Silence, now: Instant) {
        if matches!(self.state, State::Opening(_)) {
            self.tell(Event::Unreachable(silence));
            self.state = self.abort(RejectReason::Timeout.into(), now);
        } else {
            self.handle_message(Message::DisconnectReply, now);
        }
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        if self.poll_timeout().is_some_and(|until| until <= now) {
            if self.phase() == Phase::TimeWait {
                self.tell(Event::TimeWaitOver);
            }
            self.state = State::Closed;
        }
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.wait_ends.filter(|_| matches!(self.state, State::Aborted | State::TimeWait))
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    fn abort(&mut self, rejection: Rejection, now: Instant) -> State {
        self.send(Message::Reject(rejection));
        self.begin_wait(State::Aborted, now)
    }

    fn begin_wait(&mut self, state: State, now: Instant) -> State {
        self.wait_ends = Some(now + TIME_WAIT);
        state
    }

    fn send(&mut self, message: Message) {
        self.outputs.push_back(Output::Send(message));
    }

    fn tell(&mut self, event: Event) {
        self.outputs.push_back(Output::Tell(event));
    }
}

impl Step {
    fn reason_to_give_up(self) -> RejectReason {
        if self == Self::RequestSent { RejectReason::Timeout } else { RejectReason::Consumer }
    }
}
