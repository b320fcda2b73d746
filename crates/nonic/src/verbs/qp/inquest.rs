//! Why a QP's send failed. Whoever meets the fault names its cause, and that is told with the completion.

use std::time::{Duration, Instant};

use nonic_proto::fault::Rule;

use super::complaints::{Charge, Hunger, LONG_WAIT};
use super::rules::Rules;
use super::send_queue::SendEntry;
use crate::explain::words::{self, bytes};
use crate::explain::{About, Cause, Explanation};
use crate::limits;
use crate::verbs::completion::Status;
use crate::verbs::key_table::Access;
use crate::verbs::work::{self, Operation, Work};

/// A QP explains each kind of loss at most this often, so that a flood costs it next to nothing.
const LOSS_PAUSE: Duration = Duration::from_secs(1);

/// A QP has none until something goes wrong.
#[derive(Default)]
pub struct Inquest {
    /// With how many sends come before the one that it is for.
    send: Option<(u64, Cause)>,
    /// Likewise, and since when it has been seen waiting, unless that has been told.
    overdue: Option<(u64, Option<Instant>)>,
    /// Likewise, the first send that a fault has doomed.
    pub(super) injected: Option<(u64, Rule)>,
    pub(super) arrival: Option<Charge>,
    pub(super) hunger: Hunger,
    losses: [Option<Instant>; Loss::Other as usize + 1],
}

/// The ways in which a message is lost with no completion or event to show for it.
#[derive(Clone, Copy)]
pub enum Loss {
    Unheard,
    NoReceive,
    PKey,
    QKey,
    Other,
}

impl Rules<'_> {
    #[cold]
    pub fn fail_oldest_because(&mut self, status: Status, cause: impl Into<Cause>) {
        if !self.has_failed_send() {
            self.inquest().send = Some((self.queues.sends.completed, cause.into()));
        }
        self.fail_oldest(status);
    }

    #[cold]
    pub fn doom_outgoing_because(&mut self, status: Status, cause: impl Into<Cause>) {
        if !self.has_failed_send() {
            let number = self.queues.sends.completed + self.queues.sends.issued as u64;
            self.inquest().send = Some((number, cause.into()));
        }
        self.doom_outgoing(status);
    }

    /// Explains what has put an end to the QP's connection.
    #[cold]
    pub fn explain_fatal(&self, what: impl std::fmt::Display) -> Explanation {
        let explanation = About::Qp(self.qp).explain(what);
        let dossier = self.qp.dossier.get().filter(|_| self.qp.transport.is_connected());
        dossier.into_iter().for_each(|dossier| dossier.file_for_connection(&explanation));
        explanation
    }

    /// Whether to explain this loss, which is not so if one like it has just been.
    #[cold]
    pub fn is_worth_explaining(&mut self, loss: Loss) -> bool {
        let (last, now) = (&mut self.inquest().losses[loss as usize], Instant::now());
        let is_due = last.is_none_or(|last| now >= last + LOSS_PAUSE);
        *last = if is_due { Some(now) } else { *last };
        is_due
    }

    /// Whether the QP has yet to meet a loss of this kind.
    #[cold]
    pub fn is_first(&mut self, loss: Loss) -> bool {
        self.inquest().losses[loss as usize].replace(Instant::now()).is_none()
    }

    /// The oldest send is waiting. Gives its name once, when it has been for long.
    pub fn name_overdue_send(&mut self, now: Instant) -> Option<String> {
        let (number, SendEntry { work, id, .. }) =
            (self.queues.sends.completed, *self.queues.sends.entries.front()?);
        let overdue = &mut self.inquest().overdue;
        overdue.take_if(|(its_number, _)| *its_number != number);
        overdue.get_or_insert((number, Some(now))).1.take_if(|since| now >= *since + LONG_WAIT)?;
        Some(self.qp.name_request(words::work(work), id))
    }

    /// The send that the link is working on, as in "SEND (wr_id 7)".
    pub fn name_outgoing(&self) -> String {
        let entry = self.queues.sends.entries.get(self.queues.sends.issued);
        entry.map_or("a send".into(), |entry| self.qp.name_request(words::work(entry.work), entry.id))
    }

    pub(super) fn inquest(&mut self) -> &mut Inquest {
        self.queues.inquest.get_or_insert_default()
    }

    /// It comes before the completion, since programs exit as soon as they see that.
    #[cold]
    pub(super) fn explain_failed_send(&mut self, status: Status) {
        let injected = self.inquest().injected.take().map(|(number, rule)| (number, rule.blame().into()));
        let (named, sends) = (self.inquest().send.take(), &self.queues.sends);
        let Some(entry) = sends.entries.front().filter(|_| status != Status::Flushed) else { return };
        let named = injected
            .into_iter()
            .chain(named)
            .find(|(number, _)| *number == sends.completed)
            .map(|(_, cause)| cause);
        let cause = named.or_else(|| self.local_fault(entry, status).map(Cause::from));
        let request = self.qp.name_request(words::work(entry.work), entry.id);
        let cause = cause.map(|cause| cause.to_string()).unwrap_or_default();
        self.explain_request(entry.id, format!("{request} failed with {}{cause}", words::status(status)));
    }

    pub(super) fn explain_request(&self, id: u64, what: String) {
        let explanation = self.explain_fatal(what);
        self.qp.dossier.get().into_iter().for_each(|dossier| dossier.file_for_request(id, &explanation));
    }

    fn local_fault(&self, entry: &SendEntry, status: Status) -> Option<String> {
        let Work::Transfer(operation) = entry.work else { return None };
        let sends = &self.queues.sends;
        let sges = if entry.payload.is_inline { &[] } else { sends.sges(entry.payload) };
        let length = bytes(work::total_length(sges).max(entry.length.into()));
        Some(match (status, operation) {
            (Status::LocalProtection, _) => {
                let access = if operation.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
                let fault = self.qp.node.fault_in_sges(sges, self.qp.pd, access);
                fault
                    .unwrap_or("its own memory could not be reached at the time, though it can be now".into())
            }
            (Status::LocalLength, Operation::Atomic(..)) => {
                format!("an atomic needs 8 bytes, and it has {length}")
            }
            (Status::LocalLength, _) if self.qp.transport.is_connected() => {
                format!("it has {length}, and a message holds at most {}", limits::MESSAGE_BYTES)
            }
            (Status::LocalLength, _) => {
                format!(
                    "it has {length}, and a datagram holds at most the port's MTU of {}",
                    sends.datagram_bytes
                )
            }
            (Status::LocalQpOperation, _) => {
                "the process could not map the shared memory to send it through".into()
            }
            _ => return None,
        })
    }

    /// The CQ has said why it overran.
    #[cold]
    pub(super) fn explain_lost_completion(&self) {
        if let Some(cq) = [&self.qp.send_cq, &self.qp.receive_cq].into_iter().find(|cq| cq.has_overrun()) {
            self.explain_fatal(format!(
                "failed with IBV_EVENT_QP_FATAL: it lost a completion, as {cq} has overrun"
            ));
        }
    }
}
