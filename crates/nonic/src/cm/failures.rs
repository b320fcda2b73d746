//! Why a connection manager ID's event is a failure.

use std::net::SocketAddr;

use nonic_proto::cm::{PortSpace, RejectReason, Rejection, Silence};

use super::end::{End, Stage, State};
use super::id::Id;
use crate::explain::{About, Explanation, Voice};
use crate::iwarp::why_handshake_failed;

impl Id {
    /// Of the last event that was read and was a failure.
    pub fn last_failure(&self) -> Option<Explanation> {
        self.lock().ok()?.failure.clone()
    }
}

impl End {
    /// The user is reading the `event` of that name.
    pub(super) fn explain(&self, state: &mut State, event: &str, why: impl std::fmt::Display) {
        self.explain_in(Voice::UnlessQuiet, state, event, why);
    }

    pub(super) fn explain_rejection(&self, state: &mut State, rejection: &Rejection) {
        let is_caller = state.peer.is_none();
        let (port, space) = (state.remote.map_or(0, |remote| remote.port()), space_name(state.space));
        let is_abroad = |peer: SocketAddr| self.node.layout().port_with_gid(peer.ip().into()).is_none();
        let why = match rejection.reason {
            RejectReason::InvalidServiceId if state.is_iwarp && state.remote.is_some_and(is_abroad) => {
                format!(
                    "TCP's connection was refused. Possible causes: nobody listens there on port {port}, or only without --net, or a firewall refuses it"
                )
            }
            RejectReason::InvalidServiceId if state.wire.is_some() => {
                format!("nobody listens there on port {port} of {space}")
            }
            RejectReason::InvalidServiceId => format!(
                "nobody listens there on port {port} of {space}, among the programs with this one's --fabric, --link and --net"
            ),
            _ if state.ending.is_some() => state.ending.map(why_handshake_failed).unwrap_or_default(),
            RejectReason::InvalidTransport => "the listener is for another type of QP".into(),
            RejectReason::InvalidMtu => {
                "the peer has a smaller MTU than this host: give both interfaces the same".into()
            }
            RejectReason::NoResources => "the peer has no room for another request".into(),
            RejectReason::Stale => "an older connection still has the number of one of the two QPs".into(),
            RejectReason::InvalidCommId => "the peer no longer knows of the connection".into(),
            RejectReason::Timeout => "the peer gave up waiting, or its ID or its process has gone".into(),
            RejectReason::VendorOption => "the peer's program called rdma_reject_ece".into(),
            RejectReason::Consumer if is_caller => {
                "the peer's program rejected it, failed to accept it, or ended first".into()
            }
            RejectReason::Consumer => {
                "the peer's program gave up, or ended, before the connection stood".into()
            }
            RejectReason::Other(code) => format!("the peer's connection manager gave the reason {code}"),
        };
        // A rejection with private data is a step in the programs' own protocol.
        let is_message = rejection.reason == RejectReason::Consumer
            && rejection.private_data.iter().any(|byte| *byte != 0);
        let event = if state.transport.is_connected() { "REJECTED" } else { "UNREACHABLE" };
        match is_message {
            true => self.explain_in(Voice::Never, state, event, "the peer's program rejected it"),
            false => self.explain(state, event, why),
        }
    }

    pub(super) fn explain_silence(&self, state: &mut State, silence: Silence) {
        if let Some(ending) = state.ending {
            return self.explain(state, "UNREACHABLE", why_handshake_failed(ending));
        }
        let is_joined = state.passage.is_some_and(|way| self.node.layout().connects(way.from, way.to));
        let why = match silence {
            _ if state.wire.is_none() && is_joined => {
                "no answer came. Possible causes: a port was down, or one end has a fault that loses packets"
            }
            _ if state.wire.is_none() => "one of the two ports is down, or has left the other's subnet",
            Silence::NoHost => {
                "the network says that the host cannot be reached. Possible causes: it is down, or a firewall refuses UDP port 4791"
            }
            Silence::TimedOut => {
                "the host does not answer. Possible causes: it is down, UDP port 4791 is not open both ways, or there is NAT"
            }
        };
        self.explain(state, "UNREACHABLE", why);
    }

    fn explain_in(&self, voice: Voice, state: &mut State, event: &str, why: impl std::fmt::Display) {
        let why = state.injected.map_or_else(|| why.to_string(), |rule| rule.blame());
        let subject = match state.remote {
            Some(peer) if state.stage == Stage::AddressResolved => format!("the route to {}", peer.ip()),
            Some(peer) => format!("the connection with {peer}"),
            None => "a connection manager ID".into(),
        };
        let qp = state.joined.as_ref().or(state.managed.as_ref()).and_then(std::sync::Weak::upgrade);
        let about = qp.as_deref().map_or(About::Process, About::Qp);
        state.failure =
            Some(about.explain_in(voice, format!("{subject} failed with RDMA_CM_EVENT_{event}: {why}")));
    }
}

fn space_name(space: PortSpace) -> String {
    format!("RDMA_PS_{space:?}").to_uppercase()
}
