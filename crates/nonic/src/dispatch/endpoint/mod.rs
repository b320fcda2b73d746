//! A QP that reports to dispatchers, and can be connected again and again.

mod link;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nonic_os::Errno;
use nonic_os::biased::BiasedMutex;
use nonic_os::sync::Mutex;
use nonic_proto::Transport;

use self::link::Link;
pub use self::link::{ACCEPT_DATA_BYTES, CONNECT_DATA_BYTES, Manner, Phase};
use super::dispatcher::{Dispatcher, Tie};
use super::event::{Consumer, Refused, Streams};
use super::hub::{self, Hub, HubCore, Member};
use super::ledger::{self, Ledger, Ticket, Tickets};
use super::shared_queue::SharedQueue;
use crate::cm::api::DATAGRAM_QKEY;
use crate::error::{Error, Result};
use crate::explain::Explanation;
use crate::verbs::context::{Cookie, Pd};
use crate::verbs::cq::{Cq, CqOptions};
use crate::verbs::qp::attributes::{self, Attributes, Change, State};
use crate::verbs::qp::{Capacities, Qp, QpOptions};
use crate::verbs::work::{SendFlags, SendRequest, Sge};

/// One dispatcher may serve in several roles. Without one, the calls that would need it are refused.
pub struct EndpointOptions<'a, C: Consumer> {
    /// Only RC can be connected by address.
    pub transport: Transport,
    pub capacities: Capacities,
    pub receives: Option<&'a Arc<Dispatcher<C>>>,
    pub sends: Option<&'a Arc<Dispatcher<C>>>,
    pub connection: Option<&'a Arc<Dispatcher<C>>>,
    pub shared_queue: Option<&'a Arc<SharedQueue<C>>>,
    pub tag: C::Tag,
}

#[derive(Clone, Copy, Debug)]
pub struct EndpointStatus {
    pub phase: Phase,
    /// Its last connection ended in anything but a disconnect.
    pub has_failed: bool,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// These two count the requests that have not yet been taken off a CQ.
    pub sends: usize,
    pub receives: usize,
}

/// Dropping it ends its connection with no event, and drops the cookies of its outstanding requests.
/// Events that a dispatcher has already taken in still come, and so do receives of a shared queue.
pub struct Endpoint<C: Consumer>(pub(super) Arc<EndpointCore<C>>);

pub(super) struct EndpointCore<C: Consumer> {
    qp: Qp,
    pub ledger: Arc<Ledger<C>>,
    /// A copy of what the link's phase implies, for the data path.
    takes_sends: AtomicBool,
    /// Receives wait for the link meanwhile.
    is_resetting: AtomicBool,
    link: Mutex<Link>,
    receives: Option<Tie<C>>,
    sends: Option<Tie<C>>,
    connection: Option<Tie<C>>,
    pub hub: Arc<HubCore<C>>,
}

type Posted<C> = std::result::Result<(), Refused<<C as Consumer>::Cookie>>;

impl<C: Consumer> Endpoint<C> {
    /// Its QP is in INIT, so receives can be posted at once.
    pub fn new(hub: &Hub<C>, pd: &Arc<Pd>, options: EndpointOptions<C>) -> Result<Self> {
        let tie =
            |dispatcher: Option<_>, stream| dispatcher.map(|own| Tie::new(hub, own, stream)).transpose();
        let receives = tie(options.receives, Streams::COMPLETIONS)?;
        let sends = tie(options.sends, Streams::COMPLETIONS)?;
        let connection = tie(options.connection, Streams::CONNECTIONS)?;
        if options.shared_queue.is_some() && receives.is_none() {
            return Err(Error::invalid("an endpoint on a shared queue needs a dispatcher for its receives"));
        }
        let cq = |tie: &Option<Tie<C>>| match tie.as_ref().and_then(|tie| tie.cq()) {
            Some(cq) => Ok(cq.clone()),
            None => Cq::new(hub.context(), CqOptions { capacity: 1, ..CqOptions::default() }),
        };
        let key = hub.core.new_key();
        let qp_options = QpOptions {
            transport: options.transport,
            send_cq: cq(&sends)?,
            receive_cq: cq(&receives)?,
            srq: options.shared_queue.map(|shared| shared.srq.clone()),
            capacities: options.capacities,
            // Each cookie is let go of by its own completion, even if that is then suppressed.
            signal_all: true,
            blocks_own_multicast: false,
            cookie: Cookie(key.0),
        };
        let qp = Qp::new(pd, qp_options)?;
        let granted = qp.options().capacities;
        // A shared queue may be resized, so it counts as the deepest that it could become.
        let (receive_queue, receive_depth) = match options.shared_queue {
            Some(shared) => (shared.key, hub.context().device().limits().srq_depth),
            None => (hub.core.new_key(), granted.receives),
        };
        sends.iter().try_for_each(|tie| tie.book(key, granted.sends))?;
        receives.iter().try_for_each(|tie| tie.book(receive_queue, receive_depth))?;
        let ledger = Arc::new(Ledger {
            endpoint: key,
            tag: options.tag,
            sends: BiasedMutex::new(Tickets::new(granted.sends)),
            receives: BiasedMutex::new(Tickets::new(granted.receives)),
            shared: options.shared_queue.cloned(),
            dossier: qp.keep_dossier().clone(),
        });
        ledger.shared.iter().for_each(|shared| _ = shared.endpoints.fetch_add(1, Ordering::Relaxed));
        let (takes_sends, is_resetting, link, hub) =
            (false.into(), false.into(), Mutex::default(), hub.core.clone());
        let core =
            EndpointCore { qp, ledger, takes_sends, is_resetting, link, receives, sends, connection, hub };
        let made = Self(Arc::new(core));
        let core = &made.0;
        core.completers().for_each(|dispatcher| dispatcher.seat(core.qp.number(), &core.ledger));
        core.hub.enrol(key, Member::Endpoint(Arc::downgrade(core)))?;
        core.initialise().map(|()| made)
    }

    /// For queries, multicast, and connecting by hand. Requests must go through the endpoint.
    pub fn qp(&self) -> &Qp {
        &self.0.qp
    }

    /// Why its last connection failed, if that is known.
    pub fn last_failure(&self) -> Option<Explanation> {
        self.0.ledger.dossier.of_connection()
    }

    pub fn tag(&self) -> &C::Tag {
        &self.0.ledger.tag
    }

    /// The request's `id` is ignored. Without `SIGNALED`, success drops the cookie and raises no
    /// event. The endpoint must be connected, or else disconnected, when the request is flushed.
    ///
    /// # Safety
    ///
    /// If the request is inline, its SGEs name readable memory.
    #[inline(always)]
    pub unsafe fn post_send(&self, request: &SendRequest, cookie: C::Cookie) -> Posted<C> {
        // SAFETY: the caller's promise is the same, both times.
        unsafe {
            match self.0.try_send(request, cookie) {
                Err(Refused { error, returned }) if error.errno() == Errno::NOMEM => {
                    self.0.send_after_retiring(*request, returned)
                }
                outcome => outcome,
            }
        }
    }

    #[inline]
    pub fn post_receive(&self, sges: &[Sge], cookie: C::Cookie) -> Posted<C> {
        let core = &*self.0;
        if let Err(error) = core.check_has(&core.receives, "the endpoint has no dispatcher for receives") {
            return Err(Refused { error, returned: cookie });
        }
        let mut tickets = core.ledger.receives.lock();
        while core.is_resetting.load(Ordering::Acquire) {
            drop(tickets);
            drop(core.link.lock());
            tickets = core.ledger.receives.lock();
        }
        let is_full = tickets.len() >= core.qp.options().capacities.receives as usize;
        let posted = if is_full && core.ledger.shared.is_none() {
            Err(Error::new(Errno::NOMEM, "the receive queue is full: dequeue its completions first"))
        } else {
            core.qp.post_receive(ledger::receive_id(tickets.next_number()), sges)
        };
        match posted {
            Ok(()) => tickets.issue(cookie),
            Err(error) => return Err(Refused { error, returned: cookie }),
        }
        Ok(())
    }
}

impl<C: Consumer> EndpointCore<C> {
    /// # Safety
    ///
    /// As for [`Endpoint::post_send`].
    #[inline(always)]
    unsafe fn try_send(&self, request: &SendRequest, cookie: C::Cookie) -> Posted<C> {
        let opened = self
            .check_has(&self.sends, "the endpoint has no dispatcher for sends")
            .and_then(|()| self.qp.sends());
        // The phase is looked at with the queue locked, so that a reset cannot come in between.
        let mut batch = match opened.and_then(|batch| self.check_takes_sends().map(|()| batch)) {
            Ok(batch) => batch,
            Err(error) => return Err(Refused { error, returned: cookie }),
        };
        // A poller waits for this lock, so a long copy is left until the batch is dropped.
        const SHORT_BYTES: u32 = 16 << 10;
        let mut tickets = self.ledger.sends.lock();
        let request = SendRequest { id: ledger::send_id(tickets.next_number()), ..*request };
        let is_short = request.sges.iter().all(|sge| sge.length <= SHORT_BYTES);
        // SAFETY: the caller's promise is the same.
        match unsafe { if is_short { batch.post(&request) } else { batch.push(&request) } } {
            Ok(()) => {
                tickets.issue(Ticket { cookie, is_signaled: request.flags.contains(SendFlags::SIGNALED) })
            }
            Err(error) => return Err(Refused { error, returned: cookie }),
        }
        Ok(())
    }

    /// A user who suppresses every completion has no reason to poll, but slots come back only so.
    ///
    /// # Safety
    ///
    /// As for [`Endpoint::post_send`].
    #[cold]
    unsafe fn send_after_retiring(&self, request: SendRequest, cookie: C::Cookie) -> Posted<C> {
        let is_suppressed = self.ledger.sends.lock().oldest().is_some_and(|ticket| !ticket.is_signaled);
        self.sends.iter().filter(|_| is_suppressed).for_each(|dispatcher| dispatcher.gather_all());
        // SAFETY: the caller's promise is the same.
        unsafe { self.try_send(&request, cookie) }
    }

    #[inline]
    fn check_takes_sends(&self) -> Result<()> {
        if self.takes_sends.load(Ordering::Relaxed) {
            Ok(())
        } else {
            Err(hub::wrong_state("the endpoint is not connected"))
        }
    }

    #[inline]
    fn check_has(&self, dispatcher: &Option<Tie<C>>, cause: &'static str) -> Result<()> {
        self.hub.check_not_inherited()?;
        if dispatcher.is_some() { Ok(()) } else { Err(hub::wrong_state(cause)) }
    }

    fn completers(&self) -> impl Iterator<Item = &Tie<C>> {
        self.receives.iter().chain(&self.sends)
    }

    fn initialise(&self) -> Result<()> {
        let mask = attributes::required(self.qp.options().transport, State::Reset, State::Init);
        let values = Attributes { state: State::Init, port: 1, qkey: DATAGRAM_QKEY, ..Attributes::default() };
        self.qp.modify(&Change::new(mask, values))
    }
}

impl<C: Consumer> Drop for Endpoint<C> {
    /// The hub's thread may hold the core a moment longer, so everything is let go of here.
    fn drop(&mut self) {
        let core = &*self.0;
        if core.hub.is_inherited() {
            return;
        }
        core.hub.withdraw(core.ledger.endpoint);
        core.leave_silently();
        core.completers().for_each(|dispatcher| dispatcher.unseat(core.qp.number()));
        core.qp.stop();
        core.completers().chain(&core.connection).for_each(Tie::release);
        core.ledger.shared.iter().for_each(|shared| _ = shared.endpoints.fetch_sub(1, Ordering::Relaxed));
        let cookies = (core.ledger.sends.lock().take_all(), core.ledger.receives.lock().take_all());
        drop(cookies);
    }
}
