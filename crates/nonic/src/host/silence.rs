//! The retry clock of a reliable request that no QP hears.
//!
//! Nothing is lost on this link, so the clock runs only while the responder's QP is missing, in the
//! wrong state or connected elsewhere. A responder that is merely slow or stopped does not start it.

use std::time::{Duration, Instant};

use nonic_proto::{AckTimeout, RetryCount};

/// Looking again is cheap, so it is done sooner than an adapter would retransmit.
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// A time-out of 0 means for ever, but a process that has gone will not come back.
const ABSENT_TIMEOUT: Duration = Duration::from_millis(125);

pub struct Silence {
    began: Instant,
    alarm: Instant,
    /// Once the last retry has gone unheard, when its time-out ends.
    expires: Option<Instant>,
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
        Self { began: now, alarm: now, expires: None }
    }

    /// Whether an adapter would still send the request again.
    pub fn has_retries(&self) -> bool {
        self.expires.is_none()
    }

    /// Called after each attempt that was not heard.
    pub fn wait(&mut self, now: Instant, timeout: AckTimeout, retries: RetryCount, is_absent: bool) -> Wait {
        if now < self.alarm {
            return Wait::On;
        }
        let timeout = timeout.duration().or(is_absent.then_some(ABSENT_TIMEOUT));
        let last_retry = timeout.map(|timeout| self.began + timeout * retries.get().into());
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
    use super::*;

    /// When the retries ran out and when the request failed, if within a minute.
    fn run(timeout: u8, retries: u8, is_absent: bool) -> Option<(Duration, Duration)> {
        let began = Instant::now();
        let (mut silence, mut now, mut spent) = (Silence::new(began), began, None);
        while now < began + Duration::from_secs(60) {
            let wait = silence.wait(
                now,
                AckTimeout::new(timeout).unwrap(),
                RetryCount::saturating(retries),
                is_absent,
            );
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
        let timeout = Duration::from_nanos(4096 << 14);
        assert_eq!(run(14, 7, false), Some((7 * timeout, 8 * timeout)));
        assert_eq!(run(14, 0, false), Some((Duration::ZERO, timeout)));
        assert_eq!(run(14, 7, true), run(14, 7, false));
    }

    #[test]
    fn no_timeout_waits_for_ever_only_on_a_live_process() {
        assert_eq!(run(0, 7, false), None);
        assert_eq!(run(0, 7, true).map(|(_, failed)| failed), Some(Duration::from_secs(1)));
    }
}
