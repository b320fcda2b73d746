//! A count of things lent out, which a destroyer waits to get back.

use std::sync::{Condvar, PoisonError};

use nonic_os::sync::Mutex;

#[derive(Default)]
pub struct Tally {
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    /// Below zero if more came back than went out. Programs that acknowledge each completion rather
    /// than each event count on that surplus.
    owed: i64,
    is_awaited: bool,
}

impl Tally {
    pub fn lend(&self) {
        self.state.lock().owed += 1;
    }

    pub fn take_back(&self, count: u32) {
        let mut state = self.state.lock();
        state.owed -= i64::from(count);
        if state.is_awaited {
            self.settled.notify_all();
        }
    }

    /// Returns once nothing is owed.
    pub fn wait(&self) {
        let mut state = self.state.lock();
        state.is_awaited = true;
        drop(self.settled.wait_while(state, |state| state.owed > 0).unwrap_or_else(PoisonError::into_inner));
    }
}
