//! The half of a reliable requester that takes ACKs, NAKs and responses (specification, 9.7.6.1).

use std::ops::Range;
use std::time::Instant;

use super::{Body, Discard, Failure, Packet, Requester, Syndrome};
use crate::{Atomic, Operation, RnrTimer};

impl<H: Copy> Requester<H> {
    /// `land` puts what a READ or an atomic fetched at those bytes of its message, or says that it cannot.
    #[inline]
    pub fn handle_response(
        &mut self,
        packet: &Packet,
        now: Instant,
        land: impl FnOnce(&H, Range<u32>) -> bool,
    ) -> Result<(), Discard> {
        let ahead = u64::try_from(packet.psn.since(self.psn(self.done))).map_err(|_| Discard::Duplicate)?;
        let at = self.done + ahead;
        if at >= self.sent || self.failure.is_some() {
            return Err(Discard::OutOfSequence);
        }
        let is_ack = matches!(packet.body, Body::Acknowledge { syndrome: Syndrome::Ack, .. });
        // A responder that has refused part of a READ will never repeat the responses before that part.
        let is_refusal = matches!(packet.body, Body::Acknowledge { syndrome: Syndrome::Refused(_), .. });
        if !(self.acknowledge_before(at + u64::from(is_ack), now)
            || is_refusal && self.place_of(at) == self.place_of(self.done))
        {
            self.go_back();
            return if is_ack { Ok(()) } else { Err(Discard::OutOfSequence) };
        }
        match packet.body {
            Body::Acknowledge { syndrome, .. } => match syndrome {
                Syndrome::Ack => {}
                Syndrome::NotReady(timer) => self.wait_for_receive(timer, now),
                Syndrome::OutOfSequence => self.go_back(),
                Syndrome::Refused(nak) => self.fail(Failure::Refused(nak)),
            },
            _ => match self.land(packet, land) {
                Ok(()) => self.advance(at + 1, now),
                Err(failure) => self.fail(failure),
            },
        }
        Ok(())
    }

    /// Returns false if a READ or an atomic lies in the way, whose response must then have been lost.
    #[inline]
    fn acknowledge_before(&mut self, packet: u64, now: Instant) -> bool {
        let reach = self.fetches.front().map_or(packet, |fetch| fetch.start.min(packet));
        if reach > self.done {
            self.advance(reach, now);
        }
        reach == packet
    }

    #[inline]
    fn land(&self, packet: &Packet, land: impl FnOnce(&H, Range<u32>) -> bool) -> Result<(), Failure> {
        let flight = &self.flights[self.place_of(self.done)];
        let nth = (self.done - flight.packets.start) as u32;
        let bytes = self.terms.bytes_of(flight.message.length, nth..nth + 1);
        match (flight.message.operation, packet.body) {
            (Operation::Read(_), Body::ReadResponse { .. }) if packet.length as usize == bytes.len() => {}
            (Operation::Atomic(_, Atomic::Write(_)), body) => {
                let is_empty_read = matches!(body, Body::ReadResponse { .. }) && packet.length == 0;
                return if is_empty_read { Ok(()) } else { Err(Failure::BadResponse) };
            }
            (Operation::Atomic(..), Body::AtomicResponse { .. }) => {}
            _ => return Err(Failure::BadResponse),
        }
        if land(&flight.handle, bytes) { Ok(()) } else { Err(Failure::LocalMemory) }
    }

    #[inline]
    fn advance(&mut self, done: u64, now: Instant) {
        self.window.grow((done - self.done) as u32, (self.sent - self.done) as u32);
        self.usage.acknowledged = self.usage.acknowledged.saturating_add((done - self.done) as u32);
        (self.done, self.cursor) = (done, self.cursor.max(done));
        if let Some(fetch) = self.fetches.front_mut() {
            fetch.start = fetch.start.max(done);
            if fetch.is_empty() {
                self.fetches.pop_front();
            }
        }
        if let Some((_, sent_at)) = self.timed.take_if(|(packet, _)| *packet < done) {
            self.clock.measure(now.saturating_duration_since(sent_at));
        }
        self.clock.reset();
        if self.cursor > done {
            self.clock.start(&self.terms, now);
        }
    }

    #[cold]
    fn go_back(&mut self) {
        if self.went_back_to.replace(self.done) == Some(self.done) {
            return;
        }
        if !self.clock.take_retry(&self.terms) {
            self.fail(Failure::RetryExceeded);
        }
        self.usage.has_lost = true;
        self.clock.note_loss();
        self.window.halve();
        self.rewind();
    }

    #[cold]
    fn wait_for_receive(&mut self, timer: RnrTimer, now: Instant) {
        if self.clock.is_paused() {
            return;
        }
        if !self.clock.pause(&self.terms, timer, now) {
            self.fail(Failure::RnrRetryExceeded);
        }
        // Linux also sends a sequence NAK, for the packet after the one that it turned away.
        self.went_back_to = Some(self.done);
        self.window.hesitate();
        self.rewind();
    }
}
