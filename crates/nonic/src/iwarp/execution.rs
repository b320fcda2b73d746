//! Running a segment under the verbs rules, and naming each refusal as a Terminate does.

use std::ops::Range;

use nonic_os::span::Spans;
use nonic_proto::iwarp::{Fault, Halt, Host, MaskedAtomic, Reach};
use nonic_proto::transport::{Piece, Position, Target};
use nonic_proto::{Atomic, Immediate, Message, Nak, Operation, Refusal, Remote};

use super::Leniency;
use crate::verbs::completion::Status;
use crate::verbs::key_table::Access;
use crate::verbs::qp::execution::Execution;
use crate::verbs::qp::requester::Outgoing;

pub struct Landing<'a, 'q> {
    pub execution: Execution<'a, 'q>,
    pub leniency: Leniency,
}

impl Host<Outgoing> for Landing<'_, '_> {
    #[inline]
    fn place(&mut self, piece: &Piece) -> Result<(), Halt> {
        self.execution.place(piece).map_err(|refusal| self.judge(refusal, &piece.message))
    }

    fn announce(&mut self, data: Immediate, solicited: bool, written: u32) -> Result<(), Halt> {
        let message =
            Message { operation: Operation::Write(Remote::default(), Some(data)), length: 0, solicited };
        self.place(&Piece { message, bytes: 0..0, position: Position::Only })?;
        self.execution.rules.credit_last_arrival(written);
        Ok(())
    }

    fn allow_read(&mut self, source: Target) -> Result<(), Halt> {
        let message =
            Message { operation: Operation::Read(source.remote), length: source.length, solicited: false };
        self.execution.allow_read(source).map_err(|refusal| self.judge(refusal, &message))
    }

    fn run_atomic(&mut self, word: Remote, atomic: MaskedAtomic) -> Result<u64, Halt> {
        if let Some(plain) = atomic.plain() {
            return self.run_plain(word, plain);
        }
        let mut old = 0;
        loop {
            match self.run_plain(word, Atomic::CompareSwap { compare: old, swap: atomic.apply(old) })? {
                found if found == old => return Ok(old),
                found => old = found,
            }
        }
    }

    /// Only the oldest request can be waiting for a response.
    fn land(&mut self, request: &Outgoing, bytes: Range<u32>, original: Option<u64>) -> Result<(), Halt> {
        let Execution { rules, payload, .. } = &mut self.execution;
        let word = original.map(u64::to_ne_bytes);
        let landed = {
            let (pass, mut memory) = (rules.qp.node.pass(), Spans::new());
            let found = rules.local_memory(&pass, request, bytes, &mut memory);
            found.and_then(|()| memory.scatter_bytes(word.as_ref().map_or(payload, |word| word)))
        };
        landed.ok_or_else(|| {
            rules.fail_oldest(Status::LocalProtection);
            Fault::Target(Reach::UnknownKey).into()
        })
    }
}

impl Landing<'_, '_> {
    fn run_plain(&mut self, word: Remote, atomic: Atomic) -> Result<u64, Halt> {
        let message = Message { operation: Operation::Atomic(word, atomic), length: 8, solicited: false };
        self.execution.run_atomic(word, atomic).map_err(|refusal| self.judge(refusal, &message))
    }

    #[cold]
    fn judge(&mut self, refusal: Refusal, message: &Message) -> Halt {
        let access = self.execution.rules.attributes().access;
        Halt::Fault(match (refusal, message.operation) {
            (Refusal::NotReady, _) if self.leniency.contains(Leniency::WAITS_FOR_RECEIVES) => {
                return Halt::Later;
            }
            (Refusal::NotReady, operation) => {
                let why = format!("{}, and iWARP does not try again", self.execution.rules.lack_of_receive());
                self.execution.rules.blame_arrival(Some(operation), why);
                Fault::NoBuffer
            }
            (Refusal::Dropped, _) => Fault::Local,
            (Refusal::Fatal(Nak::InvalidRequest), Operation::Send(_)) => Fault::TooLong,
            (Refusal::Fatal(Nak::AccessViolation), Operation::Send(_)) => Fault::CannotInvalidate,
            (_, Operation::Send(_)) => Fault::BadReceive,
            (Refusal::Fatal(Nak::InvalidRequest), Operation::Write(..)) => Fault::Target(Reach::NoRight),
            (Refusal::Fatal(Nak::InvalidRequest), _)
                if self.execution.rules.attributes().responder_resources == 0 =>
            {
                Fault::NoBuffer
            }
            (Refusal::Fatal(Nak::InvalidRequest), Operation::Atomic(..))
                if access.contains(Access::REMOTE_ATOMIC) =>
            {
                Fault::BadRequest
            }
            (Refusal::Fatal(Nak::InvalidRequest), _) => Fault::Source(Reach::NoRight),
            (_, Operation::Write(remote, _)) => Fault::Target(self.reach(remote, message.length)),
            (_, Operation::Read(remote) | Operation::Atomic(remote, _)) => {
                Fault::Source(self.reach(remote, message.length))
            }
        })
    }

    /// Why the rules have refused this memory.
    fn reach(&self, Remote { address, key }: Remote, length: u32) -> Reach {
        let qp = self.execution.rules.qp;
        match qp.node.arena().keys.grant(key.0) {
            None => Reach::UnknownKey,
            Some(grant) if grant.pd != qp.pd || grant.qp.is_some_and(|only| only != qp.serial) => {
                Reach::ForeignKey
            }
            Some(_) if address.checked_add(length.into()).is_none() => Reach::Wraps,
            Some(grant) if grant.address_of(address, length.into()).is_none() => Reach::OutOfBounds,
            Some(_) => Reach::NoRight,
        }
    }
}
