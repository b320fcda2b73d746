//! Keeping a disconnect's event behind the completions that came before it.
//!
//! libfabric polls its CQ, looks at its channel, and destroys the QP if it has been disconnected. That removes
//! the QP's completions, and it reports their requests as flushed. So it must not lose its core for the whole
//! of the peer's last steps between the two looks, which is rare beside an adapter and common on a small host.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nonic_agent::messages::EndId;
use nonic_proto::cm::Event;

use super::end::{End, State};
use super::event::News;
use crate::node::Node;

/// Longer than a busy scheduler keeps a thread waiting, and shorter than time-wait.
const GRACE: Duration = Duration::from_millis(250);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

impl State {
    /// Announces a disconnect that arrived at `arrival`, or keeps it back until a later look.
    pub(super) fn tell_disconnect(&mut self, end: &Arc<End>, arrival: Instant) {
        let waited = arrival.elapsed();
        if waited < GRACE && !self.is_leaving && self.would_overtake_completions() {
            self.kept_disconnect = Some(arrival);
            end.node.set_end_alarm(end.id, arrival + (2 * waited + SHORTEST_PAUSE).min(GRACE));
        } else {
            self.tell(end, News::Connection(Event::Disconnected));
        }
    }

    /// Nobody takes turns between a CQ and a blocking channel.
    fn would_overtake_completions(&self) -> bool {
        let Some(qp) = self.joined.as_ref().and_then(Weak::upgrade) else { return false };
        let has_one_cq = Arc::ptr_eq(&qp.send_cq, &qp.receive_cq);
        self.channel().is_some_and(|channel| !channel.events().is_blocking())
            && (qp.send_cq.has_success_near_front(qp.qpn)
                || !has_one_cq && qp.receive_cq.has_success_near_front(qp.qpn))
    }
}

impl Node {
    /// For the service thread, which must not wait for an ID: its holder may be waiting for the agent.
    pub fn review_kept_disconnect(&self, id: EndId) {
        let Some(end) = self.ends.find(id) else { return };
        let Some(mut state) = end.try_lock() else {
            return self.set_end_alarm(id, Instant::now() + SHORTEST_PAUSE);
        };
        if let Some(arrival) = state.kept_disconnect.take() {
            state.tell_disconnect(&end, arrival);
        }
    }
}
