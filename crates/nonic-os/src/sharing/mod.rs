//! Pages that peers map, so that they need no system call to reach them.
//!
//! Such a page lies in its owner's arena file, at an offset that follows from its address. So regions
//! that overlap share their pages by themselves, and a peer finds a page from the address alone.

mod counts;
pub(crate) mod forking;
mod guests;
mod moving;
mod pages;
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has the sequences"))]
mod restartable;
mod store;
mod views;
mod write_guard;

use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::io::Errno;

pub use self::guests::{Epoch, Guests, Lapse, SeatNumber, Stay};
pub use self::moving::Pause;
pub use self::restartable::{WordOperation, is_supported};
pub use self::store::{Allocation, Store};
pub use self::views::Views;

/// The offset of address 0. What lies before it is the arena's own.
const FIRST_OFFSET: usize = 1 << 32;
/// Linux gives out higher addresses only on request.
const ADDRESSES: usize = 1 << 47;

/// The length of a file that has a place for every page, and for the far end of the last view.
pub const FILE_BYTES: usize = FIRST_OFFSET + ADDRESSES + views::OVERLAP;

/// Whether other threads' stores can be held off while a page moves.
pub fn check_write_guard() -> Result<(), Errno> {
    let page = pages::Pages::private(crate::page_size())?;
    write_guard::WriteGuard::new(page.range()).map(drop)
}

fn check_length(file: &OwnedFd) -> Result<(), Errno> {
    if rustix::fs::fstat(file)?.st_size as u64 >= FILE_BYTES as u64 { Ok(()) } else { Err(Errno::FBIG) }
}

fn offset_of(address: usize) -> u64 {
    (FIRST_OFFSET + address) as u64
}

/// The whole pages inside `range`, which may be none.
#[inline]
pub fn whole_pages(range: Range<usize>) -> Range<usize> {
    let mask = crate::page_size() - 1;
    let start = range.start.saturating_add(mask) & !mask;
    start..(range.end & !mask).max(start)
}
