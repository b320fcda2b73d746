//! Waking a thread of another process. It is a futex, so it takes no descriptor for each peer.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use crate::sync::{AtomicU32, fence};

/// Any process rings it, and one thread waits on it.
#[derive(Default)]
#[repr(C)]
pub struct Doorbell {
    rings: AtomicU32,
    /// Only the waiter clears this. A ringer that did, and then died, would silence the others.
    asleep: AtomicU32,
    answered: AtomicU32,
    #[cfg(loom)]
    futex: (loom::sync::Mutex<()>, loom::sync::Condvar),
}

/// How often the doorbell had rung when its waiter last began to look for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heard(u32);

impl Doorbell {
    pub fn ring(&self) {
        self.rings.fetch_add(1, Release);
        fence(SeqCst);
        if self.asleep.load(Relaxed) != 0 {
            self.wake();
        }
    }

    /// Call this before looking for work, and pass the result to `wait` afterwards.
    pub fn listen(&self) -> Heard {
        let rings = self.rings.load(Acquire);
        self.answered.store(rings, Relaxed);
        Heard(rings)
    }

    /// What the waiter last heard. If a ring leaves this unchanged, its process is not running.
    pub fn last_answer(&self) -> Heard {
        Heard(self.answered.load(Relaxed))
    }

    /// Sleeps unless the doorbell has rung since `heard`. It may return early.
    pub fn wait(&self, heard: Heard, timeout: Option<Duration>) {
        self.asleep.store(1, Relaxed);
        fence(SeqCst);
        self.sleep(heard, timeout);
        self.asleep.store(0, Relaxed);
    }
}

#[cfg(not(loom))]
impl Doorbell {
    fn wake(&self) {
        _ = rustix::thread::futex::wake(&self.rings, rustix::thread::futex::Flags::empty(), 1);
    }

    fn sleep(&self, heard: Heard, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        _ = rustix::thread::futex::wait(
            &self.rings,
            rustix::thread::futex::Flags::empty(),
            heard.0,
            timeout.as_ref(),
        );
    }
}

/// The kernel's futex, as a model. It has no time-out, so a lost wake-up is a deadlock.
#[cfg(loom)]
impl Doorbell {
    fn wake(&self) {
        let _bucket = self.futex.0.lock().unwrap();
        self.futex.1.notify_one();
    }

    fn sleep(&self, heard: Heard, _: Option<Duration>) {
        let bucket = self.futex.0.lock().unwrap();
        if self.rings.load(Relaxed) == heard.0 {
            drop(self.futex.1.wait(bucket));
        }
    }
}
