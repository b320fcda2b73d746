//! Telling what this process made from what it inherited through `fork`.

use std::hint::black_box;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

use crate::sharing::forking;
use crate::{no_fork, uninherited};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Its number puts it before the program's own initialisers, which may open a device.
#[used]
#[unsafe(link_section = ".init_array.00199")]
static INSTALL: extern "C" fn() = install_handlers;

/// Handlers that are installed later prepare earlier, and finish later. So their locks come before those of
/// `sharing`, and their stores go to the child's own pages. Only the fork itself holds up a `NoFork`.
extern "C" fn install_handlers() {
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // `sharing` allocates as it prepares, so the allocators are to install their handlers first.
    drop(black_box(Box::new(0u8)));
    // SAFETY: the block is freed once. In the child, the handlers make only system calls until its memory is
    // its own, and then touch only atomics besides.
    unsafe {
        libc::free(black_box(libc::malloc(1)));
        libc::pthread_atfork(Some(no_fork::prepare), Some(no_fork::in_parent), None);
        libc::pthread_atfork(Some(forking::prepare), Some(forking::in_parent), Some(forking::in_child));
        for in_child in [no_fork::in_child, uninherited::replace_all, count] {
            libc::pthread_atfork(None, None, Some(in_child));
        }
    }
}

/// Marks the process that made a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

/// An [`Origin`] that its process can also give up.
pub struct Tenure(AtomicU32);

impl Tenure {
    const GIVEN_UP: u32 = u32::MAX;

    pub fn begin() -> Self {
        Self(Origin::here().0.into())
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        Origin(self.0.load(Ordering::Relaxed)).is_inherited()
    }

    pub fn give_up(&self) {
        self.0.store(Self::GIVEN_UP, Ordering::Relaxed);
    }

    pub fn is_given_up(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Self::GIVEN_UP
    }
}

/// A global that starts afresh in a forked child. The parent's copy may be locked by a thread that
/// the child does not have, so it is left untouched.
pub struct PerProcess<T>(AtomicPtr<(Origin, T)>);

impl<T: Default + Send + Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> &'static T {
        loop {
            let current = self.0.load(Ordering::Acquire);
            // SAFETY: a pointer that was ever stored came from a box and is never freed.
            if let Some((origin, value)) = unsafe { current.as_ref() }
                && !origin.is_inherited()
            {
                return value;
            }
            let fresh = Box::into_raw(Box::new((Origin::here(), T::default())));
            if self.0.compare_exchange(current, fresh, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: another thread won, so nobody else has seen this box.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Default + Send + Sync + 'static> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}
