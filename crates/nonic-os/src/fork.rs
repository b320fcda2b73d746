//! Telling what this process made from what it inherited through `fork`.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Handlers that are installed later prepare before those of `sharing`, and run in the child after them. So
/// their locks come first, and their stores go to the child's own pages.
#[used]
#[unsafe(link_section = ".init_array")]
static INSTALL: extern "C" fn() = install_handlers;

extern "C" fn install_handlers() {
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    crate::sharing::forking::install_handlers();
    crate::no_fork::install_handlers();
    crate::uninherited::install_handler();
    // SAFETY: the handler only touches an atomic, which is safe in a forked child.
    unsafe { libc::pthread_atfork(None, None, Some(count)) };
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
