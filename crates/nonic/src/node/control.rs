//! The thread that acts on the agent's notices.

use std::sync::Arc;

use nonic_agent::Notices;
use nonic_agent::messages::{Hint, Notice};

use super::Node;
use crate::explain::About;
use crate::wire::Wire;

impl Node {
    pub(super) fn follow_notices(self: &Arc<Self>, notices: &Notices) {
        while let Some(notice) = notices.next() {
            match notice {
                Notice::Requested { end, listener, path, offer } => {
                    self.take_request(end, listener, path, offer)
                }
                Notice::Changed { end, phase, event } => self.take_change(end, phase, event),
                Notice::Complaint(cause) => _ = About::Process.explain(cause),
                Notice::Layout(layout) => self.adopt_layout(layout),
                Notice::Subnet(subnet, notice) => self.pass_on_notice(subnet, notice),
                Notice::TargetChanged(record, event) => self.take_target_change(&record, event),
                Notice::TargetGone(qpn) => self.update_servers(qpn, u64::MAX, None),
                Notice::Misdirected(request) => _ = self.answer_misdirected(request, None),
                Notice::Faults(own) => self.take_fault_change(own),
                Notice::CaptureStopped(errno) => {
                    self.tap.stop_capture(nonic_os::Errno::from_raw_os_error(errno))
                }
                Notice::Mark(mark) => self.agent.hint(&Hint::Reached(mark)),
            }
        }
        self.wire.iter().for_each(Wire::stop_keeping_acks);
        if self.iwarp.is_none() {
            self.fail_handshakes();
        }
    }
}
