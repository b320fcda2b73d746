//! Calls that are made to fail, and fatal events.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nonic_os::Errno;
use nonic_proto::fault::{Call, Effect, Rebuff, Rule, Victim};
use nonic_proto::subnet::DeviceIndex;

use super::Tap;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::verbs::qp::Author;
use crate::verbs::qp::attributes::{Change, State};

impl Tap {
    #[inline]
    pub fn check(&self, call: Call) -> Result<()> {
        if self.has_script() { self.check_script(call) } else { Ok(()) }
    }

    #[cold]
    fn check_script(&self, call: Call) -> Result<()> {
        let errno = |effect| match effect {
            Effect::FailCall(failing, errno) if failing == call => Some(Errno::from_raw_os_error(errno)),
            _ => None,
        };
        self.meet(errno).map_or(Ok(()), |(errno, rule)| Err(Error::new(errno, rule.blame())))
    }

    /// How the connection that is being begun is to fail.
    pub fn rebuff(&self) -> Option<(Rebuff, Rule)> {
        self.meet(|effect| if let Effect::FailConnection(rebuff) = effect { Some(rebuff) } else { None })
    }

    /// Counts an occasion for each rule that `matches` picks, and gives the first that acts on it.
    pub fn meet<T>(&self, matches: impl Fn(Effect) -> Option<T>) -> Option<(T, Rule)> {
        self.script.lock().meet(matches)
    }
}

impl Node {
    /// Every object of that kind fails now.
    pub(super) fn strike(self: &Arc<Self>, victim: Victim) {
        let rule = Rule::at_once(victim);
        if victim == Victim::Device {
            self.layout().devices().for_each(|(device, _)| self.fail_device(device, rule));
            return self.fail_qps_of_failed_devices();
        }
        self.all_qps().iter().for_each(|qp| qp.drive(|_, rules| rules.suffer(victim, rule)));
    }

    /// Only this process sees it fail. The caller may hold a QP's lock.
    pub fn fail_device(&self, device: DeviceIndex, rule: Rule) {
        self.lose_device(device, &rule.blame());
        self.tap.failing_devices.fetch_or(1 << device.0, Relaxed);
        self.arena().switchboard.doorbell.ring();
    }

    pub(super) fn fail_qps_of_failed_devices(&self) {
        let failing = self.tap.failing_devices.swap(0, Relaxed);
        if failing != 0 {
            for qp in self.all_qps().iter().filter(|qp| failing >> qp.device.0 & 1 == 1) {
                _ = qp.modify(&Change::to(State::Error), Author::ConnectionManager);
            }
        }
    }
}
