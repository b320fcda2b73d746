//! An RC or UC responder: which packets are in order, which are run, and what is said of each
//! (specification, 9.7.4 and 9.8.2).

use std::ops::Range;

use super::answers::{Answer, Answers, Content, Owed};
use super::{Body, Discard, Msn, Packet, Position, Syndrome, Target, Terms};
use crate::{Atomic, Message, Nak, Operation, Psn, Refusal, Remote};

pub const MESSAGE_BYTES: u32 = 1 << 31;

/// Carries out the request in the packet being handled, under the verbs rules.
pub trait Executor {
    /// Stores the packet's payload.
    fn place(&mut self, piece: &Piece) -> Result<(), Refusal>;
    fn allow_read(&mut self, target: Target) -> Result<(), Refusal>;
    /// Returns the value from before.
    fn run_atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Refusal>;
    /// The packet is in order, and has an opcode or a length that cannot come here.
    fn refuse_malformed(&mut self) -> Refusal;
}

/// One packet's share of a SEND or a WRITE.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// As far as it is known: a tag, and a SEND's whole length, come with the last packet.
    pub message: Message,
    pub bytes: Range<u32>,
    pub position: Position,
}

pub struct Responder {
    pub terms: Terms,
    expected: Psn,
    /// How many PSNs it has used, up to the most that is worth knowing.
    taken: u16,
    /// Those two, as they were after the last packet of a SEND or a WRITE. An ACK names no later
    /// PSN, because Linux would complete a READ or an atomic on it, without the data.
    acknowledged: (Psn, u16),
    msn: Msn,
    arriving: Option<Arriving>,
    answers: Answers,
    /// The ACK or NAK that follows those answers. Later ones replace it, which coalesces ACKs.
    verdict: Option<(Psn, Syndrome)>,
    /// A gap gets one NAK, and then silence until it is filled.
    has_told_of_gap: bool,
    has_taken_in_silence: bool,
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Baton {
    pub expected: Psn,
    taken: u16,
    pub msn: Msn,
}

impl Baton {
    pub fn first(expected: Psn) -> Self {
        Self { expected, taken: 0, msn: Msn::default() }
    }

    pub fn has_taken(self, psn: Psn) -> bool {
        (1..=self.taken.into()).contains(&self.expected.since(psn))
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.taken) << 48 | u64::from(self.expected.get()) << 24 | u64::from(self.msn.get())
    }

    pub fn from_bits(bits: u64) -> Self {
        let (expected, msn) = (Psn::truncate((bits >> 24) as u32), Msn::truncate(bits as u32));
        Self { expected, taken: (bits >> 48) as u16, msn }
    }
}

/// A message that has begun and not ended.
#[derive(Clone, Copy)]
struct Arriving {
    /// Absent for a SEND.
    target: Option<Target>,
    offset: u32,
}

impl Responder {
    pub fn new(terms: Terms, first: Psn) -> Self {
        Self {
            terms,
            expected: first,
            taken: 0,
            acknowledged: (first, 0),
            msn: Msn::default(),
            arriving: None,
            answers: Answers::default(),
            verdict: None,
            has_told_of_gap: false,
            has_taken_in_silence: false,
            has_failed: false,
        }
    }

    #[inline]
    pub fn handle_request(&mut self, packet: &Packet, executor: &mut impl Executor) -> Result<(), Discard> {
        if self.has_failed {
            return Err(Discard::NoSuchQp);
        }
        if !self.terms.transport.is_reliable() {
            return self.handle_unreliable(packet, executor);
        }
        match packet.psn.since(self.expected) {
            0 => self.handle_expected(packet, executor),
            ..0 => self.handle_duplicate(packet),
            _ => {
                if !std::mem::replace(&mut self.has_told_of_gap, true) {
                    self.verdict = Some((self.expected, Syndrome::OutOfSequence));
                }
                Err(Discard::OutOfSequence)
            }
        }
    }

    /// A gap loses the message that it is in, and the next first packet sets the sequence anew.
    fn handle_unreliable(&mut self, packet: &Packet, executor: &mut impl Executor) -> Result<(), Discard> {
        let (Body::Send { position, .. } | Body::Write { position, .. }) = packet.body else {
            return Err(Discard::Malformed);
        };
        if position.is_first() {
            (self.expected, self.arriving) = (packet.psn, None);
        } else if packet.psn != self.expected || self.arriving.is_none() {
            self.arriving = None;
            return Err(Discard::OutOfSequence);
        }
        let outcome = self.execute(packet, executor);
        self.expected = self.expected.plus(1);
        outcome.map(drop).map_err(|_| {
            self.arriving = None;
            Discard::Refused
        })
    }

    #[inline]
    fn handle_expected(&mut self, packet: &Packet, executor: &mut impl Executor) -> Result<(), Discard> {
        let syndrome = match self.execute(packet, executor) {
            Ok(packets) => {
                self.accept(packet, packets);
                return Ok(());
            }
            Err(Refusal::Dropped) => return Err(Discard::Refused),
            Err(Refusal::NotReady) => Syndrome::NotReady(self.terms.rnr_timer),
            Err(Refusal::Fatal(nak)) => {
                self.has_failed = true;
                Syndrome::Refused(nak)
            }
        };
        (self.verdict, self.has_told_of_gap) = (Some((packet.psn, syndrome)), true);
        Ok(())
    }

    #[inline]
    fn accept(&mut self, packet: &Packet, packets: u32) {
        self.expected = self.expected.plus(packets);
        self.taken = self.taken.saturating_add(packets.try_into().unwrap_or(u16::MAX));
        self.has_told_of_gap = false;
        if matches!(packet.body, Body::Read(_) | Body::Atomic(..)) {
            // Its response acknowledges all that went before it.
            (self.verdict, self.has_taken_in_silence) = (None, false);
            return;
        }
        let needs_ack = packet.asks_ack || self.verdict.is_some();
        self.verdict = needs_ack.then_some((packet.psn, Syndrome::Ack));
        (self.acknowledged, self.has_taken_in_silence) = ((self.expected, self.taken), !needs_ack);
    }

    /// Returns how many PSNs the request takes.
    #[inline]
    fn execute(&mut self, packet: &Packet, executor: &mut impl Executor) -> Result<u32, Refusal> {
        let may_fetch = || self.arriving.is_none() && !self.answers.is_full();
        let (content, packets) = match packet.body {
            Body::Read(rest) if may_fetch() && rest.length <= MESSAGE_BYTES => {
                executor.allow_read(rest)?;
                (Content::Read { rest, whole_length: rest.length }, self.terms.packets_for(rest.length))
            }
            Body::Atomic(remote, atomic) if may_fetch() => {
                let original = executor.run_atomic(remote, atomic)?;
                let is_write = matches!(atomic, Atomic::Write(_));
                (if is_write { Content::nothing(remote) } else { Content::Atomic { original } }, 1)
            }
            _ => return self.place(packet, executor).map(|()| 1),
        };
        self.msn = self.msn.next();
        self.answers.owe(Owed { psn: packet.psn, msn: self.msn, is_repeat: false, content });
        Ok(packets)
    }

    #[inline]
    fn place(&mut self, packet: &Packet, executor: &mut impl Executor) -> Result<(), Refusal> {
        let (piece, target) = self.piece_of(packet).ok_or_else(|| executor.refuse_malformed())?;
        executor.place(&piece)?;
        self.arriving = (!piece.position.is_last()).then_some(Arriving { target, offset: piece.bytes.end });
        if piece.position.is_last() {
            self.msn = self.msn.next();
        }
        Ok(())
    }

    /// None if the packet's opcode or length does not follow from those before it.
    #[inline]
    fn piece_of(&self, packet: &Packet) -> Option<(Piece, Option<Target>)> {
        let (position, named) = match packet.body {
            Body::Send { position, .. } => (position, None),
            Body::Write { position, target, .. } => (position, target),
            _ => return None,
        };
        let Arriving { target, offset } = match (position.is_first(), self.arriving) {
            (true, None) => Arriving { target: named, offset: 0 },
            (false, Some(arriving)) => arriving,
            _ => return None,
        };
        let (mtu, end) = (self.terms.mtu.bytes(), offset.checked_add(packet.length)?);
        let (operation, length) = match (packet.body, target) {
            (Body::Send { tag, .. }, None) => (Operation::Send(tag), end),
            (Body::Write { immediate, .. }, Some(target)) if position.is_last() == (end == target.length) => {
                (Operation::Write(target.remote, immediate), target.length)
            }
            _ => return None,
        };
        let least = match position {
            Position::First | Position::Middle => mtu,
            Position::Last => 1,
            Position::Only => 0,
        };
        let message = Message { operation, length, solicited: packet.solicited };
        ((least..=mtu).contains(&packet.length) && end <= length && length <= MESSAGE_BYTES)
            .then_some((Piece { message, bytes: offset..end, position }, target))
    }

    /// No duplicate changes memory or fails the QP. A READ is read again, under today's keys.
    #[cold]
    fn handle_duplicate(&mut self, packet: &Packet) -> Result<(), Discard> {
        let behind = self.expected.since(packet.psn).unsigned_abs();
        let content = match packet.body {
            // With a PSN from before the first, it is no duplicate, and an ACK would be a lie.
            _ if self.taken < u16::MAX && behind > self.taken.into() => None,
            Body::Send { .. } | Body::Write { .. } => {
                self.verdict.get_or_insert((self.acknowledged.0.previous(), Syndrome::Ack));
                return Err(Discard::Duplicate);
            }
            Body::Read(rest) if self.terms.packets_for(rest.length) <= behind => {
                Some(Content::Read { rest, whole_length: rest.length })
            }
            Body::Atomic(remote, Atomic::Write(_)) => Some(Content::nothing(remote)),
            Body::Atomic(..) => self.answers.saved(packet.psn).map(|original| Content::Atomic { original }),
            _ => None,
        };
        let content = content.ok_or(Discard::OutOfSequence)?;
        self.answers
            .owe_again(Owed { psn: packet.psn, msn: self.msn, is_repeat: true, content }, self.expected);
        Ok(())
    }

    #[inline]
    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    #[inline]
    pub fn owes_read(&self) -> bool {
        self.answers.has_read()
    }

    /// The QP is stopping, so it acknowledges what it has taken though nobody has asked. An ACK that
    /// came after a READ that is left unanswered would mislead.
    pub fn stop(&mut self) {
        if self.has_answers() {
            self.answers.clear();
            self.verdict = None;
        } else if self.has_taken_in_silence {
            self.verdict.get_or_insert((self.acknowledged.0.previous(), Syndrome::Ack));
        }
    }

    #[inline]
    pub fn poll_answer(&mut self) -> Option<Answer> {
        self.answers.next(&self.terms)
    }

    /// The memory of the answer just polled cannot be read. Returns whether the QP is to fail.
    pub fn take_back(&mut self, answer: &Answer) -> bool {
        self.answers.clear();
        if !answer.is_repeat {
            self.verdict = Some((answer.packet.psn, Syndrome::Refused(Nak::AccessViolation)));
            self.has_failed = true;
        }
        !answer.is_repeat
    }

    /// Whether all that it has to say is an ACK, which can wait for company.
    #[inline]
    pub fn owes_only_ack(&self) -> bool {
        matches!(self.verdict, Some((_, Syndrome::Ack))) && !self.has_answers()
    }

    /// The ACK or NAK, once every answer has gone.
    #[inline]
    pub fn poll_verdict(&mut self) -> Option<Packet> {
        let (psn, syndrome) = self.verdict.take_if(|_| self.answers.is_empty())?;
        Some(self.terms.packet(psn, Body::Acknowledge { syndrome, msn: self.msn }))
    }

    pub fn expected(&self) -> Psn {
        self.expected
    }

    /// How far the connection has come. The responders of one XRC target pass this between them.
    #[inline]
    pub fn baton(&self) -> Baton {
        Baton { expected: self.expected, taken: self.taken, msn: self.msn }
    }

    /// Goes on from where another responder of the same XRC target has come.
    #[inline]
    pub fn take_baton(&mut self, baton: Baton) {
        if baton.expected != self.expected {
            (self.expected, self.taken, self.msn) = (baton.expected, baton.taken, baton.msn);
            (self.arriving, self.has_told_of_gap) = (None, false);
            self.verdict.take_if(|(_, syndrome)| *syndrome != Syndrome::Ack);
        }
    }

    /// The PSN after the last that an ACK may name, how many before it were taken, and the MSN.
    #[inline]
    pub fn progress(&self) -> (Psn, u16, Msn) {
        (self.acknowledged.0, self.acknowledged.1, self.msn)
    }
}
