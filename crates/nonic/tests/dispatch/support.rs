//! A private fabric, and endpoints whose cookies are numbers.

use std::net::SocketAddr;
pub use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
pub use std::time::Duration;
use std::time::Instant;

pub use nonic::raw::cm::{Parameters, RejectReason};
pub use nonic::raw::dispatch::*;
pub use nonic::raw::*;
use nonic::settings::{Settings, Switch};

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
pub const NOW: Option<Duration> = Some(Duration::ZERO);

pub struct Plain;

impl Consumer for Plain {
    type Tag = &'static str;
    type Cookie = u32;
    type Software = u32;
}

pub type Evd = Arc<Dispatcher<Plain>>;

pub struct Host {
    pub hub: Hub<Plain>,
    pub pd: Arc<Pd>,
    pub settings: Settings,
}

impl Host {
    pub fn new() -> Self {
        static FABRICS: AtomicU32 = AtomicU32::new(0);
        let (mut settings, number) = (Settings::default(), FABRICS.fetch_add(1, Ordering::Relaxed));
        settings.fabric = format!("dispatch-{}-{number}", std::process::id()).parse().unwrap();
        settings.quiet = Switch(true);
        let device = until(|| {
            if let Ok(agent) = Agent::bind(settings.fabric_id()) {
                std::thread::spawn(move || agent.run(Duration::from_millis(500)));
            }
            Device::open(&settings).ok()
        });
        let hub = Hub::new(&device, 4, "async").unwrap();
        Self { pd: Pd::new(hub.context()).unwrap(), hub, settings }
    }

    pub fn neighbour(&self) -> Self {
        let hub = Hub::new(&Device::open(&self.settings).unwrap(), 4, "async").unwrap();
        Self { pd: Pd::new(hub.context()).unwrap(), hub, settings: self.settings.clone() }
    }

    pub fn dispatcher(&self, streams: Streams, capacity: u32, tag: &'static str) -> Evd {
        Dispatcher::new(&self.hub, streams, capacity, tag).unwrap()
    }

    pub fn end(&self) -> End {
        self.end_on(None)
    }

    pub fn end_on(&self, shared_queue: Option<&Arc<SharedQueue<Plain>>>) -> End {
        let receives = self.dispatcher(Streams::COMPLETIONS, 4, "receives");
        self.end_with(receives, self.dispatcher(Streams::CONNECTIONS, 4, "connection"), shared_queue)
    }

    pub fn end_with(&self, receives: Evd, connection: Evd, shared: Option<&Arc<SharedQueue<Plain>>>) -> End {
        let sends = self.dispatcher(Streams::COMPLETIONS, 4, "sends");
        let options = EndpointOptions {
            transport: Transport::Rc,
            capacities: Capacities { sends: 16, receives: 16, ..Capacities::default() },
            receives: Some(&receives),
            sends: Some(&sends),
            connection: Some(&connection),
            shared_queue: shared,
            tag: "endpoint",
        };
        End { endpoint: Endpoint::new(&self.hub, &self.pd, options).unwrap(), receives, sends, connection }
    }

    pub fn listen(&self, backlog: u32) -> Listener {
        let requests = self.dispatcher(Streams::REQUESTS, backlog, "requests");
        let point = ServicePoint::new(&self.hub, loopback(0), &requests, false, "point").unwrap();
        Listener { point, requests }
    }

    pub fn join(&self, active: &End, passive: &End) {
        let listener = self.listen(1);
        active.call(&listener);
        listener.request().accept(&passive.endpoint, &Parameters::default()).unwrap();
        for end in [active, passive] {
            assert!(matches!(end.change(), ConnectionChange::Established { .. }));
            assert_eq!(end.endpoint.status().unwrap().phase, Phase::Connected);
        }
    }

    pub fn pair(&self) -> (End, End) {
        let (active, passive) = (self.neighbour().end(), self.end());
        self.join(&active, &passive);
        (active, passive)
    }
}

pub struct Listener {
    pub point: ServicePoint<Plain>,
    pub requests: Evd,
}

impl Listener {
    pub fn request(&self) -> Box<ConnectionRequest<Plain>> {
        let Event::Request(request) = next(&self.requests) else { panic!("not a request") };
        request
    }
}

pub struct End {
    pub endpoint: Endpoint<Plain>,
    pub receives: Evd,
    pub sends: Evd,
    pub connection: Evd,
}

impl End {
    pub fn call(&self, listener: &Listener) {
        self.endpoint.connect(listener.point.address(), Parameters::default(), None).unwrap();
    }

    #[track_caller]
    pub fn change(&self) -> ConnectionChange {
        let Event::Connection { change, .. } = next(&self.connection) else { panic!("not a change") };
        change
    }

    pub fn try_post(&self, operation: Operation, flags: SendFlags, cookie: u32) -> Result<()> {
        let request =
            SendRequest { id: 0, work: Work::Transfer(operation), flags, sges: &[], destination: None };
        // SAFETY: it names no memory.
        Ok(unsafe { self.endpoint.post_send(&request, cookie) }?)
    }

    pub fn send(&self, cookie: u32) {
        self.try_post(Operation::Send(None), SendFlags::SIGNALED, cookie).unwrap();
    }

    pub fn receive(&self, cookie: u32) {
        self.endpoint.post_receive(&[], cookie).unwrap();
    }
}

pub fn loopback(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

#[track_caller]
pub fn next(dispatcher: &Evd) -> Event<Plain> {
    dispatcher.wait(1, PATIENCE).unwrap().0
}

#[track_caller]
pub fn completion(dispatcher: &Evd) -> (u32, Status) {
    let Event::Completed(completed) = next(dispatcher) else { panic!("not a completion") };
    (completed.cookie, completed.completion.status)
}

#[track_caller]
pub fn software(event: Event<Plain>) -> u32 {
    let Event::Software(payload) = event else { panic!("not a software event") };
    payload
}

#[track_caller]
pub fn errno<T>(outcome: Result<T>) -> Errno {
    outcome.err().expect("a refusal").errno()
}

pub fn is_readable(descriptor: &impl std::os::fd::AsFd) -> bool {
    nonic_os::await_readable(descriptor, Duration::ZERO)
}

#[track_caller]
pub fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Some(began.elapsed()) < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `meanwhile` once a thread is waiting, and gives what that thread got.
pub fn while_waiting(
    dispatcher: &Evd,
    threshold: u32,
    meanwhile: impl FnOnce(),
) -> Result<(Event<Plain>, usize)> {
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| dispatcher.wait(threshold, PATIENCE));
        until(|| dispatcher.status().unwrap().has_waiter.then_some(()));
        // By then it has usually stopped spinning.
        std::thread::sleep(Duration::from_millis(5));
        meanwhile();
        waiter.join().unwrap()
    })
}
