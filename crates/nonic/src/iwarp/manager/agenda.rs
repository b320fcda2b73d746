//! What the manager is waiting for: sockets and times, each under the token of whoever waits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use nonic_os::watch::Watch;

/// Later ones are greater.
pub type Token = u64;

pub struct Agenda {
    pub watch: Arc<Watch>,
    /// None is ever cancelled. Whoever is woken looks at its own state.
    alarms: BTreeSet<(Instant, Token)>,
    last_token: Token,
}

impl Agenda {
    pub fn new(watch: &Arc<Watch>) -> Self {
        Self { watch: watch.clone(), alarms: BTreeSet::new(), last_token: 0 }
    }

    pub fn new_token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }

    pub fn wake(&mut self, token: Token, due: Instant) -> Instant {
        self.alarms.insert((due, token));
        due
    }

    /// Some of those that have something to do.
    pub fn take_due(&mut self, now: Instant) -> Vec<Token> {
        let later = self.alarms.split_off(&(now, Token::MAX));
        let due = std::mem::replace(&mut self.alarms, later).into_iter().map(|(_, token)| token);
        self.watch.ready().into_iter().chain(due).collect()
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(due, _)| *due)
    }
}
