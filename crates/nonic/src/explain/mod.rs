//! Saying why something failed. Nothing here runs until something has.
//!
//! Each side states only what it knows. Where it cannot know, it says so, and lists what is possible.

mod archive;
mod dossier;
mod keys;
mod limiter;
pub mod words;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Instant;

use nonic_os::fork::PerProcess;
use nonic_os::sync::Mutex;
use nonic_proto::Qpn;

pub use self::archive::Case;
pub use self::dossier::Dossier;
use self::limiter::Limiter;
use crate::node::Device;
use crate::settings::{self, Switch, variable};
use crate::verbs::qp::QpCore;

/// One line of printable text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation(Arc<String>);

impl Display for Explanation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// What an explanation concerns.
#[derive(Clone, Copy)]
pub enum About<'a> {
    Qp(&'a QpCore),
    Process,
}

/// When an explanation goes to standard error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Voice {
    /// The program has done this on purpose.
    Never,
    UnlessQuiet,
    /// The user has asked for this very report.
    Always,
}

impl About<'_> {
    pub fn explain(self, what: impl Display) -> Explanation {
        self.explain_in(Voice::UnlessQuiet, what)
    }

    /// Every explanation passes through here. The caller may hold any lock, and may be on the data path.
    #[cold]
    pub fn explain_in(self, voice: Voice, what: impl Display) -> Explanation {
        static LIMITER: PerProcess<Mutex<Limiter>> = PerProcess::new();
        let text = words::printable(&match self {
            Self::Qp(qp) => format!("{:?}: {what}", qp.qpn),
            Self::Process => what.to_string(),
        });
        if voice != Voice::Never {
            crate::showcase::note_error(if let Self::Qp(qp) = self { Some(qp) } else { None }, &text);
        }
        if voice == Voice::Always || voice == Voice::UnlessQuiet && !is_quiet() {
            let remark = LIMITER.get().lock().admit(&text, Instant::now());
            remark.into_iter().for_each(|remark| nonic_os::write_line(&format_args!("{text}{remark}")));
        }
        Explanation(Arc::new(text))
    }
}

/// For the C edge, which knows a QP only by its number.
pub fn explain_call(device: Option<&Device>, qpn: Option<Qpn>, what: impl Display) {
    let node = device.map(Device::node).filter(|node| node.check_not_inherited().is_ok());
    let found = node.zip(qpn).and_then(|(node, qpn)| node.find_qp(qpn));
    found.as_ref().map_or(About::Process, |(qp, _number)| About::Qp(qp)).explain(what);
}

/// Why a request failed, and where if that was not at its own QP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    place: Option<String>,
    why: String,
}

impl Cause {
    pub fn at(place: impl Display, why: impl Into<String>) -> Self {
        Self { place: Some(place.to_string()), why: why.into() }
    }
}

impl<T: Into<String>> From<T> for Cause {
    fn from(why: T) -> Self {
        Self { place: None, why: why.into() }
    }
}

/// It follows the name of a status.
impl Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.place.iter().try_for_each(|place| write!(f, " at {place}"))?;
        write!(f, ": {}", self.why)
    }
}

const UNDECIDED: u8 = 2;

/// A process has one standard error, however many devices it has.
static QUIET: AtomicU8 = AtomicU8::new(UNDECIDED);

/// Once a device has been opened quietly, the process stays quiet.
pub fn heed(Switch(quiet): Switch) {
    _ = QUIET.fetch_update(Relaxed, Relaxed, |was| (was != 1).then_some(quiet.into()));
}

/// Before any device is open, we have no thread that could race with the program's `setenv`.
fn is_quiet() -> bool {
    match QUIET.load(Relaxed) {
        UNDECIDED => matches!(settings::read(variable::QUIET), Ok(Some(Switch(true)))),
        decided => decided == 1,
    }
}
