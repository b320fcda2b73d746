//! The half of a stream that cuts its own requests into segments, and takes their responses.

use std::collections::VecDeque;

use super::{
    Body, Fault, Halt, Host, MaskedAtomic, Msn, Reach, Ready, SEGMENT_BYTES, Segment, Source, Transmit,
};
use crate::transport::Target;
use crate::{Message, Operation, Remote, RemoteKey, Tag};

/// What an empty message names. Some adapters treat key 0 as special, even there.
const NOWHERE: Remote = Remote { address: 0, key: RemoteKey(1) };

pub struct Requester<H> {
    cutting: Option<Cutting<H>>,
    /// Whether each request that is incomplete needs a response.
    incomplete: VecDeque<bool>,
    /// How many of them have left, and how many have had their response.
    sent: usize,
    answered: usize,
    fetches: VecDeque<Fetch<H>>,
    next_send: Msn,
    next_fetch: Msn,
    next_atomic_response: Msn,
}

struct Cutting<H> {
    message: Message,
    sink: Remote,
    handle: H,
    offset: u32,
    /// Only a WRITE's immediate data is left.
    is_written: bool,
}

struct Fetch<H> {
    msn: Msn,
    /// Absent for the ready-to-receive message.
    handle: Option<H>,
    /// Absent for an atomic.
    sink: Option<Target>,
    landed: u32,
}

impl<H> Default for Requester<H> {
    fn default() -> Self {
        let (cutting, incomplete, fetches, next_send, next_fetch, next_atomic_response) = Default::default();
        Self {
            cutting,
            incomplete,
            sent: 0,
            answered: 0,
            fetches,
            next_send,
            next_fetch,
            next_atomic_response,
        }
    }
}

impl<H: Copy> Requester<H> {
    pub fn ready_message(&mut self, ready: Ready) -> Segment {
        Segment::bare(match ready {
            Ready::Write => Body::Write(NOWHERE),
            Ready::Read => self.read(None, NOWHERE, Target { remote: NOWHERE, length: 0 }),
            Ready::Send => {
                Body::Send { msn: self.next_send.advance(), offset: 0, solicited: false, invalidate: None }
            }
        })
    }

    /// A READ that says "ready" may have the peer's only place for one.
    #[inline]
    pub fn wants_message(&self) -> bool {
        !self.has_message() && self.fetches.front().is_none_or(|fetch| fetch.handle.is_some())
    }

    #[inline]
    pub fn has_message(&self) -> bool {
        self.cutting.is_some()
    }

    #[inline]
    pub fn push(&mut self, message: Message, sink: Remote, handle: H) {
        self.incomplete.push_back(message.operation.fetches());
        self.cutting = Some(Cutting { message, sink, handle, offset: 0, is_written: false });
    }

    #[inline]
    pub fn poll_transmit(&mut self) -> Option<Transmit<H>> {
        let cutting = self.cutting.as_mut()?;
        let Cutting {
            message: Message { operation, length: whole, solicited }, sink, handle, offset, ..
        } = *cutting;
        let length = if operation.fetches() { 0 } else { (whole - offset).min(SEGMENT_BYTES) };
        let is_last = operation.fetches() || offset + length == whole;
        let mut ends_request = is_last;
        cutting.offset += length;
        let body = match operation {
            Operation::Send(tag) => {
                let invalidate = if let Some(Tag::Invalidate(key)) = tag { Some(key) } else { None };
                let msn = if is_last { self.next_send.advance() } else { self.next_send };
                Body::Send { msn, offset, solicited, invalidate }
            }
            Operation::Write(_, Some(data)) if cutting.is_written => {
                Body::Immediate { msn: self.next_send.advance(), solicited, data }
            }
            Operation::Write(remote, immediate) => {
                (cutting.is_written, ends_request) = (is_last, is_last && immediate.is_none());
                Body::Write(remote.plus(offset))
            }
            Operation::Read(remote) => self.read(Some(handle), sink, Target { remote, length: whole }),
            Operation::Atomic(word, atomic) => {
                let msn = self.await_response(Some(handle), None);
                Body::AtomicRequest { msn, id: msn.0, word, atomic: MaskedAtomic::of(atomic)? }
            }
        };
        self.cutting.take_if(|_| ends_request);
        let source =
            if length == 0 { Source::Nowhere } else { Source::Request(handle, offset..offset + length) };
        Some(Transmit { segment: Segment { body, is_last, length }, source, ends_request })
    }

    fn read(&mut self, handle: Option<H>, sink: Remote, source: Target) -> Body {
        let msn = self.await_response(handle, Some(Target { remote: sink, length: source.length }));
        Body::ReadRequest { msn, sink, source }
    }

    fn await_response(&mut self, handle: Option<H>, sink: Option<Target>) -> Msn {
        self.fetches.push_back(Fetch { msn: self.next_fetch, handle, sink, landed: 0 });
        self.next_fetch.advance()
    }

    #[inline]
    pub fn handle_sent(&mut self) {
        self.sent += 1;
    }

    /// Responses come in the order of their requests, and can reach no memory but the one that is due.
    pub fn handle_response(&mut self, segment: &Segment, host: &mut impl Host<H>) -> Result<(), Halt> {
        let fetch = self.fetches.front_mut().ok_or(Fault::UnexpectedOpcode)?;
        let (bytes, original) = match (segment.body, fetch.sink) {
            (Body::ReadResponse(place), Some(sink)) => (fetch.check(place, segment, sink)?, None),
            (Body::AtomicResponse { msn, id, original }, None) => {
                if msn != self.next_atomic_response.advance() || id != fetch.msn.0 {
                    return Err(Fault::OutOfSequence.into());
                }
                (0..8, Some(original))
            }
            _ => return Err(Fault::UnexpectedOpcode.into()),
        };
        fetch.landed = bytes.end;
        fetch.handle.map_or(Ok(()), |handle| host.land(&handle, bytes, original))?;
        if segment.is_last {
            self.answered += usize::from(fetch.handle.is_some());
            self.fetches.pop_front();
        }
        Ok(())
    }

    #[inline]
    pub fn poll_completion(&mut self) -> bool {
        let needs = self.incomplete.front().map_or(0, |fetches| usize::from(*fetches));
        let has_completed = self.sent > 0 && self.answered >= needs;
        if has_completed {
            self.incomplete.pop_front();
            (self.sent, self.answered) = (self.sent - 1, self.answered - needs);
        }
        has_completed
    }

    pub fn is_settled(&self) -> bool {
        self.sent == 0
    }

    /// The number of the oldest request, if that is waiting for a response.
    pub fn oldest_fetch(&self) -> Option<Msn> {
        let is_oldest = self.incomplete.front() == Some(&true) && self.answered == 0;
        self.fetches.front().filter(|fetch| is_oldest && fetch.handle.is_some()).map(|fetch| fetch.msn)
    }
}

impl<H> Fetch<H> {
    fn check(&self, place: Remote, segment: &Segment, sink: Target) -> Result<std::ops::Range<u32>, Fault> {
        let (due, left) = (sink.remote.plus(self.landed), sink.length - self.landed);
        if segment.length > 0 && place.key != due.key {
            Err(Fault::Target(Reach::UnknownKey))
        } else if segment.length > 0 && place != due || segment.length > left {
            Err(Fault::Target(Reach::OutOfBounds))
        } else if segment.is_last && segment.length < left {
            Err(Fault::BadRequest)
        } else {
            Ok(self.landed..self.landed + segment.length)
        }
    }
}
