//! Shared receive queues.

use std::sync::Arc;

use crate::api::completion::Posted;
use crate::api::device::Domain;
use crate::api::error::{Refused, Result};
use crate::api::memory::Buffer;
use crate::api::{Id, Safe, debug_by};
use crate::raw::dispatch::SharedQueue;

/// Receives that several queue pairs take from. Each completes on the dispatcher of the one that
/// took it. A clone is another handle to the same queue.
#[derive(Clone)]
pub struct SharedReceiveQueue {
    pub(super) raw: Arc<SharedQueue<Safe>>,
    id: Id,
    domain: Domain,
}

impl Domain {
    /// A shared receive queue that holds `depth` receives, from 1 to 32,768.
    pub fn shared_receive_queue(&self, depth: u32) -> Result<SharedReceiveQueue> {
        let id = Id::new();
        let raw = SharedQueue::new(self.device().hub(), &self.pd, depth, 1, id)?;
        Ok(SharedReceiveQueue { raw, id, domain: self.clone() })
    }
}

impl SharedReceiveQueue {
    /// What events call it.
    pub fn id(&self) -> Id {
        self.id
    }

    /// Like [`QueuePair::post_receive`](crate::QueuePair::post_receive).
    #[inline]
    pub fn post_receive(&self, buffer: Buffer, token: u64) -> Result<(), Refused<Buffer>> {
        if let Err(error) = buffer.check_domain(&self.domain.pd) {
            return Err(Refused::new(error, buffer));
        }
        let posted = self.raw.post(&[buffer.room()], Posted { buffer, token, header: 0 });
        posted.map_err(|refused| Refused::new(refused.error, refused.returned.buffer))
    }

    /// Asks for one [`SharedQueueLow`](crate::DeviceEvent::SharedQueueLow), when a message leaves it
    /// with fewer than `receives`.
    pub fn set_low_mark(&self, receives: u32) -> Result<()> {
        Ok(self.raw.modify(None, Some(receives))?)
    }

    /// Changes the depth. It is refused if the queue holds more receives than that.
    pub fn resize(&self, depth: u32) -> Result<()> {
        Ok(self.raw.modify(Some(depth), None)?)
    }
}

debug_by!(SharedReceiveQueue: id);
