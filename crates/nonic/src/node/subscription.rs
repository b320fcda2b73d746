//! Subscriptions to the notices of subnet managers.

use std::sync::{Arc, Weak};

use nonic_agent::messages::Request;
use nonic_os::event_queue::EventQueue;
use nonic_os::sync::Mutex;
use nonic_proto::subnet::{PortId, SubnetId, SubnetNotice};

use super::{Device, Node};
use crate::error::Result;
use crate::verbs::context::new_event_queue;

#[derive(Default)]
pub struct Subscriptions(Mutex<Vec<Weak<Inbox>>>);

/// It hears once of each change on the subnet of any port that it has subscribed through.
pub struct Subscription {
    device: Arc<Device>,
    inbox: Arc<Inbox>,
}

/// The control thread must never hold the last reference to a device, which waits for that thread.
struct Inbox {
    ports: Mutex<Vec<PortId>>,
    events: EventQueue<(SubnetId, SubnetNotice)>,
}

impl Subscription {
    /// Subscribes through every port of every device of the fabric, and lists those that it could not.
    pub fn new(device: &Arc<Device>) -> Result<(Self, Vec<PortId>)> {
        let node = device.node();
        node.check_not_inherited()?;
        node.agent.call(&Request::Subscribe)?;
        let inbox = Arc::new(Inbox { ports: Mutex::default(), events: new_event_queue()? });
        let mut all = node.subscriptions.0.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&inbox));
        drop(all);
        let made = Self { device: device.clone(), inbox };
        made.subscribe_remaining().map(|failed| (made, failed))
    }

    /// Tries again, and lists the ports that still fail. A port that is down cannot reach its manager.
    pub fn subscribe_remaining(&self) -> Result<Vec<PortId>> {
        let (layout, mut ports, mut failed) = (self.device.layout()?, self.inbox.ports.lock(), Vec::new());
        for port in layout.ports() {
            if !ports.contains(&port.id) {
                if port.is_active() { ports.push(port.id) } else { failed.push(port.id) }
            }
        }
        Ok(failed)
    }

    pub fn events(&self) -> &EventQueue<(SubnetId, SubnetNotice)> {
        &self.inbox.events
    }
}

impl Node {
    pub(super) fn pass_on_notice(&self, subnet: SubnetId, notice: SubnetNotice) {
        let layout = self.layout();
        let is_there = |port: &PortId| layout.port(*port).is_some_and(|port| port.subnet == subnet);
        for inbox in self.subscriptions.0.lock().iter().filter_map(Weak::upgrade) {
            if inbox.ports.lock().iter().any(is_there) {
                inbox.events.push((subnet, notice));
            }
        }
    }
}
