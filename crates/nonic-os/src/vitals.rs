//! The first bytes of every process's shared memory: all that the agent needs to see of it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::access::{self, Visits};
use crate::meters::Meter;
use crate::published::Published;
use crate::pulse::Pulse;
use crate::segment::Shared;
use crate::sharing::Guests;
use crate::sync::Padded;

#[repr(C)]
pub struct Vitals {
    pub pulse: Pulse,
    /// Where the process keeps a private copy of `token`, or zero if it wants no visits.
    token_address: AtomicUsize,
    token: AtomicU64,
    pub visits: Visits,
    pub guests: Guests,
    /// The agent counts the changes to multicast groups here, so that a sender need not ask each time.
    pub groups_revision: Padded<AtomicU64>,
    /// Nonzero while the process writes to its capture, so that the agent can mend what a death leaves.
    pub unfinished_capture: AtomicU64,
    /// The agent makes this nonzero while the process has a capture, or a fault that acts on packets.
    pub wants_packets: AtomicU32,
    pub port_meters: [Meter; PORT_METERS],
    /// How many of those below have ever been used, so that a reader need not touch the rest.
    pub qp_meters_used: AtomicU32,
    pub qp_meters: [Meter; LAST_WORDS],
    /// By QP index, what is to be said for a QP after it or its process has gone.
    pub last_words: [Published; LAST_WORDS],
}

pub const PORT_METERS: usize = 128;
pub const LAST_WORDS: usize = 1 << 18;

// SAFETY: atomics in a C layout. The address is only ever passed to the kernel.
unsafe impl Shared for Vitals {}

impl Vitals {
    /// Invites visits. `token` is a random word that stays where it is while the pulse beats.
    pub fn invite(&self, token: &u64) {
        self.token.store(*token, Relaxed);
        self.token_address.store(std::ptr::from_ref(token).expose_provenance(), Release);
    }

    /// Whether the caller can copy to and from the owner. Seccomp or Yama may refuse, and in
    /// another PID namespace the owner's thread ID names nobody, or somebody else.
    pub fn probe(&self) -> bool {
        let address = self.token_address.load(Acquire);
        let found =
            self.pulse.thread().filter(|_| address != 0).and_then(|owner| access::peek(owner, address));
        found == Some(self.token.load(Relaxed))
    }
}
