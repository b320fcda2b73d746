//! Turning a CQ's entries into events, and holding back those that outran their connection.

use std::sync::Arc;

use nonic_proto::Qpn;

use super::{Dispatcher, State};
use crate::dispatch::event::{Completed, Consumer};
use crate::dispatch::ledger::Ledger;
use crate::dispatch::pump::Chore;
use crate::explain::Case;
use crate::verbs::completion::{Completion, Opcode, Status};
use crate::verbs::cq::Cq;

/// An endpoint whose requests complete here.
pub struct Seat<C: Consumer> {
    ledger: Arc<Ledger<C>>,
    /// Present during a handshake.
    premature: Option<Vec<Completed<C>>>,
}

impl<C: Consumer> Dispatcher<C> {
    pub(in crate::dispatch) fn cq(&self) -> Option<&Arc<Cq>> {
        self.cq.as_ref()
    }

    pub(in crate::dispatch) fn seat(&self, qpn: Qpn, ledger: &Arc<Ledger<C>>) {
        self.state.lock().seats.insert(qpn.get(), Seat { ledger: ledger.clone(), premature: None });
    }

    pub(in crate::dispatch) fn unseat(&self, qpn: Qpn) {
        let seat = self.state.lock().seats.remove(&qpn.get());
        drop(seat);
    }

    pub(in crate::dispatch) fn hold(&self, qpn: Qpn) {
        if let Some(seat) = self.state.lock().seats.get_mut(&qpn.get()) {
            seat.premature.get_or_insert_default();
        }
    }

    /// Delivers what was held, as flushed unless the connection stands.
    pub(in crate::dispatch) fn release_held(&self, qpn: Qpn, is_established: bool) {
        self.update(|state| {
            self.gather(state, if is_established { 0 } else { usize::MAX });
            let held = state.seats.get_mut(&qpn.get()).and_then(|seat| seat.premature.take());
            for mut completed in held.into_iter().flatten() {
                let Completion { id, status, opcode, .. } = completed.completion;
                if !is_established && status == Status::Success {
                    completed.completion = Completion::new(id, Status::Flushed, opcode, qpn);
                }
                state.line.push_completion(completed);
            }
        });
    }

    /// Empties the CQ, from which a reset or a destruction would remove completions.
    pub(in crate::dispatch) fn gather_all(&self) {
        self.update(|state| self.gather(state, usize::MAX));
    }

    /// Moves completions into the line until that has `wanted` events.
    #[inline(never)]
    pub(super) fn gather(&self, state: &mut State<C>, wanted: usize) {
        while state.line.len() < wanted
            && let Some(completed) = self.next_completion(state)
        {
            state.line.push_completion(completed);
        }
    }

    #[inline(always)]
    pub(super) fn next_completion(&self, state: &mut State<C>) -> Option<Completed<C>> {
        let cq = self.cq.as_ref()?;
        loop {
            let mut polled = Completion::new(0, Status::Success, Opcode::Send, Qpn::default());
            // The entry has just been written field by field, and a wider load would wait for every earlier store.
            let count = cq.poll(
                1,
                #[inline(always)]
                |entry| {
                    (polled.id, polled.status, polled.opcode) = (entry.id, entry.status, entry.opcode);
                    (polled.qpn, polled.length, polled.source) = (entry.qpn, entry.length, entry.source);
                    if entry.tag.is_some() {
                        polled.tag = entry.tag;
                    }
                },
            );
            count.ok().filter(|count| *count > 0)?;
            if let Some(completed) = self.resolve(state, polled) {
                return Some(completed);
            }
        }
    }

    /// Gives none for a completion that is suppressed, held, or of an endpoint that is going.
    #[inline(always)]
    fn resolve(&self, state: &mut State<C>, mut completion: Completion) -> Option<Completed<C>> {
        let Seat { ledger, premature } = state.seats.get_mut(&completion.qpn.get())?;
        let ticket = ledger.redeem(completion.id)?;
        match completion.status {
            Status::Success if !ticket.is_signaled => return None,
            Status::Success => {}
            status => Case(completion.source) = self.take_failure(ledger, completion.id, status),
        }
        let completed = Completed { endpoint: ledger.tag.clone(), cookie: ticket.cookie, completion };
        let Some(premature) = premature else { return Some(completed) };
        premature.push(completed);
        None
    }

    #[cold]
    fn take_failure(&self, ledger: &Ledger<C>, id: u64, status: Status) -> Case {
        if status != Status::Flushed {
            self.hub.pump.ask(Chore::Break(ledger.endpoint));
        }
        ledger.dossier.take(id)
    }
}
