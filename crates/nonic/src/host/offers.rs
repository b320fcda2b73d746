//! How a new lane finds its responder: by a note in the mailbox of the responder's process.

use std::num::NonZeroU64;
use std::sync::Arc;

use nonic_agent::messages::ProcessId;
use nonic_os::sync::Mutex;
use nonic_proto::Nak;

use super::arena::{halves, pair};
use super::lane::{Lane, LaneId, Release};
use super::peers::Peer;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::verbs::context::AsyncKind;
use crate::verbs::xrc::Unserved;

/// Notes that could not be acted on for want of a descriptor or of address space. The lock is held
/// while notes are dealt with, so whoever has had it knows that all earlier ones were.
#[derive(Default)]
pub struct Offers(Mutex<Vec<NonZeroU64>>);

/// Returns false if the mailbox is full.
pub fn offer(lane: &Lane, responder: &Peer) -> bool {
    let note = NonZeroU64::new(pair(lane.owner.id.0, lane.id.to_bits()));
    let is_left = note.is_some_and(|note| responder.arena.mailbox.leave(note));
    responder.arena.switchboard.doorbell.ring();
    is_left
}

impl Node {
    pub fn take_offers(self: &Arc<Self>) {
        let mut put_off = self.host.offers.0.lock();
        put_off.extend(self.arena().mailbox.collect().filter(|note| self.take_offer(*note).is_err()));
    }

    pub fn retry_offers(self: &Arc<Self>) {
        self.host.offers.0.lock().retain(|note| self.take_offer(*note).is_err());
    }

    fn take_offer(self: &Arc<Self>, note: NonZeroU64) -> Result<()> {
        let (process, id) = halves(note.get());
        let Some((owner, id)) = self.find_process(ProcessId(process))?.zip(LaneId::from_bits(id)) else {
            return Ok(());
        };
        let Some(lane) = Lane::offered(&owner, id).map_err(Error::os("map a lane"))? else { return Ok(()) };
        let (responder, life) = (lane.terms.responder, lane.terms.responder_life);
        let found = match lane.terms.srq {
            None => self.find_qp(responder).map(|(qp, _)| qp).ok_or(Unserved::TargetAbsent),
            Some(srq) => self.find_server(srq, responder),
        };
        match found {
            Ok(qp) => qp.drive(|link, rules| link.host.attach(lane, rules)),
            Err(Unserved::TargetAbsent) => lane.release(0, Release::Gone),
            Err(Unserved::SrqAbsent) => {
                self.fail_target(responder, life, Some(AsyncKind::QpInvalidRequest));
                let srqn = lane.terms.srq.unwrap_or_default().0.get();
                lane.leave_note(&format!("remote_srqn {srqn:#x} is not an SRQ of the target's XRC domain"));
                lane.release(0, Release::Refused(Nak::InvalidRequest));
            }
            Err(Unserved::Full) => {
                self.fail_target(responder, life, Some(AsyncKind::QpFatal));
                lane.leave_note("the process with the SRQ has no QP to spare for serving the target");
                lane.release(0, Release::Refused(Nak::OperationalError));
            }
        }
        Ok(())
    }
}
