//! A QP around the engines, with plain vectors for its memory and its queues.

use std::collections::VecDeque;
use std::time::Instant;

use nonic_proto::transport::*;
use nonic_proto::*;

use crate::network::Frame;

pub const KEY: RemoteKey = RemoteKey(0x1234);

/// A request, and its own memory.
#[derive(Clone, Debug)]
pub struct Work {
    pub message: Message,
    pub memory: Vec<u8>,
    /// Its memory can be touched only below this.
    pub usable: u32,
}

/// What a receive completed with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub message: Message,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    RunsDuplicateAtomic,
    AcknowledgesAcrossGap,
    IgnoresDuplicates,
}

pub struct Host {
    requester: Requester<usize>,
    responder: Responder,
    pub works: Vec<Work>,
    /// How many works the user has posted, and how many of them the requester has.
    pub posted: usize,
    admitted: usize,
    unreliable_psn: Psn,
    pub outcomes: Vec<Result<(), Failure>>,
    pub target: Device,
    pub outbox: VecDeque<Frame>,
    bug: Option<Bug>,
}

/// What the peer's requests act on.
#[derive(Default)]
pub struct Device {
    pub memory: Vec<u8>,
    pub receives: u32,
    pub received: Vec<Received>,
    /// How many messages that change something have run to their end.
    pub changes: usize,
    pub has_failed: bool,
    gathered: Vec<u8>,
    payload: Vec<u8>,
}

impl Host {
    pub fn new(terms: Terms, psns: [Psn; 2], works: Vec<Work>, memory: Vec<u8>, bug: Option<Bug>) -> Self {
        Self {
            requester: Requester::new(terms, psns[0]),
            responder: Responder::new(terms, psns[1]),
            works,
            posted: 0,
            admitted: 0,
            unreliable_psn: psns[0],
            outcomes: Vec::new(),
            target: Device { memory, ..Device::default() },
            outbox: VecDeque::new(),
            bug,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.target.has_failed || self.outcomes.last().is_some_and(Result::is_err)
    }

    pub fn is_finished(&self) -> bool {
        self.has_failed() || self.outcomes.len() == self.works.len()
    }

    pub fn next_timeout(&self) -> Option<Instant> {
        self.requester.poll_timeout().filter(|_| !self.has_failed())
    }

    pub fn has_answers(&self) -> bool {
        self.responder.has_answers()
    }

    pub fn handle(&mut self, (packet, payload): Frame, now: Instant) {
        if self.has_failed() {
            return;
        }
        if !packet.body.is_response() {
            self.target.payload = payload;
            if !self.misbehave(&packet) {
                _ = self.responder.handle_request(&packet, &mut self.target);
            }
            return;
        }
        let fetched = match packet.body {
            Body::AtomicResponse { original, .. } => original.to_le_bytes().to_vec(),
            _ => payload,
        };
        _ = self.requester.handle_response(&packet, now, |work, bytes| {
            let work = &mut self.works[*work];
            work.memory[bytes.start as usize..bytes.end as usize].copy_from_slice(&fetched);
            bytes.end <= work.usable
        });
        self.collect_outcomes();
    }

    /// Returns whether the responder is not to see the packet.
    fn misbehave(&mut self, packet: &Packet) -> bool {
        let (expected, msn) = (self.responder.expected(), Msn::default());
        match (self.bug, packet.body, packet.psn.since(expected)) {
            (Some(Bug::RunsDuplicateAtomic), Body::Atomic(remote, atomic), ..0) => {
                _ = self.target.run_atomic(remote, atomic);
                self.target.changes -= 1;
                false
            }
            (Some(Bug::AcknowledgesAcrossGap), _, 1..) => {
                let body = Body::Acknowledge { syndrome: Syndrome::Ack, msn };
                self.outbox.push_back((Packet { body, length: 0, ..*packet }, Vec::new()));
                true
            }
            (Some(Bug::IgnoresDuplicates), _, ..0) => true,
            _ => false,
        }
    }

    /// Does all that a link does after a batch of packets or an alarm.
    pub fn take_turn(&mut self, now: Instant, most_answers: usize, share_of_window: u32) {
        self.requester.allow(share_of_window);
        for answer in std::iter::from_fn(|| self.responder.poll_answer()).take(most_answers) {
            let start = answer.source.map_or(0, |source| source.remote.address as usize);
            let payload = self.target.memory.iter().skip(start).take(answer.packet.length as usize);
            self.outbox.push_back((answer.packet, payload.copied().collect()));
        }
        if !self.has_failed() {
            self.requester.handle_timeout(now);
            match self.requester.terms.transport {
                Transport::Rc => self.send_reliably(now),
                _ => self.send_unreliably(),
            }
        }
        self.outbox.extend(self.responder.poll_verdict().map(|verdict| (verdict, Vec::new())));
    }

    fn send_reliably(&mut self, now: Instant) {
        while self.admitted < self.posted && self.requester.wants_message() {
            self.requester.push(self.works[self.admitted].message, self.admitted);
            self.admitted += 1;
        }
        while let Some(transmit) = self.requester.poll_transmit(now) {
            let (work, bytes) = (&self.works[transmit.handle], &transmit.bytes);
            if bytes.end > work.usable {
                self.requester.take_back(&transmit);
            } else {
                self.outbox.push_back((
                    transmit.packet,
                    work.memory[bytes.start as usize..bytes.end as usize].into(),
                ));
            }
        }
        self.collect_outcomes();
    }

    fn send_unreliably(&mut self) {
        let terms = self.requester.terms;
        for work in &self.works[self.outcomes.len()..self.posted] {
            for nth in 0..terms.packets_for(work.message.length) {
                let (packet, bytes) = terms.request(&work.message, nth..nth + 1, self.unreliable_psn);
                self.outbox.push_back((packet, work.memory[bytes.start as usize..bytes.end as usize].into()));
                self.unreliable_psn = self.unreliable_psn.plus(1);
            }
            self.outcomes.push(Ok(()));
        }
    }

    fn collect_outcomes(&mut self) {
        while !self.has_failed()
            && let Some(outcome) = self.requester.poll_outcome()
        {
            self.outcomes.push(outcome);
        }
    }
}

impl Device {
    fn reach(&mut self, remote: Remote, length: u32) -> Result<&mut [u8], Refusal> {
        let start = remote.address as usize;
        let is_allowed = remote.key == KEY && start + length as usize <= self.memory.len();
        self.has_failed |= !is_allowed;
        if is_allowed {
            Ok(&mut self.memory[start..][..length as usize])
        } else {
            Err(Refusal::Fatal(Nak::AccessViolation))
        }
    }
}

impl Executor for Device {
    fn place(&mut self, Piece { message, bytes, position }: &Piece) -> Result<(), Refusal> {
        if message.operation.takes_receive() && self.receives == 0 {
            return Err(Refusal::NotReady);
        }
        let payload = std::mem::take(&mut self.payload);
        if position.is_first() {
            self.gathered.clear();
        }
        assert_eq!((self.gathered.len(), payload.len()), (bytes.start as usize, bytes.len()));
        if let Some(remote) = message.operation.remote() {
            self.reach(remote, message.length)?[bytes.start as usize..bytes.end as usize]
                .copy_from_slice(&payload);
        }
        self.gathered.extend(payload);
        self.changes += usize::from(position.is_last());
        if position.is_last() && message.operation.takes_receive() {
            self.receives -= 1;
            self.received.push(Received { message: *message, bytes: self.gathered.clone() });
        }
        Ok(())
    }

    fn allow_read(&mut self, target: Target) -> Result<(), Refusal> {
        self.reach(target.remote, target.length).map(drop)
    }

    fn run_atomic(&mut self, remote: Remote, atomic: Atomic) -> Result<u64, Refusal> {
        let original = crate::model::apply_atomic(self.reach(remote, 8)?, atomic);
        self.changes += 1;
        Ok(original)
    }

    fn refuse_malformed(&mut self) -> Refusal {
        panic!("the requester sent a malformed sequence");
    }
}
