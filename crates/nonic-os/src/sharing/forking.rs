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
use crate::mappings::{Mapping, Mappings};
use crate::sync::{Mutex, MutexGuard};

static STORES: Mutex<Stores> = Mutex::new(Stores { has_handlers: false, all: Vec::new() });

thread_local!(static FORK: Cell<Option<Fork>> = const { Cell::new(None) });

pub struct Stores {
    has_handlers: bool,
    all: Vec<Weak<Store>>,
}

struct Fork {
    shared: Vec<(Arc<Store>, Vec<Mapping>)>,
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
    stores.all.retain(|store| store.strong_count() > 0);
    stores.all.push(store);
    let is_first = !std::mem::replace(&mut stores.has_handlers, true);
    drop(stores);
    if is_first {
        // SAFETY: the child's handler makes only system calls until its memory is its own.
        unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
    }
}

extern "C" fn prepare() {
    let (stores, _no_cancel) = (exclude(), NoCancel::begin());
    let in_use = stores.all.iter().filter_map(Weak::upgrade).filter(|store| !store.is_empty());
    let shared: Vec<_> = in_use
        .filter_map(|store| Some((store.clone(), store.own_mappings(&Mappings::open()).ok()?)))
        .collect();
    let pipe = (!shared.is_empty()).then(|| rustix::pipe::pipe_with(PipeFlags::CLOEXEC).ok()).flatten();
    _ = FORK.try_with(|fork| fork.set(Some(Fork { shared, pipe, stores })));
}

extern "C" fn in_parent() {
    let Ok(Some(mut fork)) = FORK.try_with(Cell::take) else { return };
    let _no_cancel = NoCancel::begin();
    if let Some((reading, writing)) = fork.pipe.take() {
        drop(writing);
        _ = rustix::io::retry_on_intr(|| rustix::io::read(&reading, &mut [0]));
    }
    drop(fork);
}

extern "C" fn in_child() {
    let Ok(Some(mut fork)) = FORK.try_with(Cell::take) else { return };
    let _no_cancel = NoCancel::begin();
    for (store, mappings) in &fork.shared {
        for mapping in mappings {
            // SAFETY: the file backs the mapping, and this is the only thread.
            if unsafe { store.file.move_out(mapping, None, &|_, work| work(), |_| {}) }.is_err() {
                // The child had better fault than write to its parent's memory.
                super::pages::withhold(mapping.range.clone());
            }
        }
    }
    fork.stores.all.clear();
    drop(fork);
}
