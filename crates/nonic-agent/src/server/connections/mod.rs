//! Every connection manager ID on the fabric, and the carrying of messages between them.

mod correspondence;
mod outage;
mod remote;
#[cfg(test)]
mod simulation;
mod tapped;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use nonic_proto::Transport;
use nonic_proto::cm::{
    CommId, Command, Connection, LISTENER_GRACE, Message, Offer, Output, PATIENCE, Phase, PortSpace,
    RejectReason,
};
use nonic_proto::subnet::{Layout, Passage};
use serde::{Deserialize, Serialize};

use self::correspondence::Correspondence;
pub use self::correspondence::Route;
use self::outage::Held;
use super::estate::{Clerk, Kept, KeptValue};
use super::ports::{PortKey, Ports};
use super::taps::Taps;
use crate::messages::{Binding, EndId, Notice, Path, ProcessId, Refusal};

/// The most IDs of one process, counting requests that it has not read and ends in time-wait.
const MAX_ENDS: usize = 1 << 18;

/// Callers are rejected while a listening process has this many requests to answer.
const MOST_UNANSWERED: usize = 1 << 14;

pub type EndKey = (ProcessId, EndId);

pub struct Connections {
    ends: Kept<EndKey, End>,
    ports: Ports,
    spawned: KeptValue<u64>,
    timers: BTreeSet<(Instant, EndKey)>,
    /// It is empty whenever the ledger is written.
    in_transit: VecDeque<InTransit>,
    /// In order.
    held: Kept<u64, Held>,
    notices: VecDeque<(ProcessId, Notice)>,
    /// Those that have found no listener yet, or no way to one.
    early_calls: Kept<EndKey, LocalCall>,
    layout: Arc<Layout>,
    abroad: Correspondence,
    loads: HashMap<ProcessId, Load>,
    pub taps: Taps,
}

/// How many ends a process has.
#[derive(Clone, Copy, Default)]
struct Load {
    all: usize,
    unanswered: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct LocalCall {
    caller: EndKey,
    space: PortSpace,
    path: Path,
    offer: Offer,
    #[serde(skip, default = "Instant::now")]
    began: Instant,
}

#[derive(Serialize, Deserialize)]
struct InTransit {
    to: EndKey,
    /// Its sender and the ports that it passes. The agent's own refusal has none.
    way: Option<(EndKey, Passage)>,
    message: Message,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Peer {
    Here(EndKey, Passage),
    Abroad(CommId),
}

#[derive(Default, Serialize, Deserialize)]
struct End {
    port: Option<PortKey>,
    is_listening: bool,
    /// For a listener.
    has_ip_header: bool,
    connection: Option<Connection>,
    peer: Option<Peer>,
    /// A request made it, and its process has yet to act on that.
    is_unanswered: bool,
    /// Its user has let go, so it stays only until its life cycle ends.
    is_destroyed: bool,
}

impl Connections {
    pub fn new(seed: u64, layout: Arc<Layout>) -> Self {
        Self {
            ends: Kept::default(),
            ports: Ports::new((seed >> 48) as u16),
            spawned: KeptValue::default(),
            timers: BTreeSet::new(),
            in_transit: VecDeque::new(),
            notices: VecDeque::new(),
            early_calls: Kept::default(),
            layout,
            held: Kept::default(),
            abroad: Correspondence::default(),
            loads: HashMap::new(),
            taps: Taps::default(),
        }
    }

    pub fn show(&mut self, clerk: &mut Clerk) {
        clerk.see(&mut self.ends);
        clerk.see_one(&mut self.spawned);
        clerk.see(&mut self.held);
        clerk.see(&mut self.early_calls);
        self.ports.show(clerk);
        self.abroad.show(clerk);
        self.taps.show(clerk);
    }

    /// Every wait begins again.
    pub fn resume(&mut self, layout: Arc<Layout>, now: Instant) {
        self.layout = layout;
        self.taps.resume(now);
        self.abroad.resume(|key| self.ends.contains_key(&key), now);
        for (key, end) in self.ends.remove_where(|_| true) {
            self.insert(key, end);
            _ = self.drive(key, now, |connection| connection.resume(now));
        }
    }

    pub fn bind(&mut self, key: EndKey, binding: Binding) -> Result<u16, Refusal> {
        if self.end(key).is_ok() {
            return Err(Refusal::WrongState);
        }
        if self.load_of(key.0).all >= MAX_ENDS {
            return Err(Refusal::TooManyEnds);
        }
        let port = self.ports.bind(key, binding)?;
        self.insert(key, End { port: Some(port), ..End::default() });
        Ok(port.1)
    }

    pub fn listen(
        &mut self,
        key: EndKey,
        transport: Transport,
        one_family: bool,
        has_ip_header: bool,
    ) -> Result<(), Refusal> {
        let end = self.end(key)?;
        let port = end.port.filter(|_| end.connection.is_none()).ok_or(Refusal::WrongState)?;
        self.ports.listen(port, key, transport, one_family)?;
        let end = self.end(key)?;
        (end.is_listening, end.has_ip_header) = (true, has_ip_header);
        Ok(())
    }

    pub fn connect(&mut self, key: EndKey, path: Path, offer: Offer, now: Instant) -> Result<Phase, Refusal> {
        let end = self.end(key)?;
        let (space, _) =
            end.port.filter(|_| end.connection.is_none() && !end.is_listening).ok_or(Refusal::WrongState)?;
        end.connection = Some(Connection::active(offer.transport));
        match path.wire {
            Some(wire) => {
                let peer = self.call_abroad(key, space, path, wire, offer, now);
                self.introduce(key, peer);
            }
            None => self.call_here(LocalCall { caller: key, space, path, offer, began: now }, now),
        }
        self.carry(now);
        Ok(Phase::Opening)
    }

    fn call_here(&mut self, call: LocalCall, now: Instant) {
        let listener = self.ports.listener(call.space, call.path.remote);
        if self.goes_by_letter(&call) {
            let (caller, peer) = (call.caller, self.call_by_letter(call, now));
            return self.introduce(caller, peer);
        }
        if self.is_early(&call, now) {
            return self.early_calls.insert(call.caller, call);
        }
        if !self.has_way(&call) {
            return self.give_up(call.caller, now);
        }
        let LocalCall { caller, path, offer, .. } = call;
        let listener = self.listener_for(listener, offer.transport);
        let (back, way_back) = (path.reversed(), path.reversed().passage);
        let peer = listener.map(|listener| {
            Peer::Here(self.spawn(listener, Peer::Here(caller, way_back), back, offer), path.passage)
        });
        self.introduce(caller, peer);
    }

    fn goes_by_letter(&self, call: &LocalCall) -> bool {
        let listener = self.ports.listener(call.space, call.path.remote).map(|(listener, _)| listener);
        [call.caller].into_iter().chain(listener).any(|(process, _)| self.taps.wants_letters(process))
    }

    fn has_way(&self, call: &LocalCall) -> bool {
        self.layout.connects(call.path.passage.from, call.path.passage.to)
    }

    fn is_early(&self, call: &LocalCall, now: Instant) -> bool {
        if self.has_way(call) {
            now < call.began + LISTENER_GRACE && self.ports.listener(call.space, call.path.remote).is_none()
        } else {
            now < call.began + PATIENCE
        }
    }

    fn repeat_early_calls(&mut self, now: Instant) {
        let due = self.early_calls.keys_where(|call| self.goes_by_letter(call) || !self.is_early(call, now));
        let mut calls: Vec<_> = due.iter().filter_map(|caller| self.early_calls.remove(caller)).collect();
        calls.sort_by_key(|call| call.began);
        for call in calls {
            let connection = self.ends.get(&call.caller).and_then(|end| end.connection.as_ref());
            if connection.is_some_and(|connection| connection.phase().is_handshake()) {
                self.call_here(call, now);
            }
        }
        self.carry(now);
    }

    fn introduce(&mut self, caller: EndKey, peer: Result<Peer, RejectReason>) {
        match peer {
            Ok(peer) => self.end(caller).into_iter().for_each(|end| end.peer = Some(peer)),
            Err(reason) => self.in_transit.push_back(InTransit {
                to: caller,
                way: None,
                message: Message::Reject(reason.into()),
            }),
        }
    }

    fn listener_for(
        &self,
        found: Option<(EndKey, Transport)>,
        wanted: Transport,
    ) -> Result<EndKey, RejectReason> {
        let (listener, transport) = found.ok_or(RejectReason::InvalidServiceId)?;
        if transport.is_connected() != wanted.is_connected() {
            return Err(RejectReason::InvalidTransport);
        }
        let Load { all, unanswered } = self.load_of(listener.0);
        if all < MAX_ENDS && unanswered < MOST_UNANSWERED {
            Ok(listener)
        } else {
            Err(RejectReason::NoResources)
        }
    }

    fn spawn(&mut self, (process, listener): EndKey, caller: Peer, path: Path, offer: Offer) -> EndKey {
        *self.spawned += 1;
        let key = (process, EndId::Spawned(*self.spawned));
        let connection = Some(Connection::passive(offer.transport));
        self.insert(key, End { connection, peer: Some(caller), is_unanswered: true, ..End::default() });
        self.notices.push_back((process, Notice::Requested { end: key.1, listener, path, offer }));
        key
    }

    pub fn command(&mut self, key: EndKey, command: Command, now: Instant) -> Result<Phase, Refusal> {
        if command == Command::Reuse && self.end(key).is_err() {
            return Ok(Phase::Reused);
        }
        if self.end(key).is_ok_and(|end| std::mem::take(&mut end.is_unanswered)) {
            self.loads.entry(key.0).and_modify(|load| load.unanswered -= 1);
        }
        let (outcome, phase) = self.drive(key, now, |connection| connection.handle_command(command, now))?;
        self.carry(now);
        outcome.map(|()| phase).map_err(|_| Refusal::WrongState)
    }

    /// The process still hears of the end's phases, until its QP's number is free.
    pub fn destroy(&mut self, key: EndKey, now: Instant) -> Phase {
        let Ok(end) = self.end(key) else { return Phase::Closed };
        end.is_destroyed = true;
        if let Some(port) = end.port.take() {
            self.ports.release(port, key);
        }
        self.command(key, Command::Abandon, now).unwrap_or_else(|_| {
            self.remove(key);
            Phase::Closed
        })
    }

    pub fn destroy_all(&mut self, process: ProcessId, now: Instant) {
        let own = self.ends.range((process, EndId::Own(0))..=(process, EndId::Spawned(u64::MAX)));
        for key in own.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.destroy(key, now);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.expire_held(now);
        self.send_what_can_go(now);
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            _ = self.drive(key, now, |connection| connection.handle_timeout(now));
        }
        while let Some(key) = self.abroad.poll_expired(now) {
            self.give_up(key, now);
        }
    }

    pub fn poll_notice(&mut self) -> Option<(ProcessId, Notice)> {
        self.notices.pop_front().or_else(|| self.taps.poll_notice())
    }

    fn carry(&mut self, now: Instant) {
        while let Some(next) = self.in_transit.pop_front() {
            match next.way {
                _ if !self.is_open(&next) => self.hold(next, now),
                // As on Linux, an end that has gone is answered for.
                Some((sender, _))
                    if next.message == Message::DisconnectRequest && !self.ends.contains_key(&next.to) =>
                {
                    self.in_transit.push_back(InTransit {
                        to: sender,
                        way: None,
                        message: Message::DisconnectReply,
                    })
                }
                _ => _ = self.drive(next.to, now, |connection| connection.handle_message(next.message, now)),
            }
        }
    }

    /// Gives one input to an end's state machine, and routes what comes out.
    fn drive<T>(
        &mut self,
        key: EndKey,
        now: Instant,
        input: impl FnOnce(&mut Connection) -> T,
    ) -> Result<(T, Phase), Refusal> {
        let end = self.ends.get_mut(&key).ok_or(Refusal::WrongState)?;
        let connection = end.connection.as_mut().ok_or(Refusal::WrongState)?;
        let mut told = connection.phase();
        let outcome = input(connection);
        let phase = connection.phase();
        while let Some(output) = connection.poll_output() {
            match output {
                Output::Send(message) => match end.peer {
                    Some(Peer::Here(to, passage)) => {
                        self.in_transit.push_back(InTransit { to, way: Some((key, passage)), message })
                    }
                    Some(Peer::Abroad(id)) => {
                        _ = self.abroad.with(id, |exchange| exchange.send(message, now))
                    }
                    None => {}
                },
                Output::Tell(event) => {
                    told = phase;
                    self.notices
                        .push_back((key.0, Notice::Changed { end: key.1, phase, event: Some(event) }));
                }
            }
        }
        if told != phase {
            self.notices.push_back((key.0, Notice::Changed { end: key.1, phase, event: None }));
        }
        self.timers.extend(connection.poll_timeout().map(|due| (due, key)));
        let is_finished = end.is_destroyed && !phase.reserves_number();
        if let Some(Peer::Abroad(id)) = end.peer {
            self.abroad.follow(id, phase, is_finished, now);
        }
        if is_finished {
            self.remove(key);
        }
        Ok((outcome, phase))
    }

    fn end(&mut self, key: EndKey) -> Result<&mut End, Refusal> {
        self.ends.get_mut(&key).ok_or(Refusal::WrongState)
    }

    fn load_of(&self, process: ProcessId) -> Load {
        self.loads.get(&process).copied().unwrap_or_default()
    }

    fn insert(&mut self, key: EndKey, end: End) {
        let load = self.loads.entry(key.0).or_default();
        (load.all, load.unanswered) = (load.all + 1, load.unanswered + usize::from(end.is_unanswered));
        self.ends.insert(key, end);
    }

    fn remove(&mut self, key: EndKey) {
        self.early_calls.remove(&key);
        if let Some((_, load)) = self.ends.remove(&key).zip(self.loads.get_mut(&key.0)) {
            load.all -= 1;
            if load.all == 0 {
                self.loads.remove(&key.0);
            }
        }
    }
}
