//! The cookies of an endpoint's outstanding requests.

use std::collections::VecDeque;
use std::sync::Arc;

use nonic_os::biased::BiasedMutex;

use super::event::Consumer;
use super::hub::Key;
use super::shared_queue::SharedQueue;
use crate::explain::Dossier;

/// The lowest bit of a request's ID, since a failed completion need not say what it was for.
const RECEIVE: u64 = 1;

pub(super) fn receive_id(number: u64) -> u64 {
    number << 1 | RECEIVE
}

pub(super) fn send_id(number: u64) -> u64 {
    number << 1
}

pub(super) fn is_receive(id: u64) -> bool {
    id & RECEIVE != 0
}

pub(super) struct Ledger<C: Consumer> {
    pub endpoint: Key,
    pub tag: C::Tag,
    pub sends: BiasedMutex<Tickets<Ticket<C::Cookie>>>,
    pub receives: BiasedMutex<Tickets<C::Cookie>>,
    pub shared: Option<Arc<SharedQueue<C>>>,
    pub dossier: Arc<Dossier>,
}

pub(super) struct Ticket<Cookie> {
    pub cookie: Cookie,
    /// Whether success is to be reported. Failure always is.
    pub is_signaled: bool,
}

impl<C: Consumer> Ledger<C> {
    #[inline(always)]
    pub fn redeem(&self, id: u64) -> Option<Ticket<C::Cookie>> {
        if !is_receive(id) {
            return self.sends.lock().redeem(id >> 1);
        }
        let cookie = match &self.shared {
            Some(shared) => shared.redeem(id >> 1),
            None => self.receives.lock().redeem(id >> 1),
        };
        cookie.map(|cookie| Ticket { cookie, is_signaled: true })
    }
}

/// A work queue completes in order, so its tickets are numbered and kept in a line.
pub(super) struct Tickets<T> {
    oldest: u64,
    line: VecDeque<T>,
}

impl<T> Tickets<T> {
    pub fn new(depth: u32) -> Self {
        Self { oldest: 0, line: VecDeque::with_capacity(depth as usize) }
    }

    pub fn len(&self) -> usize {
        self.line.len()
    }

    pub fn oldest(&self) -> Option<&T> {
        self.line.front()
    }

    #[inline]
    pub fn next_number(&self) -> u64 {
        self.oldest + self.line.len() as u64
    }

    #[inline]
    pub fn issue(&mut self, ticket: T) {
        self.line.push_back(ticket);
    }

    /// A completion that has gone missing must not keep the later ones from their tickets.
    #[inline(always)]
    fn redeem(&mut self, number: u64) -> Option<T> {
        if self.oldest != number {
            self.skip_to(number)?;
        }
        self.line.pop_front().inspect(|_| self.oldest += 1)
    }

    #[cold]
    fn skip_to(&mut self, number: u64) -> Option<()> {
        while self.oldest < number {
            self.line.pop_front()?;
            self.oldest += 1;
        }
        (self.oldest == number).then_some(())
    }

    pub fn take_all(&mut self) -> VecDeque<T> {
        self.oldest = self.next_number();
        std::mem::take(&mut self.line)
    }
}
