//! One direction of a bad link.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nonic_proto::transport::Packet;

pub struct Random(pub fastrand::Rng);

impl Random {
    pub fn below(&mut self, bound: u32) -> u32 {
        self.0.u32(..bound)
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }

    pub fn micros(&mut self, bound: u32) -> Duration {
        Duration::from_micros(self.below(bound).into())
    }

    pub fn bytes(&mut self, length: u32) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.0.fill(&mut bytes);
        bytes
    }
}

pub type Frame = (Packet, Vec<u8>);

/// Chances are in percent.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub loss: u32,
    pub duplication: u32,
    pub reordering: u32,
    pub latency: Duration,
    /// The most packets on the way, as a socket buffer limits them.
    pub capacity: usize,
    /// From then on nothing gets through.
    pub cut: Option<Instant>,
}

pub struct Network {
    pub weather: Weather,
    on_the_way: BTreeMap<(Instant, u64), Frame>,
    sent: u64,
}

impl Network {
    pub fn new(weather: Weather) -> Self {
        Self { weather, on_the_way: BTreeMap::new(), sent: 0 }
    }

    pub fn send(&mut self, frame: &Frame, now: Instant, random: &mut Random) {
        let Weather { loss, duplication, reordering, latency, capacity, cut } = self.weather;
        for _ in 0..1 + u32::from(random.percent(duplication)) {
            self.sent += 1;
            if random.percent(loss) || self.on_the_way.len() >= capacity || cut.is_some_and(|cut| cut <= now)
            {
                continue;
            }
            let longest = if random.percent(reordering) { random.pick(&[50, 2000, 30_000]) } else { 1 };
            self.on_the_way.insert((now + latency + random.micros(longest), self.sent), frame.clone());
        }
    }

    pub fn next_arrival(&self) -> Option<Instant> {
        self.on_the_way.keys().next().map(|(due, _)| *due)
    }

    pub fn receive(&mut self, now: Instant) -> Option<Frame> {
        self.on_the_way.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
