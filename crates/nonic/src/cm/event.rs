//! Event channels, and what reading an event does.

use std::fmt;
use std::sync::Arc;

use nonic_os::Errno;
use nonic_os::event_queue::{EventQueue, Owned};
use nonic_proto::cm::{self, Offer, PrivateData, RejectReason, Silence};
use nonic_proto::{Gid, QKey, Qpn, Transport};

use super::end::{End, State};
use super::id::Id;
use crate::error::{Error, Result};
use crate::verbs::address::AddressVector;
use crate::verbs::context::{self, Cookie};

pub struct Channel(EventQueue<Pending>);

impl Channel {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self(context::new_event_queue()?)))
    }

    pub fn events(&self) -> &EventQueue<Pending> {
        &self.0
    }
}

/// An event that has been taken off its channel, and is yet to be opened.
pub struct Pending {
    /// For a request, that of the listener.
    pub cookie: Cookie,
    pub(super) end: Arc<End>,
    pub(super) news: News,
}

impl Owned for Pending {
    fn owner(&self) -> usize {
        Arc::as_ptr(&self.end).addr()
    }
}

pub(super) enum News {
    Plain(EventKind),
    /// With the name of its event, and its cause.
    Failure(EventKind, &'static str, String),
    Request(Request),
    Connection(cm::Event),
    Join(Gid, Cookie, std::result::Result<(), Errno>),
}

pub struct Event {
    pub kind: EventKind,
    /// The peer's, as they bear on this end: its initiator depth is this end's responder resources.
    /// The private data is padded with zeroes to the size of its field, as on a wire. iWARP has no such field.
    pub parameters: Option<Parameters>,
}

#[derive(Debug)]
pub enum EventKind {
    AddressResolved,
    AddressError(Errno),
    RouteResolved,
    RouteError(Errno),
    ConnectRequest(Request),
    /// The passive end has accepted, and the user is to ready its own QP and establish.
    ConnectResponse,
    ConnectError(Errno),
    Unreachable(Errno),
    Rejected(RejectReason),
    Established,
    DatagramServiceFound(DatagramService),
    DatagramServiceRefused(RejectReason),
    Disconnected,
    TimeWaitOver,
    DeviceRemoval,
    /// The ID's address is no longer its port's.
    AddressChanged,
    /// These two carry the cookie of the join.
    MulticastJoined(DatagramService, Cookie),
    MulticastError(Errno, Cookie),
    Posted {
        code: u32,
        status: i32,
        argument: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatagramService {
    pub vector: AddressVector,
    pub qpn: Qpn,
    pub qkey: QKey,
}

/// What a user passes to connect or accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub private_data: Vec<u8>,
    /// None means as many as can be had.
    pub responder_resources: Option<u8>,
    pub initiator_depth: Option<u8>,
    pub flow_control: bool,
    pub retry_count: u8,
    pub rnr_retry: u8,
    /// These two are for a QP that the user moves through its states itself.
    pub qpn: Qpn,
    pub has_srq: bool,
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            private_data: Vec::new(),
            responder_resources: None,
            initiator_depth: None,
            flow_control: false,
            retry_count: 7,
            rnr_retry: 7,
            qpn: Qpn::default(),
            has_srq: false,
        }
    }
}

/// A connection request that has no ID yet. Dropping it rejects it.
pub struct Request(Option<Arc<End>>);

impl Request {
    pub(super) fn new(end: Arc<End>) -> Self {
        Self(Some(end))
    }

    pub fn transport(&self) -> Transport {
        self.end().lock().transport
    }

    pub fn into_id(self, channel: &Arc<Channel>, cookie: Cookie) -> Result<Id> {
        let id = self.into_silent_id()?;
        id.migrate(channel, cookie).map(|()| id)
    }

    /// The ID's events wait until it is migrated to a channel.
    pub fn into_silent_id(mut self) -> Result<Id> {
        let device = self.end().device.upgrade();
        let device = device.ok_or_else(|| Error::new(Errno::NODEV, "the device has been closed"))?;
        Ok(Id { end: self.0.take().expect("present until now"), device })
    }

    fn end(&self) -> &Arc<End> {
        self.0.as_ref().expect("present until it becomes an ID")
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.0.iter().for_each(|end| end.node.unless_inherited(|_| end.destroy()));
    }
}

impl Pending {
    pub(crate) fn is_for(&self, id: &Id) -> bool {
        Arc::ptr_eq(&self.end, &id.end)
    }

    /// Does what librdmacm does as it hands an event over. In particular, an active end's QP
    /// becomes ready only here, so receives posted before this are in time.
    pub fn open(self) -> Event {
        let (kind, parameters) = match self.news {
            News::Plain(kind) => (kind, None),
            News::Failure(kind, event, why) => {
                self.end.explain(&mut self.end.lock(), event, why);
                (kind, None)
            }
            News::Request(request) => {
                let parameters = request.end().lock().peer_parameters(PrivateData::Request);
                (EventKind::ConnectRequest(request), parameters)
            }
            News::Join(group, cookie, Ok(())) => (self.end.lock().complete_join(group, cookie), None),
            News::Join(group, cookie, Err(errno)) => {
                let why = match errno {
                    Errno::NETDOWN => format!("it cannot join {}, as its port is down", group.to_ip()),
                    _ => format!(
                        "a change to its port has made the subnet manager forget that it joined {}",
                        group.to_ip()
                    ),
                };
                self.end.explain(&mut self.end.lock(), "MULTICAST_ERROR", why);
                (EventKind::MulticastError(errno, cookie), None)
            }
            News::Connection(event) => open_connection_event(&self.end, &mut self.end.lock(), event),
        };
        if matches!(kind, EventKind::Disconnected | EventKind::Rejected(_) | EventKind::Unreachable(_)) {
            self.end.lock().knows_end = true;
        }
        Event { kind, parameters }
    }
}

fn open_connection_event(end: &End, state: &mut State, event: cm::Event) -> (EventKind, Option<Parameters>) {
    match state.as_user_sees(event) {
        cm::Event::Replied(offer) => {
            let service = DatagramService {
                vector: state.vector(&end.node.layout()),
                qpn: offer.qpn,
                qkey: offer.qkey,
            };
            state.learn_peer(offer);
            let kind = if state.transport.is_connected() {
                end.take_reply(state)
            } else {
                EventKind::DatagramServiceFound(service)
            };
            (kind, state.peer_parameters(PrivateData::Reply))
        }
        cm::Event::Rejected(rejection) => {
            end.explain_rejection(state, &rejection);
            let private_data = state.padded(&rejection.private_data, PrivateData::Reject);
            let kind = if state.transport.is_connected() {
                end.fail_managed_qp(state);
                EventKind::Rejected(rejection.reason)
            } else {
                EventKind::DatagramServiceRefused(rejection.reason)
            };
            (kind, Some(Parameters { private_data, retry_count: 0, rnr_retry: 0, ..Parameters::default() }))
        }
        cm::Event::Established => {
            state.was_established = true;
            (EventKind::Established, None)
        }
        cm::Event::Disconnected => (EventKind::Disconnected, None),
        cm::Event::Unreachable(silence) => {
            let errno = if silence == Silence::NoHost { Errno::HOSTUNREACH } else { Errno::TIMEDOUT };
            end.explain_silence(state, silence);
            (EventKind::Unreachable(errno), None)
        }
        cm::Event::TimeWaitOver => (EventKind::TimeWaitOver, None),
    }
}

impl State {
    pub(super) fn as_user_sees(&self, event: cm::Event) -> cm::Event {
        match event {
            // The passive end gave up just as this end's user was being told that all was well.
            cm::Event::Rejected(_) if self.was_established => cm::Event::Disconnected,
            other => other,
        }
    }

    pub(super) fn learn_peer(&mut self, offer: Offer) {
        (self.responder_resources, self.initiator_depth) = (offer.initiator_depth, offer.responder_resources);
        self.peer = Some(offer);
    }

    fn peer_parameters(&self, carrier: PrivateData) -> Option<Parameters> {
        self.peer.as_ref().map(|peer| Parameters {
            private_data: self.padded(&peer.private_data, carrier),
            responder_resources: Some(peer.initiator_depth),
            initiator_depth: Some(peer.responder_resources),
            flow_control: peer.flow_control,
            retry_count: if carrier == PrivateData::Request { peer.retry_count.get() } else { 0 },
            rnr_retry: peer.rnr_retry.get(),
            qpn: peer.qpn,
            has_srq: peer.has_srq,
        })
    }

    fn padded(&self, data: &[u8], carrier: PrivateData) -> Vec<u8> {
        let mut padded = data.to_vec();
        if !self.is_iwarp {
            padded.resize(self.capacity(carrier).max(data.len()), 0);
        }
        padded
    }

    pub(super) fn capacity(&self, carrier: PrivateData) -> usize {
        if self.is_iwarp {
            return nonic_proto::iwarp::MOST_PRIVATE_BYTES;
        }
        carrier.capacity(self.transport, !self.options.is_addressed_by_gid)
    }
}
