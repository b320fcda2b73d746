//! Two hosts that send to each other at once, with everything drawn from one seed.

use std::time::{Duration, Instant};

use nonic_proto::transport::{Failure, Terms};
use nonic_proto::*;

use crate::host::{Bug, Host, KEY, Work};
use crate::model::{self, READ_ONLY, WORDS, WRITABLE};
use crate::network::{Network, Random, Weather};

const MOST_STEPS: u32 = 2_000_000;

pub struct Scenario {
    random: Random,
    now: Instant,
    terms: Terms,
    hosts: [Host; 2],
    /// Each carries what the host of the same index sends.
    networks: [Network; 2],
    memory: Vec<u8>,
    /// When the users next post a request or a receive.
    next_post: Instant,
    /// Whether receives are posted only now and then.
    is_stingy: bool,
}

impl Scenario {
    pub fn new(seed: u64, bug: Option<Bug>) -> Self {
        let (mut random, now) = (Random(fastrand::Rng::with_seed(seed)), Instant::now());
        let (terms, weather) = (draw_terms(&mut random), draw_weather(&mut random, now));
        let psns = [(); 2].map(|()| {
            let anywhere = random.below(1 << 24);
            Psn::truncate(random.pick(&[0, anywhere, 0xff_ffff - anywhere % 200, 0x7f_ffff - anywhere % 200]))
        });
        let (memory, has_faults) =
            (random.bytes(WORDS.end), terms.transport == Transport::Rc && random.percent(15));
        let hosts = [psns, [psns[1], psns[0]]].map(|psns| {
            let works = (0..random.below(40)).map(|_| draw_work(&mut random, &terms, has_faults)).collect();
            Host::new(terms, psns, works, memory.clone(), bug)
        });
        let (networks, is_stingy) = ([weather; 2].map(Network::new), random.percent(25));
        Self { random, now, terms, hosts, networks, memory, next_post: now, is_stingy }
    }

    /// Gives the way that it ended, or what went wrong.
    pub fn run(mut self) -> Result<String, String> {
        for _ in 0..MOST_STEPS {
            self.step();
            match self.next_event() {
                Some(due) => self.now = self.now.max(due),
                None => return self.check(),
            }
        }
        Err("it never ended".into())
    }

    fn step(&mut self) {
        let (now, random) = (self.now, &mut self.random);
        let is_time_to_post = self.next_post <= now;
        if is_time_to_post {
            let longest = random.pick(&[10, 300, 5000]);
            self.next_post = now + random.micros(longest);
        }
        for (side, host) in self.hosts.iter_mut().enumerate() {
            if is_time_to_post {
                host.posted = host.works.len().min(host.posted + random.pick(&[0, 1, 3, 40]));
                host.target.receives += if self.is_stingy { random.below(2) } else { 100 };
            }
            let batch = std::iter::from_fn(|| self.networks[1 - side].receive(now));
            batch.take(random.pick(&[1, 4, 1000])).for_each(|frame| host.handle(frame, now));
            host.take_turn(now, random.pick(&[3, 512, 512]), random.pick(&[1, 5, 512, 512, 512, 512]));
            host.outbox.drain(..).for_each(|frame| self.networks[side].send(&frame, now, random));
        }
    }

    fn next_event(&self) -> Option<Instant> {
        let timeouts = self.hosts.iter().filter_map(Host::next_timeout);
        let answers =
            self.hosts.iter().filter(|host| host.has_answers()).map(|_| self.now + Duration::from_micros(5));
        let next =
            timeouts.chain(answers).chain(self.networks.iter().filter_map(Network::next_arrival)).min();
        let has_more_to_post = self.hosts.iter().any(|host| host.posted < host.works.len());
        if has_more_to_post || self.is_stingy && next.is_some() {
            return next.into_iter().chain([self.next_post]).min();
        }
        next
    }

    fn check(&self) -> Result<String, String> {
        let Weather { loss, duplication, reordering, capacity, .. } = self.networks[0].weather;
        let [first, second] = &self.hosts;
        for (requester, responder) in [(first, second), (second, first)] {
            if !requester.is_finished() {
                return Err("a request hangs, with no timer running".into());
            }
            if self.terms.transport == Transport::Rc {
                model::check_reliable(requester, responder, self.memory.clone())?;
                self.check_failure(requester, responder)?;
            } else {
                let is_lossless = loss == 0 && capacity == usize::MAX && !self.is_cut() && !self.is_stingy;
                model::check_unreliable(requester, responder, duplication + reordering == 0, is_lossless)?;
            }
        }
        let failure = self.hosts.iter().find_map(|host| host.outcomes.last()?.err());
        Ok(format!("{:?} {failure:?}", self.terms.transport))
    }

    fn check_failure(&self, requester: &Host, responder: &Host) -> Result<(), String> {
        let Some(Err(failure)) = requester.outcomes.last().copied() else { return Ok(()) };
        let (nth, weather) = (requester.outcomes.len() - 1, self.networks[0].weather);
        let is_hopeless = self.is_cut() || weather.loss > 5 || responder.has_failed();
        let is_calm =
            weather.loss + weather.reordering + weather.duplication == 0 && weather.capacity == usize::MAX;
        let is_proper = match failure {
            Failure::RetryExceeded => is_hopeless || self.terms.retry_count.get() < 7 && !is_calm,
            Failure::RnrRetryExceeded => self.is_stingy && self.terms.rnr_retry.limit().is_some(),
            _ => model::is_own_fault(&requester.works[nth], failure),
        };
        if is_proper { Ok(()) } else { Err(format!("request {nth} gave up with {failure:?} in {weather:?}")) }
    }

    fn is_cut(&self) -> bool {
        self.networks[0].weather.cut.is_some_and(|cut| cut <= self.now)
    }
}

fn draw_terms(random: &mut Random) -> Terms {
    Terms {
        srq: Default::default(),
        pkey: nonic_proto::subnet::PKey::DEFAULT,
        transport: if random.percent(12) { Transport::Uc } else { Transport::Rc },
        peer: Qpn::truncate(2),
        mtu: Mtu::from_code(random.pick(&[1, 1, 1, 2, 3, 4, 5])).unwrap(),
        timeout: AckTimeout::new(random.pick(&[14, 14, 17])).unwrap(),
        retry_count: RetryCount::saturating(random.pick(&[0, 2, 7, 7, 7, 7, 7, 7])),
        rnr_retry: RnrRetry::saturating(random.pick(&[0, 3, 7, 7, 7])),
        rnr_timer: RnrTimer::new(random.pick(&[6, 12, 18])).unwrap(),
        initiator_depth: random.pick(&[0, 1, 2, 16, 128]),
    }
}

fn draw_weather(random: &mut Random, now: Instant) -> Weather {
    Weather {
        loss: random.pick(&[0, 0, 1, 5, 5, 30]),
        duplication: random.pick(&[0, 0, 2, 20]),
        reordering: random.pick(&[0, 0, 2, 20]),
        latency: Duration::from_micros(random.pick(&[5, 100, 6000])),
        capacity: random.pick(&[12, 50, usize::MAX, usize::MAX]),
        cut: random.percent(5).then(|| now + random.micros(20_000)),
    }
}

fn draw_work(random: &mut Random, terms: &Terms, has_faults: bool) -> Work {
    let (mtu, kinds) = (terms.mtu.bytes(), if terms.transport == Transport::Rc { 9 } else { 5 });
    let (kind, any) = (random.below(kinds), random.below(READ_ONLY.end));
    let length =
        if kind >= 7 { 8 } else { random.pick(&[0, 1, any % 64, mtu - 1, mtu, mtu + 1, 3 * mtu, any]) };
    let key = if has_faults && random.percent(2) { RemoteKey(0) } else { KEY };
    let (offset, word) = (random.below(READ_ONLY.end - length + 1), random.0.u64(..));
    let at = |address: u32| Remote { address: address.into(), key };
    let (immediate, counter) = (Immediate((word as u32).to_le_bytes()), at(WORDS.start + 8 * (any % 2)));
    let operation = match kind {
        0 => Operation::Send(None),
        1 => Operation::Send(Some(Tag::Immediate(immediate))),
        2 => Operation::Send(Some(Tag::Invalidate(RemoteKey(word as u32)))),
        3 => Operation::Write(at(WRITABLE.start + offset), None),
        4 => Operation::Write(at(WRITABLE.start + offset), Some(immediate)),
        5 | 6 => Operation::Read(at(offset)),
        7 if word.is_multiple_of(4) => Operation::Atomic(counter, Atomic::Write(word)),
        7 => Operation::Atomic(counter, Atomic::FetchAdd(word)),
        _ => Operation::Atomic(counter, Atomic::CompareSwap { compare: word % 2, swap: word >> 1 }),
    };
    let message = Message { operation, length, solicited: operation.takes_receive() && random.percent(50) };
    let has_memory = !matches!(operation, Operation::Atomic(_, Atomic::Write(_)));
    let usable = if has_faults && random.percent(2) && has_memory { length / 2 } else { length };
    Work { message, memory: random.bytes(length), usable }
}
