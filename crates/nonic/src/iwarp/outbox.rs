//! One batch of frames, from their cutting until the socket has taken them.
//!
//! A long payload stays in the user's memory. Its keys are checked again for each attempt to send
//! it, so a full socket holds up no revocation.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use arrayvec::ArrayVec;
use nonic_os::Errno;
use nonic_os::span::{MAX_SPANS, Span, Spans};
use nonic_proto::fault::Fate;
use nonic_proto::iwarp::{Body, Source, Transmit};
use nonic_proto::transport::Target;
use nonic_proto::{Message, Operation, Remote};
use nonic_wire::iwarp;

use super::conduit::Conduit;
use super::scratch::{BATCH_BYTES, Scratch};
use crate::verbs::pass::Pass;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

/// Up to this length a copy costs less than another piece does. It covers all inline data.
const COPIED_BYTES: u32 = 2048;
const MOST_PIECES: usize = 4 * MAX_SPANS;

#[derive(Default)]
pub struct Outbox {
    scratch: Scratch,
    staged: usize,
    frames: VecDeque<Frame>,
    /// Of the whole batch.
    bytes: usize,
    /// How much of the first frame has gone.
    sent: usize,
    /// What comes after the frames, if its memory has gone.
    loss: Option<Loss>,
}

struct Frame {
    /// Where it is in the scratch, but for the loan.
    staged: Range<usize>,
    loan: Option<Loan>,
    length: usize,
    ends_request: bool,
}

struct Loan {
    header_bytes: usize,
    request: Outgoing,
    bytes: Range<u32>,
}

/// Whose memory could no longer be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Request,
    /// With the part of the peer's READ that was next.
    Answer(Body),
}

pub enum Obstacle {
    Full,
    Broken,
    Lost(Loss),
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.loss.is_none()
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes < BATCH_BYTES && self.loss.is_none()
    }

    #[inline]
    pub fn push(&mut self, Transmit { segment, source, ends_request }: Transmit<Outgoing>, rules: &Rules) {
        let (pass, mut memory) = (rules.qp.node.pass(), Spans::new());
        let (found, loss) = match &source {
            Source::Nowhere => (Some(()), Loss::Request),
            Source::Request(request, bytes) => {
                (rules.local_memory(&pass, request, bytes.clone(), &mut memory), Loss::Request)
            }
            &Source::Read(remote, msn) => {
                let message =
                    Message { operation: Operation::Read(remote), length: segment.length, solicited: false };
                let found = rules.remote_memory(&pass, &message).filter(Spans::are_safe);
                let sink = if let Body::ReadResponse(sink) = segment.body { sink } else { Remote::default() };
                let source = Target { remote, length: segment.length };
                (found.map(|found| memory = found), Loss::Answer(Body::ReadRequest { msn, sink, source }))
            }
        };
        let (header, room) = (iwarp::header(&segment), &mut self.scratch.room()[self.staged..]);
        let (header_bytes, payload) = (header.len(), segment.length as usize);
        room[..header_bytes].copy_from_slice(&header);
        let (staged, loan) = match source {
            _ if found.is_none() => return self.loss = Some(loss),
            // What a peer reads is never lent. Its owner may change it at any time, which would fail the CRC.
            Source::Request(request, bytes) if segment.length > COPIED_BYTES && !memory.may_fault() => {
                let trailer = iwarp::trailer(&header, |add| {
                    memory.pieces().iter().for_each(|piece| piece.inspect(&mut *add))
                });
                room[header_bytes..][..trailer.len()].copy_from_slice(&trailer);
                (header_bytes + trailer.len(), Some(Loan { header_bytes, request, bytes }))
            }
            _ => match memory.gather_into(Span::of(&mut room[header_bytes..][..payload])) {
                Some(()) => (iwarp::seal(room, header_bytes + payload), None),
                None => return self.loss = Some(loss),
            },
        };
        let length = staged + loan.as_ref().map_or(0, |_| payload);
        self.frames.push_back(Frame {
            staged: self.staged..self.staged + staged,
            loan,
            length,
            ends_request,
        });
        (self.staged, self.bytes) = (self.staged + staged, self.bytes + length);
    }

    /// Gives each frame of a new batch the fate that `judge` says, and returns how long the first is to wait.
    #[cold]
    pub fn meet_faults(&mut self, mut judge: impl FnMut() -> (Duration, Fate)) -> Option<Duration> {
        let mut first_wait = None;
        for frame in &self.frames {
            let (wait, fate) = judge();
            first_wait.get_or_insert(wait);
            if let Fate::Corrupted(choice) = fate {
                // Each frame ends in its CRC.
                self.scratch.room()[frame.staged.end - 1] ^= 1 << (choice % 8);
            }
        }
        first_wait.filter(|wait| !wait.is_zero())
    }

    /// Makes one system call, and returns how many bytes it took. Each request that ends in them is reported.
    #[inline]
    pub fn send(
        &mut self,
        conduit: &mut Conduit,
        rules: &Rules,
        mut on_request: impl FnMut(),
    ) -> Result<usize, Obstacle> {
        let taken = {
            let (pass, mut pieces) = (rules.qp.node.pass(), ArrayVec::new());
            let scratch = Span::of_cells(Cell::from_mut(self.scratch.room()).as_slice_of_cells());
            let mut skip = self.sent;
            _ = self
                .frames
                .iter()
                .try_for_each(|frame| frame.gather(scratch, rules, &pass, &mut skip, &mut pieces));
            if pieces.is_empty() {
                return Err(Obstacle::Lost(
                    self.loss.filter(|_| self.frames.is_empty()).unwrap_or(Loss::Request),
                ));
            }
            conduit.send(&pieces)
        };
        let taken = match taken {
            Ok(0) => return Err(Obstacle::Full),
            Ok(taken) => taken,
            Err(Errno::FAULT) => return Err(Obstacle::Lost(Loss::Request)),
            Err(_) => return Err(Obstacle::Broken),
        };
        self.sent += taken;
        while let Some(frame) = self.frames.front().filter(|frame| frame.length <= self.sent) {
            self.sent -= frame.length;
            frame.ends_request.then(&mut on_request);
            self.frames.pop_front();
        }
        if self.frames.is_empty() {
            (self.staged, self.bytes) = (0, 0);
            self.scratch.give_back();
        }
        Ok(taken)
    }

    /// What is still to go of a frame that has begun. None if its memory has gone.
    pub fn into_unfinished(mut self, rules: &Rules) -> Option<Vec<u8>> {
        let mut rest = Vec::new();
        if let Some(frame) = self.frames.front().filter(|_| self.sent > 0) {
            let (pass, mut pieces) = (rules.qp.node.pass(), ArrayVec::new());
            frame.gather(Span::of(self.scratch.room()), rules, &pass, &mut self.sent, &mut pieces)?;
            for piece in pieces {
                piece.is_mapped().then(|| piece.inspect(|bytes| rest.extend(bytes)))?;
            }
        }
        Some(rest)
    }
}

impl Frame {
    /// Adds all its pieces but for `skip` bytes, or else none.
    #[inline]
    fn gather<'a>(
        &self,
        scratch: Span<'a>,
        rules: &'a Rules,
        pass: &'a Pass,
        skip: &mut usize,
        pieces: &mut ArrayVec<Span<'a>, MOST_PIECES>,
    ) -> Option<()> {
        let (staged, mut lent) = (scratch.split(self.staged.end).0.split(self.staged.start).1, Spans::new());
        if let Some(Loan { request, bytes, .. }) = &self.loan {
            rules.local_memory(pass, request, bytes.clone(), &mut lent)?;
        }
        (pieces.remaining_capacity() >= lent.pieces().len() + 2).then_some(())?;
        let (header, trailer) = staged.split(self.loan.as_ref().map_or(0, |loan| loan.header_bytes));
        for whole in [header].iter().chain(lent.pieces()).chain([&trailer]) {
            let (skipped, piece) = whole.split(*skip);
            *skip -= skipped.len();
            if !piece.is_empty() && !pieces.last_mut().is_some_and(|last| last.absorb(piece)) {
                pieces.push(piece);
            }
        }
        Some(())
    }
}
