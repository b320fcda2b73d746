//! Waiting for any of several sockets and ordinary descriptors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::pollfd;
use nonic_os::bell::{self, Ticket};

use super::call::Step;
use super::socket::{Ready, Role, Socket, Waiter};
use super::{Result, descriptors};

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// What a socket can say to one who polls it.
pub(super) struct Glance {
    /// As `revents`. None if it has been closed.
    pub events: Option<u32>,
    pub changes: u64,
    pub spin: Duration,
}

/// Fills in every `revents`, and gives how many are not zero.
pub fn poll(entries: &mut [pollfd], deadline: Option<Instant>) -> Result<Step<usize>> {
    let sockets: Vec<_> = entries.iter().map(|entry| descriptors::find_socket(entry.fd).ok()).collect();
    let is_ordinary =
        |(entry, socket): (&pollfd, &Option<_>)| (socket.is_none() && entry.fd >= 0).then_some(*entry);
    let mut ordinary: Vec<_> = entries.iter().zip(&sockets).filter_map(is_ordinary).collect();
    let mut began = None;
    loop {
        if !ordinary.is_empty() {
            bell::glance(&mut ordinary)?;
        }
        let (mut answers, mut spin) = (ordinary.iter(), Duration::ZERO);
        for (entry, socket) in entries.iter_mut().zip(&sockets) {
            entry.revents = match socket {
                Some(socket) => {
                    let glance = socket.glance(events_of(entry));
                    spin = spin.max(glance.spin);
                    glance.events.map_or(libc::POLLNVAL, |events| events as i16)
                }
                None if entry.fd < 0 => 0,
                None => answers.next().map_or(0, |answer| answer.revents),
            };
        }
        let count = entries.iter().filter(|entry| entry.revents != 0).count();
        if count > 0 {
            return Ok(Step::Done(count));
        }
        let now = Instant::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Ok(Step::Done(0));
        }
        if now >= *began.get_or_insert(now) + spin {
            break;
        }
    }
    // A sleep with no deadline would be restarted after a signal, as a poll never is.
    let (ticket, sleep) = bell::prepare(&ordinary, deadline.or(Some(Instant::now() + LONGEST_SLEEP)));
    for (entry, socket) in entries.iter().zip(&sockets) {
        socket.iter().for_each(|socket| socket.ring_when(events_of(entry), None, &ticket));
    }
    Ok(Step::Sleep(sleep))
}

fn events_of(entry: &pollfd) -> u32 {
    (entry.events as u16).into()
}

fn wanted(events: u32) -> Ready {
    Ready::from_bits_retain(events) & (Ready::IN | Ready::OUT | Ready::INPUT_ENDED)
        | Ready::ERROR
        | Ready::HUNG_UP
}

impl Socket {
    pub(super) fn glance(self: &Arc<Self>, events: u32) -> Glance {
        self.give_way();
        let Ok(mut state) = self.lock_open() else {
            return Glance { events: None, changes: 0, spin: Duration::ZERO };
        };
        if let Role::Listening(listener) = &mut state.role {
            listener.begin_answering();
        }
        self.advance(&mut state);
        self.follow_up(&mut state);
        Glance {
            events: Some((state.ready() & wanted(events)).bits()),
            changes: state.changes,
            spin: state.spin(),
        }
    }

    pub(super) fn ring_when(self: &Arc<Self>, events: u32, seen: Option<u64>, ticket: &Ticket) {
        match self.lock_open() {
            Ok(mut state) => {
                self.enlist(&mut state, Waiter { ticket: ticket.clone(), wanted: wanted(events), seen })
            }
            Err(_) => ticket.ring(),
        }
    }
}
