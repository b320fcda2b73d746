//! This end's mappings, and keeping the peer's table of them up to date.

use std::collections::BTreeSet;

use super::{Mapping, Post};

pub struct Maps {
    capacity: u16,
    slots: Vec<Slot>,
    outdated: BTreeSet<u16>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    wanted: Option<Mapping>,
    told: Option<Mapping>,
}

impl Maps {
    pub fn new(capacity: u16) -> Self {
        Self { capacity, slots: Vec::new(), outdated: BTreeSet::new() }
    }

    /// Gives its slot, unless the peer's table is full.
    pub fn add(&mut self, mapping: Mapping) -> Option<u16> {
        let free = self.slots.iter().position(|slot| slot.wanted.is_none()).unwrap_or(self.slots.len());
        let slot = u16::try_from(free).ok().filter(|slot| *slot < self.capacity)?;
        self.slots.resize(self.slots.len().max(free + 1), Slot::default());
        self.set(slot, Some(mapping));
        Some(slot)
    }

    pub fn remove(&mut self, slot: u16) {
        self.set(slot, None);
    }

    pub fn is_outdated(&self) -> bool {
        !self.outdated.is_empty()
    }

    /// The peer may be reading a slot, so it is emptied before it takes another mapping.
    pub fn poll_post(&mut self) -> Option<Post> {
        let slot = *self.outdated.first()?;
        let Slot { wanted, told } = self.slots[usize::from(slot)];
        let next = wanted.filter(|_| told.is_none());
        self.slots[usize::from(slot)].told = next;
        self.set(slot, wanted);
        Some(next.map_or(Post::Unmap { slot }, |mapping| Post::Map { slot, mapping }))
    }

    fn set(&mut self, slot: u16, wanted: Option<Mapping>) {
        let Some(place) = self.slots.get_mut(usize::from(slot)) else { return };
        place.wanted = wanted;
        if place.told == wanted {
            self.outdated.remove(&slot);
        } else {
            self.outdated.insert(slot);
        }
    }
}
