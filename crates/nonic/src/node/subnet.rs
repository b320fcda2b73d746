//! The process's view of its fabric's ports, and what each change to them sets off.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use nonic_agent::counters::{Counter, Counters};
use nonic_agent::messages::{Order, Reply};
use nonic_os::Errno;
use nonic_os::event_queue::EventQueue;
use nonic_os::sync::Mutex;
use nonic_proto::subnet::{DeviceIndex, Layout, PortChange, PortId};

use super::Node;
use crate::error::{Error, Result};
use crate::explain::About;
use crate::verbs::context::{AsyncEvent, AsyncKind, Cookie};

pub struct Subnet {
    /// Each QP has its own reference, so the data path never comes here.
    layout: Mutex<Arc<Layout>>,
    /// A bit for each device.
    removed: AtomicU32,
    contexts: Mutex<Vec<(DeviceIndex, Weak<EventQueue<AsyncEvent>>)>>,
}

impl Subnet {
    pub fn new(layout: Layout) -> Self {
        Self { layout: Mutex::new(Arc::new(layout)), removed: 0.into(), contexts: Mutex::default() }
    }
}

impl Node {
    pub fn layout(&self) -> Arc<Layout> {
        self.subnet.layout.lock().clone()
    }

    /// Linux too gives EIO once a device has been taken from under its users.
    pub fn check_usable(&self, device: DeviceIndex) -> Result<()> {
        self.check_not_inherited()?;
        let is_removed = self.subnet.removed.load(Ordering::Relaxed) >> device.0 & 1 == 1;
        if is_removed { Err(Error::new(Errno::IO, "the device has failed or been removed")) } else { Ok(()) }
    }

    pub fn send_port_events_to(&self, device: DeviceIndex, events: &Arc<EventQueue<AsyncEvent>>) {
        let mut contexts = self.subnet.contexts.lock();
        contexts.retain(|(_, events)| events.strong_count() > 0);
        contexts.push((device, Arc::downgrade(events)));
    }

    /// A program that reads an event finds the change already made.
    pub(super) fn adopt_layout(self: &Arc<Self>, layout: Layout) {
        let layout = Arc::new(layout);
        // What has arrived is judged by the layout that it arrived under.
        self.catch_up_with_wire();
        self.take_offers();
        if let Some(wire) = &self.wire {
            let outcomes =
                [wire.follow(&self.agent, layout.first_port()), self.listen_to_groups(layout.first_port())];
            outcomes.into_iter().filter_map(Result::err).for_each(|error| _ = About::Process.explain(error));
        }
        let old = std::mem::replace(&mut *self.subnet.layout.lock(), layout.clone());
        self.iwarp.iter().for_each(|iwarp| iwarp.manage(|manager| manager.follow(&layout)));
        let changes = layout.changes_since(&old);
        for (port, _) in changes.iter().filter(|(_, change)| *change == PortChange::Removed) {
            self.subnet.removed.fetch_or(1 << port.device().0, Ordering::Relaxed);
            self.explain_removal(*port);
        }
        self.all_qps().iter().for_each(|qp| qp.adopt_layout(&layout));
        changes.iter().for_each(|(port, change)| self.raise_port_events(*port, *change));
        self.ends.adopt_layout(&old, &layout, &changes);
        layout
            .notices_since(&old)
            .into_iter()
            .for_each(|(subnet, notice)| self.pass_on_notice(subnet, notice));
    }

    fn explain_removal(&self, port: PortId) {
        let (device, contexts) = (port.device(), self.subnet.contexts.lock().clone());
        if port.number() == 1
            && contexts.iter().any(|(own, events)| *own == device && events.strong_count() > 0)
        {
            let what = format!("device {} failed with IBV_EVENT_DEVICE_FATAL", device.0);
            About::Process
                .explain(format!("{what}: it was removed from the fabric, as by `nonic device remove`"));
        }
    }

    /// The device stays on the fabric, and is of no more use to this process.
    pub fn lose_device(&self, device: DeviceIndex, why: &str) {
        let was_usable = self.subnet.removed.fetch_or(1 << device.0, Ordering::Relaxed) >> device.0 & 1 == 0;
        if let Some(first) = PortId::new(device, 1).filter(|_| was_usable) {
            About::Process.explain(format!("device {} failed with IBV_EVENT_DEVICE_FATAL: {why}", device.0));
            self.raise_port_events(first, PortChange::Removed);
        }
    }

    fn raise_port_events(&self, port: PortId, change: PortChange) {
        let kinds: &[AsyncKind] = match change {
            PortChange::WentDown => &[AsyncKind::PortError],
            PortChange::BecameActive => &[AsyncKind::PortActive],
            PortChange::Lid => &[AsyncKind::LidChange],
            PortChange::PKeys => &[AsyncKind::PKeyChange],
            PortChange::Gids => &[AsyncKind::GidChange],
            PortChange::Manager => &[AsyncKind::ManagerChange, AsyncKind::ClientReregister],
            PortChange::Removed if port.number() == 1 => &[AsyncKind::DeviceFatal],
            PortChange::Removed => &[],
        };
        let contexts = self.subnet.contexts.lock().clone();
        let queues = contexts.iter().filter(|(device, _)| *device == port.device());
        for events in queues.filter_map(|(_, events)| events.upgrade()) {
            let cookie = Cookie(if change == PortChange::Removed { 0 } else { port.number().into() });
            kinds.iter().for_each(|kind| events.push(AsyncEvent { kind: *kind, cookie }));
        }
    }

    pub(super) fn counters(&self, port: PortId) -> Result<Counters> {
        let Reply::Survey { counters, .. } = self.agent.order(Order::Survey)? else {
            return Ok(Counters::default());
        };
        Ok(counters.into_iter().find(|(id, _)| *id == port).map(|(_, counters)| counters).unwrap_or_default())
    }

    #[cold]
    pub fn count_violation(&self, port: PortId, counter: Counter) {
        self.arena().vitals.port_meters[port.index()].add(counter as usize, 1);
    }
}
