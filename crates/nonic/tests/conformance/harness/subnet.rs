//! Fabrics of several ports, and the changes that an administrator makes to them.

pub use nonic::raw::fabric::{Console, Counter};
use nonic::settings::{Number, Subnets};

use super::*;

/// Any LID of a multicast group will do for attaching.
pub const GROUP_LID: Lid = Lid(0xc001);

impl Testbed {
    pub fn with(&self, adjust: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.clone();
        adjust(&mut settings);
        Self(settings, self.1)
    }

    pub fn settings(&self) -> &Settings {
        &self.0
    }

    pub fn shaped(&self, devices: u8, ports: u8) -> Self {
        self.with(|settings| {
            (settings.devices, settings.ports) = (Some(Number(devices)), Some(Number(ports)))
        })
    }

    pub fn on_subnets(&self, subnets: &[u8]) -> Self {
        self.with(|settings| settings.subnets = Some(Subnets(subnets.to_vec())))
    }

    /// Members that have a device each. On a wire they have a host each.
    pub fn apart<const N: usize>(&self) -> [Member; N] {
        std::array::from_fn(|nth| match self.is_wire() {
            true => self.member(),
            false => self.shaped(N as u8, 1).member().at(nth as u8, 1),
        })
    }

    /// Two connected QPs that share no port.
    pub fn pair_apart(&self, transport: Transport) -> (Endpoint, Endpoint) {
        let [near, far] = self.apart();
        near.pair(&far, transport)
    }
}

impl Member {
    /// The same process, at another port.
    pub fn at(&self, device: u8, port_number: u8) -> Self {
        let device = self.device.sibling(DeviceIndex(device)).unwrap();
        Self { device, port_number, ..self.clone() }.with_other_context()
    }

    pub fn layout(&self) -> Arc<Layout> {
        self.device.layout().unwrap()
    }

    pub fn try_edit(&self, edit: Edit) -> Result<()> {
        Console::open(&self.settings)?.edit(edit)
    }

    /// Makes a change to its own port.
    #[track_caller]
    pub fn edit(&self, edit: impl FnOnce(PortId) -> Edit) {
        self.try_edit(edit(self.port().id)).unwrap();
    }

    #[track_caller]
    pub fn set_pkeys(&self, pkeys: &[u16]) {
        self.edit(|port| Edit::PKeys(port, pkeys.iter().copied().map(PKey).collect()));
    }

    #[track_caller]
    pub fn remove_device(&self) {
        self.edit(|port| Edit::Remove(port.device()));
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.device.counters(self.port_number).unwrap()[counter]
    }

    /// These are all of its unread events, and they name its port.
    #[track_caller]
    pub fn assert_port_events(&self, kinds: &[AsyncKind]) {
        kinds.iter().for_each(|kind| self.assert_event(*kind, Cookie(self.port_number.into())));
        self.assert_no_event();
    }

    pub fn new_group(&self) -> Gid {
        new_group(self.ip()).into()
    }

    /// A UD QP in RTS that is attached to `group`.
    pub fn attached_to(&self, group: Gid) -> Endpoint {
        let endpoint = self.endpoint(Ud).ready();
        endpoint.qp.attach(group, GROUP_LID).unwrap();
        endpoint
    }

    pub fn address_of_group(&self, group: Gid) -> Destination {
        let route =
            GlobalRoute { destination: group, source_index: 1, hop_limit: 1, ..GlobalRoute::default() };
        let vector = AddressVector {
            port: self.port_number,
            lid: GROUP_LID,
            global: Some(route),
            ..AddressVector::default()
        };
        Destination { vector, qpn: Qpn::MULTICAST, qkey: QKEY }
    }
}

impl Endpoint {
    /// A SEND is lost, which fails a reliable QP. The peer is left with an empty receive, numbered 78.
    #[track_caller]
    pub fn assert_misses(&self, peer: &Endpoint, to: Destination) {
        peer.receive(78, []);
        let is_reliable = self.qp.options().transport == Rc;
        self.assert_ends(send([]).to(to), if is_reliable { Status::RetryExceeded } else { Status::Success });
        pause();
        assert_eq!(poll(peer.receive_cq()), None);
    }

    /// One datagram to `to` reaches each of `hearers` once and whole, and none of `others`.
    #[track_caller]
    pub fn assert_heard_by(&self, to: Destination, hearers: &[&Endpoint], others: &[&Endpoint]) {
        let source = self.buffer(200);
        let await_one = |qp: &&Endpoint| {
            let target = qp.buffer(GRH_BYTES + 200);
            (0..2).for_each(|id| qp.receive(id, [target.all()]));
            target
        };
        let targets: Vec<_> = hearers.iter().chain(others).map(await_one).collect();
        self.run(send([source.all()]).to(to));
        for (hearer, target) in hearers.iter().zip(&targets) {
            assert_eq!(hearer.received().source, self.number());
            assert_same(&target.read(GRH_BYTES, 200), &source.bytes());
        }
        pause();
        for qp in hearers.iter().chain(others) {
            assert_eq!(poll(qp.receive_cq()), None);
            qp.forget_receives();
        }
    }

    /// For a UD QP.
    fn forget_receives(&self) {
        let attributes = self.qp.query().unwrap();
        self.move_to(State::Reset);
        self.climb(attributes.state, attributes);
    }
}

/// Two QPs in RTS that use these entries of their P_Key tables. They are connected unless they are UD.
pub fn pair_by_pkeys(
    ends: [(&Member, u16); 2],
    transport: Transport,
    adjust: fn(Attributes) -> Attributes,
) -> [Endpoint; 2] {
    let qps = ends.map(|(member, _)| member.endpoint(transport));
    for (own, peer) in [(0, 1), (1, 0)] {
        qps[own].climb(
            State::Rts,
            Attributes { pkey_index: ends[own].1, ..adjust(qps[own].path_to(&qps[peer])) },
        );
    }
    qps
}

/// Two QPs for a request that is meant to be lost.
pub fn doomed_pair(near: &Member, far: &Member, transport: Transport) -> [Endpoint; 2] {
    pair_by_pkeys([(near, 0), (far, 0)], transport, impatient)
}
