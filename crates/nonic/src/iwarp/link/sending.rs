//! Taking a QP's sends from the rules, and putting them and its answers in the socket.

use std::time::Instant;

use nonic_proto::iwarp::{Ending, Fault, Reach, Segment};
use nonic_proto::{Nak, Operation, Remote, RemoteKey};

use super::{IwarpLink, Outlet, is_running};
use crate::iwarp::Leniency;
use crate::iwarp::outbox::{Loss, Obstacle};
use crate::verbs::completion::Status;
use crate::verbs::key_table::Access;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

/// After this much, whatever has arrived gets its turn.
const TURN_BYTES: usize = 4 << 20;

impl IwarpLink {
    #[inline]
    pub(super) fn send(&mut self, rules: &mut Rules) {
        let mut sent = 0;
        while self.outlet != Outlet::Broken && is_running(rules) {
            let is_new = self.outbox.is_empty();
            if is_new {
                self.cut(rules);
            }
            if rules.qp.node.tap.is_on() && self.is_delayed(is_new, rules) {
                return self.outlet = Outlet::Clear;
            }
            self.outlet = if self.outbox.is_empty() { Outlet::Clear } else { Outlet::Waiting };
            if self.outlet == Outlet::Clear || sent >= TURN_BYTES {
                return;
            }
            match self.outbox.send(&mut self.conduit, rules, || self.stream.handle_sent()) {
                Ok(taken) => sent += taken,
                Err(Obstacle::Full) => return,
                Err(Obstacle::Broken) => self.outlet = Outlet::Broken,
                Err(Obstacle::Lost(loss)) => self.lose(loss, rules),
            }
            self.complete(rules);
        }
    }

    /// The outbox meets the process's faults once, while it `is_new`. An alarm ends its delay.
    #[cold]
    fn is_delayed(&mut self, is_new: bool, rules: &Rules) -> bool {
        let (qp, now) = (rules.qp, Instant::now());
        if is_new {
            self.delayed_until =
                self.outbox.meet_faults(|| qp.node.tap.judge_frame(qp.serial)).map(|wait| now + wait);
            self.delayed_until.into_iter().for_each(|due| qp.node.set_alarm(qp, due));
        }
        self.delayed_until.is_some_and(|due| now < due)
    }

    #[inline]
    fn cut(&mut self, rules: &mut Rules) {
        while self.outbox.has_room() {
            self.admit(rules);
            let Some(transmit) = self.stream.poll_transmit() else { return };
            self.outbox.push(transmit, rules);
        }
    }

    /// This may bind or invalidate, so the caller has no pass.
    #[inline]
    fn admit(&mut self, rules: &mut Rules) {
        while self.stream.wants_message()
            && let Some(outgoing) = rules.next_outgoing()
        {
            match self.sink_of(&outgoing, rules).filter(|_| rules.has_good_memory(&outgoing)) {
                Some(sink) => {
                    self.stream.push(outgoing.message, sink, outgoing);
                    rules.issue(&outgoing);
                }
                None => refuse_memory(&outgoing, rules),
            }
        }
    }

    /// What a READ's response is to be addressed to. On an adapter that response is placed as a WRITE
    /// is, so it needs the same right.
    #[inline]
    fn sink_of(&self, outgoing: &Outgoing, rules: &Rules) -> Option<Remote> {
        if !matches!(outgoing.message.operation, Operation::Read(_)) {
            return Some(Remote::default());
        }
        let first = rules.first_piece(outgoing, 0..outgoing.message.length).unwrap_or_default();
        (self.leniency.contains(Leniency::PRIVATE_READS) || rules.grants(outgoing, Access::REMOTE_WRITE))
            .then_some(Remote { address: first.address, key: RemoteKey(first.key.0) })
    }

    #[inline]
    pub(super) fn complete(&mut self, rules: &mut Rules) {
        while !rules.has_failed_send() && self.stream.poll_completion() {
            rules.complete_oldest();
        }
    }

    #[cold]
    fn lose(&mut self, loss: Loss, rules: &mut Rules) {
        match loss {
            Loss::Request => {
                if self.stream.is_settled() {
                    rules.fail_oldest(Status::LocalProtection);
                }
                self.halt(Ending::Terminated(Fault::Local), None, rules);
            }
            Loss::Answer(request) => {
                let why = "the memory of an RDMA READ was deregistered, unmapped or protected before it had all been sent";
                rules.blame_arrival(None, why);
                rules.refuse_request(Nak::AccessViolation);
                let culprit = nonic_wire::iwarp::encode(&Segment::bare(request), &[]);
                self.halt(Ending::Terminated(Fault::Source(Reach::UnknownKey)), Some(&culprit), rules);
            }
        }
    }
}

#[cold]
fn refuse_memory(outgoing: &Outgoing, rules: &mut Rules) {
    if rules.has_good_memory(outgoing) {
        let why =
            "on iWARP the region that a READ lands in needs IBV_ACCESS_REMOTE_WRITE, and its own lacks that";
        rules.doom_outgoing_because(Status::LocalProtection, why);
    } else {
        rules.doom_outgoing(Status::LocalProtection);
    }
}
