//! Explaining the sends that nobody takes.

use std::time::Instant;

use nonic_proto::Qpn;
use nonic_proto::subnet::AddressVector;

use super::{Step, Transmitter, has_good_keys};
use crate::explain::About;
use crate::host::unheard::{Deafness, why_unheard};
use crate::verbs::completion::Status;
use crate::verbs::qp::complaints::LONG_WAIT;
use crate::verbs::qp::inquest::Loss;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

/// How a reliable send's silence began. By the time it fails, the peer may have given up for the same cause.
pub struct FirstSilence {
    why: Option<String>,
    /// Absent once the wait has been told of.
    began: Option<Instant>,
}

fn why_peer_is_deaf(rules: &Rules) -> Option<String> {
    why_unheard(rules, &rules.attributes().vector, rules.attributes().peer).map(|deafness| deafness.why)
}

impl Transmitter {
    /// Comes before each wait of a reliable send that nobody hears.
    pub(super) fn note_silence(&mut self, rules: &Rules, now: Instant) {
        if self.silence.is_none() {
            self.first_silence =
                Some(Box::new(FirstSilence { why: why_peer_is_deaf(rules), began: Some(now) }));
        }
        if rules.attributes().timeout.duration().is_none()
            && let Some(first) = &mut self.first_silence
            && first.began.take_if(|began| now >= *began + LONG_WAIT).is_some()
            && let Some(why) = why_peer_is_deaf(rules)
        {
            let request = rules.name_outgoing();
            About::Qp(rules.qp)
                .explain(format!("{request} has been waiting for {LONG_WAIT:?}, with a timeout of 0: {why}"));
        }
    }

    pub(super) fn give_up(&mut self, rules: &mut Rules) {
        let why = match (self.first_silence.take().and_then(|first| first.why), why_peer_is_deaf(rules)) {
            (Some(first), Some(last)) if first != last => {
                format!("at the first try, {first}; at the last, {last}")
            }
            (_, Some(last)) => last,
            (Some(first), None) => format!("until its retries were used up, {first}"),
            (None, None) => format!("{} did not hear it in time", rules.name_peer(rules.attributes().peer)),
        };
        rules.fail_oldest_because(Status::RetryExceeded, why);
    }

    /// An unreliable send goes nowhere. Last words to a peer that has just left are part of any teardown.
    #[cold]
    pub(super) fn lose(
        &mut self,
        rules: &mut Rules,
        outgoing: &Outgoing,
        vector: &AddressVector,
        to: Qpn,
    ) -> Step {
        if has_good_keys(rules, outgoing) && rules.is_worth_explaining(Loss::Unheard) {
            let deafness = match vector.group() {
                Some(_) if rules.passage().is_some() => Some(
                    format!(
                        "it is for a multicast group, so its remote_qpn must be 0xffffff, not {:#x}",
                        to.get()
                    )
                    .into(),
                ),
                _ => why_unheard(rules, vector, to),
            };
            let has_waited = self.lanes.get(to).is_some() || self.shut_out_since.is_some();
            let behind =
                || has_waited.then(|| format!("{} has stopped taking datagrams", rules.name_peer(to)).into());
            if let Some(Deafness { why, is_departure }) = deafness.or_else(behind)
                && !(is_departure && self.has_closed_lane)
            {
                About::Qp(rules.qp).explain(format!("{} was dropped: {why}", rules.name_outgoing()));
            }
        }
        self.drop_unheard(rules, outgoing)
    }
}
