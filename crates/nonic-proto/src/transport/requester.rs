//! The sending half of a reliable requester. `completer` has the half that takes the responses.
//!
//! Packets are counted from the connection's first, in 64 bits, so only the edges deal with PSNs.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use super::retry_clock::{Due, RetryClock};
use super::window::Window;
use super::{Packet, Terms, Usage};
use crate::{Message, Nak, Psn};

/// `H` is how the caller finds a message's memory.
pub struct Requester<H> {
    pub terms: Terms,
    origin: Psn,
    /// Those that the caller has not yet been told are complete, oldest first.
    pub(super) flights: VecDeque<Flight<H>>,
    /// Every packet before this one has been acknowledged, or answered if it needs that.
    pub(super) done: u64,
    /// The next to send, which goes back after a loss.
    pub(super) cursor: u64,
    /// The first that has never been sent.
    pub(super) sent: u64,
    /// The first that no message has.
    assigned: u64,
    /// What is left of each READ or atomic request. A repeated one keeps its end, because a
    /// responder answers a duplicate only within a request that it has seen.
    pub(super) fetches: VecDeque<Range<u64>>,
    pub(super) window: Window,
    /// A further limit on the packets on the way, for the sake of other QPs.
    allowed: u32,
    pub(super) usage: Usage,
    pub(super) clock: RetryClock,
    /// A packet whose round trip is being measured.
    pub(super) timed: Option<(u64, Instant)>,
    /// One gap draws many signs of loss, and only the first counts.
    pub(super) went_back_to: Option<u64>,
    /// How the oldest message that is not done has failed.
    pub(super) failure: Option<Failure>,
}

pub(super) struct Flight<H> {
    pub message: Message,
    pub handle: H,
    pub packets: Range<u64>,
    /// Its memory could not be read, so it fails once it is the oldest.
    is_doomed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    RetryExceeded,
    RnrRetryExceeded,
    Refused(Nak),
    /// The response was not of the kind or length that the request calls for.
    BadResponse,
    LocalMemory,
}

pub struct Transmit<H> {
    pub packet: Packet,
    pub handle: H,
    /// Which of the message's bytes are its payload.
    pub bytes: Range<u32>,
    pub is_repeat: bool,
}

impl<H: Copy> Requester<H> {
    pub fn new(terms: Terms, first: Psn) -> Self {
        Self {
            terms,
            origin: first,
            flights: VecDeque::new(),
            done: 0,
            cursor: 0,
            sent: 0,
            assigned: 0,
            fetches: VecDeque::new(),
            window: Window::new(terms.mtu),
            allowed: u32::MAX,
            usage: Usage::default(),
            clock: RetryClock::default(),
            timed: None,
            went_back_to: None,
            failure: None,
        }
    }

    /// Whether the window reaches past the messages that it has.
    #[inline]
    pub fn wants_message(&self) -> bool {
        self.assigned < self.done + u64::from(self.window.packets())
    }

    #[inline]
    pub fn push(&mut self, message: Message, handle: H) {
        let first = self.assigned;
        self.assigned += u64::from(self.terms.packets_for(message.length));
        self.flights.push_back(Flight { message, handle, packets: first..self.assigned, is_doomed: false });
    }

    #[inline]
    pub fn allow(&mut self, packets: u32) {
        self.allowed = packets;
    }

    #[inline]
    pub fn on_the_way(&self) -> u32 {
        (self.cursor - self.done) as u32
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.cursor < self.assigned
    }

    #[inline]
    pub fn take_usage(&mut self) -> Usage {
        Usage {
            on_the_way: self.on_the_way(),
            patience: self.clock.patience(),
            ..std::mem::take(&mut self.usage)
        }
    }

    #[inline]
    pub fn poll_transmit(&mut self, now: Instant) -> Option<Transmit<H>> {
        if self.cursor >= self.window_end() || self.failure.is_some() || self.clock.is_paused() {
            return None;
        }
        let start = self.cursor;
        let place = self.place_of(start);
        let flight = self.flights.get(place).filter(|flight| !flight.is_doomed)?;
        let (message, handle, whole) = (flight.message, flight.handle, flight.packets.clone());
        let end = if message.operation.fetches() { self.end_of_fetch(whole.end)? } else { start + 1 };
        let within = |packet: u64| (packet - whole.start) as u32;
        let (packet, bytes) = self.terms.request(&message, within(start)..within(end), self.psn(start));
        let asks_ack = end == whole.end && !self.follows_at_once(place + 1)
            || end >= self.window_end()
            || self.is_milestone(end);
        let is_repeat = start < self.sent;
        if asks_ack && !is_repeat {
            self.timed.get_or_insert((start, now));
        }
        (self.cursor, self.sent) = (end, self.sent.max(end));
        self.clock.start(&self.terms, now);
        Some(Transmit { packet: Packet { asks_ack, ..packet }, handle, bytes, is_repeat })
    }

    /// Where the READ or atomic request at the cursor ends, if it may go now. A long READ becomes
    /// several requests, so that its responses stay within the window.
    fn end_of_fetch(&mut self, message_end: u64) -> Option<u64> {
        let depth = u32::from(self.terms.initiator_depth.max(1));
        let earlier = self
            .fetches
            .get(self.fetches.partition_point(|fetch| fetch.end <= self.cursor))
            .map(|fetch| fetch.end);
        let end = earlier.unwrap_or(
            message_end.min(self.cursor + u64::from(self.window.read_packets(depth).min(self.allowed))),
        );
        let has_room = end <= self.window_end() || self.cursor == self.done;
        if !has_room || earlier.is_none() && self.fetches.len() >= depth as usize {
            return None;
        }
        self.fetches.extend(earlier.is_none().then_some(self.cursor..end));
        Some(end)
    }

    /// Whether a message is sure to go right after the one before it, which then needs no ACK of its own.
    #[inline]
    fn follows_at_once(&self, place: usize) -> bool {
        self.flights.get(place).is_some_and(|next| !next.is_doomed && !next.message.operation.fetches())
    }

    /// A stream asks for a few ACKs in each window, so that the window never runs dry.
    #[inline]
    fn is_milestone(&self, packet: u64) -> bool {
        packet & u64::from((self.window.packets() / 4).max(4).next_power_of_two() - 1) == 0
    }

    /// The payload of the packet just polled cannot be read, and the packet was not sent.
    pub fn take_back(&mut self, transmit: &Transmit<H>) {
        self.cursor -= 1;
        self.sent -= u64::from(!transmit.is_repeat);
        let place = self.place_of(self.cursor);
        self.flights[place].is_doomed = true;
        // What went before it may not have asked for an ACK.
        self.rewind();
    }

    /// How the oldest message has ended, if it has. After a failure the engine is of no more use.
    #[inline]
    pub fn poll_outcome(&mut self) -> Option<Result<(), Failure>> {
        let oldest = self.flights.front()?;
        if oldest.packets.end <= self.done {
            self.flights.pop_front();
            return Some(Ok(()));
        }
        self.failure.or(oldest.is_doomed.then_some(Failure::LocalMemory)).map(Err)
    }

    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.clock.deadline().filter(|_| self.failure.is_none())
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        match self.clock.expire(&self.terms, now) {
            Some(Due::Resend) => {
                self.usage.has_lost |= self.on_the_way() > 0;
                self.window.collapse();
                self.rewind();
            }
            Some(Due::GiveUp) => self.fail(Failure::RetryExceeded),
            Some(Due::Resume) | None => {}
        }
    }

    /// Whether it is waiting out an RNR NAK.
    pub fn is_paused(&self) -> bool {
        self.clock.is_paused()
    }

    /// Whether any packet has been sent with that PSN.
    pub fn has_used(&self, psn: Psn) -> bool {
        u64::from(psn.get().wrapping_sub(self.origin.get()) & 0xff_ffff) < self.sent
    }

    /// Go-back-N: everything that is not done is sent again.
    pub(super) fn rewind(&mut self) {
        (self.cursor, self.timed) = (self.done, None);
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    #[inline]
    pub(super) fn place_of(&self, packet: u64) -> usize {
        self.flights.partition_point(|flight| flight.packets.end <= packet)
    }

    #[inline]
    pub(super) fn psn(&self, packet: u64) -> Psn {
        self.origin.plus(packet as u32)
    }

    #[inline]
    fn window_end(&self) -> u64 {
        self.done + u64::from(self.window.packets().min(self.allowed))
    }
}
