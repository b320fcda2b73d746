//! Sockets that are closing.
//!
//! Closing one with anything unread would reset it, and the peer would lose what was sent last. So each
//! is read until the peer has closed too.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nonic_os::watch::Interest;

use super::agenda::{Agenda, Token};
use crate::iwarp::Farewell;

/// How long each socket of a kind may stay, and how many may. Past that many a socket is simply closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Grace {
    linger: Duration,
    most: usize,
}

impl Grace {
    pub const CONNECTION: Self = Self { linger: Duration::from_secs(60), most: 1024 };
    /// Anyone can be rejected, so these must not use up the program's descriptors.
    pub const REJECTION: Self = Self { linger: Duration::from_secs(2), most: 32 };
}

#[derive(Default)]
pub struct Leavers(HashMap<Token, Leaver>);

struct Leaver {
    farewell: Farewell,
    has_peer_finished: bool,
    grace: Grace,
    until: Instant,
}

impl Leavers {
    pub fn add(&mut self, farewell: Farewell, grace: Grace, agenda: &mut Agenda) {
        let (token, now) = (agenda.new_token(), Instant::now());
        self.0.insert(
            token,
            Leaver {
                farewell,
                has_peer_finished: false,
                grace,
                until: agenda.wake(token, now + grace.linger),
            },
        );
        self.attend(token, agenda, now);
        if self.0.values().filter(|leaver| leaver.grace == grace).count() > grace.most {
            self.0.remove(&token).into_iter().for_each(|leaver| leaver.farewell.conduit.socket().finish());
        }
    }

    pub fn attend(&mut self, token: Token, agenda: &Agenda, now: Instant) {
        let Some(Leaver { farewell, has_peer_finished, until, .. }) = self.0.get_mut(&token) else { return };
        *has_peer_finished = *has_peer_finished || farewell.conduit.receive(&mut [0; 16 << 10]).is_err();
        let mut interest = Interest::empty();
        interest.set(Interest::IN, !*has_peer_finished);
        interest.set(Interest::OUT, !farewell.bid());
        if *until <= now || farewell.conduit.watch(&agenda.watch, token, interest).is_err() {
            farewell.conduit.socket().reset();
        } else if !interest.is_empty() {
            return;
        }
        self.0.remove(&token);
    }
}
