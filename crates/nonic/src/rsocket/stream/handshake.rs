//! Either end of a stream until it is established, and what the connection manager's events do to a socket.

use std::sync::Arc;

use nonic_os::Errno;
use nonic_proto::rsocket::{Failure, Hello};
use nonic_wire::rsocket::{GID_REQUEST_PADDING, decode_hello, encode_hello};

use super::carrier::Carrier;
use super::connection::Connection;
use crate::cm::api::{Event, EventKind, Id, IdOption, Leniency, Parameters, Pending, Request};
use crate::rsocket::Result;
use crate::rsocket::opening::Family;
use crate::rsocket::options::Sizes;
use crate::rsocket::socket::{Role, Socket, State};
use crate::verbs::context::Cookie;

pub struct Handshake {
    pub id: Id,
    carrier: Option<Carrier>,
    peer: Option<Hello>,
    /// For a passive end, the listener that is to hear the outcome.
    listener: Option<Cookie>,
}

impl Handshake {
    /// The ID is resolving its address.
    pub fn active(id: Id) -> Box<Self> {
        Box::new(Self { id, carrier: None, peer: None, listener: None })
    }

    /// A failure rejects the request.
    pub(super) fn passive(
        socket: &Socket,
        sizes: Sizes,
        listener: Cookie,
        (request, peer): (Request, Hello),
    ) -> Result<Box<Self>> {
        let id = request.into_id(&socket.stack.connections, socket.cookie)?;
        // On iWARP it cannot send before its caller has, which rdma-core does only in its program's first call.
        id.set_option(IdOption::Lenient(Leniency::WAITS_QUIETLY))?;
        let carrier = Carrier::new(socket, &id, sizes)?;
        id.accept(&Parameters {
            private_data: encode_hello(&carrier.hello()),
            flow_control: true,
            ..Parameters::default()
        })?;
        Ok(Box::new(Self { id, carrier: Some(carrier), peer: Some(peer), listener: Some(listener) }))
    }

    /// Returns whether the stream is established.
    fn take(&mut self, socket: &Socket, sizes: Sizes, event: &Event) -> Result<bool> {
        match event.kind {
            EventKind::AddressResolved => self.id.resolve_route()?,
            EventKind::RouteResolved => self.call(socket, sizes)?,
            EventKind::Established if self.peer.is_none() => {
                let reply = event.parameters.as_ref().and_then(|reply| decode_hello(&reply.private_data));
                self.peer = Some(reply.ok_or(Errno::PROTO)?);
                return Ok(true);
            }
            EventKind::Established => return Ok(true),
            // The caller may have come, written and gone, with the last word of the handshake lost.
            EventKind::Disconnected if self.peer.is_some() => return Ok(true),
            EventKind::Disconnected => return Err(Errno::CONNRESET),
            EventKind::Rejected(_) => return Err(Errno::CONNREFUSED),
            EventKind::DeviceRemoval => return Err(Errno::NODEV),
            EventKind::AddressError(errno)
            | EventKind::RouteError(errno)
            | EventKind::ConnectError(errno)
            | EventKind::Unreachable(errno) => return Err(errno),
            _ => {}
        }
        Ok(false)
    }

    fn call(&mut self, socket: &Socket, sizes: Sizes) -> Result<()> {
        let carrier = self.carrier.insert(Carrier::new(socket, &self.id, sizes)?);
        let parameters = Parameters {
            private_data: [vec![0; padding(socket.family)], encode_hello(&carrier.hello())].concat(),
            responder_resources: Some(0),
            // An iWARP adapter may end its handshake with a READ.
            initiator_depth: Some(carrier.is_iwarp.into()),
            flow_control: true,
            ..Parameters::default()
        };
        Ok(self.id.connect(&parameters)?)
    }

    fn into_connection(self) -> Option<Box<Connection>> {
        Some(Connection::new(self.id, self.carrier?, self.peer?, self.listener.is_none()))
    }
}

fn padding(family: Family) -> usize {
    if family == Family::Gid { GID_REQUEST_PADDING } else { 0 }
}

impl Socket {
    pub(in crate::rsocket) fn take_connection_event(self: &Arc<Self>, pending: Pending) {
        let mut state = self.lock();
        // It may have been taken off the channel just before the socket gave up that ID.
        if !state.role.id().is_some_and(|id| pending.is_for(id)) {
            return;
        }
        let event = pending.open();
        let listener = self.take_handshake_event(&mut state, &event);
        match (&mut state.role, event.kind) {
            (Role::Listening(listener), EventKind::ConnectRequest(request)) => {
                let data = event
                    .parameters
                    .as_ref()
                    .and_then(|asked| asked.private_data.get(padding(self.family)..));
                if let Some(peer) = data.and_then(decode_hello) {
                    listener.take_request(request, peer);
                }
            }
            (Role::Connected(connection), EventKind::Disconnected) => connection.take_disconnect(),
            (
                Role::Connected(connection),
                EventKind::DeviceRemoval | EventKind::Rejected(_) | EventKind::Unreachable(_),
            ) => connection.take_end(Some(Failure::Reset)),
            (Role::Listening(listener), EventKind::DeviceRemoval) => {
                listener.close();
                (state.role, state.error) = (Role::Unconnected(None), Some(Errno::NODEV));
            }
            _ => {}
        }
        self.settle(&mut state);
        let is_established = matches!(state.role, Role::Connected(_));
        drop(state);
        if let Some(listener) = listener {
            self.report_to(listener, is_established);
        }
    }

    /// If that ends the handshake of a passive end, it gives the listener.
    fn take_handshake_event(&self, state: &mut State, event: &Event) -> Option<Cookie> {
        let Role::Opening(handshake) = &mut state.role else { return None };
        let (outcome, listener) = (handshake.take(self, state.options.sizes, event), handshake.listener);
        if outcome == Ok(false) {
            return None;
        }
        state.error = outcome.err();
        if let Role::Opening(handshake) = std::mem::replace(&mut state.role, Role::Unconnected(None))
            && let Some(connection) = outcome.ok().and_then(|_| handshake.into_connection())
        {
            state.role = Role::Connected(connection);
            self.schedule_probe(state);
        }
        listener
    }
}
