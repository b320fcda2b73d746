//! Giving a forked child private copies of the shared pages, as it would have had.
//!
//! The child makes them before `fork` returns in either process. Until then it allocates nothing, since
//! the heap may have shared pages.

use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use rustix::pipe::PipeFlags;

use super::store::Store;
use crate::cancel::NoCancel;
use crate::mappings::Mapping;
use crate::standard_streams;
use crate::sync::{Mutex, MutexGuard};

static STORES: Mutex<Stores> = Mutex::new(Vec::new());

thread_local!(static FORK: Cell<Option<Fork>> = const { Cell::new(None) });

type Stores = Vec<Weak<Store>>;

struct Fork {
    shared: Vec<(Vec<Mapping>, Arc<Store>)>,
    /// The parent reads until the child has closed the other end.
    pipe: Option<(OwnedFd, OwnedFd)>,
    stores: MutexGuard<'static, Stores>,
}

/// While this is held, nobody forks, and no other thread moves pages.
pub fn exclude() -> MutexGuard<'static, Stores> {
    STORES.lock()
}

pub fn enlist(store: Weak<Store>) {
    let mut stores = exclude();
    stores.retain(|store| store.strong_count() > 0);
    stores.push(store);
}

pub extern "C" fn prepare() {
    let (stores, _no_cancel) = (exclude(), NoCancel::begin());
    let inheritances = stores.iter().filter_map(Weak::upgrade).map(|store| (store.inheritance(), store));
    let shared: Vec<_> = inheritances.filter(|(mappings, _)| !mappings.is_empty()).collect();
    let pipe = (!shared.is_empty()).then(open_pipe).and_then(Result::ok);
    _ = FORK.try_with(|fork| fork.set(Some(Fork { shared, pipe, stores })));
}

fn open_pipe() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let (reading, writing) = standard_streams::avoid(|| rustix::pipe::pipe_with(PipeFlags::CLOEXEC))?;
    Ok((standard_streams::lift(reading)?, standard_streams::lift(writing)?))
}

pub extern "C" fn in_parent() {
    let Ok(Some(mut fork)) = FORK.try_with(Cell::take) else { return };
    let _no_cancel = NoCancel::begin();
    if let Some((reading, writing)) = fork.pipe.take() {
        drop(writing);
        _ = rustix::io::retry_on_intr(|| rustix::io::read(&reading, &mut [0]));
    }
    drop(fork);
}

pub extern "C" fn in_child() {
    let Ok(Some(mut fork)) = FORK.try_with(Cell::take) else { return };
    let _no_cancel = NoCancel::begin();
    for (mappings, store) in &fork.shared {
        for mapping in mappings {
            // SAFETY: the file backs the mapping, and this is the only thread.
            if unsafe { store.file.move_out(mapping, None, &|_, work| work(), |_| {}) }.is_err() {
                // The child had better fault than write to its parent's memory.
                // SAFETY: the pages are a region's, which the child cannot use.
                unsafe { super::pages::withhold(mapping.range.clone()) };
            }
        }
    }
    fork.stores.clear();
    drop(fork);
}
