//! Messages between two ends on this host whose ports cannot reach each other.

use std::sync::Arc;
use std::time::Instant;

use nonic_proto::cm::{Connection, Message, PATIENCE, Silence};
use nonic_proto::subnet::{Layout, Passage};
use serde::{Deserialize, Serialize};

use super::{Connections, EndKey, InTransit};

/// It is delivered when the way opens again, as a repeat would be. Both ends wait only so long.
#[derive(Serialize, Deserialize)]
pub struct Held {
    message: InTransit,
    is_awaited: bool,
    #[serde(skip, default = "Instant::now")]
    since: Instant,
}

impl Connections {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub fn adopt(&mut self, layout: Arc<Layout>, now: Instant) {
        self.layout = layout;
        self.send_what_can_go(now);
    }

    pub(super) fn send_what_can_go(&mut self, now: Instant) {
        for place in self.held.keys_where(|held| self.is_open(&held.message)) {
            self.in_transit.extend(self.held.remove(&place).map(|held| held.message));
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
        let place = self.held.last_key_value().map_or(0, |(last, _)| last + 1);
        self.held.insert(place, Held { message, is_awaited: true, since: now });
    }

    pub(super) fn expire_held(&mut self, now: Instant) {
        for place in self.held.keys_where(|held| held.is_awaited && now >= held.since + PATIENCE) {
            let Some(held) = self.held.get_mut(&place) else { continue };
            held.is_awaited = false;
            let InTransit { to, way, ref message } = held.message;
            let wants_answer = matches!(message, Message::Reply(_) | Message::DisconnectRequest);
            let sender = way.map(|(sender, _)| sender).filter(|_| wants_answer);
            let receiver = self.ends.get(&to).and_then(|end| end.connection.as_ref());
            let receiver = receiver.is_some_and(Connection::awaits_peers_handshake).then_some(to);
            sender.into_iter().chain(receiver).for_each(|end| self.give_up(end, now));
        }
        self.held.remove_where(|held| !held.is_awaited && !self.ends.contains_key(&held.message.to));
    }

    pub(super) fn give_up(&mut self, end: EndKey, now: Instant) {
        _ = self.drive(end, now, |connection| connection.handle_silence(Silence::TimedOut, now));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nonic_proto::cm::{Command, Event, Offer, PortSpace, RejectReason};
    use nonic_proto::subnet::{Edit, PortId};
    use nonic_proto::{Guid, Qpn, Transport};

    use super::*;
    use crate::Blueprint;
    use crate::messages::{Binding, EndId, Notice, Path, ProcessId};

    const LISTENER: EndKey = (ProcessId(1), EndId::Own(0));
    const PASSIVE: EndKey = (ProcessId(1), EndId::Spawned(1));
    const CALLER: EndKey = (ProcessId(2), EndId::Own(0));

    fn offer() -> Offer {
        Offer::bare(Transport::Rc, Qpn::truncate(2), &[])
    }

    /// The request has reached its listener.
    fn called(now: Instant) -> Connections {
        let mut all = Connections::new(0, Blueprint::default().layout(Guid(1)).unwrap().into());
        let [remote, local] = ["127.0.0.1:1", "127.0.0.1:2"].map(|address| address.parse().unwrap());
        for (end, address) in [(LISTENER, remote), (CALLER, local)] {
            let space = PortSpace::Tcp;
            all.bind(end, Binding { space, address, reuse: false, one_family: false, destination: None })
                .unwrap();
        }
        all.listen(LISTENER, Transport::Rc, false, true).unwrap();
        let path = Path { local, remote, passage: Passage::default(), traffic_class: 0, wire: None };
        all.connect(CALLER, path, offer(), now).unwrap();
        all
    }

    fn events_of(all: &mut Connections, key: EndKey) -> Vec<Event> {
        let event = |notice| match notice {
            (process, Notice::Changed { end, event, .. }) if (process, end) == key => event,
            _ => None,
        };
        std::iter::from_fn(|| all.poll_notice()).filter_map(event).collect()
    }

    #[test]
    fn a_disconnect_is_answered_though_the_other_end_has_gone_unheard() {
        let now = Instant::now();
        let mut all = called(now);
        all.command(PASSIVE, Command::Accept(offer()), now).unwrap();
        all.command(CALLER, Command::Establish, now).unwrap();
        all.remove(PASSIVE);

        all.command(CALLER, Command::Disconnect, now).unwrap();
        let last = std::iter::from_fn(|| all.poll_notice()).last();
        assert!(matches!(
            last,
            Some((ProcessId(2), Notice::Changed { event: Some(Event::Disconnected), .. }))
        ));
    }

    #[test]
    fn an_end_gives_up_on_an_answer_that_an_outage_keeps_from_it() {
        let (now, accept) = (Instant::now(), (PASSIVE, Command::Accept(offer())));
        for (before, (sender, during), waiting) in [
            (None, accept.clone(), CALLER),
            (None, (PASSIVE, Command::Reject(RejectReason::Consumer.into())), CALLER),
            (None, (PASSIVE, Command::Abandon), CALLER),
            (Some(accept.clone()), (CALLER, Command::Establish), PASSIVE),
            (Some(accept), (CALLER, Command::Abandon), PASSIVE),
        ] {
            let mut all = called(now);
            before.into_iter().for_each(|(end, command)| _ = all.command(end, command, now).unwrap());
            let mut layout = all.layout.as_ref().clone();
            layout.apply(Edit::Disable(PortId::FIRST)).unwrap();
            all.adopt(layout.into(), now);
            all.command(sender, during, now).unwrap();

            all.expire(now + PATIENCE - Duration::from_millis(1));
            assert_eq!(events_of(&mut all, waiting), []);
            all.expire(now + PATIENCE);
            assert_eq!(events_of(&mut all, waiting), [Event::Unreachable(Silence::TimedOut)]);
        }
    }
}
