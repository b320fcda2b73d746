//! This process's mappings of one process's shared pages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;
use rustix::mm::MprotectFlags;

use super::pages::Pages;
use super::{ADDRESSES, offset_of};
use crate::cancel::NoCancel;
use crate::fork::PerProcess;
use crate::span::Span;
use crate::sync::{Mutex, MutexGuard};

/// A view begins at each multiple of this that is needed. Few are, as a program's addresses lie close.
const STRIDE: usize = 4 << 30;
/// It goes on this far into the next, so that any access lies in one.
pub(super) const OVERLAP: usize = 2 << 30;
const MOST_VIEWS: usize = 64;
const STEP: usize = 2 << 20;

/// Where each of the process's views ends, by where it starts. None comes or goes while this is held.
pub(super) fn all() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    static ALL: PerProcess<Mutex<BTreeMap<usize, usize>>> = PerProcess::new();
    ALL.get().lock()
}

pub struct Views {
    views: [OnceLock<Box<View>>; MOST_VIEWS],
    /// Held to add or widen a view.
    changing: Mutex<()>,
}

/// Only the part that has been needed is accessible, so that `mlockall` does not fault in the rest.
struct View {
    first_address: usize,
    pages: Pages,
    exposed: Range<AtomicUsize>,
}

impl Default for Views {
    fn default() -> Self {
        Self { views: [const { OnceLock::new() }; _], changing: Mutex::default() }
    }
}

impl Drop for Views {
    fn drop(&mut self) {
        for view in self.views.iter_mut().map_while(OnceLock::take) {
            let mut all = all();
            all.remove(&view.pages.address());
            drop(view);
        }
    }
}

impl Views {
    /// The bytes that the owner has at `range`, if they have been mapped here.
    #[inline]
    pub fn find(&self, range: Range<usize>) -> Option<Span<'_>> {
        let view = self.holding(range.start)?;
        let is_exposed =
            view.exposed.start.load(Acquire) <= range.start && range.end <= view.exposed.end.load(Acquire);
        // SAFETY: the part is accessible for as long as the view lives, and the file cannot shrink.
        is_exposed.then(|| unsafe {
            Span::new(view.pages.address() + (range.start - view.first_address), range.len())
        })
    }

    /// All that a view can give around `address`.
    pub fn reach_from(address: usize) -> Range<usize> {
        let first = address / STRIDE * STRIDE;
        first..first + STRIDE + OVERLAP
    }

    /// Maps them. `open` gives the owner's file, and is seldom called.
    #[cold]
    pub fn map(
        &self,
        range: Range<usize>,
        open: impl FnOnce() -> Option<OwnedFd>,
    ) -> Result<Span<'_>, Errno> {
        let reach = Self::reach_from(range.start);
        if range.end > reach.end.min(ADDRESSES) {
            return Err(Errno::RANGE);
        }
        let _calm = (NoCancel::begin(), self.changing.lock());
        let (start, end) = (range.start / STEP * STEP, range.end.next_multiple_of(STEP));
        let view = match self.holding(range.start) {
            Some(view) => view,
            None => {
                let place = self.views.iter().find(|place| place.get().is_none()).ok_or(Errno::NOMEM)?;
                let file = open().ok_or(Errno::BADF)?;
                super::check_length(&file)?;
                let mut all = all();
                let pages = Pages::inaccessible(file.as_fd(), offset_of(reach.start), reach.len())?;
                all.insert(pages.address(), pages.range().end);
                place.get_or_init(|| {
                    Box::new(View { first_address: reach.start, pages, exposed: start.into()..start.into() })
                })
            }
        };
        let (start, end) =
            (start.min(view.exposed.start.load(Acquire)), end.max(view.exposed.end.load(Acquire)));
        view.pages
            .protect(start - reach.start..end - reach.start, MprotectFlags::READ | MprotectFlags::WRITE)?;
        view.exposed.start.store(start, Release);
        view.exposed.end.store(end, Release);
        self.find(range).ok_or(Errno::RANGE)
    }

    #[inline]
    fn holding(&self, address: usize) -> Option<&View> {
        let first_address = address / STRIDE * STRIDE;
        self.views
            .iter()
            .map_while(OnceLock::get)
            .find(|view| view.first_address == first_address)
            .map(Box::as_ref)
    }
}
