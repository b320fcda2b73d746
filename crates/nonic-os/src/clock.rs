//! A clock that every process of the host shares, and that never steps.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::time::{ClockId, clock_gettime};

pub const KILOHERTZ: u64 = 1_000_000;

/// In nanoseconds.
#[inline]
pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// A reading of that clock, as nanoseconds since 1970.
pub fn wall_time_of(reading: u64) -> u64 {
    // The gap changes only when the wall clock is set. Keeping one measure of it keeps readings in order.
    static GAP: AtomicU64 = AtomicU64::new(0);
    let (before, wall, after) = (now(), read(ClockId::Realtime), now());
    if wall.wrapping_sub(GAP.load(Relaxed)).wrapping_sub(before).wrapping_add(1000) > after - before + 2000 {
        GAP.store(wall.wrapping_sub(before.midpoint(after)), Relaxed);
    }
    reading.wrapping_add(GAP.load(Relaxed))
}

#[inline]
fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
