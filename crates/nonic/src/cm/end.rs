//! What a process knows of one connection manager ID, and how a phase bears on its QP.

use std::sync::{Arc, Weak};
use std::time::Instant;

use nonic_agent::messages::{EndId, Path, Refusal, WirePath};
use nonic_os::sync::{Mutex, MutexGuard};
use nonic_proto::cm::{Command, Ece, Event, Offer, Phase, PortSpace};
use nonic_proto::iwarp::Ending;
use nonic_proto::subnet::Passage;
use nonic_proto::{AckTimeout, Psn, RetryCount, Transport};

use super::event::{Channel, News, Pending};
use super::multicast::Join;
use crate::error::Result;
use crate::explain::Explanation;
use crate::iwarp::Leniency;
use crate::node::{Device, Node, QpNumber};
use crate::verbs::context::Cookie;
use crate::verbs::qp::QpCore;

pub struct End {
    pub node: Arc<Node>,
    pub device: Weak<Device>,
    pub id: EndId,
    state: Mutex<State>,
}

/// How far the ID has come before, or instead of, having a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Idle,
    Bound,
    Listening,
    AddressResolved,
    RouteResolved,
    /// A request made it, and has no answer yet.
    Requested,
    /// It has connected or answered. The agent's life cycle has the rest.
    Engaged,
    /// Its device has been removed, or its handshake has lost the agent, and it can only be destroyed.
    Orphaned,
}

pub struct State {
    pub space: PortSpace,
    pub transport: Transport,
    pub is_iwarp: bool,
    pub stage: Stage,
    pub phase: Option<Phase>,
    pub local: Option<std::net::SocketAddr>,
    pub remote: Option<std::net::SocketAddr>,
    /// Its user left the choice of its port to the fabric.
    pub has_any_port: bool,
    /// Present once it is tied to a device.
    pub passage: Option<Passage>,
    pub joins: Vec<Join>,
    /// Present if the peer is on another host.
    pub wire: Option<WirePath>,
    pub options: Options,
    /// Where this end's QP is to start receiving.
    pub psn: Psn,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub retry_count: RetryCount,
    pub peer: Option<Offer>,
    /// The QP that the connection manager moves through its states, if it was given one.
    pub managed: Option<Weak<QpCore>>,
    /// That QP came with a connect or an accept, and another try may name another.
    pub is_qp_named: bool,
    /// The QP that the connection was made for, whoever moves it.
    pub joined: Option<Weak<QpCore>>,
    pub reserved: Option<Arc<QpNumber>>,
    pub was_established: bool,
    /// The user has read of the connection's end, or ended it in a way that raises no event.
    pub knows_end: bool,
    /// The user has asked for the connection's end.
    pub is_leaving: bool,
    /// When a disconnect arrived whose event is being kept back.
    pub kept_disconnect: Option<Instant>,
    pub failure: Option<Explanation>,
    /// Why its stream has ended.
    pub ending: Option<Ending>,
    /// The fault that has doomed its connection.
    pub injected: Option<nonic_proto::fault::Rule>,
    outlet: Outlet,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub traffic_class: u8,
    pub reuse_address: bool,
    pub one_family: Option<bool>,
    pub ack_timeout: Option<AckTimeout>,
    pub ece: Ece,
    pub is_addressed_by_gid: bool,
    pub leniency: Leniency,
}

enum Outlet {
    /// The ID is between channels, or the request that made it has not been read.
    Unclaimed(Vec<News>),
    Channel(Arc<Channel>, Cookie),
    Muted,
    Destroyed,
}

impl End {
    pub fn new(node: &Arc<Node>, device: Weak<Device>, id: EndId, mut state: State) -> Arc<Self> {
        state.is_iwarp = node.iwarp.is_some();
        let end = Arc::new(Self { node: node.clone(), device, id, state: Mutex::new(state) });
        node.ends.insert(&end);
        end
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, State>> {
        self.state.try_lock()
    }

    pub fn command(&self, state: &mut State, command: Command) -> std::result::Result<(), Refusal> {
        let (phase, opened) = self.node.command(self.id, command)?;
        match opened {
            Some(opened) => self.open_stream(state, opened),
            None if phase.is_over() => self.close_stream(state),
            None => {}
        }
        self.enter(state, phase, |_| {});
        Ok(())
    }

    /// Replies and notices travel apart, so an earlier phase can come after a later one. That is
    /// harmless, because a phase only ever lets go of things. `announce` runs first.
    pub fn enter(&self, state: &mut State, phase: Phase, announce: impl FnOnce(&mut State)) {
        if !phase.is_handshake() || state.phase.is_none() {
            state.phase = Some(phase);
        }
        match state.joined.as_ref().and_then(Weak::upgrade).filter(|_| !phase.is_handshake()) {
            Some(qp) => qp.end_handshake(self.id, || announce(state)),
            None => announce(state),
        }
        if !phase.reserves_number() {
            state.reserved = None;
            if state.is_destroyed() {
                self.node.ends.remove(self.id);
            }
        }
    }

    /// The end lingers for as long as it reserves its QP's number.
    pub fn destroy(&self) {
        let mut state = self.lock();
        if state.is_destroyed() {
            return;
        }
        let unread = state.take_unread(self, Outlet::Destroyed);
        self.leave_all(&mut state);
        self.close_stream(&state);
        let phase = if state.stage == Stage::Idle { Phase::Closed } else { self.node.destroy_end(self.id) };
        self.enter(&mut state, phase, |_| {});
        drop(state);
        // Unread requests destroy their own ends as they go.
        drop(unread);
    }
}

impl State {
    pub fn new(space: PortSpace, transport: Transport) -> Result<Self> {
        Ok(Self {
            space,
            transport,
            is_iwarp: false,
            stage: Stage::Idle,
            phase: None,
            local: None,
            remote: None,
            has_any_port: false,
            passage: None,
            joins: Vec::new(),
            wire: None,
            options: Options::default(),
            psn: Psn::truncate(crate::error::random()? as u32),
            responder_resources: 0,
            initiator_depth: 0,
            retry_count: RetryCount::default(),
            peer: None,
            managed: None,
            is_qp_named: false,
            joined: None,
            reserved: None,
            was_established: false,
            knows_end: false,
            is_leaving: false,
            kept_disconnect: None,
            failure: None,
            ending: None,
            injected: None,
            outlet: Outlet::Unclaimed(Vec::new()),
        })
    }

    pub fn path(&self) -> Option<Path> {
        let wire = self.wire.map(|wire| WirePath { ack_timeout: self.ack_timeout(), ..wire });
        Some(Path {
            local: self.local?,
            remote: self.remote?,
            passage: self.passage?,
            traffic_class: self.options.traffic_class,
            wire,
        })
    }

    pub fn channel(&self) -> Option<&Channel> {
        if let Outlet::Channel(channel, _) = &self.outlet { Some(channel) } else { None }
    }

    /// Gives `news` back if the ID is to hear no more.
    pub fn tell(&mut self, end: &Arc<End>, news: News) -> Option<News> {
        if self.kept_disconnect.take().is_some() {
            self.deliver(end, News::Connection(Event::Disconnected));
        }
        self.deliver(end, news)
    }

    fn deliver(&mut self, end: &Arc<End>, news: News) -> Option<News> {
        match &mut self.outlet {
            Outlet::Unclaimed(waiting) => waiting.push(news),
            Outlet::Channel(channel, cookie) => {
                channel.events().push(Pending { cookie: *cookie, end: end.clone(), news })
            }
            Outlet::Muted | Outlet::Destroyed => return Some(news),
        }
        None
    }

    pub fn direct_events(&mut self, end: &Arc<End>, channel: &Arc<Channel>, cookie: Cookie) {
        for news in self.take_unread(end, Outlet::Channel(channel.clone(), cookie)) {
            self.deliver(end, news);
        }
    }

    pub fn hold_events(&mut self, end: &End) {
        self.outlet = Outlet::Unclaimed(self.take_unread(end, Outlet::Destroyed));
    }

    /// Drops its unread events, and all later ones.
    pub fn mute(&mut self, end: &End) {
        if !self.is_destroyed() {
            self.take_unread(end, Outlet::Muted);
        }
    }

    /// Drops those of its unread events that match.
    pub fn withdraw(&mut self, end: &End, matches: impl Fn(&News) -> bool) {
        match &mut self.outlet {
            Outlet::Unclaimed(waiting) => waiting.retain(|news| !matches(news)),
            Outlet::Channel(channel, _) => {
                channel.events().withdraw(std::ptr::from_ref(end).addr(), |pending| matches(&pending.news));
            }
            Outlet::Muted | Outlet::Destroyed => {}
        }
    }

    pub fn is_destroyed(&self) -> bool {
        matches!(self.outlet, Outlet::Destroyed)
    }

    fn take_unread(&mut self, end: &End, next: Outlet) -> Vec<News> {
        match std::mem::replace(&mut self.outlet, next) {
            Outlet::Unclaimed(waiting) => waiting,
            Outlet::Channel(channel, _) => {
                let withdrawn = channel.events().withdraw(std::ptr::from_ref(end).addr(), |_| true);
                withdrawn.into_iter().map(|pending| pending.news).collect()
            }
            Outlet::Muted | Outlet::Destroyed => Vec::new(),
        }
    }
}
