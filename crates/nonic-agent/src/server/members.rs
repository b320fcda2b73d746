//! The processes on the fabric, their shared memory and their QP numbers.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;
use std::time::Instant;

use nonic_os::Errno;
use nonic_os::segment::Segment;
use nonic_os::vitals::Vitals;
use nonic_proto::cm::TIME_WAIT;
use nonic_proto::transport::LastWord;
use nonic_proto::{IdPool, Qpn, Slot};

use crate::messages::{ProcessId, Refusal, Reply};

const SLOTS: u16 = Slot::USABLE.end - Slot::USABLE.start;

/// Past this many, slots go only to those that need them, so that churn cannot shut a process out.
const SPARE_SLOTS: usize = 1024;

pub type Owners = HashMap<Slot, ProcessId>;

pub struct Members {
    present: HashMap<ProcessId, Member>,
    /// Their slots sit out the time-wait, and their memory can still be asked for.
    departed: VecDeque<(Instant, ProcessId, Member)>,
    slots: IdPool,
    /// Turns the slots round, so that a new agent does not repeat the last one's QP numbers.
    rotation: u16,
    owners: Owners,
}

struct Member {
    arena: OwnedFd,
    vitals: Segment<Vitals>,
    slots: Vec<Slot>,
}

impl Members {
    pub fn new(rotation: u16) -> Self {
        Self {
            present: HashMap::new(),
            departed: VecDeque::new(),
            slots: IdPool::new(SLOTS.into(), SLOTS.into()),
            rotation: rotation % SLOTS,
            owners: HashMap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.present.len()
    }

    pub fn contains(&self, process: ProcessId) -> bool {
        self.present.contains_key(&process)
    }

    pub fn admit(&mut self, process: ProcessId, arena: OwnedFd) -> Result<(), Errno> {
        let vitals = Segment::map(arena.as_fd(), size_of::<Vitals>())?;
        self.present.insert(process, Member { arena, vitals, slots: Vec::new() });
        Ok(())
    }

    /// `steer` is shown every slot's owner as it would then be, and may refuse.
    pub fn take_slot(
        &mut self,
        process: ProcessId,
        is_needed: bool,
        steer: impl FnOnce(&Owners) -> bool,
    ) -> Result<Slot, Refusal> {
        if !is_needed && self.owners.len() >= SPARE_SLOTS {
            return Err(Refusal::NoSlot);
        }
        let member = self.present.get_mut(&process).ok_or(Refusal::NotFound)?;
        let id = self.slots.take().ok_or(Refusal::NoSlot)? as u16;
        let slot = Slot(Slot::USABLE.start + (id + self.rotation) % SLOTS);
        self.owners.insert(slot, process);
        if !steer(&self.owners) {
            self.owners.remove(&slot);
            self.slots.give_back(id.into());
            return Err(Refusal::NoSlot);
        }
        member.slots.push(slot);
        Ok(slot)
    }

    pub fn vitals(&self, process: ProcessId) -> Option<&Vitals> {
        self.present.get(&process).map(|member| &*member.vitals)
    }

    pub fn all_vitals(&self) -> impl Iterator<Item = &Vitals> {
        self.present.values().map(|member| &*member.vitals)
    }

    /// Has every sender ask again who is in a multicast group.
    pub fn outdate_groups(&self) {
        self.all_vitals().for_each(|vitals| _ = vitals.groups_revision.fetch_add(1, Ordering::Release));
    }

    pub fn owners(&self) -> &Owners {
        &self.owners
    }

    /// For a QP whose process has just left.
    pub fn last_word(&self, qpn: Qpn) -> Option<LastWord> {
        self.departed.iter().find_map(|(.., member)| {
            let nth = member.slots.iter().position(|slot| *slot == qpn.slot())?;
            let record =
                member.vitals.last_words.get(nth * Slot::QPS as usize + qpn.place_in_slot() as usize)?;
            record.read().map(LastWord::from_words)
        })
    }

    pub fn last_words(&self, process: ProcessId) -> impl Iterator<Item = LastWord> {
        self.find(process).into_iter().flat_map(|member| {
            let records = member.vitals.last_words.iter().take(member.slots.len() * Slot::QPS as usize);
            records.filter_map(|record| record.read().map(LastWord::from_words))
        })
    }

    pub fn owner(&self, slot: Slot) -> Result<ProcessId, Refusal> {
        self.owners.get(&slot).copied().ok_or(Refusal::NotFound)
    }

    pub fn describe(&self, process: ProcessId) -> Result<Reply, Refusal> {
        let member = self.find(process).ok_or(Refusal::NotFound)?;
        Ok(Reply::Found { process, slots: member.slots.clone() })
    }

    pub fn arena(&self, process: ProcessId) -> Option<BorrowedFd<'_>> {
        self.find(process).map(|member| member.arena.as_fd())
    }

    fn find(&self, process: ProcessId) -> Option<&Member> {
        let departed = || self.departed.iter().find(|(_, id, _)| *id == process).map(|(.., member)| member);
        self.present.get(&process).or_else(departed)
    }

    /// Those that have ended though their socket is open, because a forked child holds it.
    pub fn without_pulse(&self) -> impl Iterator<Item = ProcessId> {
        self.present.iter().filter(|(_, member)| !member.vitals.pulse.is_alive()).map(|(process, _)| *process)
    }

    pub fn dismiss(&mut self, process: ProcessId, now: Instant) {
        let Some(member) = self.present.remove(&process) else { return };
        member.vitals.pulse.stop();
        member.vitals.visits.disarm();
        for slot in &member.slots {
            self.owners.remove(slot);
        }
        self.departed.push_back((now + TIME_WAIT, process, member));
    }

    pub fn expire(&mut self, now: Instant) {
        while self.departed.front().is_some_and(|(until, ..)| *until <= now)
            && let Some((_, process, member)) = self.departed.pop_front()
        {
            // Only now can no thread of the process be left in a copy.
            for host in self.present.values() {
                host.vitals.visits.forget(process.0);
                host.vitals.guests.forget(process.0);
            }
            for slot in member.slots {
                self.slots.give_back(((slot.0 - Slot::USABLE.start + SLOTS - self.rotation) % SLOTS).into());
            }
        }
    }
}
