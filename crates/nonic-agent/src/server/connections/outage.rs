//! Messages between two ends on this host whose ports cannot reach each other.

use std::sync::Arc;
use std::time::Instant;

use nonic_proto::cm::{Message, PATIENCE, Silence};
use nonic_proto::subnet::{Layout, Passage};

use super::{Connections, EndKey, InTransit};

/// It is delivered when the way opens again, as a repeat would be. Its sender waits only so long.
pub struct Held {
    message: InTransit,
    gives_up: Option<Instant>,
}

impl Connections {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn adopt(&mut self, layout: Arc<Layout>, now: Instant) {
        self.layout = layout;
        for held in std::mem::take(&mut self.held) {
            if self.is_open(&held.message) {
                self.in_transit.push_back(held.message);
            } else {
                self.held.push(held);
            }
        }
        self.repeat_early_calls(now);
    }

    pub(super) fn is_open(&self, message: &InTransit) -> bool {
        message.way.is_none_or(|((sender, _), way)| {
            self.is_way_open(way) && !self.is_partitioned(sender) && !self.is_partitioned(message.to.0)
        })
    }

    pub(super) fn is_way_open(&self, way: Passage) -> bool {
        let gone = |port| self.layout.port(port).is_none_or(|port| port.is_removed);
        // A device that is being removed still takes leave of its peers.
        gone(way.from) || gone(way.to) || self.layout.connects(way.from, way.to)
    }

    pub(super) fn hold(&mut self, message: InTransit, now: Instant) {
        let awaits_answer = matches!(message.message, Message::Reply(_) | Message::DisconnectRequest);
        self.held.push(Held { message, gives_up: awaits_answer.then_some(now + PATIENCE) });
    }

    pub(super) fn expire_held(&mut self, now: Instant) {
        let is_due = |held: &mut Held| held.gives_up.take_if(|due| *due <= now).and(held.message.way);
        let senders: Vec<EndKey> =
            self.held.iter_mut().filter_map(is_due).map(|(sender, _)| sender).collect();
        senders.into_iter().for_each(|sender| self.give_up(sender, now));
        let ends = &self.ends;
        self.held.retain(|held| {
            ends.get(&held.message.to.0).is_some_and(|ends| ends.contains_key(&held.message.to.1))
        });
    }

    pub(super) fn give_up(&mut self, end: EndKey, now: Instant) {
        _ = self.drive(end, now, |connection| connection.handle_silence(Silence::TimedOut, now));
    }
}
