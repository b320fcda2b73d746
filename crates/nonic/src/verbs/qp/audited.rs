//! The slow way onto a send queue, for a QP that may be too early and for `--strict`.

use nonic_proto::Srqn;

use super::QpCore;
use super::rules::Queues;
use crate::error::{Error, Result};
use crate::explain::words;
use crate::strict::Audit;
use crate::verbs::completion::Status;
use crate::verbs::work::{SendRequest, Work};

impl Queues {
    /// # Safety
    ///
    /// If the request is inline, its SGEs name readable memory.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn push_with_care(
        &mut self,
        request: SendRequest,
        srq: Srqn,
        qp: &QpCore,
    ) -> Result<()> {
        if !self.attributes.state.takes_sends() {
            let state = words::state(self.attributes.state);
            return Err(Error::invalid(format!(
                "the QP is in {state}, and takes no sends before it reaches RTS"
            )));
        }
        // SAFETY: the caller's promise is the same.
        unsafe { self.sends.push(&request, srq, qp)? };
        qp.node.audit.iter().for_each(|audit| self.show_newest_send(audit, qp));
        Ok(())
    }

    fn show_newest_send(&mut self, audit: &Audit, qp: &QpCore) {
        audit.book_sends(qp, self.sends.capacities);
        let (sends, count) = (&self.sends, self.sends.entries.len());
        let Some(entry) = sends.entries.back() else { return };
        let sges =
            if entry.payload.is_inline || entry.doom.is_some() { &[] } else { sends.sges(entry.payload) };
        // A reply may rightly land in the buffer of its request.
        let awaits_reply = !matches!(entry.work, Work::Transfer(operation) if operation.fetches())
            && qp.srq.as_ref().map_or_else(|| self.receives.overlaps(sges), |srq| srq.overlaps(sges));
        let place = (sends.completed + count as u64, &sends.freed);
        if audit.watch_send(qp, place, entry, if awaits_reply { &[] } else { sges }).is_err() {
            self.sends
                .entries
                .get_mut(count - 1)
                .into_iter()
                .for_each(|entry| entry.doom = Some(Status::LocalProtection));
        }
    }
}
