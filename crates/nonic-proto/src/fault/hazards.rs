//! What becomes of each packet that a process sends.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::{Faults, dice};

/// How long a packet that is to be overtaken waits for another.
const OVERTAKING: Duration = Duration::from_millis(1);

/// Past this many that are waiting, packets are lost, as from a switch's full buffer.
const MOST_HELD: usize = 1 << 16;
const MOST_FLOWS: usize = 1 << 18;

/// Each flow's packets are counted apart, so one QP's fate does not hang on another's timing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Flow(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Unharmed,
    Dropped,
    CutOff,
    Overflowed,
    /// With a number that picks the bit.
    Corrupted(u64),
    Duplicate,
    Reordered,
}

impl Fate {
    pub fn is_lost(self) -> bool {
        matches!(self, Self::Dropped | Self::CutOff | Self::Overflowed)
    }

    /// What a capture says of the packet.
    pub fn comment(self) -> Option<&'static str> {
        Some(match self {
            Self::Unharmed => return None,
            Self::Dropped => "fault: dropped",
            Self::CutOff => "fault: lost to the partition",
            Self::Overflowed => "fault: lost, with too many packets delayed",
            Self::Corrupted(_) => "fault: corrupted",
            Self::Duplicate => "fault: duplicate",
            Self::Reordered => "fault: held back to be overtaken",
        })
    }
}

/// Every packet comes out again with its fate, those that are lost too.
pub struct Hazards<T> {
    faults: Faults,
    counts: HashMap<Flow, u64>,
    line: VecDeque<Held<T>>,
    /// At most one of each flow.
    aside: VecDeque<(Flow, Held<T>)>,
}

#[derive(Clone)]
struct Held<T> {
    due: Instant,
    packet: T,
    fate: Fate,
}

impl<T> Default for Hazards<T> {
    fn default() -> Self {
        Self {
            faults: Faults::default(),
            counts: HashMap::new(),
            line: VecDeque::new(),
            aside: VecDeque::new(),
        }
    }
}

impl<T: Clone> Hazards<T> {
    pub fn faults(&self) -> &Faults {
        &self.faults
    }

    /// The counts begin again, and whatever is waiting is due.
    pub fn adopt(&mut self, faults: Faults, now: Instant) {
        (self.faults, self.counts) = (faults, HashMap::new());
        self.hurry(now);
    }

    /// Whatever is waiting is due.
    pub fn hurry(&mut self, now: Instant) {
        self.line.extend(self.aside.drain(..).map(|(_, held)| held));
        self.line.iter_mut().for_each(|held| held.due = now);
    }

    /// `host` is where it goes, unless it stays on this one.
    pub fn handle(&mut self, packet: T, flow: Flow, host: Option<IpAddr>, now: Instant) {
        let roll = self.dice_for(flow);
        let Faults { drop, reorder, duplicate, corrupt, delay, .. } = self.faults;
        let fate = match () {
            () if self.faults.cuts_off(host) => Fate::CutOff,
            () if self.line.len() >= MOST_HELD => Fate::Overflowed,
            () if drop.comes_up(roll(0)) => Fate::Dropped,
            () if corrupt.comes_up(roll(1)) => Fate::Corrupted(roll(2)),
            () => Fate::Unharmed,
        };
        if fate == Fate::Overflowed {
            return self.line.push_front(Held { due: now, packet, fate });
        }
        let wait = delay.pick(roll(3));
        // Only `reorder` changes the order.
        let due = self.line.back().map_or(now + wait, |last| last.due.max(now + wait));
        let held = Held { due, packet, fate };
        if fate != Fate::Unharmed {
            return self.line.push_back(held);
        }
        let copy = duplicate.comes_up(roll(4)).then(|| Held { fate: Fate::Duplicate, ..held.clone() });
        let place = self.aside.iter().position(|(waiting, _)| *waiting == flow);
        match place.and_then(|place| self.aside.remove(place)) {
            Some((_, overtaken)) => self.line.extend([held, Held { due, ..overtaken }]),
            None if reorder.comes_up(roll(5)) => {
                self.aside.push_back((flow, Held { due: due + OVERTAKING, fate: Fate::Reordered, ..held }))
            }
            None => self.line.push_back(held),
        }
        self.line.extend(copy);
    }

    /// For a frame of a byte stream, which its sender keeps: how long it waits, and its fate.
    pub fn judge_frame(&mut self, flow: Flow) -> (Duration, Fate) {
        let roll = self.dice_for(flow);
        let fate =
            if self.faults.corrupt.comes_up(roll(1)) { Fate::Corrupted(roll(2)) } else { Fate::Unharmed };
        (self.faults.delay.pick(roll(3)), fate)
    }

    fn dice_for(&mut self, flow: Flow) -> impl Fn(u64) -> u64 + use<T> {
        if self.counts.len() == MOST_FLOWS {
            self.counts.clear();
        }
        let count = self.counts.entry(flow).or_default();
        *count += 1;
        let (seed, nth) = (self.faults.seed.unwrap_or_default(), *count);
        move |question| dice::roll(seed, [flow.0, nth, question])
    }

    pub fn poll(&mut self, now: Instant) -> Option<(T, Fate)> {
        let held = if self.line.front().is_some_and(|held| held.due <= now) {
            self.line.pop_front()?
        } else {
            self.aside.front().filter(|(_, held)| held.due <= now)?;
            self.aside.pop_front()?.1
        };
        Some((held.packet, held.fate))
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.line
            .front()
            .into_iter()
            .chain(self.aside.front().map(|(_, held)| held))
            .map(|held| held.due)
            .min()
    }
}
