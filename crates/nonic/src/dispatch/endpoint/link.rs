//! An endpoint's connection, from the first call to the last event.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nonic_os::sync::MutexGuard;

use nonic_proto::Transport;
use nonic_proto::cm::PrivateData;

use super::{Endpoint, EndpointCore, EndpointStatus};
use crate::cm::api::{EventKind, Id, IdOption, Parameters, Pending, PortSpace};
use crate::dispatch::event::{ConnectionChange, Consumer, Event};
use crate::dispatch::hub::{self, Key, Member};
use crate::error::{Error, Result, check_private_data, require};
use crate::verbs::context::Cookie;
use crate::verbs::qp::Qp;
use crate::verbs::qp::attributes::{Attributes, Change, Mask, State};

pub const CONNECT_DATA_BYTES: usize = PrivateData::Request.capacity(Transport::Rc, true);
pub const ACCEPT_DATA_BYTES: usize = PrivateData::Reply.capacity(Transport::Rc, true);

/// How soon a graceful disconnect first looks at the send queue again, and how seldom in the end.
const DRAIN_LOOKS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(50)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Unconnected,
    Connecting,
    Accepting,
    Connected,
    /// It takes no more sends, and disconnects once those that it has are complete.
    Disconnecting,
    Disconnected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Outstanding sends complete first.
    Graceful,
    Abrupt,
}

#[derive(Default)]
pub struct Link {
    phase: Phase,
    has_failed: bool,
    /// Each ID has a key of its own, so that an event of the last cannot be taken for the next one's.
    id: Option<(Id, Key)>,
    /// What an active end is to ask for, once it has a route.
    parameters: Parameters,
    local: Option<SocketAddr>,
    remote: Option<SocketAddr>,
    alarm: Option<Instant>,
    patience: Duration,
}

impl<C: Consumer> Endpoint<C> {
    /// The outcome is an event.
    pub fn connect(&self, peer: SocketAddr, parameters: Parameters, timeout: Option<Duration>) -> Result<()> {
        let core = &self.0;
        let mut link = core.lock_to_connect(&parameters, CONNECT_DATA_BYTES)?;
        let (device, key) = (core.hub.context.device(), core.hub.new_key());
        let id = Id::new(device, PortSpace::Tcp, Transport::Rc, &core.hub.pump.connections, Cookie(key.0))?;
        core.hub.enrol(key, Member::Endpoint(Arc::downgrade(core)))?;
        let resolved = core.source_for(peer).and_then(|source| id.resolve_address(source, peer));
        resolved.inspect_err(|_| core.hub.withdraw(key))?;
        (link.parameters, link.remote) = (parameters, Some(peer));
        core.begin(&mut link, Phase::Connecting, (id, key));
        core.set_alarm(&mut link, timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
        Ok(())
    }

    /// Counts as connected, with no event, once `ready` has taken the QP from INIT to RTS.
    pub fn connect_by_hand(&self, ready: impl FnOnce(&Qp) -> Result<()>) -> Result<()> {
        let mut link = self.0.lock_unconnected()?;
        ready(&self.0.qp).map(|()| self.0.enter(&mut link, Phase::Connected))
    }

    /// `Disconnected` follows, unless the connection has already ended. It also gives up a handshake.
    pub fn disconnect(&self, manner: Manner) -> Result<()> {
        self.0.hub.check_not_inherited()?;
        let (core, mut link) = (&self.0, self.0.link.lock());
        match (link.phase, manner) {
            (Phase::Unconnected, _) => return Err(hub::wrong_state("the endpoint has no connection")),
            (Phase::Disconnected, _) | (Phase::Disconnecting, Manner::Graceful) => {}
            (Phase::Connected, Manner::Graceful) => {
                core.enter(&mut link, Phase::Disconnecting);
                link.patience = DRAIN_LOOKS[0];
                core.end_if_drained(&mut link);
            }
            _ => core.end(&mut link, ConnectionChange::Disconnected),
        }
        Ok(())
    }

    /// Makes a disconnected endpoint unconnected. Its flushed completions are still delivered.
    pub fn reset(&self) -> Result<()> {
        self.0.hub.check_open()?;
        let (core, mut link) = (&self.0, self.0.link.lock());
        match link.phase {
            Phase::Unconnected => Ok(()),
            Phase::Disconnected => {
                core.enter(&mut link, Phase::Unconnected);
                (link.local, link.remote) = (None, None);
                core.without_posts(|| {
                    core.completers().for_each(|dispatcher| dispatcher.gather_all());
                    core.qp.modify(&Change::to(State::Reset)).and_then(|()| core.initialise())
                })
            }
            _ => Err(hub::wrong_state("the endpoint is in a connection: disconnect it first")),
        }
    }

    pub fn status(&self) -> Result<EndpointStatus> {
        self.0.hub.check_not_inherited()?;
        let Link { phase, has_failed, local, remote, .. } = *self.0.lock_with_stream_ended();
        let sends = self.0.ledger.sends.lock().len();
        Ok(EndpointStatus {
            phase,
            has_failed,
            local,
            remote,
            sends,
            receives: self.0.ledger.receives.lock().len(),
        })
    }
}

impl<C: Consumer> EndpointCore<C> {
    /// Takes the ID, unless this fails.
    pub(in crate::dispatch) fn accept(
        self: &Arc<Self>,
        request: &mut Option<Id>,
        parameters: &Parameters,
    ) -> Result<()> {
        let mut link = self.lock_to_connect(parameters, ACCEPT_DATA_BYTES)?;
        let answered = || hub::wrong_state("the connection request has been answered");
        let (id, key) = (request.as_ref().ok_or_else(answered)?, self.hub.new_key());
        id.manage(self.qp.number())?;
        self.hub.enrol(key, Member::Endpoint(Arc::downgrade(self)))?;
        self.begin(&mut link, Phase::Accepting, (request.take().ok_or_else(answered)?, key));
        let accepted = link.id.iter().try_for_each(|(id, _)| {
            id.migrate(&self.hub.pump.connections, Cookie(key.0)).and_then(|()| id.accept(parameters))
        });
        link.note_addresses();
        if accepted.is_err() {
            self.end(&mut link, ConnectionChange::AcceptFailed);
        }
        Ok(())
    }

    pub(in crate::dispatch) fn take_news(&self, pending: Pending) {
        let mut link = self.link.lock();
        let Some((id, _)) = link.id.as_ref().filter(|(_, key)| key.0 == pending.cookie.0) else { return };
        let event = pending.open();
        id.last_failure().iter().for_each(|failure| self.ledger.dossier.file_for_connection(failure));
        let private_data = event.parameters.map(|parameters| parameters.private_data).unwrap_or_default();
        let unreachable = |errno| {
            let peer = link.remote.map(|peer| peer.to_string()).unwrap_or_default();
            Some(ConnectionChange::Unreachable(Error::new(errno, format!("cannot reach {peer}: {errno}"))))
        };
        let ending = match event.kind {
            EventKind::AddressResolved => id.resolve_route().err().map(ConnectionChange::Unreachable),
            EventKind::RouteResolved => {
                let sent = id.manage(self.qp.number()).and_then(|()| id.connect(&link.parameters));
                sent.err().map(ConnectionChange::Unreachable)
            }
            EventKind::Established => return self.establish(&mut link, private_data),
            EventKind::Rejected(_) | EventKind::Unreachable(_) | EventKind::Disconnected
                if link.phase == Phase::Accepting =>
            {
                Some(ConnectionChange::AcceptFailed)
            }
            EventKind::AddressError(errno)
            | EventKind::RouteError(errno)
            | EventKind::ConnectError(errno)
            | EventKind::Unreachable(errno) => unreachable(errno),
            EventKind::Rejected(reason) => Some(ConnectionChange::Rejected { reason, private_data }),
            EventKind::Disconnected if self.has_broken(id) => Some(ConnectionChange::Broken),
            EventKind::Disconnected => Some(ConnectionChange::Disconnected),
            EventKind::DeviceRemoval => Some(ConnectionChange::Broken),
            _ => None,
        };
        ending.into_iter().for_each(|change| self.end(&mut link, change));
    }

    /// The peer's disconnect may answer a fault here whose event is still unread. Only on iWARP does it flush the QP.
    fn has_broken(&self, id: &Id) -> bool {
        id.ending().map_or_else(|| self.is_past_recovery(), |ending| !ending.is_orderly())
    }

    pub(in crate::dispatch) fn take_fault(&self) {
        let mut link = self.lock_with_stream_ended();
        if self.is_past_recovery() && !matches!(link.phase, Phase::Unconnected | Phase::Disconnected) {
            self.end(&mut link, ConnectionChange::Broken);
        }
    }

    /// Tries to restart a UD QP that has stopped.
    fn is_past_recovery(&self) -> bool {
        match self.qp.query().map(|attributes| attributes.state) {
            // One failed datagram says nothing about the next.
            Ok(State::Sqe) if self.qp.options().transport == Transport::Ud => {
                self.qp.modify(&Change::to(State::Rts)).is_err()
            }
            Ok(State::Sqe | State::Error) => true,
            // Any fault was of an earlier connection.
            _ => false,
        }
    }

    pub(in crate::dispatch) fn sound_alarm(&self) {
        let mut link = self.link.lock();
        match link.alarm.take_if(|due| *due <= Instant::now()).map(|_| link.phase) {
            Some(Phase::Connecting) => self.end(&mut link, ConnectionChange::TimedOut),
            Some(Phase::Disconnecting) => self.end_if_drained(&mut link),
            _ => {}
        }
    }

    pub(in crate::dispatch) fn abort(&self) {
        let mut link = self.link.lock();
        if link.phase != Phase::Disconnected {
            self.end(&mut link, ConnectionChange::Disconnected);
        }
    }

    pub(super) fn leave_silently(&self) {
        let mut link = self.link.lock();
        self.part(&mut link);
        // What the QP took from a shared queue is not its own to drop.
        if let Some(receives) = self.receives.as_ref().filter(|_| self.ledger.shared.is_some()) {
            receives.release_held(self.qp.number(), false);
        }
    }

    /// A reset would discard the completion of a post that overlapped it. The link is locked, and its
    /// phase takes no sends.
    fn without_posts(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.is_resetting.store(true, Ordering::Relaxed);
        // Posts look at the flags under these locks, so one that has not seen them is now over.
        drop(self.qp.sends());
        drop(self.ledger.receives.lock());
        let outcome = work();
        self.is_resetting.store(false, Ordering::Release);
        outcome
    }

    /// On iWARP a QP is flushed before the event that says why.
    fn lock_with_stream_ended(&self) -> MutexGuard<'_, Link> {
        let mut link = self.link.lock();
        if matches!(link.phase, Phase::Connected | Phase::Disconnecting)
            && let Some(ending) = self.qp.stream_ending()
        {
            let is_orderly = ending.is_orderly();
            self.end(
                &mut link,
                if is_orderly { ConnectionChange::Disconnected } else { ConnectionChange::Broken },
            );
        }
        link
    }

    fn lock_to_connect(&self, parameters: &Parameters, room: usize) -> Result<MutexGuard<'_, Link>> {
        require(self.qp.options().transport == Transport::Rc, "only an RC endpoint connects by address")?;
        self.check_has(&self.connection, "the endpoint has no dispatcher for connection events")?;
        let depth = parameters.initiator_depth.max(parameters.responder_resources);
        require(
            depth <= Some(self.hub.context.device().limits().outstanding_reads),
            "more outstanding reads than the device allows",
        )?;
        check_private_data(&parameters.private_data, room)?;
        self.lock_unconnected()
    }

    fn lock_unconnected(&self) -> Result<MutexGuard<'_, Link>> {
        self.hub.check_open()?;
        let link = self.link.lock();
        match link.phase {
            Phase::Unconnected => Ok(link),
            Phase::Disconnected => Err(hub::wrong_state("the endpoint has had a connection: reset it first")),
            _ => Err(hub::wrong_state("the endpoint already has a connection")),
        }
    }

    /// With no source, an ID would take whichever device has the peer's address, or else the first.
    fn source_for(&self, peer: SocketAddr) -> Result<Option<SocketAddr>> {
        let (device, layout) = (self.hub.context.device(), self.hub.context.device().layout()?);
        let usual = layout.port_with_gid(peer.ip().into()).unwrap_or(layout.first_port());
        let own = layout.ports().filter(|port| port.id.device() == device.index() && port.is_active());
        let source = own.filter_map(|port| port.source_for(peer.ip())).next();
        Ok(source.filter(|_| usual.id.device() != device.index()).map(|source| (source, 0).into()))
    }

    fn begin(&self, link: &mut Link, phase: Phase, id: (Id, Key)) {
        self.receives.iter().for_each(|dispatcher| dispatcher.hold(self.qp.number()));
        _ = id.0.set_option(IdOption::Lenient(C::LENIENCY));
        link.id = Some(id);
        self.enter(link, phase);
    }

    fn establish(&self, link: &mut Link, private_data: Vec<u8>) {
        link.note_addresses();
        let values = Attributes { rnr_timer: crate::dispatch::RNR_TIMER, ..Attributes::default() };
        _ = self.qp.modify(&Change::new(Mask::MIN_RNR_TIMER, values));
        self.enter(link, Phase::Connected);
        self.announce(ConnectionChange::Established { private_data });
        self.receives.iter().for_each(|dispatcher| dispatcher.release_held(self.qp.number(), true));
    }

    fn end_if_drained(&self, link: &mut Link) {
        self.sends.iter().for_each(|dispatcher| dispatcher.gather_all());
        if self.ledger.sends.lock().len() == 0 {
            return self.end(link, ConnectionChange::Disconnected);
        }
        self.set_alarm(link, Some(Instant::now() + link.patience));
        link.patience = (link.patience * 2).min(DRAIN_LOOKS[1]);
    }

    fn end(&self, link: &mut Link, change: ConnectionChange) {
        link.has_failed = change != ConnectionChange::Disconnected;
        self.part(link);
        self.receives.iter().for_each(|dispatcher| dispatcher.release_held(self.qp.number(), false));
        self.announce(change);
    }

    /// The agent finishes the exchange with the peer, so nothing here waits for that.
    fn part(&self, link: &mut Link) {
        if let Some((id, key)) = link.id.take() {
            self.hub.withdraw(key);
            if matches!(link.phase, Phase::Connected | Phase::Disconnecting) {
                _ = id.disconnect();
            }
        }
        _ = self.qp.modify(&Change::to(State::Error));
        self.enter(link, Phase::Disconnected);
    }

    fn enter(&self, link: &mut Link, phase: Phase) {
        link.phase = phase;
        self.takes_sends.store(matches!(phase, Phase::Connected | Phase::Disconnected), Ordering::Relaxed);
        self.set_alarm(link, None);
    }

    fn set_alarm(&self, link: &mut Link, due: Option<Instant>) {
        let earlier = std::mem::replace(&mut link.alarm, due);
        earlier.into_iter().for_each(|due| self.hub.cancel_alarm(due, self.ledger.endpoint));
        due.into_iter().for_each(|due| self.hub.set_alarm(due, self.ledger.endpoint));
    }

    fn announce(&self, change: ConnectionChange) {
        if let Some(dispatcher) = &self.connection {
            let (endpoint, cause) = (self.ledger.tag.clone(), self.ledger.dossier.of_connection());
            dispatcher.deliver(Event::Connection { endpoint, change, cause });
        }
    }
}

impl Link {
    fn note_addresses(&mut self) {
        if let Some(route) = self.id.as_ref().and_then(|(id, _)| id.route().ok()) {
            (self.local, self.remote) = (route.local, route.remote);
        }
    }
}
