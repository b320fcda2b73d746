//! The thread that acts on the agent's notices, and on the loss of the agent.

use std::os::fd::AsFd;
use std::sync::Arc;

use nonic_agent::JoinError;
use nonic_agent::messages::{Notice, Request};
use nonic_os::complain;
use nonic_os::uninherited::Uninherited;

use super::Node;
use crate::explain::About;
use crate::iwarp::Iwarp;
use crate::wire::Wire;

impl Node {
    pub(super) fn follow_notices(self: &Arc<Self>) {
        self.agent.listen(|heard| match heard {
            Ok(notice) => self.take_notice(notice),
            Err(JoinError::Severed) => _ = self.has_its_descriptors(),
            Err(cause) => self.do_without_agent(&cause),
        });
    }

    fn take_notice(self: &Arc<Self>, notice: Notice) {
        match notice {
            Notice::Requested { end, listener, path, offer } => self.take_request(end, listener, path, offer),
            Notice::Changed { end, phase, event } => self.take_change(end, phase, event),
            Notice::Complaint(cause) => _ = About::Process.explain(cause),
            Notice::Layout(layout) => self.adopt_layout(layout),
            Notice::Subnet(subnet, notice) => self.pass_on_notice(subnet, notice),
            Notice::TargetChanged(record, event) => self.take_target_change(&record, event),
            Notice::TargetGone(qpn) => self.update_servers(qpn, u64::MAX, None),
            Notice::Misdirected(request) => _ = self.answer_misdirected(request, None),
            Notice::Faults(own) => self.take_fault_change(own),
            Notice::CaptureStopped(errno) => self.tap.stop_capture(nonic_os::Errno::from_raw_os_error(errno)),
            Notice::Resumed => self.equip_new_agent(),
            Notice::Mark => {}
        }
    }

    fn equip_new_agent(&self) {
        self.wire.iter().for_each(|wire| wire.allow_keeping_acks(true));
        _ = self.tap.share_capture(&self.agent);
        for qp in self.iwarp.iter().flat_map(|_| self.all_qps()) {
            let mut copy = None;
            qp.drive(|link, _| {
                copy = link.iwarp.as_ref().and_then(|link| Uninherited::copy_of(link.socket()).ok())
            });
            _ = copy.map(|socket| self.agent.call_with(&Request::Entrust, Some(socket.as_fd())));
        }
    }

    fn do_without_agent(&self, cause: &JoinError) {
        complain(&format!("the fabric has lost its agent, so only established traffic goes on: {cause}"));
        self.wire.iter().for_each(|wire| wire.allow_keeping_acks(false));
        if self.iwarp.is_none() {
            self.fail_handshakes();
        }
    }

    /// As on Linux, closing its descriptors ends the device. Their numbers are never used again, even to wake a thread.
    pub(crate) fn has_its_descriptors(&self) -> bool {
        if !self.tenure.is_over() && !self.agent.is_intact() {
            self.tenure.give_up();
            complain(&JoinError::Severed);
            self.wire.iter().for_each(Wire::abandon);
            self.iwarp.iter().for_each(Iwarp::abandon);
            self.agent.stop_listening();
            self.stop_service();
        }
        !self.tenure.is_over()
    }
}
