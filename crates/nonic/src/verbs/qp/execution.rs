//! Running a request from a socket under the verbs rules.

use nonic_os::span::Spans;
use nonic_proto::transport::{Piece, Position, Target};
use nonic_proto::{Atomic, Message, Operation, Refusal, Remote};

use super::intake::Sender;
use super::requester::UNCHECKED_BYTES;
use super::responder::Part;
use super::rules::Rules;

pub struct Execution<'a, 'q> {
    pub rules: &'a mut Rules<'q>,
    pub payload: &'a [u8],
    /// Whether all the memory that the arriving message can reach was mapped when it began.
    pub is_mapped: &'a mut bool,
}

impl Execution<'_, '_> {
    /// The engine has checked each packet against this QP's own MTU.
    #[inline]
    fn sender(&self) -> Sender {
        Sender { qpn: self.rules.attributes().peer, ..self.rules.sender() }
    }

    #[inline]
    pub fn place(&mut self, Piece { message, bytes, position }: &Piece) -> Result<(), Refusal> {
        let part =
            Part { message: *message, range: bytes.clone(), is_first: position.is_first(), datagram: None };
        let sender = self.sender();
        if self.rules.qp.node.tap.has_script() {
            // Only a WRITE's last packet shows that it needs a receive.
            let is_send = matches!(message.operation, Operation::Send(_));
            if message.operation.takes_receive() && (part.is_first || !is_send) {
                self.rules.meet_receive_faults(sender.qpn, message.operation)?;
            }
        }
        {
            let (pass, mut memory) = (self.rules.qp.node.pass(), Spans::new());
            self.rules.open(&pass, &sender, &part, &mut memory)?;
            // Pages are not pinned. The check is a system call, which a short two-sided message cannot afford.
            match position {
                Position::Only => {
                    *self.is_mapped = message.operation.takes_receive() && message.length <= UNCHECKED_BYTES
                }
                Position::First => *self.is_mapped = self.rules.is_arrival_mapped(&pass, message),
                Position::Middle | Position::Last => {}
            }
            if !*self.is_mapped && !memory.are_safe() || memory.scatter_bytes(self.payload).is_none() {
                return Err(self.rules.refuse_memory(message.operation));
            }
        }
        if position.is_last() { self.rules.finish(&sender, &part) } else { Ok(()) }
    }

    pub fn allow_read(&mut self, target: Target) -> Result<(), Refusal> {
        let (pass, part) = (self.rules.qp.node.pass(), whole(Operation::Read(target.remote), target.length));
        self.rules.open(&pass, &self.sender(), &part, &mut Spans::new())?;
        self.rules.count_arrival(&part.message, 0);
        Ok(())
    }

    pub fn run_atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Refusal> {
        let (pass, mut memory) = (self.rules.qp.node.pass(), Spans::new());
        let part = whole(Operation::Atomic(remote, atomic), 8);
        self.rules.open(&pass, &self.sender(), &part, &mut memory)?;
        if !memory.are_safe() {
            return Err(self.rules.refuse_memory(part.message.operation));
        }
        self.rules.count_arrival(&part.message, 0);
        self.rules.run_atomic(atomic, &memory)
    }
}

fn whole(operation: Operation, length: u32) -> Part {
    Part {
        message: Message { operation, length, solicited: false },
        range: 0..length,
        is_first: true,
        datagram: None,
    }
}
