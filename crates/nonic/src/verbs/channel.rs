//! Completion channels, and sleeping on one.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nonic_os::event_queue::EventQueue;
use nonic_os::stand_in::{Group, Sleep};
use nonic_proto::fault::Call;

use super::context::{self, Context, Cookie};
use crate::error::Result;
use crate::node::Node;

/// Where armed CQs announce a completion, by their cookies.
pub struct CompletionChannel {
    pub(super) context: Arc<Context>,
    pub(super) core: Arc<ChannelCore>,
}

/// The part of a channel that its CQs use.
pub struct ChannelCore {
    pub events: EventQueue<Cookie>,
    group: Group,
    sleepers: AtomicU32,
}

impl CompletionChannel {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        context.device().check_usable()?;
        context.node().tap.check(Call::CreateCompChannel)?;
        let (events, group) = (context::new_event_queue()?, Group::nth(MADE.fetch_add(1, SeqCst)));
        Ok(Arc::new(Self {
            context: context.clone(),
            core: Arc::new(ChannelCore { events, group, sleepers: 0.into() }),
        }))
    }

    /// A CQ's unread events go when it does.
    pub fn events(&self) -> &EventQueue<Cookie> {
        &self.core.events
    }

    /// Blocks until there is an event. A sender on this host wakes this very thread, which does the work.
    pub fn wait(&self) -> Result<Cookie> {
        self.context.node().check_not_inherited()?;
        loop {
            if let Some(sleep) = self.begin_sleep() {
                sleep.take();
                self.end_sleep();
            } else if let Some(cookie) = self.events().wait(Duration::MAX) {
                return Ok(cookie);
            }
        }
    }

    /// Gives none if reading the descriptor would not block. Otherwise take the sleep, and then end it.
    pub fn begin_sleep(&self) -> Option<Sleep> {
        if !self.events().is_empty() || !self.events().is_blocking() {
            return None;
        }
        self.core.sleepers.fetch_add(1, SeqCst);
        let sleep = self.context.node().arena().switchboard.stand_ins.join(self.core.group);
        if self.events().is_empty() {
            return Some(sleep);
        }
        self.end_sleep();
        None
    }

    pub fn end_sleep(&self) {
        let node = self.context.node();
        self.core.sleepers.fetch_sub(1, SeqCst);
        node.arena().switchboard.stand_ins.leave();
        node.host.pollers.cover(node.arena());
    }
}

impl Drop for CompletionChannel {
    /// A thread that is still asleep on it can cover no more.
    fn drop(&mut self) {
        self.context.node().unless_inherited(|node| {
            if self.core.wake_sleepers(node) {
                node.arena().switchboard.doorbell.ring();
            }
        });
    }
}

impl ChannelCore {
    pub fn announce(&self, node: &Node, cookie: Cookie) {
        self.events.push(cookie);
        self.wake_sleepers(node);
    }

    /// Returns whether there were any.
    fn wake_sleepers(&self, node: &Node) -> bool {
        let has_sleepers = self.sleepers.load(SeqCst) != 0;
        if has_sleepers {
            node.arena().switchboard.stand_ins.wake_group(self.group);
        }
        has_sleepers
    }
}
