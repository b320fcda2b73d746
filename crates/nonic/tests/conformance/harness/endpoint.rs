//! A QP with its member and its CQs.

use std::ops::Deref;

use super::*;

pub const QKEY: QKey = QKey(0x1111_2222);
pub const DEPTH: u32 = 256;

pub struct Endpoint {
    pub qp: Qp,
    pub member: Member,
    /// On iWARP, the ID that connected it.
    pub id: Option<Box<cm::CmId>>,
}

impl Member {
    /// In RESET, with a CQ for each queue.
    pub fn endpoint(&self, transport: Transport) -> Endpoint {
        self.endpoint_with(transport, |_| {})
    }

    pub fn endpoint_with(&self, transport: Transport, adjust: impl FnOnce(&mut QpOptions)) -> Endpoint {
        let mut options = self.qp_options(transport);
        adjust(&mut options);
        Endpoint { qp: Qp::new(&self.pd, options).unwrap(), member: self.clone(), id: None }
    }

    pub fn qp_options(&self, transport: Transport) -> QpOptions {
        let capacities =
            Capacities { sends: DEPTH, receives: DEPTH, send_sges: 32, receive_sges: 32, inline_bytes: 256 };
        let (send_cq, receive_cq) = (self.cq(1 << 16), self.cq(1 << 16));
        QpOptions {
            transport,
            send_cq,
            receive_cq,
            srq: None,
            capacities,
            signal_all: false,
            blocks_own_multicast: false,
            cookie: cookie(),
        }
    }

    pub fn pair(&self, peer: &Member, transport: Transport) -> (Endpoint, Endpoint) {
        connect(self.endpoint(transport), peer.endpoint(transport))
    }
}

pub fn connect(a: Endpoint, b: Endpoint) -> (Endpoint, Endpoint) {
    connect_with(a, b, |_| {})
}

pub fn connect_with(a: Endpoint, b: Endpoint, adjust: impl Fn(&mut Attributes)) -> (Endpoint, Endpoint) {
    if a.is_iwarp() {
        return connect_by_stream(a, b, adjust);
    }
    for (own, peer) in [(&a, &b), (&b, &a)] {
        let mut path = own.path_to(peer);
        adjust(&mut path);
        own.climb(State::Rts, path);
    }
    (a, b)
}

/// Gives up on silence within some 12 ms. It is only for requests that are meant to fail.
pub fn impatient(path: Attributes) -> Attributes {
    Attributes { timeout: AckTimeout::new(10).unwrap(), retry_count: RetryCount::saturating(2), ..path }
}

/// What each step up from RESET requires, from the tables of ibv_modify_qp(3).
pub fn required(transport: Transport, to: State) -> Mask {
    use Mask as M;
    let path = M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN;
    M::STATE
        | match (to, transport) {
            (State::Init, Ud) => M::PKEY_INDEX | M::PORT | M::QKEY,
            (State::Init, _) => M::PKEY_INDEX | M::PORT | M::ACCESS_FLAGS,
            (State::Rtr, Uc) => path,
            (State::Rtr, Rc | Xrc) => path | M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER,
            (State::Rts, Rc | Xrc) => {
                M::SQ_PSN | M::MAX_QP_RD_ATOMIC | M::RETRY_CNT | M::RNR_RETRY | M::TIMEOUT
            }
            (State::Rts, _) => M::SQ_PSN,
            _ => M::empty(),
        }
}

impl Endpoint {
    /// Every attribute of a patient QP that allows its peer everything. Its PSNs are about to wrap.
    pub fn path_to(&self, peer: &Endpoint) -> Attributes {
        let first_psn = |sender: &Endpoint| Psn::truncate(0xff_fff0 + sender.number().get() % 13);
        Attributes {
            access: Access::REMOTE,
            port: self.port_number,
            qkey: QKEY,
            vector: self.vector_to(peer),
            mtu: Mtu::B1024,
            timeout: AckTimeout::new(20).unwrap(),
            retry_count: RetryCount::saturating(7),
            rnr_retry: RnrRetry::saturating(7),
            rnr_timer: RnrTimer::new(12).unwrap(),
            receive_psn: first_psn(peer),
            send_psn: first_psn(self),
            initiator_depth: 16,
            responder_resources: 16,
            peer: peer.number(),
            ..Attributes::default()
        }
    }

    /// Takes those of the steps to INIT, RTR and RTS that lie between its state and `goal`.
    #[track_caller]
    pub fn climb(&self, goal: State, path: Attributes) {
        for state in [State::Init, State::Rtr, State::Rts] {
            if (self.state() as u8) < state as u8 && state as u8 <= goal as u8 {
                let mask = required(self.qp.options().transport, state);
                self.qp.modify(&Change::new(mask, Attributes { state, ..path })).unwrap();
            }
        }
    }

    /// For a UD QP, which needs no peer.
    pub fn ready(self) -> Self {
        self.climb(State::Rts, self.path_to(&self));
        self
    }

    /// Takes it to INIT, where it can be given receives.
    pub fn initialised(self) -> Self {
        self.climb(State::Init, self.path_to(&self));
        self
    }

    pub fn address_of(&self, peer: &Endpoint) -> Destination {
        Destination { vector: self.vector_to(peer), qpn: peer.number(), qkey: QKEY }
    }

    #[track_caller]
    pub fn move_to(&self, state: State) {
        self.qp.modify(&Change::to(state)).unwrap();
    }

    pub fn state(&self) -> State {
        self.qp.query().unwrap().state
    }

    #[track_caller]
    pub fn await_state(&self, state: State) {
        until(&format!("the QP to enter {state:?}"), || (self.state() == state).then_some(()));
    }

    pub fn number(&self) -> Qpn {
        self.qp.number()
    }

    pub fn cookie(&self) -> Cookie {
        self.qp.options().cookie
    }

    pub fn send_cq(&self) -> &Arc<Cq> {
        &self.qp.options().send_cq
    }

    pub fn receive_cq(&self) -> &Arc<Cq> {
        &self.qp.options().receive_cq
    }

    pub fn try_post(&self, request: Request) -> Result<()> {
        request.push_onto(&mut self.qp.sends()?)
    }

    #[track_caller]
    pub fn post(&self, request: Request) {
        self.try_post(request).unwrap();
    }

    /// Posts them as one list, numbered from 0.
    pub fn post_list(&self, requests: impl IntoIterator<Item = Request>) {
        let mut batch = self.qp.sends().unwrap();
        requests.into_iter().zip(0..).for_each(|(request, id)| request.id(id).push_onto(&mut batch).unwrap());
    }

    #[track_caller]
    pub fn receive(&self, id: u64, sges: impl AsRef<[Sge]>) {
        self.qp.post_receive(id, sges.as_ref()).unwrap();
    }

    /// Posts a request and waits for it to succeed.
    #[track_caller]
    pub fn run(&self, request: Request) -> Completion {
        self.assert_ends(request, Status::Success)
    }

    #[track_caller]
    pub fn assert_ends(&self, request: Request, status: Status) -> Completion {
        let id = unique() as u64 | 1 << 63;
        self.post(request.clone().id(id));
        let completion = next(self.send_cq());
        if self.is_iwarp() && !request.is_answered() {
            return self.assert_unanswered_ends(&request, completion, status);
        }
        assert_eq!(
            (completion.status, completion.id, completion.qpn),
            (status, id, self.number()),
            "{request:?}"
        );
        completion
    }

    #[track_caller]
    pub fn assert_sends(&self, expected: impl AsRef<[(u64, Status)]>) {
        assert_eq!(outcomes(self.send_cq(), expected.as_ref().len()), expected.as_ref());
    }

    #[track_caller]
    pub fn assert_receives(&self, expected: impl AsRef<[(u64, Status)]>) {
        assert_eq!(outcomes(self.receive_cq(), expected.as_ref().len()), expected.as_ref());
    }

    /// The next receive, which succeeds.
    #[track_caller]
    pub fn received(&self) -> Completion {
        let completion = next(self.receive_cq());
        assert_eq!((completion.status, completion.qpn), (Status::Success, self.number()));
        completion
    }

    /// It has no completion and no event.
    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!((poll(self.send_cq()), poll(self.receive_cq())), (None, None));
        self.assert_no_event();
    }

    /// The event says why it has entered ERR.
    #[track_caller]
    pub fn assert_failed(&self, kind: AsyncKind) {
        self.assert_event(kind, self.cookie());
        assert_eq!(self.state(), State::Error);
    }

    /// A SEND gets through whole. The peer must have no receive posted.
    #[track_caller]
    pub fn assert_reaches(&self, peer: &Endpoint) {
        let header = if self.qp.options().transport == Ud { GRH_BYTES } else { 0 };
        let (source, target) = (self.buffer(100), peer.buffer(header + 100));
        peer.receive(77, [target.all()]);
        self.run(send([source.all()]).to(self.address_of(peer)));
        assert_eq!(peer.received().id, 77);
        assert_same(&target.read(header, 100), &source.bytes());
    }
}

impl Deref for Endpoint {
    type Target = Member;

    fn deref(&self) -> &Member {
        &self.member
    }
}
