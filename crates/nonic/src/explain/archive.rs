//! The explanations of the latest failed completions. A completion has room only for a number.

use std::collections::VecDeque;

use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;
use nonic_proto::Qpn;

use super::Explanation;

const MOST_KEPT: usize = 4096;

static ARCHIVE: PerProcess<Mutex<VecDeque<(Case, Explanation)>>> = PerProcess::new();

/// A failed completion has no source, so this takes the place of one. The default has no explanation.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Case(pub Qpn);

impl Case {
    /// The requests that one failure flushes share a case.
    pub fn open(explanation: Explanation) -> Self {
        let mut archive = ARCHIVE.get().lock();
        let case = match archive.back() {
            Some((last, its_own)) if *its_own == explanation => return *last,
            Some((Self(last), _)) => Self(Qpn::new(last.get() + 1).unwrap_or(Qpn::truncate(1))),
            None => Self(Qpn::truncate(1)),
        };
        if archive.len() == MOST_KEPT {
            archive.pop_front();
        }
        archive.push_back((case, explanation));
        case
    }

    pub fn explanation(self) -> Option<Explanation> {
        let archive = ARCHIVE.get().lock();
        archive.iter().rfind(|(case, _)| *case == self).map(|(_, explanation)| explanation.clone())
    }
}
