//! State that one thread owns from one C call until another, such as `ibv_wr_start` to `ibv_wr_complete`.

use std::cell::UnsafeCell;

/// It holds a POSIX mutex, because no Rust guard can outlive the call that took it.
pub struct Section<T> {
    /// Absent if the program has promised to use one thread at a time.
    mutex: Option<UnsafeCell<libc::pthread_mutex_t>>,
    state: UnsafeCell<T>,
}

// SAFETY: only the thread that is inside reaches the state.
unsafe impl<T: Send> Sync for Section<T> {}

impl<T: Default> Section<T> {
    pub fn new(is_shared: bool) -> Self {
        Self {
            mutex: is_shared.then(|| libc::PTHREAD_MUTEX_INITIALIZER.into()),
            state: UnsafeCell::default(),
        }
    }

    #[inline]
    pub fn enter(&self) {
        if let Some(mutex) = &self.mutex {
            // SAFETY: the mutex is initialised, and cannot move while it is borrowed.
            unsafe { libc::pthread_mutex_lock(mutex.get()) };
        }
    }

    /// # Safety
    ///
    /// This thread is inside, and `work` does not come here again.
    #[inline]
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's promise makes this the only reference.
        work(unsafe { &mut *self.state.get() })
    }

    /// # Safety
    ///
    /// This thread is inside.
    #[inline]
    pub unsafe fn leave(&self) {
        if let Some(mutex) = &self.mutex {
            // SAFETY: this thread locked it.
            unsafe { libc::pthread_mutex_unlock(mutex.get()) };
        }
    }
}
