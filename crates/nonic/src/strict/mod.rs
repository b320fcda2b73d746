//! `--strict`: reporting what works here by luck, and would fail on an adapter.

mod buffers;
mod regions;
mod room;

use std::fmt::Display;

use nonic_os::sync::Mutex;

use self::buffers::Buffers;
use self::regions::Regions;
use self::room::Room;
use crate::explain::{About, Voice};
use crate::settings::Strictness;
use crate::verbs::qp::QpCore;

/// The exit status of a process that a report has ended.
const FAILED: i32 = 99;

/// A process has one only under `--strict`. Nothing is locked under its locks.
pub struct Audit {
    strictness: Strictness,
    buffers: Mutex<Buffers>,
    regions: Mutex<Regions>,
    room: Mutex<Room>,
}

impl Audit {
    pub fn new(strictness: Strictness) -> Option<Box<Self>> {
        let (buffers, regions, room) = Default::default();
        strictness.is_on().then(|| Box::new(Self { strictness, buffers, regions, room }))
    }

    /// The QP is being reset or destroyed.
    pub fn forget(&self, qp: &QpCore) {
        self.buffers.lock().remove(&qp.qpn);
        self.room.lock().cancel(qp);
    }
}

impl Strictness {
    #[doc(hidden)]
    pub fn report_for_process(self, what: impl Display) {
        self.report(About::Process, what);
    }

    #[cold]
    fn report(self, about: About, what: impl Display) {
        about.explain_in(Voice::Always, format!("strict: {what}"));
        if self == Self::Fail {
            nonic_os::spawn::end_process(FAILED);
        }
    }
}
