//! Which of this process's pages are shared, and for whom.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::mm::{Advice, MprotectFlags};

use super::counts::Counts;
use super::moving::{File, Pause};
use super::pages::{self, Pages};
use super::write_guard::WriteGuard;
use super::{ADDRESSES, forking};
use crate::cancel::NoCancel;
use crate::fork::Origin;
use crate::mappings::{Mapping, Mappings, Role};
use crate::span::Span;
use crate::sync::Mutex;

/// Each move can leave two more mappings for good. Past this many, which is half of what Linux allows by
/// default, nothing more is moved. They are counted once in so many moves.
const MOST_MAPPINGS: usize = 32 << 10;
const COUNT_EVERY: u32 = 1024;

/// An inaccessible mapping that is no longer than this is taken for the guard below a thread's stack.
const STACK_GUARD: usize = 64 << 10;

pub struct Store {
    origin: Origin,
    pub(super) file: File,
    /// Taken only under `forking::exclude`, or to look at the allocations.
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    counts: Counts,
    /// The end of each, by its start.
    allocations: BTreeMap<usize, usize>,
    moves: u32,
    is_crowded: bool,
}

impl Store {
    pub fn new(file: OwnedFd) -> Result<Arc<Self>, Errno> {
        super::check_length(&file)?;
        let store = Arc::new(Self { origin: Origin::here(), file: File::new(file)?, book: Mutex::default() });
        forking::enlist(Arc::downgrade(&store));
        Ok(store)
    }

    /// Whether `range` lies in one allocation. It makes no system call.
    pub fn has_allocated(&self, range: &Range<usize>) -> bool {
        self.book
            .lock()
            .allocations
            .range(..=range.start)
            .next_back()
            .is_some_and(|(_, end)| range.end <= *end)
    }

    /// Makes whole pages shareable, until as many calls of `unshare`. Returns false, with nothing changed,
    /// for memory that cannot be moved safely.
    ///
    /// # Safety
    ///
    /// Nobody unmaps the pages during the call.
    pub unsafe fn share(&self, range: Range<usize>, mappings: &Mappings, pause: Pause) -> bool {
        let _calm = (forking::exclude(), NoCancel::begin());
        let Some(private) = self.movable_parts(range.clone(), mappings) else { return false };
        if private.iter().any(|part| self.book.lock().counts.has_any(part.range.clone())) {
            // The program has unmapped or moved what another region still names.
            self.rescue_strays(mappings, pause);
        }
        self.book.lock().counts.add(range.clone());
        // SAFETY: the caller's promise, and each part has just been looked at.
        let has_moved = private.iter().all(|part| unsafe { self.file.move_in(part, pause) }.is_ok());
        if !has_moved {
            self.release(range, mappings, pause);
        } else if let Some(first) = private.first() {
            // A mapping that `realloc` grew would reach other addresses' pages. One that is in two parts cannot grow.
            pages::advise(first.range.start..first.range.start + crate::page_size(), Advice::Random);
        }
        has_moved
    }

    /// Pages that have no user left become private again, if they are still mapped.
    pub fn unshare(&self, range: Range<usize>, mappings: &Mappings, pause: Pause) {
        let _calm = (forking::exclude(), NoCancel::begin());
        self.release(range, mappings, pause);
    }

    fn release(&self, range: Range<usize>, mappings: &Mappings, pause: Pause) {
        let unused = self.book.lock().counts.remove(range);
        for run in unused {
            let Ok(mut ours) = mappings.within(run.clone()) else { continue };
            ours.retain(|mapping| self.file.backs_in_place(mapping));
            let is_whole = ours.iter().map(|mapping| mapping.range.len()).sum::<usize>() == run.len();
            let has_moved = ours.iter().filter(|mapping| self.take_out(mapping, pause)).count() == ours.len();
            if has_moved && !is_whole && self.rescue_strays(mappings, pause) {
                _ = self.file.discard(&run);
            }
        }
    }

    fn take_out(&self, mapping: &Mapping, pause: Pause) -> bool {
        let guard = WriteGuard::new(mapping.range.clone()).ok();
        let is_in_place = self.file.backs_in_place(mapping);
        let discard = |home: Range<usize>| _ = is_in_place.then(|| self.file.discard(&home));
        // SAFETY: the mapping has just been looked at.
        unsafe { self.file.move_out(mapping, guard, pause, discard) }.is_ok()
    }

    /// Gives private pages to whatever the program has taken elsewhere with `mremap`. Returns whether none is left.
    fn rescue_strays(&self, mappings: &Mappings, pause: Pause) -> bool {
        let is_stray = |mapping: &&Mapping| !self.file.backs_in_place(mapping);
        self.own_mappings(mappings)
            .is_ok_and(|all| all.iter().filter(is_stray).all(|stray| self.take_out(stray, pause)))
    }

    /// The program's mappings of shared pages, which leaves out the device's own views of them.
    pub(super) fn own_mappings(&self, mappings: &Mappings) -> Result<Vec<Mapping>, Errno> {
        let views = super::views::all();
        let is_view = |mapping: &Mapping| {
            views.range(..=mapping.range.start).next_back().is_some_and(|(_, end)| mapping.range.start < *end)
        };
        let mut all = mappings.within(0..ADDRESSES)?;
        all.retain(|mapping| self.file.backs(mapping) && !is_view(mapping));
        Ok(all)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.book.lock().counts.is_empty()
    }

    /// The parts that are not shared yet, if all of them can be.
    fn movable_parts(&self, range: Range<usize>, mappings: &Mappings) -> Option<Vec<Mapping>> {
        let mut parts = mappings.within(range.clone()).ok().filter(|_| range.end <= ADDRESSES)?;
        let is_whole = parts.iter().map(|part| part.range.len()).sum::<usize>() == range.len();
        parts.retain(|part| !self.file.backs_in_place(part));
        let can_move = is_whole && parts.iter().all(|part| is_plain(part) && !is_stack(part, mappings));
        (can_move && (parts.is_empty() || self.has_room(mappings))).then_some(parts)
    }

    fn has_room(&self, mappings: &Mappings) -> bool {
        let mut book = self.book.lock();
        book.moves = book.moves.wrapping_add(1);
        if book.moves.is_multiple_of(COUNT_EVERY) {
            book.is_crowded = !mappings.within(0..ADDRESSES).is_ok_and(|all| all.len() < MOST_MAPPINGS);
        }
        !book.is_crowded
    }
}

/// Files, huge pages and memory that is already shared mean something that a copy would not.
fn is_plain(mapping: &Mapping) -> bool {
    mapping.file.1 == 0
        && !mapping.is_shared
        && mapping.protection == MprotectFlags::READ | MprotectFlags::WRITE
        && mapping.role != Role::Other
}

/// A forked child runs on its stack, and uses its thread's variables, before it can get copies of them.
fn is_stack(mapping: &Mapping, mappings: &Mappings) -> bool {
    let (whole, marker) = (&mapping.whole, 0u8);
    let is_guard = |below: &Mapping| below.protection.is_empty() && below.whole.len() <= STACK_GUARD;
    whole.contains(&(&raw const marker).addr())
        || mapping.range.contains(&(crate::cpu::this_thread() as usize))
        || mappings.within(whole.start - 1..whole.start).map_or(true, |below| below.iter().any(is_guard))
}

/// Zeroed pages that are shareable from the start, if that is possible, and private if not.
pub struct Allocation {
    pages: Pages,
    store: Option<Arc<Store>>,
}

impl Allocation {
    pub fn new(store: Option<&Arc<Store>>, len: usize) -> Result<Self, Errno> {
        let pages =
            Pages::private(len.max(1).checked_next_multiple_of(crate::page_size()).ok_or(Errno::NOMEM)?)?;
        let range = pages.range();
        let store =
            store.filter(|store| !store.origin.is_inherited() && range.end <= ADDRESSES).filter(|store| {
                let _calm = forking::exclude();
                let mut book = store.book.lock();
                // SAFETY: the pages that go are the ones just made.
                let put_in_place = |mut shared: Pages| unsafe { shared.supplant(range.clone()) };
                // A region that outlived its memory may still have these addresses.
                let is_shared = !book.counts.has_any(range.clone())
                    && store.file.pages_for(&range).and_then(put_in_place).is_ok();
                if is_shared {
                    book.counts.add(range.clone());
                    book.allocations.insert(range.start, range.end);
                }
                is_shared
            });
        Ok(Self { pages, store: store.cloned() })
    }

    pub fn span(&self) -> Span<'_> {
        // SAFETY: the pages are mapped while `self` lives, and no reference to them is made here.
        unsafe { Span::new(self.pages.address(), self.pages.range().len()) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(store) = self.store.as_ref().filter(|store| !store.origin.is_inherited()) else { return };
        let (_calm, range) = ((forking::exclude(), NoCancel::begin()), self.pages.range());
        let mut book = store.book.lock();
        book.allocations.remove(&range.start);
        book.counts.remove(range).iter().for_each(|run| _ = store.file.discard(run));
    }
}
