//! How a process that published something gets another process to look at it.
//!
//! There are three levels, and a publisher stops at the first where somebody is already looking:
//!
//! 1. A [`Bell`] beside each ring. A poller that reads the ring on every pass marks it as watched.
//! 2. A [`Watch`] for each group of rings, with the set of those that rang. A poller holds its lease.
//! 3. The process's [`Switchboard`], with the set of watches that rang and the doorbell of the
//!    thread that covers for pollers.
//!
//! Each level is a Dekker pair: the publisher writes, fences and reads the flag, and whoever stops
//! looking writes the flag, fences and looks once more. One of the two always sees the other.
//!
//! That fence makes a publisher wait for a cache line that the poller keeps taking. So a poller that has
//! long watched a busy ring *waives* it, and pays for both with `membarrier` when it stops.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::barrier;
use crate::doorbell::Doorbell;
use crate::ready::{self, ReadySet};
use crate::stand_in::StandIns;
use crate::sync::{AtomicU32, Padded, fence};

/// Which watch of its process a ring belongs to, and which bit of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub watch: u16,
    pub member: usize,
}

/// Where to report news on one ring. All zeroes means that nobody listens yet.
#[derive(Default)]
#[repr(C)]
pub struct Bell(AtomicU32);

impl Bell {
    const LISTENING: u32 = 1 << 31;
    const WATCHED: u32 = 1 << 30;
    const WAIVED: u32 = 1 << 29;

    /// Asks for news to be reported. The caller must look at the ring afterwards.
    pub fn listen(&self, address: Address) {
        let was_waived = self.0.load(Relaxed) & Self::WAIVED != 0;
        self.0.store(Self::encode(address), Relaxed);
        if was_waived { barrier::fence_all_processes() } else { fence(SeqCst) }
    }

    /// Promises to keep looking at the ring until the next `listen`.
    pub fn watch(&self, address: Address) {
        self.0.store(Self::encode(address) | Self::WATCHED, Relaxed);
    }

    /// Like `watch`, and spares the publisher its fence.
    pub fn waive(&self, address: Address) {
        let waived = if barrier::spans_processes() { Self::WAIVED } else { 0 };
        self.0.store(Self::encode(address) | Self::WATCHED | waived, Relaxed);
    }

    pub(crate) fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    /// Where to report what the caller has just published, unless the ring is being watched.
    #[inline]
    pub fn unwatched(&self) -> Option<Address> {
        barrier::light_fence();
        if self.0.load(Relaxed) & Self::WAIVED != 0 && barrier::spans_processes() {
            return None;
        }
        fence(SeqCst);
        let word = self.0.load(Relaxed);
        if word & Self::WATCHED == 0 { Self::decode(word) } else { None }
    }

    pub fn address(&self) -> Option<Address> {
        Self::decode(self.0.load(Relaxed))
    }

    fn encode(address: Address) -> u32 {
        Self::LISTENING | ((address.member % ready::BITS) as u32) << 16 | u32::from(address.watch)
    }

    #[inline]
    fn decode(word: u32) -> Option<Address> {
        let address = Address { watch: word as u16, member: (word >> 16) as usize % ready::BITS };
        (word & Self::LISTENING != 0).then_some(address)
    }
}

/// A group of rings that one poller serves.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Watch {
    leased: AtomicU32,
    pub ready: ReadySet,
}

impl Watch {
    /// Promises to keep draining `ready` until `end_lease`.
    pub fn lease(&self) {
        self.leased.store(1, Relaxed);
    }

    /// The caller must drain `ready` afterwards.
    pub fn end_lease(&self) {
        self.leased.store(0, Relaxed);
        fence(SeqCst);
    }
}

/// A process's last resort: the thread that serves every watch with no lease.
#[derive(Default)]
#[repr(C)]
pub struct Switchboard {
    pub doorbell: Padded<Doorbell>,
    pub stand_ins: Padded<StandIns>,
    pub ready: ReadySet,
}

impl Switchboard {
    /// Reports news to the poller of `watch`, or else to the covering thread.
    pub fn report(&self, watch: &Watch, address: Address) {
        watch.ready.mark(address.member);
        fence(SeqCst);
        if watch.leased.load(Relaxed) == 0 {
            self.summon(address);
        }
    }

    /// Wakes the covering thread or a stand-in for a watch, whether or not it is leased.
    pub fn summon(&self, address: Address) {
        self.ready.mark(address.watch.into());
        if !self.stand_ins.wake_one() {
            self.doorbell.ring();
        }
    }
}
