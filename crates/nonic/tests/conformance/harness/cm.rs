//! Connection manager IDs, each with a channel of its own.

use std::net::SocketAddr;
use std::ops::Deref;

pub use nonic::raw::cm::EventKind::*;
pub use nonic::raw::cm::{
    Channel, Ending, Event, Id, IdOption, Leniency, Parameters, PortSpace, RejectReason,
};

use super::*;

/// Reads an ID's next event, which must match, and gives the peer's parameters.
macro_rules! expect_event {
    ($id:expr, $kind:pat) => {{
        let event = $id.event();
        assert!(matches!(event.kind, $kind), "expected {}, got {:?}", stringify!($kind), event.kind);
        event.parameters
    }};
}
pub(crate) use expect_event;

pub struct CmId {
    pub id: Id,
    pub channel: Arc<Channel>,
    pub cookie: Cookie,
    pub member: Member,
}

/// One end of a connection, whose ID manages its QP.
pub struct End {
    pub id: CmId,
    pub qp: Endpoint,
}

impl Member {
    pub fn cm_id(&self, transport: Transport) -> CmId {
        let space = if transport == Ud { PortSpace::Udp } else { PortSpace::Tcp };
        self.make_id(|channel, cookie| Id::new(&self.device, space, transport, channel, cookie))
    }

    pub fn listener(&self, transport: Transport) -> CmId {
        let id = self.cm_id(transport);
        id.bind((self.ip(), 0).into()).unwrap();
        id.listen().unwrap();
        id
    }

    /// An ID that is ready to connect to `address`.
    pub fn caller(&self, transport: Transport, address: SocketAddr) -> CmId {
        self.caller_from(None, transport, address)
    }

    /// An ID with no source would take whichever port of this host has `address`.
    pub fn caller_from_own_port(&self, transport: Transport, address: SocketAddr) -> CmId {
        self.caller_from(Some((self.ip(), 0).into()), transport, address)
    }

    fn caller_from(&self, source: Option<SocketAddr>, transport: Transport, address: SocketAddr) -> CmId {
        let id = self.cm_id(transport);
        id.resolve_address(source, address).unwrap();
        expect_event!(id, AddressResolved);
        id.resolve_route().unwrap();
        expect_event!(id, RouteResolved);
        id
    }

    /// An end whose request is on its way to `listener`.
    pub fn call(&self, listener: &CmId) -> End {
        self.call_address(listener.address())
    }

    pub fn call_address(&self, address: SocketAddr) -> End {
        let end = self.caller(Rc, address).with_qp(self.endpoint(Rc));
        end.id.connect(&Parameters::default()).unwrap();
        end
    }

    /// The active and the passive end of an established connection.
    pub fn connection(&self, listener: &CmId) -> (End, End) {
        let (active, passive) = (self.call(listener), listener.answer());
        establish(&active.id, &passive.id);
        (active, passive)
    }

    pub fn connection_from_own_port(&self, listener: &CmId) -> (End, End) {
        let active = self.caller_from_own_port(Rc, listener.address()).with_qp(self.endpoint(Rc));
        active.id.connect(&Parameters::default()).unwrap();
        let passive = listener.answer();
        establish(&active.id, &passive.id);
        (active, passive)
    }

    fn make_id(&self, make: impl FnOnce(&Arc<Channel>, Cookie) -> Result<Id>) -> CmId {
        let (channel, cookie) = (Channel::new().unwrap(), cookie());
        CmId { id: make(&channel, cookie).unwrap(), channel, cookie, member: self.clone() }
    }
}

impl Testbed {
    pub fn connection(&self) -> (End, End) {
        self.member().connection(&self.member().listener(Rc))
    }
}

/// The passive end has accepted.
#[track_caller]
pub fn establish(active: &CmId, passive: &CmId) {
    expect_event!(active, Established);
    expect_event!(passive, Established);
}

pub fn carrying(private_data: &[u8]) -> Parameters {
    Parameters { private_data: private_data.to_vec(), ..Parameters::default() }
}

/// For a QP that its user moves.
pub fn naming(own: &Endpoint) -> Parameters {
    Parameters { qpn: own.number(), ..Parameters::default() }
}

impl CmId {
    pub fn address(&self) -> SocketAddr {
        self.route().unwrap().local.unwrap()
    }

    #[track_caller]
    pub fn event(&self) -> Event {
        let pending = until("a connection event", || self.channel.events().wait(Duration::ZERO));
        assert_eq!(pending.cookie, self.cookie);
        pending.open()
    }

    pub fn set_blocking(&self, blocks: bool) {
        rustix::io::ioctl_fionbio(self.channel.events(), !blocks).unwrap();
    }

    pub fn has_event(&self) -> bool {
        is_readable(self.channel.events())
    }

    /// Leaves the event unread.
    #[track_caller]
    pub fn await_event(&self) {
        until("a connection event", || self.has_event().then_some(()));
    }

    /// The ID for a listener's next request, and the caller's parameters.
    #[track_caller]
    pub fn request(&self) -> (CmId, Parameters) {
        let Event { kind, parameters } = self.event();
        let ConnectRequest(request) = kind else { panic!("expected a request, got {kind:?}") };
        (self.member.make_id(|channel, cookie| request.into_id(channel, cookie)), parameters.unwrap())
    }

    /// Accepts a listener's next request.
    #[track_caller]
    pub fn answer(&self) -> End {
        let end = self.request().0.with_qp(self.member.endpoint(Rc));
        end.id.accept(&Parameters::default()).unwrap();
        end
    }

    pub fn with_qp(self, qp: Endpoint) -> End {
        self.manage(qp.number()).unwrap();
        End { id: self, qp }
    }

    /// Moves a QP as a user does that owns it.
    #[track_caller]
    pub fn drive(&self, own: &Endpoint) {
        for state in [State::Init, State::Rtr, State::Rts] {
            own.qp.modify(&self.qp_change(state).unwrap()).unwrap();
        }
    }
}

impl Deref for CmId {
    type Target = Id;

    fn deref(&self) -> &Id {
        &self.id
    }
}
