//! Seeded random calls, faults, outages and takeovers, on a clock that jumps.
//! It reaches the time-outs, which no input of the fuzzer lasts long enough for.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use fastrand::Rng;
use nonic_proto::cm::Event;
use nonic_proto::subnet::{Edit, PortId};
use nonic_proto::{Guid, Qpn};

use super::*;
use crate::Blueprint;
use crate::server::estate::{Batch, Ledger, Records};

const SEEDS: u64 = 200;
const STEPS: usize = 200;
const LONGEST_WAIT: Duration = PATIENCE.saturating_mul(4);
const PROCESSES: [ProcessId; 3] = [ProcessId(1), ProcessId(2), ProcessId(3)];
const FAULTS: [&str; 5] =
    ["seed=1", "drop=30%", "duplicate=50%,reorder=30%", "delay=1ms..400ms", "partition"];
const PAUSES_MS: [u64; 8] = [1, 1, 100, 100, 100, 300, 1100, 16_000];

struct World {
    dice: Rng,
    now: Instant,
    all: Connections,
    ledger: Ledger,
    /// Every end that a process has made or been told of.
    ends: Vec<EndKey>,
    announced: HashMap<Qpn, EndKey>,
    established: usize,
    timed_out: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let layout = Arc::new(Blueprint::default().layout(Guid(1)).unwrap());
        let (all, ledger) = (Connections::new(seed, layout), Ledger::new().unwrap());
        let (ends, announced, established, timed_out) = Default::default();
        Self {
            dice: Rng::with_seed(seed),
            now: Instant::now(),
            all,
            ledger,
            ends,
            announced,
            established,
            timed_out,
        }
    }

    fn take_step(&mut self) {
        let (process, now) = (self.dice.choice(PROCESSES).unwrap(), self.now);
        let recent = self.dice.choice(&self.ends[self.ends.len().saturating_sub(6)..]).copied();
        match (self.dice.u8(..40), recent) {
            (0..2, _) => self.listen(process),
            (2..8, _) => self.call(process),
            (8..28, Some(end)) => self.command(end),
            (28..30, Some(end)) => _ = self.all.destroy(end, now),
            (30..32, _) => {
                self.all.taps.set_faults(process, self.dice.choice(FAULTS).unwrap().parse().unwrap(), now)
            }
            (32, _) => {
                let mut layout = self.all.layout.as_ref().clone();
                let edit = if self.dice.u8(..3) == 0 { Edit::Disable } else { Edit::Enable };
                layout.apply(edit(PortId::FIRST)).unwrap();
                self.all.adopt(layout.into(), now);
            }
            (33, _) => self.take_over(),
            _ => {
                let pause = Duration::from_millis(self.dice.choice(PAUSES_MS).unwrap());
                self.wait(pause);
            }
        }
        self.deliver();
    }

    fn bind(&mut self, process: ProcessId, address: SocketAddr) -> Option<EndKey> {
        let end = (process, EndId::Own(self.ends.len() as u64));
        let binding =
            Binding { space: PortSpace::Tcp, address, reuse: false, one_family: false, destination: None };
        self.all.bind(end, binding).ok()?;
        self.ends.push(end);
        Some(end)
    }

    /// One of two ports takes connections, and the other look-ups.
    fn pick_service(&mut self) -> (SocketAddr, Transport) {
        let (port, transport) = if self.dice.u8(..4) == 0 { (2, Transport::Ud) } else { (1, Transport::Rc) };
        (([127, 0, 0, 1], port).into(), transport)
    }

    fn listen(&mut self, process: ProcessId) {
        let (address, transport) = self.pick_service();
        if let Some(end) = self.bind(process, address) {
            self.all.listen(end, transport, false, true).unwrap();
        }
    }

    fn call(&mut self, process: ProcessId) {
        let (local, (remote, transport)) = (([127, 0, 0, 1], 0).into(), self.pick_service());
        let end = self.bind(process, local).unwrap();
        let path = Path { local, remote, passage: Passage::default(), traffic_class: 0, wire: None };
        self.all.connect(end, path, self.offer(transport), self.now).unwrap();
    }

    fn offer(&self, transport: Transport) -> Offer {
        Offer::bare(transport, Qpn::truncate(2 + self.ends.len() as u32), &[])
    }

    fn command(&mut self, end: EndKey) {
        let command = match self.dice.u8(..16) {
            0..6 => Command::Accept(self.offer(Transport::Rc)),
            6..12 => Command::Establish,
            12 => Command::DataArrived,
            13 => Command::Reject(RejectReason::Consumer.into()),
            14 => Command::Disconnect,
            _ => Command::Reuse,
        };
        _ = self.all.command(end, command, self.now);
    }

    fn wait(&mut self, pause: Duration) {
        self.now += pause;
        self.all.expire(self.now);
        self.all.taps.expire(self.now);
    }

    fn deliver(&mut self) {
        assert!(self.all.take_letters(self.now).is_empty(), "a letter has left the host");
        while let Some((process, notice)) = self.all.poll_notice() {
            match notice {
                Notice::Requested { end, offer, .. } => {
                    // A caller that has missed its refusal repeats itself, and may outlast the end that refused.
                    let earlier = self.announced.insert(offer.qpn, (process, end));
                    assert!(
                        earlier.is_none_or(|end| !self.all.ends.contains_key(&end)),
                        "one call has two ends"
                    );
                    self.ends.push((process, end));
                }
                Notice::Changed { event: Some(Event::Established), .. } => self.established += 1,
                Notice::Changed { event: Some(Event::Unreachable(_)), .. } => self.timed_out += 1,
                _ => {}
            }
        }
        let mut batch = Batch::default();
        Clerk::save(&mut batch, |clerk| self.all.show(clerk));
        self.ledger.commit(&batch);
        for process in PROCESSES {
            let own = || self.all.ends.iter().filter(|(key, _)| key.0 == process);
            let Load { all, unanswered } = self.all.load_of(process);
            assert_eq!(
                (all, unanswered),
                (own().count(), own().filter(|(_, end)| end.is_unanswered).count())
            );
        }
    }

    fn records(&self) -> Records {
        Ledger::open(self.ledger.as_fd().try_clone_to_owned().unwrap()).unwrap().1
    }

    fn take_over(&mut self) {
        let (records, layout) = (self.records(), self.all.layout.clone());
        self.all = Connections::new(self.dice.u64(..), layout.clone());
        Clerk::load(&records, |clerk| self.all.show(clerk)).unwrap();
        self.all.resume(layout, self.now);
    }

    /// Whatever faults and outages there are go on, and every user does what is waited for.
    fn await_end_of(&mut self, phase: Phase, commands: &[Command]) {
        for _ in 0..LONGEST_WAIT.as_secs() {
            let is_in_phase = |end: &End| end.connection.as_ref().is_some_and(|it| it.phase() == phase);
            let waiting = self.all.ends.keys_where(is_in_phase);
            if waiting.is_empty() {
                return;
            }
            for end in waiting {
                commands.iter().for_each(|command| _ = self.all.command(end, command.clone(), self.now));
            }
            self.wait(Duration::from_secs(1));
            self.deliver();
        }
        panic!("an end stays {phase:?}");
    }

    fn end_all_processes(&mut self) {
        for process in PROCESSES {
            self.all.taps.dismiss(process, 0, self.now);
            self.all.destroy_all(process, self.now);
        }
        for _ in 0..LONGEST_WAIT.as_secs() {
            self.wait(Duration::from_secs(1));
            self.deliver();
        }
    }
}

#[test]
fn every_wait_ends_and_nothing_outlasts_its_process() {
    let (mut established, mut timed_out) = (0, 0);
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed);
        world.deliver();
        let at_first = world.records().len();
        world.listen(PROCESSES[0]);
        (0..STEPS).for_each(|_| world.take_step());
        world
            .await_end_of(Phase::Opening, &[Command::Accept(world.offer(Transport::Rc)), Command::Establish]);
        world.await_end_of(Phase::Closing, &[Command::Disconnect]);
        world.end_all_processes();
        assert_eq!(world.records().len(), at_first);
        assert!(world.all.timers.is_empty() && world.all.loads.is_empty() && !world.all.awaits_other_hosts());
        (established, timed_out) = (established + world.established, timed_out + world.timed_out);
    }
    assert!(established > SEEDS as usize && timed_out > SEEDS as usize, "{established} and {timed_out}");
}
