//! Memory that is unmapped while it is registered.
//!
//! An adapter goes on using the pages that it pinned, whatever the program then maps at their address.

use std::collections::BTreeMap;
use std::ops::Range;

use nonic_os::span::is_mapped;

use super::Audit;
use crate::explain::{About, words};

/// Each costs a system call.
const CHECKED_IN_A_ROUND: usize = 256;

#[derive(Default)]
pub struct Regions {
    /// Those that have not been reported.
    by_key: BTreeMap<u32, Range<usize>>,
    next_to_check: u32,
}

impl Audit {
    pub fn watch_region(&self, key: u32, addresses: Range<usize>) {
        self.regions.lock().by_key.insert(key, addresses);
    }

    /// It is being deregistered, or given other memory.
    pub fn release_region(&self, key: u32) {
        self.check_region(key);
        self.regions.lock().by_key.remove(&key);
    }

    /// Checks the next few.
    pub fn patrol(&self) {
        let mut regions = self.regions.lock();
        let keys: Vec<u32> = regions
            .by_key
            .range(regions.next_to_check..)
            .map(|(key, _)| *key)
            .take(CHECKED_IN_A_ROUND)
            .collect();
        regions.next_to_check = keys.get(CHECKED_IN_A_ROUND - 1).map_or(0, |last| last.wrapping_add(1));
        drop(regions);
        keys.into_iter().for_each(|key| self.check_region(key));
    }

    pub(super) fn check_region(&self, key: u32) {
        // It stays registered for as long as this is held.
        let mut regions = self.regions.lock();
        let Some(addresses) =
            regions.by_key.get(&key).cloned().filter(|addresses| !is_mapped(addresses.clone()))
        else {
            return;
        };
        regions.by_key.remove(&key);
        drop(regions);
        let region =
            format!("lkey {key:#x} ({:#x}, {})", addresses.start, words::bytes(addresses.len() as u64));
        self.strictness.report(
            About::Process,
            format!("memory in the region of {region} was unmapped while registered: an adapter would go on using the old pages"),
        );
    }
}
