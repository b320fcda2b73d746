//! The process's connection manager IDs, and the thread that brings them the agent's notices.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nonic_agent::Notices;
use nonic_agent::messages::{self, EndId, Notice, Path};
use nonic_os::Errno;
use nonic_os::sync::Mutex;
use nonic_proto::cm::{Event, Offer, Phase};

use super::end::{End, Stage, State};
use super::event::{EventKind, News, Request};
use crate::node::Node;
use crate::wire::Wire;

#[derive(Default)]
pub struct Ends {
    made: AtomicU64,
    by_id: Mutex<HashMap<EndId, Arc<End>>>,
}

impl Ends {
    pub(super) fn new_id(&self) -> EndId {
        EndId::Own(self.made.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn insert(&self, end: &Arc<End>) {
        self.by_id.lock().insert(end.id, end.clone());
    }

    pub(super) fn remove(&self, id: EndId) {
        self.by_id.lock().remove(&id);
    }

    fn find(&self, id: EndId) -> Option<Arc<End>> {
        self.by_id.lock().get(&id).cloned()
    }

    /// Drops those that were lingering when the process left the fabric.
    pub fn clear(&self) {
        self.by_id.lock().clear();
    }
}

impl Node {
    pub fn follow_notices(self: &Arc<Self>, notices: &Notices) {
        while let Some(notice) = notices.next() {
            match notice {
                Notice::Requested { end, listener, path, offer } => {
                    if self.take_request(end, listener, path, offer).is_none() {
                        _ = self.agent.call(&messages::Request::Destroy { end });
                    }
                }
                Notice::Changed { end, phase, event } => self.take_change(end, phase, event),
                Notice::Complaint(cause) => nonic_os::complain(&cause),
            }
        }
        self.wire.iter().for_each(Wire::stop_keeping_acks);
        self.fail_handshakes();
    }

    fn take_request(self: &Arc<Self>, id: EndId, listener: EndId, path: Path, offer: Offer) -> Option<()> {
        let listener = self.ends.find(listener)?;
        let mut listening = listener.lock();
        let mut state = State::new(listening.space, offer.transport).ok()?;
        (state.stage, state.phase) = (Stage::Requested, Some(Phase::Opening));
        (state.local, state.remote) = (Some(path.local), Some(path.remote));
        state.wire = path.wire;
        state.options = listening.options;
        state.options.traffic_class = path.traffic_class;
        state.retry_count = offer.retry_count;
        state.learn_peer(offer);
        let request = Request::new(End::new(self, listener.device.clone(), id, state));
        let undelivered = listening.tell(&listener, News::Request(request));
        drop(listening);
        drop(undelivered);
        Some(())
    }

    fn take_change(&self, id: EndId, phase: Phase, event: Option<Event>) {
        let Some(end) = self.ends.find(id) else { return };
        end.enter(&mut end.lock(), phase, |state| {
            _ = event.map(|event| state.tell(&end, News::Connection(event)))
        });
    }

    /// With no agent, no handshake can finish.
    fn fail_handshakes(&self) {
        let ends: Vec<_> = self.ends.by_id.lock().values().cloned().collect();
        for end in ends {
            let mut state = end.lock();
            if state.phase.is_some_and(Phase::is_handshake) {
                let news = News::Plain(EventKind::Unreachable(Errno::TIMEDOUT));
                end.enter(&mut state, Phase::Aborted, |state| _ = state.tell(&end, news));
            }
        }
    }
}
