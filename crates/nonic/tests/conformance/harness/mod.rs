//! A private fabric, its members, and ways to wait that hold on a loaded machine.

pub mod cm;
mod endpoint;
mod hosts;
mod iwarp;
mod memory;
mod request;
mod subnet;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

pub use nonic::raw::Transport::{Rc, Uc, Ud, Xrc};
pub use nonic::raw::*;
pub use nonic::settings::Link;
use nonic::settings::{Net, Settings, Switch};

pub use self::endpoint::*;
pub use self::hosts::{new_address, new_group, new_host};
pub use self::iwarp::*;
pub use self::memory::*;
pub use self::request::*;
pub use self::subnet::*;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Either side of each length at which some link changes how a message travels.
#[rustfmt::skip]
pub const SIZES: [usize; 24] = [
    0, 1, 7, 8, 9, 31, 32, 33, 255, 4095, 4096, 4097,
    16 * KIB - 1, 16 * KIB, 16 * KIB + 1, 32 * KIB - 1, 32 * KIB, 32 * KIB + 1,
    300 * KIB + 5, MIB - 1, MIB, MIB + 1, MIB + 16 * KIB + 1, 3 * MIB + 33,
];

/// One length from each of the wider bands between those.
pub const FEW_SIZES: [usize; 4] = [8, 1000, 12 * KIB, 300 * KIB];

/// Only a hang takes this long: unoptimised and on a crowded machine, the largest message takes a minute.
const PATIENCE: Duration = Duration::from_secs(240);
const AGENT_IDLE: Duration = Duration::from_millis(500);

pub struct Testbed(Settings, cm::Leniency);

impl Testbed {
    pub fn new(configure: fn(&mut Settings)) -> Self {
        let mut settings = Settings::default();
        settings.fabric = format!("conformance-{}-{}", std::process::id(), unique()).parse().unwrap();
        settings.quiet = Switch(true);
        configure(&mut settings);
        Self(settings, cm::Leniency::empty())
    }

    pub fn is_wire(&self) -> bool {
        self.0.net != Net::Off
    }

    /// Whether messages are cut into packets, as they are on one host too with a capture.
    pub fn has_packets(&self) -> bool {
        self.is_wire() || self.0.capture.is_some()
    }

    /// The GID indices by which members reach each other. The link-local GID stays on its host.
    pub fn gid_indices(&self) -> std::ops::Range<u8> {
        self.is_wire().into()..2
    }

    /// Those of `sizes` that are sure to arrive. A long UC message can overflow a stock socket buffer.
    pub fn lossless(
        &self,
        transport: Transport,
        sizes: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = usize> {
        sizes.into_iter().filter(move |size| !self.is_wire() || transport == Rc || *size <= 64 * KIB)
    }

    /// Joins the fabric as another process would. On a wire, that is on a host of its own.
    pub fn member(&self) -> Member {
        let mut settings = self.0.clone();
        if self.is_wire() {
            settings.net = new_host();
        }
        Member { leniency: self.1, ..Member::join(settings) }
    }

    pub fn members(&self) -> (Member, Member) {
        (self.member(), self.member())
    }

    /// Two QPs of new members, in RTS and connected to each other.
    pub fn pair(&self, transport: Transport) -> (Endpoint, Endpoint) {
        self.member().pair(&self.member(), transport)
    }
}

/// A context and a PD of one member of the fabric.
#[derive(Clone)]
pub struct Member {
    pub device: Arc<Device>,
    pub context: Arc<Context>,
    pub pd: Arc<Pd>,
    pub settings: Settings,
    /// The port that its QPs use.
    pub port_number: u8,
    pub leniency: cm::Leniency,
}

impl Member {
    fn join(settings: Settings) -> Self {
        let device = until("the fabric's agent", || {
            if let Ok(agent) = Agent::bind(settings.fabric_id()) {
                thread::spawn(move || agent.run(AGENT_IDLE));
            }
            match Device::open(&settings) {
                // The agent had been idle, and has just ended.
                Err(error) if error.errno() == Errno::NODEV => None,
                opened => Some(opened.unwrap()),
            }
        });
        let context = Context::new(&device).unwrap();
        Self {
            pd: Pd::new(&context).unwrap(),
            context,
            device,
            settings,
            port_number: 1,
            leniency: cm::Leniency::empty(),
        }
    }

    /// Another process on the same host.
    pub fn neighbour(&self) -> Self {
        Self::join(self.settings.clone())
    }

    #[track_caller]
    pub fn set_faults(&self, specification: &str) {
        self.device.set_faults(specification.parse().unwrap()).unwrap();
    }

    pub fn with_other_context(&self) -> Self {
        let context = Context::new(&self.device).unwrap();
        Self { pd: Pd::new(&context).unwrap(), context, ..self.clone() }
    }

    pub fn with_other_pd(&self) -> Self {
        Self { pd: Pd::new(&self.context).unwrap(), ..self.clone() }
    }

    pub fn cq(&self, capacity: u32) -> Arc<Cq> {
        Cq::new(&self.context, CqOptions { capacity, cookie: cookie(), ..CqOptions::default() }).unwrap()
    }

    pub fn watched_cq(&self, capacity: u32) -> WatchedCq {
        let (channel, cookie) = (CompletionChannel::new(&self.context).unwrap(), cookie());
        let options = CqOptions { capacity, channel: Some(channel.clone()), cookie, ..CqOptions::default() };
        WatchedCq { cq: Cq::new(&self.context, options).unwrap(), channel, cookie }
    }

    pub fn port(&self) -> Port {
        self.device.port(self.port_number).unwrap()
    }

    pub fn ip(&self) -> IpAddr {
        self.port().gids[1].to_ip()
    }

    /// The plainest address that the link allows.
    pub fn vector_to(&self, peer: &Member) -> AddressVector {
        let vector = self.global_vector_to(peer, 1);
        AddressVector { global: vector.global.filter(|_| self.port().is_ethernet()), ..vector }
    }

    /// From this port's GID at `index` to the peer's.
    pub fn global_vector_to(&self, peer: &Member, index: u8) -> AddressVector {
        let destination = peer.port().gids[usize::from(index)];
        let route = GlobalRoute { destination, source_index: index, hop_limit: 64, ..GlobalRoute::default() };
        AddressVector {
            port: self.port_number,
            lid: peer.port().lid,
            global: Some(route),
            ..AddressVector::default()
        }
    }

    /// A route to a GID that no port has.
    pub fn route_to_nobody(&self) -> GlobalRoute {
        match self.settings.net {
            Net::Off => GlobalRoute {
                destination: Gid::link_local(Guid(self.port().guid.0 ^ 1)),
                ..GlobalRoute::default()
            },
            _ => GlobalRoute { destination: new_address().into(), source_index: 1, ..GlobalRoute::default() },
        }
    }

    pub fn vector_to_nobody(&self) -> AddressVector {
        let global = (self.port().is_ethernet()).then(|| self.route_to_nobody());
        AddressVector { port: self.port_number, lid: Lid(0x1234), global, ..AddressVector::default() }
    }

    #[track_caller]
    pub fn assert_event(&self, kind: AsyncKind, cookie: Cookie) {
        assert_eq!(self.event(), AsyncEvent { kind, cookie });
    }

    #[track_caller]
    pub fn event(&self) -> AsyncEvent {
        until("an asynchronous event", || self.context.events().wait(Duration::ZERO))
    }

    #[track_caller]
    pub fn assert_no_event(&self) {
        assert_eq!(self.context.events().wait(Duration::ZERO), None);
    }
}

/// A CQ with a channel of its own.
pub struct WatchedCq {
    pub cq: Arc<Cq>,
    pub channel: Arc<CompletionChannel>,
    pub cookie: Cookie,
}

impl WatchedCq {
    #[track_caller]
    pub fn assert_event(&self) {
        assert_eq!(until("a completion event", || self.channel.events().wait(Duration::ZERO)), self.cookie);
    }

    #[track_caller]
    pub fn assert_no_event(&self) {
        assert_eq!(self.channel.events().wait(PAUSE), None);
    }
}

#[track_caller]
pub fn until<T>(awaited: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(outcome) = (0..8).find_map(|_| attempt()) {
            return outcome;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {awaited}");
        thread::sleep((began.elapsed() / 8).min(Duration::from_millis(2)));
    }
}

const PAUSE: Duration = Duration::from_millis(15);

/// Gives something that must not happen the time to.
pub fn pause() {
    thread::sleep(PAUSE);
}

pub fn poll(cq: &Cq) -> Option<Completion> {
    let mut polled = None;
    cq.poll(1, |completion| polled = Some(*completion)).unwrap();
    polled
}

#[track_caller]
pub fn next(cq: &Cq) -> Completion {
    until("a completion", || poll(cq))
}

/// The ID and status of each of the next `count` completions.
#[track_caller]
pub fn outcomes(cq: &Cq, count: usize) -> Vec<(u64, Status)> {
    let mut outcomes = Vec::new();
    while outcomes.len() < count {
        let completion = next(cq);
        outcomes.push((completion.id, completion.status));
    }
    outcomes
}

pub fn all(ids: impl IntoIterator<Item = u64>, status: Status) -> Vec<(u64, Status)> {
    ids.into_iter().map(|id| (id, status)).collect()
}

pub fn errno<T>(result: Result<T>) -> Option<Errno> {
    result.err().map(|error| error.errno())
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T>, expected: Errno) {
    assert_eq!(errno(result), Some(expected));
}

/// Whether a program that waits in `poll(2)` on the descriptor would wake.
pub fn is_readable(descriptor: impl std::os::fd::AsFd) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec};
    rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

pub fn cookie() -> Cookie {
    Cookie(unique())
}

fn unique() -> usize {
    static MADE: AtomicUsize = AtomicUsize::new(1);
    MADE.fetch_add(1, Relaxed)
}
