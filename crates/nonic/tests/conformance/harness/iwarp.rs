//! What the harness does differently on iWARP.

use nonic::settings::Settings;

use super::cm::*;
use super::*;

/// The row's connections are peer-to-peer, so that a case may send from either end.
pub fn iwarp_between_hosts(settings: &mut Settings) {
    // One process has both sockets of each connection, and the agent's copies.
    Agent::raise_descriptor_limit();
    (settings.link, settings.net, settings.mpa) = (Link::Iwarp, new_host(), "p2p".parse().unwrap());
}

impl Testbed {
    pub fn is_iwarp(&self) -> bool {
        self.0.link == Link::Iwarp
    }

    /// The expected value, where iWARP has one of its own.
    pub fn or_on_iwarp<T>(&self, usual: T, on_iwarp: T) -> T {
        if self.is_iwarp() { on_iwarp } else { usual }
    }

    /// Those of `transports` that the link has.
    pub fn having<const N: usize>(&self, transports: [Transport; N]) -> Vec<Transport> {
        transports.into_iter().filter(|transport| !self.is_iwarp() || *transport == Rc).collect()
    }

    /// For a case whose messages can come before their receives. On iWARP, that is fatal unless the ends
    /// are let off the rule.
    pub fn with_late_receives(&self) -> Self {
        Self(self.0.clone(), Leniency::WAITS_FOR_RECEIVES)
    }
}

impl Member {
    pub fn takes_late_receives(&self) -> bool {
        !self.is_iwarp() || self.leniency.contains(Leniency::WAITS_FOR_RECEIVES)
    }

    pub fn is_iwarp(&self) -> bool {
        self.settings.link == Link::Iwarp
    }
}

/// Only the connection manager connects a QP. Of a path, just the depths and the rights count.
pub fn connect_by_stream(
    mut a: Endpoint,
    mut b: Endpoint,
    adjust: impl Fn(&mut Attributes),
) -> (Endpoint, Endpoint) {
    let mut path = a.path_to(&b);
    adjust(&mut path);
    let parameters = |own| Parameters {
        responder_resources: Some(path.responder_resources),
        initiator_depth: Some(path.initiator_depth),
        ..naming(own)
    };
    let listener = b.listener(Rc);
    let active = a.caller_from_own_port(Rc, listener.address());
    listener.set_option(IdOption::Lenient(b.leniency)).unwrap();
    active.set_option(IdOption::Lenient(a.leniency)).unwrap();
    active.connect(&parameters(&a)).unwrap();
    let passive = listener.request().0;
    passive.accept(&parameters(&b)).unwrap();
    establish(&active, &passive);
    for own in [&a, &b] {
        own.qp.modify(&Change::new(Mask::ACCESS_FLAGS, path)).unwrap();
    }
    (a.id, b.id) = (Some(active.into()), Some(passive.into()));
    (a, b)
}

impl Request {
    /// Nothing acknowledges a SEND or a WRITE.
    pub fn is_answered(&self) -> bool {
        !matches!(self.work, Work::Transfer(operation) if !operation.fetches())
    }
}

impl Endpoint {
    /// A request completes as it leaves, so its responder's refusal comes later, as a Terminate. One
    /// that is still leaving then is flushed.
    #[track_caller]
    pub(super) fn assert_unanswered_ends(
        &self,
        request: &Request,
        completion: Completion,
        status: Status,
    ) -> Completion {
        use Status::*;
        assert_eq!(completion.qpn, self.number());
        if matches!(status, RemoteAccess | RemoteInvalidRequest | RemoteOperation) {
            assert!(matches!(completion.status, Success | Flushed), "{request:?} gave {completion:?}");
            self.assert_terminated();
        } else {
            assert_eq!(completion.status, status, "{request:?}");
        }
        if status == Success {
            self.settle();
        }
        completion
    }

    /// Returns once the peer has carried out all that has been posted.
    #[track_caller]
    pub fn settle(&self) {
        if self.is_iwarp() {
            self.run(read([], Remote::default()));
        }
    }

    /// Its peer has failed, and so has it.
    #[track_caller]
    pub fn assert_terminated(&self) -> Ending {
        // The context's other QPs may have lost their peers too.
        until("the QP's own event", || {
            let event = self.event();
            assert_eq!(event.kind, AsyncKind::QpFatal);
            (event.cookie == self.cookie()).then_some(())
        });
        assert_eq!(self.state(), State::Error);
        self.await_ending()
    }

    /// Its peer has failed by itself. Only iWARP tells it so, and flushes the `receives` that it has.
    #[track_caller]
    pub fn assert_spared_but_on_iwarp(&self, receives: impl IntoIterator<Item = u64>) {
        if self.is_iwarp() {
            // A peer whose memory went in the middle of a frame cannot finish that.
            let ending = self.assert_terminated();
            assert!(matches!(ending, Ending::PeerTerminated(_) | Ending::Cut), "{ending:?}");
            self.assert_receives(all(receives, Status::Flushed));
        } else {
            assert_eq!(self.state(), State::Rts);
        }
        self.assert_quiet();
    }

    /// Keeps its next SEND from completing. On other links the want of a receive does that.
    pub fn hold_sends(&self) {
        if self.is_iwarp() {
            self.move_to(State::Sqd);
        }
    }

    /// By an atomic write, where there is one.
    #[track_caller]
    pub fn store_word(&self, remote: Remote, value: u64) {
        let word = self.buffer(8);
        word.write(0, &value.to_ne_bytes());
        self.run(if self.is_iwarp() { write([word.all()], remote) } else { atomic_write(remote, value) });
    }

    #[track_caller]
    pub fn await_ending(&self) -> Ending {
        until("the end of the stream", || self.id.as_ref().unwrap().ending())
    }
}
