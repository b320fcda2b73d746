//! The half of a stream that checks the peer's requests, and answers its READs and atomics.

use std::collections::VecDeque;

use super::{Body, Fault, Halt, Host, Msn, Ready, SEGMENT_BYTES, Segment, Source, Transmit};
use crate::transport::{MESSAGE_BYTES, Piece, Position, Target};
use crate::{Message, Operation, Remote, Tag};

pub struct Responder {
    depth: usize,
    answers: VecDeque<Answer>,
    next_send: Msn,
    next_fetch: Msn,
    next_atomic_response: Msn,
    /// How much has come of a SEND that is under way.
    received: Option<u32>,
    /// The length of the last request if that was a WRITE, and whether it has ended.
    written: Option<(u32, bool)>,
}

enum Answer {
    /// What is left of it.
    Read {
        msn: Msn,
        sink: Remote,
        source: Target,
    },
    Atomic {
        id: u32,
        original: u64,
    },
}

impl Responder {
    pub fn new(depth: usize) -> Self {
        let (answers, next_send, next_fetch, next_atomic_response) = Default::default();
        Self { depth, answers, next_send, next_fetch, next_atomic_response, received: None, written: None }
    }

    /// Takes the segment if it is that ready-to-receive message, which no user sees.
    pub fn take_ready(&mut self, ready: Ready, segment: &Segment) -> bool {
        match (ready, segment.body) {
            _ if segment.length > 0 || !segment.is_last => return false,
            (Ready::Write, Body::Write(_)) => {}
            (Ready::Send, Body::Send { msn: Msn(1), offset: 0, .. }) => _ = self.next_send.advance(),
            (Ready::Read, Body::ReadRequest { msn: Msn(1), sink, source }) if source.length == 0 => {
                self.owe(Answer::Read { msn: Msn(1), sink, source })
            }
            _ => return false,
        }
        true
    }

    #[inline]
    pub fn handle_request<H>(&mut self, segment: &Segment, host: &mut impl Host<H>) -> Result<(), Halt> {
        let Segment { body, is_last, length } = *segment;
        match body {
            Body::Write(remote) => {
                let message = Message { operation: Operation::Write(remote, None), length, solicited: false };
                host.place(&Piece { message, bytes: 0..length, position: Position::Only })?;
                let before = if let Some((before, false)) = self.written { before } else { 0 };
                self.written = Some((before.saturating_add(length), is_last));
                return Ok(());
            }
            Body::Send { msn, offset, solicited, invalidate } => {
                self.check_send(msn, offset)?;
                let end =
                    offset.checked_add(length).filter(|end| *end <= MESSAGE_BYTES).ok_or(Fault::TooLong)?;
                let operation = Operation::Send(invalidate.map(Tag::Invalidate));
                let position = Position::new(self.received.is_none(), is_last);
                host.place(&Piece {
                    message: Message { operation, length: end, solicited },
                    bytes: offset..end,
                    position,
                })?;
                self.received = (!is_last).then_some(end);
                if is_last {
                    self.next_send.advance();
                }
            }
            Body::Immediate { msn, solicited, data } => {
                self.check_send(msn, 0)?;
                host.announce(data, solicited, self.written.map_or(0, |(length, _)| length))?;
                self.received = None;
                self.next_send.advance();
            }
            Body::ReadRequest { msn, sink, source } => {
                self.check_fetch(msn)?;
                host.allow_read(source)?;
                self.owe(Answer::Read { msn, sink, source });
            }
            Body::AtomicRequest { msn, id, word, atomic } => {
                self.check_fetch(msn)?;
                self.owe(Answer::Atomic { id, original: host.run_atomic(word, atomic)? });
            }
            _ => return Err(Fault::UnexpectedOpcode.into()),
        }
        self.written = None;
        Ok(())
    }

    #[inline]
    fn check_send(&self, msn: Msn, offset: u32) -> Result<(), Fault> {
        match () {
            () if msn != self.next_send => Err(Fault::OutOfSequence),
            () if offset != self.received.unwrap_or(0) => Err(Fault::BadOffset),
            () => Ok(()),
        }
    }

    fn check_fetch(&self, msn: Msn) -> Result<(), Fault> {
        match () {
            () if msn != self.next_fetch => Err(Fault::OutOfSequence),
            () if self.answers.len() >= self.depth => Err(Fault::NoBuffer),
            () => Ok(()),
        }
    }

    fn owe(&mut self, answer: Answer) {
        self.next_fetch.advance();
        self.answers.push_back(answer);
    }

    #[inline]
    pub fn owes_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub fn poll_answer<H>(&mut self) -> Option<Transmit<H>> {
        let (segment, source) = match self.answers.front_mut()? {
            &mut Answer::Atomic { id, original } => {
                let msn = self.next_atomic_response.advance();
                (Segment::bare(Body::AtomicResponse { msn, id, original }), Source::Nowhere)
            }
            Answer::Read { msn, sink, source } => {
                let length = source.length.min(SEGMENT_BYTES);
                let segment =
                    Segment { body: Body::ReadResponse(*sink), is_last: length == source.length, length };
                let from = if length == 0 { Source::Nowhere } else { Source::Read(source.remote, *msn) };
                *sink = sink.plus(length);
                *source = Target { remote: source.remote.plus(length), length: source.length - length };
                (segment, from)
            }
        };
        if segment.is_last {
            self.answers.pop_front();
        }
        Some(Transmit { segment, source, ends_request: false })
    }
}
