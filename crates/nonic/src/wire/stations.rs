//! The sockets that packets come in by: one for each of the port's addresses, and one for each group.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nonic_agent::MOST_NET_ADDRESSES;
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;

pub struct Station {
    pub address: IpAddr,
    /// Which of the port's addresses it is, or for a group the one that it was joined from.
    pub origin: usize,
    pub socket: Uninherited,
}

#[derive(Default)]
pub struct Stations {
    /// Replaced whole, so that a reader holds the lock only to take a reference.
    all: Mutex<Arc<[Arc<Station>]>>,
    /// Pollers read only the addresses that have been used, since each costs them a system call.
    used: [AtomicBool; MOST_NET_ADDRESSES],
}

impl Stations {
    #[inline]
    pub fn all(&self) -> Arc<[Arc<Station>]> {
        self.all.lock().clone()
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.all().iter().any(|station| station.address == address)
    }

    pub fn add(&self, station: Station) {
        let mut all = self.all.lock();
        *all = all.iter().cloned().chain([Arc::new(station)]).collect();
    }

    pub fn remove(&self, matches: impl Fn(&Station) -> bool) {
        let mut all = self.all.lock();
        *all = all.iter().filter(|station| !matches(station)).cloned().collect();
    }

    /// Groups are left to the wire's thread.
    #[inline]
    pub fn is_polled(&self, station: &Station) -> bool {
        self.used[station.origin].load(Relaxed) && !station.address.is_multicast()
    }

    #[inline]
    pub fn note_use(&self, origin: usize) {
        if !self.used[origin].load(Relaxed) {
            self.used[origin].store(true, Relaxed);
        }
    }
}
