//! The responder's rules: which receive a message takes, where its bytes go, and what each fault costs.
//!
//! For each part of a message a link calls `open`, moves the bytes, and after the last part calls
//! `finish`. It gives the requester its verdict before it calls `deliver`, so that a program which
//! exits on seeing its last receive leaves no send unanswered.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use nonic_agent::counters::Counter;
use nonic_os::span::Spans;
use nonic_proto::subnet::Passage;
use nonic_proto::{Lid, Nak, QKey, Qpn, Refusal};

use super::intake::{Intake, Sender};
use super::rules::{Queues, Rules};
use crate::limits;
use crate::verbs::completion::{Completion, Opcode, Status};
use crate::verbs::context::{AsyncKind, PdNumber};
use crate::verbs::cq::Entry;
use crate::verbs::grh::GRH_BYTES;
use crate::verbs::key_table::Access;
use crate::verbs::keys::Forbidden;
use crate::verbs::pass::Pass;
use crate::verbs::work::{self, Atomic, Message, Operation, Sge, Tag};

/// One part of a message that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub message: Message,
    /// A datagram's bytes and length count the room for its routing header.
    pub range: Range<u32>,
    pub is_first: bool,
    pub datagram: Option<Datagram>,
}

impl Part {
    #[inline]
    pub fn is_last(&self) -> bool {
        self.range.end == self.message.length
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram {
    pub qkey: QKey,
    pub service_level: u8,
    pub has_grh: bool,
    /// It is for any port that it can reach.
    pub is_multicast: bool,
    pub passage: Passage,
    pub source_lid: Lid,
    /// Which of the receiving port's LIDs it was sent to.
    pub path_bits: u8,
}

/// How the responder's user learns of a fault.
#[derive(Clone, Copy, Debug)]
pub enum ReceiveFault {
    Completion(Status),
    Event(AsyncKind),
    /// The peer has closed the stream in good order, so only the flush shows.
    Closed,
}

/// The message that is arriving.
#[derive(Default)]
pub struct Arrival {
    /// The receive that it took. One that an unfinished message took serves the next.
    pub(super) receive: Option<u64>,
    pub(super) sges: Vec<Sge>,
    /// Its first part was taken, and none has been refused.
    is_wanted: bool,
    has_heard_peer: bool,
    pub(super) finished: Vec<(Completion, bool)>,
}

impl Rules<'_> {
    #[inline]
    pub fn intake(&self) -> Option<&Intake> {
        self.queues.intake.as_ref()
    }

    /// The link has the first sign of life from the peer.
    pub fn hear_peer(&mut self) {
        let awaits_peer = self.intake().is_some_and(|intake| intake.awaits_peer);
        if awaits_peer && !std::mem::replace(&mut self.queues.arrival.has_heard_peer, true) {
            self.qp.raise(AsyncKind::CommunicationEstablished);
        }
    }

    /// Checks a part, and adds to `spans` the memory that its bytes go to or come from.
    #[inline(always)]
    pub fn open<'p>(
        &mut self,
        pass: &'p Pass,
        sender: &Sender,
        part: &Part,
        spans: &mut Spans<'p>,
    ) -> Result<(), Refusal> {
        let (message, intake) = (&part.message, self.intake().ok_or(Refusal::Dropped)?);
        if let Some(stray) = part.datagram.filter(|datagram| !self.takes_datagram(datagram, intake.passage)) {
            self.explain_stray(sender.qpn, stray);
            return Err(Refusal::Dropped);
        }
        if !part.is_first && !self.queues.arrival.is_wanted {
            return Err(Refusal::Dropped);
        }
        match intake.admit(sender, message) {
            Err(nak) => return Err(self.refuse_admission(nak, *sender, *message)),
            Ok(None) => {}
            Ok(Some(claim)) => {
                pass.add(claim, spans).ok_or_else(|| self.refuse_claim(claim, message.operation))?;
                spans.clip(part.range.start as usize..part.range.end as usize);
            }
        }
        // On a wire, only a WRITE's last packet shows that it needs a receive.
        self.queues.arrival.is_wanted = true;
        if message.operation.takes_receive() && !self.take_receive() {
            self.note_no_receive(
                sender.qpn,
                message.operation,
                part.datagram.is_some_and(|datagram| datagram.is_multicast),
            );
            self.queues.arrival.is_wanted = self.qp.transport.is_reliable();
            return Err(if self.queues.arrival.is_wanted { Refusal::NotReady } else { Refusal::Dropped });
        }
        if matches!(message.operation, Operation::Send(_)) {
            self.open_receive(pass, sender, part, spans)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn takes_datagram(&self, datagram: &Datagram, own: Passage) -> bool {
        let Passage { from, to, pkey } = datagram.passage;
        let violation = match () {
            () if to != own.from && !(datagram.is_multicast && self.layout().connects(from, own.from)) => {
                return false;
            }
            () if !own.pkey.admits(pkey) => Counter::PKeyViolations,
            () if datagram.qkey != self.queues.attributes.qkey => Counter::QKeyViolations,
            () => return true,
        };
        self.qp.node.count_violation(own.from, violation);
        false
    }

    #[inline(always)]
    fn open_receive<'p>(
        &mut self,
        pass: &'p Pass,
        sender: &Sender,
        part: &Part,
        spans: &mut Spans<'p>,
    ) -> Result<(), Refusal> {
        let sges = &self.queues.arrival.sges;
        if work::total_length(sges) < part.message.length.into() {
            self.blame_length(sender.qpn, part.message);
            return Err(self.halt(Nak::InvalidRequest, ReceiveFault::Completion(Status::LocalLength)));
        }
        pass.resolve(sges, part.range.clone(), self.receive_pd(), Access::LOCAL_WRITE, spans)
            .ok_or_else(|| self.refuse_memory(part.message.operation))
    }

    #[inline(always)]
    pub(super) fn receive_pd(&self) -> PdNumber {
        self.qp.srq.as_ref().map_or(self.qp.pd, |srq| srq.pd)
    }

    /// Whether all the memory that an opened message can reach is still mapped, however long it turns out.
    pub fn is_arrival_mapped(&self, pass: &Pass, message: &Message) -> bool {
        let Operation::Send(_) = message.operation else {
            return self.remote_memory(pass, message).is_some_and(|memory| memory.are_safe());
        };
        let (sges, mut memory) = (&self.queues.arrival.sges, Spans::new());
        let whole = 0..work::total_length(sges).min(limits::MESSAGE_BYTES.into()) as u32;
        pass.resolve(sges, whole, self.receive_pd(), Access::LOCAL_WRITE, &mut memory).is_some()
            && memory.are_safe()
    }

    /// The memory that a WRITE or a READ names, if the peer may still reach it. Asking halts nothing.
    #[inline]
    pub fn remote_memory<'p>(&self, pass: &'p Pass, message: &Message) -> Option<Spans<'p>> {
        let (claim, mut memory) = (self.intake()?.admit(&self.sender(), message).ok()?, Spans::new());
        claim.map_or(Some(()), |claim| pass.add(claim, &mut memory)).map(|()| memory)
    }

    #[inline(always)]
    pub(super) fn take_receive(&mut self) -> bool {
        let queues = &mut *self.queues;
        if queues.arrival.receive.is_none() {
            queues.arrival.receive = match &self.qp.srq {
                None => queues.receives.take(&mut queues.arrival.sges),
                Some(srq) => {
                    let begins_to_wait = self.qp.transport.is_reliable() && !queues.awaits_srq;
                    let receive = srq.take(&mut queues.arrival.sges, begins_to_wait.then_some(self.qp));
                    queues.awaits_srq |= begins_to_wait && receive.is_none();
                    receive
                }
            };
        }
        queues.arrival.receive.is_some()
    }

    /// Runs an atomic on the memory that `open` gave, and returns the value from before.
    pub fn run_atomic(&mut self, atomic: Atomic, spans: &Spans) -> Result<u64, Refusal> {
        // This comes first, since no reference may be made to a word that is not there.
        if spans.may_fault() && !spans.pieces().iter().all(|word| nonic_os::ferry::is_writable(*word)) {
            self.blame_arrival(None, "the atomic's word, which is on demand, is not mapped or not writable");
            return Err(self.refuse_request(Nak::AccessViolation));
        }
        // An aligned IOVA can still name a misaligned word, in a zero-based region or window.
        let word = spans.pieces().first().and_then(|span| span.as_atomic());
        let Some(word) = word else {
            self.blame_arrival(None, "the atomic's word is not aligned to 8 bytes in the responder's memory");
            return Err(self.refuse_request(Nak::InvalidRequest));
        };
        Ok(match atomic {
            Atomic::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
            Atomic::Write(value) => {
                word.store(value, SeqCst);
                0
            }
            Atomic::CompareSwap { compare, swap } => {
                word.compare_exchange(compare, swap, SeqCst, SeqCst).unwrap_or_else(|found| found)
            }
        })
    }

    /// Every byte of the message has been moved. The caller no longer holds its pass.
    #[inline(always)]
    pub fn finish(&mut self, sender: &Sender, part: &Part) -> Result<(), Refusal> {
        let (qp, message) = (self.qp, &part.message);
        let tag = message.operation.tag();
        if let Some(Tag::Invalidate(key)) = tag
            && let Err(Forbidden(why)) = qp.node.invalidate(key, qp.pd, Some(qp.serial))
        {
            self.blame_arrival(Some(message.operation), why);
            return Err(self.halt(Nak::AccessViolation, ReceiveFault::Completion(Status::WindowBind)));
        }
        self.count_arrival(message, part.datagram.map_or(0, |_| GRH_BYTES as u32));
        let Some(id) = self.queues.arrival.receive.take_if(|_| message.operation.takes_receive()) else {
            return Ok(());
        };
        let opcode = if matches!(message.operation, Operation::Send(_)) {
            Opcode::Receive
        } else {
            Opcode::ReceiveWrite
        };
        let mut completion =
            Completion { length: message.length, tag, ..self.arrival_completion(id, opcode, sender.qpn) };
        if let Some(Datagram { source_lid, path_bits, service_level, has_grh, .. }) = part.datagram {
            completion = Completion { source_lid, path_bits, service_level, has_grh, ..completion };
        }
        self.queues.arrival.finished.push((completion, message.solicited));
        Ok(())
    }

    #[inline(always)]
    pub(super) fn arrival_completion(&self, id: u64, opcode: Opcode, source: Qpn) -> Completion {
        let (source_lid, service_level) =
            (self.queues.placement.peer_lid, self.queues.attributes.vector.service_level);
        Completion {
            source,
            source_lid,
            service_level,
            ..Completion::new(id, Status::Success, opcode, self.qp.qpn)
        }
    }

    /// The receive that has just finished was for immediate data, which came apart from its WRITE.
    pub fn credit_last_arrival(&mut self, length: u32) {
        self.queues
            .arrival
            .finished
            .last_mut()
            .into_iter()
            .for_each(|(completion, _)| completion.length = length);
    }

    #[inline]
    pub fn has_undelivered(&self) -> bool {
        !self.queues.arrival.finished.is_empty()
    }

    /// Puts the finished receives on their CQ.
    #[inline(always)]
    pub fn deliver(&mut self) {
        if !self.has_undelivered() {
            return;
        }
        let Queues { arrival, held_events, lost_completion, .. } = &mut *self.queues;
        let entries = arrival.finished.iter().map(|&(completion, solicited)| Entry {
            completion,
            solicited,
            frees: None,
        });
        *lost_completion |=
            self.qp.receive_cq.push_all(entries, held_events.as_mut().map(|held| &mut held.receive)).is_err();
        self.queues.arrival.finished.clear();
    }

    /// The message may not touch the memory that it is meant for, or that memory has been unmapped.
    #[cold]
    pub fn refuse_memory(&mut self, operation: Operation) -> Refusal {
        self.blame_memory(operation);
        match operation {
            Operation::Send(_) => {
                self.halt(Nak::OperationalError, ReceiveFault::Completion(Status::LocalProtection))
            }
            Operation::Write(_, Some(_)) if self.qp.transport.is_reliable() && self.take_receive() => {
                self.halt(Nak::AccessViolation, ReceiveFault::Completion(Status::LocalAccess))
            }
            _ => self.refuse_request(Nak::AccessViolation),
        }
    }

    /// The fault is the requester's, so an unreliable QP carries on (specification, 9.9.3.1, class D).
    #[cold]
    pub fn refuse_request(&mut self, nak: Nak) -> Refusal {
        if !self.qp.transport.is_reliable() {
            self.queues.arrival.is_wanted = false;
            self.explain_dropped_request();
            return Refusal::Dropped;
        }
        let kind = if nak == Nak::AccessViolation {
            AsyncKind::QpAccessViolation
        } else {
            AsyncKind::QpInvalidRequest
        };
        self.halt(nak, ReceiveFault::Event(kind))
    }

    /// The QP's stream is over. That is a fault of its own, unless it is orderly or another has caused it.
    #[cold]
    pub fn lose_stream(&mut self, is_orderly: bool) {
        if !self.is_halted() {
            let fault =
                if is_orderly { ReceiveFault::Closed } else { ReceiveFault::Event(AsyncKind::QpFatal) };
            self.queues.receive_fault = Some(fault);
        }
    }

    #[cold]
    pub(super) fn halt(&mut self, nak: Nak, fault: ReceiveFault) -> Refusal {
        self.queues.receive_fault.get_or_insert(fault);
        Refusal::Fatal(nak)
    }

    /// Receives that are still on an SRQ stay there, for its other QPs.
    pub(super) fn flush_receives(&mut self) {
        let mut first = None;
        self.queues.receive_fault.into_iter().for_each(|fault| self.explain_refusal(fault));
        match self.queues.receive_fault.take() {
            Some(ReceiveFault::Completion(status)) => first = Some(status),
            Some(ReceiveFault::Event(kind)) => self.qp.raise(kind),
            Some(ReceiveFault::Closed) | None => {}
        }
        while let Some(id) = self
            .queues
            .arrival
            .receive
            .take()
            .or_else(|| self.queues.receives.take(&mut self.queues.arrival.sges))
        {
            let status = first.take().unwrap_or(Status::Flushed);
            self.push_receive(Completion::new(id, status, Opcode::Receive, self.qp.qpn), false);
        }
    }

    fn push_receive(&mut self, completion: Completion, solicited: bool) {
        let hold = self.queues.held_events.as_mut().map(|held| &mut held.receive);
        let entry = Entry { completion, solicited, frees: None };
        self.queues.lost_completion |= self.qp.receive_cq.push(entry, hold).is_err();
    }
}
