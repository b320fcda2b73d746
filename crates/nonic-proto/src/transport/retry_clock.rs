//! When a requester sends again, and when it gives up (specification, 9.7.6.1.3).
//!
//! Programs choose time-outs for a network that almost never loses. So once the round trip is
//! known, an overdue answer also brings a *probe*: a small resend that uses up no retry.

use std::time::{Duration, Instant};

use super::Terms;
use crate::RnrTimer;

/// Adapters round short time-outs up too. A responder that is software needs a scheduler's slice.
pub const LEAST_TIMEOUT: Duration = Duration::from_millis(4);
const MOST_DOUBLINGS: u32 = 8;

/// On a way that has just lost a packet, silence more likely means another loss than a slow
/// responder. So for some round trips a probe does not wait for a scheduler's slice.
const LEAST_WARY_PATIENCE: Duration = Duration::from_micros(400);
const WARY_ROUND_TRIPS: u8 = 64;

#[derive(Default)]
pub struct RetryClock {
    state: State,
    retries_used: u8,
    rnr_retries_used: u8,
    round_trip: Option<RoundTrip>,
    /// Probes since the round trip was last measured.
    doublings: u32,
    wary_round_trips: u8,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Idle,
    Waiting {
        timeout: Option<Instant>,
        probe: Option<Instant>,
    },
    /// After an RNR NAK.
    Paused(Instant),
}

/// Smoothed as in RFC 6298.
#[derive(Clone, Copy)]
struct RoundTrip {
    mean: Duration,
    deviation: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    Resend,
    Resume,
    GiveUp,
}

impl RetryClock {
    /// A packet has gone out.
    #[inline]
    pub fn start(&mut self, terms: &Terms, now: Instant) {
        if matches!(self.state, State::Idle) {
            let timeout = terms.timeout.duration().map(|timeout| now + timeout.max(LEAST_TIMEOUT));
            self.state = State::Waiting { timeout, probe: self.next_probe(terms, now) };
        }
    }

    /// Something new has been acknowledged, which gives every retry back.
    #[inline]
    pub fn reset(&mut self) {
        (self.state, self.retries_used, self.rnr_retries_used) = (State::Idle, 0, 0);
    }

    #[inline]
    pub fn measure(&mut self, sample: Duration) {
        (self.doublings, self.wary_round_trips) = (0, self.wary_round_trips.saturating_sub(1));
        self.round_trip = Some(match self.round_trip {
            None => RoundTrip { mean: sample, deviation: sample / 2 },
            Some(RoundTrip { mean, deviation }) => RoundTrip {
                mean: (mean * 7 + sample) / 8,
                deviation: (deviation * 3 + mean.abs_diff(sample)) / 4,
            },
        });
    }

    /// The responder has shown that a packet was lost.
    pub fn note_loss(&mut self) {
        self.wary_round_trips = WARY_ROUND_TRIPS;
    }

    /// Returns false if there is none left.
    pub fn take_retry(&mut self, terms: &Terms) -> bool {
        self.state = State::Idle;
        self.retries_used = self.retries_used.saturating_add(1);
        self.retries_used <= terms.retry_count.get()
    }

    /// Returns false if no RNR retry is left. The responder is alive, so the others come back.
    pub fn pause(&mut self, terms: &Terms, timer: RnrTimer, now: Instant) -> bool {
        (self.state, self.retries_used) = (State::Paused(now + timer.duration()), 0);
        self.rnr_retries_used = self.rnr_retries_used.saturating_add(1);
        terms.rnr_retry.limit().is_none_or(|limit| self.rnr_retries_used <= limit)
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        matches!(self.state, State::Paused(_))
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Idle => None,
            State::Waiting { timeout, probe } => timeout.into_iter().chain(probe).min(),
            State::Paused(until) => Some(until),
        }
    }

    pub fn expire(&mut self, terms: &Terms, now: Instant) -> Option<Due> {
        self.deadline().filter(|deadline| *deadline <= now)?;
        Some(match self.state {
            State::Waiting { timeout, .. } if timeout.is_none_or(|timeout| now < timeout) => {
                self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
                self.state = State::Waiting { timeout, probe: self.next_probe(terms, now) };
                Due::Resend
            }
            State::Waiting { .. } => {
                if self.take_retry(terms) {
                    Due::Resend
                } else {
                    Due::GiveUp
                }
            }
            State::Idle | State::Paused(_) => {
                self.state = State::Idle;
                Due::Resume
            }
        })
    }

    /// A QP that allows no retry has asked for nothing to be sent twice.
    #[inline]
    fn next_probe(&self, terms: &Terms, now: Instant) -> Option<Instant> {
        self.patience_from(if self.wary_round_trips > 0 { LEAST_WARY_PATIENCE } else { LEAST_TIMEOUT })
            .filter(|_| terms.retry_count.get() > 0)
            .map(|patience| now + patience * (1 << self.doublings))
    }

    /// After this long an answer is overdue.
    #[inline]
    pub fn patience(&self) -> Option<Duration> {
        self.patience_from(LEAST_TIMEOUT)
    }

    #[inline]
    fn patience_from(&self, least: Duration) -> Option<Duration> {
        self.round_trip.map(|RoundTrip { mean, deviation }| (2 * mean + 4 * deviation).max(least))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subnet::PKey;
    use crate::{AckTimeout, Mtu, RetryCount, Transport};

    #[test]
    fn probes_come_sooner_for_a_while_after_a_loss_and_use_no_retry() {
        let terms = Terms {
            transport: Transport::Rc,
            peer: Default::default(),
            srq: Default::default(),
            pkey: PKey::DEFAULT,
            mtu: Mtu::B4096,
            timeout: AckTimeout::new(14).unwrap(),
            retry_count: RetryCount::saturating(1),
            rnr_retry: Default::default(),
            rnr_timer: Default::default(),
            initiator_depth: 1,
        };
        let (mut clock, now) = (RetryClock::default(), Instant::now());
        let next_wait = |clock: &mut RetryClock| {
            clock.measure(Duration::from_micros(20));
            clock.reset();
            clock.start(&terms, now);
            clock.deadline().unwrap() - now
        };
        assert_eq!(next_wait(&mut clock), LEAST_TIMEOUT);
        clock.note_loss();
        assert_eq!(next_wait(&mut clock), LEAST_WARY_PATIENCE);
        for _ in 0..5 {
            assert_eq!(clock.expire(&terms, clock.deadline().unwrap()), Some(Due::Resend));
        }
        assert_eq!((0..WARY_ROUND_TRIPS).map(|_| next_wait(&mut clock)).last(), Some(LEAST_TIMEOUT));
    }
}
