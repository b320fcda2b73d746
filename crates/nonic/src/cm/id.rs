//! A connection manager ID, as its user holds it.

use std::sync::Arc;

use nonic_os::sync::MutexGuard;
use nonic_proto::Transport;
use nonic_proto::cm::PortSpace;
use nonic_proto::fault::Call;

use super::end::{End, State};
use super::event::{Channel, EventKind, News};
use crate::error::{Result, require};
use crate::node::Device;
use crate::verbs::context::Cookie;

/// The RDMA counterpart of a socket. Dropping it ends its connection, refuses the requests that
/// it has not handed out, and withdraws its unread events.
pub struct Id {
    pub(super) end: Arc<End>,
    pub(super) device: Arc<Device>,
}

impl Id {
    pub fn new(
        device: &Arc<Device>,
        space: PortSpace,
        transport: Transport,
        channel: &Arc<Channel>,
        cookie: Cookie,
    ) -> Result<Self> {
        let node = device.node();
        node.check_not_inherited()?;
        node.tap.check(Call::CreateId)?;
        let end = End::new(node, Arc::downgrade(device), node.ends.new_id(), State::new(space, transport)?);
        end.lock().direct_events(&end, channel, cookie);
        Ok(Self { end, device: device.clone() })
    }

    /// Sends its events to another channel, the unread ones first.
    pub fn migrate(&self, channel: &Arc<Channel>, cookie: Cookie) -> Result<()> {
        self.lock()?.direct_events(&self.end, channel, cookie);
        Ok(())
    }

    /// Takes its unread events off their channel. They wait, with any later ones, until it migrates.
    pub fn hold_events(&self) -> Result<()> {
        self.lock()?.hold_events(&self.end);
        Ok(())
    }

    /// Does all that dropping it would, but for freeing it.
    pub fn stop(&self) {
        self.device.node().unless_inherited(|_| self.end.destroy());
    }

    /// Queues an event of the user's own among the ID's others.
    pub fn post(&self, code: u32, status: i32, argument: u64) -> Result<()> {
        self.lock()?.tell(&self.end, News::Plain(EventKind::Posted { code, status, argument }));
        Ok(())
    }

    /// Locks it for a call that a fault may fail.
    pub(super) fn lock_for(&self, call: Call) -> Result<MutexGuard<'_, State>> {
        self.lock().and_then(|state| self.device.node().tap.check(call).map(|()| state))
    }

    pub(super) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.device.node().check_not_inherited()?;
        let state = self.end.lock();
        require(!state.is_destroyed(), "the ID has been destroyed")?;
        Ok(state)
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        self.stop();
    }
}
