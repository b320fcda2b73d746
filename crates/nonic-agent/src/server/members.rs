//! The processes on the fabric, their shared memory and their QP numbers.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nonic_os::segment::Segment;
use nonic_os::uninherited::Uninherited;
use nonic_os::vitals::{LAST_WORDS, Vitals};
use nonic_os::{Errno, claim};
use nonic_proto::cm::TIME_WAIT;
use nonic_proto::transport::LastWord;
use nonic_proto::{Qpn, Slot};
use serde::{Deserialize, Serialize};

use super::estate::{Clerk, Kept, KeptValue};
use crate::messages::{Badge, LONGEST_PROGRAM_NAME, ProcessId, Program, Refusal, Reply};

const SLOTS: u16 = Slot::USABLE.end - Slot::USABLE.start;
const MOST_SLOTS_OF_ONE: usize = LAST_WORDS / Slot::QPS as usize;

/// Past this many, slots go only to those that need them, so that churn cannot shut a process out.
const SPARE_SLOTS: usize = 1024;

/// A process that takes longer than this to come back to a new agent is stopped, and is not waited for.
const RETURN_LIMIT: Duration = Duration::from_secs(3);

pub type Owners = HashMap<Slot, ProcessId>;

pub struct Members {
    present: Kept<ProcessId, Member>,
    /// Their slots sit out the time-wait, and their memory can still be asked for.
    departed: Kept<ProcessId, Member>,
    /// Each is given out in turn from a random start, so that a stale one does not soon mean something again.
    last_given: KeptValue<(ProcessId, Slot)>,
    owners: Owners,
    resting: HashSet<Slot>,
}

#[derive(Serialize, Deserialize)]
struct Member {
    name: String,
    /// None if it is outside the agent's PID namespace.
    pid: Option<i32>,
    badge: Badge,
    slots: Vec<Slot>,
    is_subscribed: bool,
    /// None until it has come back to a new agent.
    #[serde(skip)]
    memory: Option<Memory>,
    /// When it departed, or else when this agent first knew of it.
    #[serde(skip, default = "Instant::now")]
    since: Instant,
}

struct Memory {
    file: Uninherited,
    vitals: Segment<Vitals>,
}

impl Members {
    pub fn new(seed: u64) -> Self {
        let (present, departed, owners, resting) = Default::default();
        let last_given = (ProcessId(seed as u32 >> 2), Slot((seed >> 32) as u16 % SLOTS)).into();
        Self { present, departed, last_given, owners, resting }
    }

    pub fn show(&mut self, clerk: &mut Clerk) {
        clerk.see(&mut self.present);
        clerk.see(&mut self.departed);
        clerk.see_one(&mut self.last_given);
    }

    pub fn resume(&mut self) {
        for (process, member) in self.present.iter() {
            self.owners.extend(member.slots.iter().map(|slot| (*slot, *process)));
        }
        self.resting.extend(self.departed.values().flat_map(|member| &member.slots));
    }

    pub fn len(&self) -> usize {
        self.present.len()
    }

    pub fn contains(&self, process: ProcessId) -> bool {
        self.present.contains_key(&process)
    }

    pub fn ids(&self) -> impl Iterator<Item = ProcessId> {
        self.present.keys().copied()
    }

    pub fn programs(&self) -> impl Iterator<Item = Program> {
        self.present.iter().map(|(id, member)| Program {
            id: *id,
            pid: member.pid,
            name: member.name.clone(),
        })
    }

    pub fn pid(&self, process: ProcessId) -> Option<i32> {
        self.present.get(&process)?.pid
    }

    pub fn new_id(&mut self) -> ProcessId {
        loop {
            self.last_given.0 = ProcessId(self.last_given.0.0.checked_add(1).unwrap_or(1));
            if self.find(self.last_given.0).is_none() {
                return self.last_given.0;
            }
        }
    }

    pub fn admit(
        &mut self,
        process: ProcessId,
        name: &str,
        badge: Badge,
        pid: Option<i32>,
        arena: Uninherited,
    ) -> Result<(), Errno> {
        let (name, memory) = (name.chars().take(LONGEST_PROGRAM_NAME).collect(), Some(Memory::map(arena)?));
        let (slots, since) = (Vec::new(), Instant::now());
        self.present.insert(process, Member { name, pid, badge, slots, is_subscribed: false, memory, since });
        Ok(())
    }

    pub fn is_known(&self, process: ProcessId, badge: Badge) -> bool {
        self.present.get(&process).is_some_and(|member| member.badge == badge)
    }

    /// Does to its memory what was done to the others' while it was away.
    pub fn take_back(
        &mut self,
        process: ProcessId,
        pid: Option<i32>,
        arena: Uninherited,
    ) -> Result<(), Errno> {
        let memory = Memory::map(arena)?;
        memory.forget(|visitor| self.find(visitor).is_none());
        memory.outdate_groups();
        let member = self.present.get_mut(&process).ok_or(Errno::SRCH)?;
        (member.pid, member.memory) = (pid, Some(memory));
        Ok(())
    }

    /// Its pulse decides where it can: a bare `clone` may hold its descriptors, and it may have closed its own.
    pub fn has_gone(&self, process: ProcessId, is_connected: bool) -> bool {
        let Some(member) = self.present.get(&process) else { return false };
        match self.vitals(process).map(|vitals| &vitals.pulse).filter(|pulse| pulse.stops_by_itself()) {
            Some(pulse) => !pulse.is_alive(),
            None => !is_connected && claim::is_taken(&member.badge.name()) == Ok(false),
        }
    }

    pub fn subscribe(&mut self, process: ProcessId) {
        self.present.get_mut(&process).into_iter().for_each(|member| member.is_subscribed = true);
    }

    pub fn subscribers(&self) -> impl Iterator<Item = ProcessId> {
        self.present.iter().filter(|(_, member)| member.is_subscribed).map(|(process, _)| *process)
    }

    /// The process's `nth`. `steer` is shown every slot's owner as it would then be, and may refuse.
    pub fn take_slot(
        &mut self,
        process: ProcessId,
        (nth, is_needed): (usize, bool),
        steer: impl FnOnce(&Owners) -> bool,
    ) -> Result<Slot, Refusal> {
        let member = self.present.get_mut(&process).ok_or(Refusal::NotFound)?;
        if let Some(slot) = member.slots.get(nth) {
            return Ok(*slot);
        }
        if member.slots.len() >= MOST_SLOTS_OF_ONE || !is_needed && self.owners.len() >= SPARE_SLOTS {
            return Err(Refusal::NoSlot);
        }
        let last = self.last_given.1.0;
        let mut in_turn = (last + 1..Slot::USABLE.end).chain(Slot::USABLE.start..=last).map(Slot);
        let slot = in_turn.find(|slot| !self.owners.contains_key(slot) && !self.resting.contains(slot));
        let slot = slot.ok_or(Refusal::NoSlot)?;
        self.owners.insert(slot, process);
        if !steer(&self.owners) {
            self.owners.remove(&slot);
            return Err(Refusal::NoSlot);
        }
        member.slots.push(slot);
        self.last_given.1 = slot;
        Ok(slot)
    }

    pub fn vitals(&self, process: ProcessId) -> Option<&Vitals> {
        self.present.get(&process)?.memory.as_ref().map(|memory| &*memory.vitals)
    }

    pub fn all_vitals(&self) -> impl Iterator<Item = &Vitals> {
        self.memories().map(|memory| &*memory.vitals)
    }

    fn memories(&self) -> impl Iterator<Item = &Memory> {
        self.present.values().filter_map(|member| member.memory.as_ref())
    }

    /// Has every sender ask again who is in a multicast group.
    pub fn outdate_groups(&self) {
        self.memories().for_each(Memory::outdate_groups);
    }

    pub fn owners(&self) -> &Owners {
        &self.owners
    }

    /// For a QP whose process has just left.
    pub fn last_word(&self, qpn: Qpn) -> Option<LastWord> {
        self.departed.values().find_map(|member| {
            let nth = member.slots.iter().position(|slot| *slot == qpn.slot())?;
            let records = &member.memory.as_ref()?.vitals.last_words;
            records
                .get(nth * Slot::QPS as usize + qpn.place_in_slot() as usize)?
                .read()
                .map(LastWord::from_words)
        })
    }

    pub fn last_words(&self, process: ProcessId) -> impl Iterator<Item = LastWord> {
        let found = self.find(process).and_then(|member| Some((member.memory.as_ref()?, member.slots.len())));
        found.into_iter().flat_map(|(memory, slots)| {
            let records = memory.vitals.last_words.iter().take(slots * Slot::QPS as usize);
            records.filter_map(|record| record.read().map(LastWord::from_words))
        })
    }

    pub fn owner(&self, slot: Slot) -> Result<ProcessId, Refusal> {
        self.owners.get(&slot).copied().ok_or(Refusal::NotFound)
    }

    pub fn describe(&self, process: ProcessId) -> Result<Reply, Refusal> {
        match self.find(process) {
            Some(Member { memory: Some(_), slots, .. }) => Ok(Reply::Found { process, slots: slots.clone() }),
            Some(member) if self.contains(process) => {
                Err(Refusal::Away { is_awaited: member.since.elapsed() < RETURN_LIMIT })
            }
            _ => Err(Refusal::NotFound),
        }
    }

    pub fn arena(&self, process: ProcessId) -> Option<BorrowedFd<'_>> {
        self.find(process)?.memory.as_ref().map(|memory| memory.file.as_fd())
    }

    fn find(&self, process: ProcessId) -> Option<&Member> {
        self.present.get(&process).or_else(|| self.departed.get(&process))
    }

    pub fn dismiss(&mut self, process: ProcessId, now: Instant) {
        let Some(member) = self.present.remove(&process) else { return };
        if let Some(Memory { vitals, .. }) = &member.memory {
            vitals.pulse.stop();
            vitals.visits.disarm();
        }
        for slot in &member.slots {
            self.owners.remove(slot);
            self.resting.insert(*slot);
        }
        self.departed.insert(process, Member { since: now, ..member });
    }

    pub fn expire(&mut self, now: Instant) {
        for (process, member) in self.departed.remove_where(|member| now >= member.since + TIME_WAIT) {
            // Only now can no thread of the process be left in a copy.
            self.memories().for_each(|host| host.forget(|visitor| visitor == process));
            member.slots.iter().for_each(|slot| _ = self.resting.remove(slot));
        }
    }
}

impl Memory {
    fn map(file: Uninherited) -> Result<Self, Errno> {
        Ok(Self { vitals: Segment::map(file.as_fd(), size_of::<Vitals>())?, file })
    }

    fn forget(&self, has_gone: impl Fn(ProcessId) -> bool) {
        let has_gone = |holder: u32| holder != 0 && has_gone(ProcessId(holder));
        self.vitals.visits.forget(has_gone);
        self.vitals.guests.forget(has_gone);
    }

    fn outdate_groups(&self) {
        self.vitals.groups_revision.fetch_add(1, Ordering::Release);
    }
}
