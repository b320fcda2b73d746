//! Holding a QP's sends to its rate limit. A message starts when the rate has paid for the whole of it.

use std::time::{Duration, Instant};

use super::rules::Rules;

/// A timer sounds late, and that time must not be lost.
const LEAST_CREDIT: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RateLimit {
    /// Zero is no limit.
    pub kilobits_per_second: u32,
    /// How much may go at once after a pause.
    pub burst_bytes: u32,
}

impl RateLimit {
    fn time_for(self, bytes: u32) -> Duration {
        Duration::from_nanos(u64::from(bytes) * 8_000_000 / u64::from(self.kilobits_per_second))
    }
}

#[derive(Default)]
pub struct Pacer {
    paid_until: Option<Instant>,
    /// The next send has been charged for, and starts at `paid_until`.
    is_waiting: bool,
}

impl Rules<'_> {
    /// Whether the next send, of so many bytes, may start. If not, an alarm is set for when it may.
    #[cold]
    pub(super) fn pace(&mut self, bytes: u32) -> bool {
        let (limit, pacer, now) =
            (self.queues.attributes.rate_limit, &mut self.queues.sends.pacer, Instant::now());
        if !pacer.is_waiting {
            let earliest =
                now.checked_sub(limit.time_for(limit.burst_bytes).max(LEAST_CREDIT)).unwrap_or(now);
            let due = *pacer
                .paid_until
                .insert(pacer.paid_until.unwrap_or(earliest).max(earliest) + limit.time_for(bytes));
            if due > now {
                self.qp.node.set_alarm(self.qp, due);
            }
        }
        pacer.is_waiting = pacer.paid_until > Some(now);
        !pacer.is_waiting
    }
}
