//! Running a request from the wire under the verbs rules.

use nonic_proto::transport::{self, Packet, Piece, Target};
use nonic_proto::{Atomic, Nak, Refusal, Remote};

use super::failures;
use crate::showcase::Mishap;
use crate::verbs::qp::execution::Execution;

pub struct Executor<'a, 'q> {
    pub execution: Execution<'a, 'q>,
    pub packet: &'a Packet,
}

impl transport::Executor for Executor<'_, '_> {
    #[inline]
    fn place(&mut self, piece: &Piece) -> Result<(), Refusal> {
        let placed = self.execution.place(piece);
        if placed == Err(Refusal::NotReady) {
            self.execution.rules.qp.count(Mishap::NotReady, 1);
        }
        placed
    }

    fn allow_read(&mut self, target: Target) -> Result<(), Refusal> {
        self.execution.allow_read(target)
    }

    fn run_atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Refusal> {
        self.execution.run_atomic(remote, atomic)
    }

    fn refuse_malformed(&mut self) -> Refusal {
        let rules = &mut self.execution.rules;
        rules.blame_arrival(None, failures::why_malformed(self.packet, rules.attributes().mtu));
        rules.refuse_request(Nak::InvalidRequest)
    }
}
