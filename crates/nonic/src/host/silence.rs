//! The retry clock of a reliable request that no QP hears.
//!
//! Nothing is lost on this link, so the clock runs only while the responder's QP is missing, in the
//! wrong state or connected elsewhere, and its process has had the chance to mend that.

use std::time::{Duration, Instant};

use nonic_proto::{AckTimeout, RetryCount};

/// Looking again is cheap, so it is done sooner than an adapter would retransmit.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A time-out of 0 means for ever, but a process that has gone will not come back.
const ABSENT_TIMEOUT: Duration = Duration::from_millis(125);

pub struct Silence {
    began: Instant,
    last_attempt: Instant,
    /// When the clock would have started had it never been held.
    counts_from: Instant,
    alarm: Instant,
    /// Once the last retry has gone unheard, when its time-out ends.
    expires: Option<Instant>,
    /// How many an adapter would have made by now, and how many of those have been taken.
    retries_made: u8,
    retries_taken: u8,
}

/// The responder's process, since the last attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Running,
    /// Stopped, starved, or yet to play its part in a handshake.
    Excused,
    Absent,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Wait {
    /// An alarm is already set.
    On,
    Until(Instant),
    Expired,
}

impl Silence {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            last_attempt: now,
            counts_from: now,
            alarm: now,
            expires: None,
            retries_made: 0,
            retries_taken: 0,
        }
    }

    /// Whether an adapter would still send the request again.
    pub fn has_retries(&self) -> bool {
        self.expires.is_none()
    }

    /// How many more retries an adapter would have made since this was last asked.
    pub fn take_retries(&mut self) -> u8 {
        self.retries_made - std::mem::replace(&mut self.retries_taken, self.retries_made)
    }

    /// Called after each attempt that was not heard. `presence` is asked only if an alarm is due.
    pub fn wait(
        &mut self,
        now: Instant,
        timeout: AckTimeout,
        retries: RetryCount,
        presence: impl FnOnce() -> Presence,
    ) -> Wait {
        if now < self.alarm {
            return Wait::On;
        }
        let since_attempt = now - std::mem::replace(&mut self.last_attempt, now);
        let timeout = match presence() {
            Presence::Running => timeout.duration(),
            Presence::Absent => timeout.duration().or(Some(ABSENT_TIMEOUT)),
            Presence::Excused => {
                self.counts_from += since_attempt;
                None
            }
        };
        let timeouts = timeout.map_or(0.0, |timeout| (now - self.counts_from).div_duration_f64(timeout));
        self.retries_made = (timeouts as u8).min(retries.get()).max(self.retries_made);
        let last_retry = timeout.map(|timeout| self.counts_from + timeout * retries.get().into());
        if let Some((last_retry, timeout)) =
            last_retry.zip(timeout).filter(|(last_retry, _)| *last_retry <= now)
        {
            self.expires.get_or_insert(last_retry + timeout);
        }
        let next_look = now + (now - self.began).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.alarm = self
            .expires
            .unwrap_or_else(|| last_retry.map_or(next_look, |last_retry| last_retry.min(next_look)));
        if self.alarm <= now { Wait::Expired } else { Wait::Until(self.alarm) }
    }
}

#[cfg(test)]
mod tests {
    use super::Presence::*;
    use super::*;

    const TIMEOUT: Duration = Duration::from_nanos(4096 << 14);

    /// When the retries ran out and when the request failed, if within a minute.
    fn run(
        timeout: u8,
        retries: u8,
        presence: impl Fn(Duration) -> Presence,
    ) -> Option<(Duration, Duration)> {
        let (began, timeout, retries) =
            (Instant::now(), AckTimeout::new(timeout)?, RetryCount::saturating(retries));
        let (mut silence, mut now, mut spent) = (Silence::new(began), began, None);
        while now < began + Duration::from_secs(60) {
            let wait = silence.wait(now, timeout, retries, || presence(now - began));
            spent = spent.or((!silence.has_retries()).then(|| now - began));
            match wait {
                Wait::Until(alarm) => now = alarm,
                Wait::Expired => return Some((spent?, now - began)),
                Wait::On => panic!("no alarm is pending"),
            }
        }
        None
    }

    #[test]
    fn retries_run_out_when_they_would_on_an_adapter() {
        assert_eq!(run(14, 7, |_| Running), Some((7 * TIMEOUT, 8 * TIMEOUT)));
        assert_eq!(run(14, 0, |_| Running), Some((Duration::ZERO, TIMEOUT)));
        assert_eq!(run(14, 7, |_| Absent), Some((7 * TIMEOUT, 8 * TIMEOUT)));
    }

    #[test]
    fn no_timeout_waits_for_ever_only_on_a_live_process() {
        assert_eq!(run(0, 7, |_| Running), None);
        assert_eq!(run(0, 7, |_| Absent).map(|(_, failed)| failed), Some(Duration::from_secs(1)));
    }

    #[test]
    fn the_clock_stands_while_the_responder_does() {
        assert_eq!(run(1, 0, |_| Excused), None);
        let stop = Duration::from_secs(10);
        let (_, failed) = run(14, 7, |at| if at < stop { Excused } else { Running }).unwrap();
        assert!((stop + 8 * TIMEOUT - LONGEST_PAUSE..=stop + 8 * TIMEOUT).contains(&failed), "{failed:?}");
    }
}
