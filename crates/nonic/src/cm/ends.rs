//! The process's connection manager IDs, and what the agent's notices do to them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use nonic_agent::messages::{EndId, Path};
use nonic_os::Errno;
use nonic_os::sync::Mutex;
use nonic_proto::cm::{Event, Offer, Phase};
use nonic_proto::subnet::{DeviceIndex, Layout, Passage, PortChange, PortId};

use super::end::{End, Stage, State};
use super::event::{EventKind, News, Request};
use crate::node::Node;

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

    pub(super) fn find(&self, id: EndId) -> Option<Arc<End>> {
        self.by_id.lock().get(&id).cloned()
    }

    fn all(&self) -> Vec<Arc<End>> {
        self.by_id.lock().values().cloned().collect()
    }

    /// Those on a wildcard address listen on every device.
    pub fn count_listeners(&self, device: DeviceIndex) -> usize {
        let listens = |end: &&Arc<End>| {
            let state = end.lock();
            let is_there = state.passage.is_none_or(|passage| passage.from.device() == device);
            state.stage == Stage::Listening && !state.is_destroyed() && is_there
        };
        self.all().iter().filter(listens).count()
    }

    pub fn adopt_layout(&self, old: &Layout, new: &Layout, changes: &[(PortId, PortChange)]) {
        for end in self.all() {
            let mut state = end.lock();
            let Some(((port, _), (before, _))) = state.ports(new).zip(state.ports(old)) else { continue };
            let has_changed = |change| changes.contains(&(port.id, change));
            if has_changed(PortChange::Removed) && !state.is_destroyed() {
                state.tell(&end, News::Plain(EventKind::DeviceRemoval));
                (state.stage, state.knows_end) = (Stage::Orphaned, true);
                end.node.destroy_end(end.id);
            }
            if state
                .local
                .is_some_and(|local| before.has_gid(local.ip().into()) && !port.has_gid(local.ip().into()))
            {
                state.tell(&end, News::Plain(EventKind::AddressChanged));
            }
            // An InfiniBand manager forgets a port's groups on any of these.
            if !port.is_ethernet()
                && [PortChange::WentDown, PortChange::Lid, PortChange::Manager].into_iter().any(has_changed)
            {
                state.lose_groups().into_iter().for_each(|news| _ = state.tell(&end, news));
            }
        }
    }

    /// Drops those that were lingering when the process left the fabric.
    pub fn clear(&self) {
        self.by_id.lock().clear();
    }
}

impl Node {
    pub fn take_request(self: &Arc<Self>, id: EndId, listener: EndId, path: Path, offer: Offer) {
        if self.offer_request(id, listener, path, offer).is_none() {
            self.destroy_end(id);
        }
    }

    fn offer_request(self: &Arc<Self>, id: EndId, listener: EndId, path: Path, offer: Offer) -> Option<()> {
        let listener = self.ends.find(listener)?;
        let mut listening = listener.lock();
        let mut state = State::new(listening.space, offer.transport).ok()?;
        (state.stage, state.phase) = (Stage::Requested, Some(Phase::Opening));
        (state.local, state.remote) = (Some(path.local), Some(path.remote));
        let pkey = self.layout().port(path.passage.from)?.pkey_for(path.passage.pkey)?;
        (state.passage, state.wire) = (Some(Passage { pkey, ..path.passage }), path.wire);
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

    pub fn take_change(&self, id: EndId, phase: Phase, event: Option<Event>) {
        let Some(end) = self.ends.find(id) else { return };
        let event = event.map(|event| end.lock().as_user_sees(event));
        if matches!(event, Some(Event::Disconnected)) && self.iwarp.is_none() {
            // The news came by way of the agent, and must not overtake what the peer sent before it.
            let joined = end.lock().joined.clone();
            joined.iter().filter_map(Weak::upgrade).for_each(|qp| drop(qp.lock_caught_up()));
        }
        end.enter(&mut end.lock(), phase, |state| match event.filter(|_| state.stage != Stage::Orphaned) {
            Some(Event::Disconnected) => state.tell_disconnect(&end, Instant::now()),
            Some(event) => _ = state.tell(&end, News::Connection(event)),
            None => {}
        });
    }

    /// With no agent, no handshake can finish.
    pub fn fail_handshakes(&self) {
        for end in self.ends.all() {
            let mut state = end.lock();
            if state.phase.is_some_and(Phase::is_handshake) {
                let news = News::Failure(
                    EventKind::Unreachable(Errno::TIMEDOUT),
                    "UNREACHABLE",
                    "the fabric's agent has gone".into(),
                );
                end.enter(&mut state, Phase::Aborted, |state| _ = state.tell(&end, news));
                state.stage = Stage::Orphaned;
            }
        }
    }
}
