//! The short way through the rules, for a request or a message with one piece of memory and nothing in its way.
//!
//! It refuses nothing. Whatever is not plainly in order is left untouched, for the long way to judge.

use nonic_os::span::Span;
use nonic_proto::{Qpn, Srqn};

use super::rules::Rules;
use crate::verbs::completion::{Completion, Opcode, Status};
use crate::verbs::key_table::Access;
use crate::verbs::memo::Memo;
use crate::verbs::pass::{Pass, UsualGate};
use crate::verbs::work::{Message, Operation, SendFlags, SendRequest, Sge, Work};

/// A request that has passed the checks at posting, and may start.
#[derive(Clone, Copy)]
pub struct Express {
    pub message: Message,
    id: u64,
    flags: SendFlags,
    sge: Sge,
}

impl Express {
    #[inline(always)]
    pub fn is_signaled(&self) -> bool {
        self.flags.contains(SendFlags::SIGNALED)
    }
}

/// What a QP remembers of its own process's keys.
#[derive(Default)]
pub struct Memos {
    gate: UsualGate,
    /// By whether the memory is written, and whether it must be pinned.
    sends: [[Memo; 2]; 2],
    receives: Memo,
}

impl<'a> Rules<'a> {
    /// # Safety
    ///
    /// If the request is inline, its SGEs name memory that is readable while the result lives.
    #[inline(always)]
    pub(super) unsafe fn express(&self, request: &SendRequest) -> Option<Express> {
        let (Work::Transfer(operation), &[sge]) = (request.work, request.sges) else { return None };
        let (sends, is_inline) = (&self.queues.sends, request.flags.contains(SendFlags::INLINE));
        let is_clear = self.queues.placement.is_open_to_express
            && sends.issued == sends.entries.len()
            && !request.flags.contains(SendFlags::FENCE)
            && sends.has_room();
        let is_plain = matches!(operation, Operation::Send(_) | Operation::Write(..) | Operation::Read(_))
            && request.work.is_offered_by(self.qp.transport)
            && (!is_inline || !operation.fetches() && sge.length <= sends.capacities.inline_bytes);
        let flags = if self.qp.signal_all { request.flags | SendFlags::SIGNALED } else { request.flags };
        let message =
            Message { operation, length: sge.length, solicited: flags.contains(SendFlags::SOLICITED) };
        (is_clear && is_plain).then_some(Express { message, id: request.id, flags, sge })
    }

    /// Whether every earlier send has completed.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.queues.sends.entries.is_empty()
    }

    #[inline(always)]
    pub fn usual_pass(&mut self) -> Pass<'a> {
        self.qp.node.pass_by(&mut self.queues.memos.gate)
    }

    /// The request's memory. If it must be `pinned`, it is given only where it cannot be unmapped.
    #[inline(always)]
    pub fn express_memory<'p>(
        &mut self,
        pass: &'p Pass,
        express: &Express,
        pinned: bool,
    ) -> Option<Span<'p>> {
        if express.flags.contains(SendFlags::INLINE) {
            // SAFETY: whoever made the request vouched for this memory, which is only read.
            return Some(unsafe { Span::new(express.sge.address as usize, express.sge.length as usize) });
        }
        let is_written = express.message.operation.fetches();
        let memo = &mut self.queues.memos.sends[usize::from(is_written)][usize::from(pinned)];
        pass.recall(
            memo,
            express.sge,
            self.qp.pd,
            if is_written { Access::LOCAL_WRITE } else { Access::empty() },
            pinned,
        )
    }

    /// The link has sent the whole of it.
    #[inline(always)]
    pub fn issue_express(&mut self, Express { message, id, flags, sge }: &Express) {
        let sends = &mut self.queues.sends;
        // SAFETY: whoever made the request vouched for its inline memory.
        unsafe { sends.keep(*id, Work::Transfer(message.operation), *flags, &[*sge], None, Srqn::default()) };
        sends.issued += 1;
        sends.started = sends.issued;
    }

    /// The link has carried it out, and the queue is idle.
    #[inline(always)]
    pub fn complete_express(&mut self, express: &Express) {
        let Message { operation, length, .. } = express.message;
        self.count_request(operation, length);
        self.queues.sends.completed += 1;
        if express.is_signaled() {
            self.report_send(express.id, Status::Success, Work::Transfer(operation).into(), length);
        }
    }

    /// Takes a plain SEND from a connected peer, which no MTU cuts. Returns whether it did.
    #[inline(always)]
    pub fn take_short_send(&mut self, pass: &Pass, source: Qpn, bytes: Span, solicited: bool) -> bool {
        let length = bytes.len() as u32;
        if self.intake().is_none() || !self.take_receive() {
            return false;
        }
        let (pd, &[sge]) = (self.receive_pd(), self.queues.arrival.sges.as_slice()) else { return false };
        let target = (length <= sge.length).then(|| {
            pass.recall(
                &mut self.queues.memos.receives,
                Sge { length, ..sge },
                pd,
                Access::LOCAL_WRITE,
                false,
            )
        });
        let Some((target, id)) = target.flatten().zip(self.queues.arrival.receive) else { return false };
        target.land_from(bytes);
        self.queues.arrival.receive = None;
        self.count_arrival(&Message { operation: Operation::Send(None), length, solicited }, 0);
        let completion = Completion { length, ..self.arrival_completion(id, Opcode::Receive, source) };
        self.queues.arrival.finished.push((completion, solicited));
        true
    }
}
