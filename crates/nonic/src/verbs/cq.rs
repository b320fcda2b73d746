//! Completion queues.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nonic_os::biased::BiasedMutex;
use nonic_os::deque::Deque;
use nonic_os::sync::Padded;
use nonic_proto::fault::{Call, Rule};
use nonic_proto::{IdPool, Qpn};

use super::channel::{ChannelCore, CompletionChannel};
use super::completion::{Completion, Status};
use super::context::{AsyncKind, Context, Cookie, Reporter};
use super::domain::{Pd, Resource};
use super::qp::QpCore;
use super::users::{User, is_at};
use crate::error::{Result, at_most, require};
use crate::explain::{About, words};
use crate::host::Poller;
use crate::iwarp::{Iwarp, Sources};
use crate::limits;
use crate::wire::Wire;

#[derive(Clone, Default)]
pub struct CqOptions {
    pub capacity: u32,
    pub channel: Option<Arc<CompletionChannel>>,
    pub vector: u32,
    /// When the queue is full, lose the oldest completion and carry on.
    pub ignore_overrun: bool,
    pub has_timestamps: bool,
    pub parent_domain: Option<Arc<Pd>>,
    pub cookie: Cookie,
}

/// An armed CQ keeps its event back until it has `count` completions for it, or the first has waited `period`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moderation {
    /// Zero is no limit.
    pub count: u16,
    /// Zero turns moderation off.
    pub period: Duration,
}

/// Which completion an armed CQ announces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arm {
    /// The next that failed, or whose sender asked for an event.
    Solicited,
    Any,
}

pub struct Cq {
    context: Arc<Context>,
    channel: Option<Arc<CompletionChannel>>,
    parent_domain: Option<Arc<Pd>>,
    pub(crate) core: Arc<CqCore>,
}

impl Cq {
    pub fn new(context: &Arc<Context>, options: CqOptions) -> Result<Arc<Self>> {
        let CqOptions { capacity, channel, vector, ignore_overrun, has_timestamps, parent_domain, cookie } =
            options;
        context.device().check_usable()?;
        context.node().tap.check(Call::CreateCq)?;
        check_capacity(capacity, context)?;
        at_most("comp_vector", vector, limits::COMPLETION_VECTORS - 1)?;
        let is_own = channel.as_ref().is_none_or(|channel| Arc::ptr_eq(&channel.context, context));
        require(is_own, "the completion channel belongs to another context")?;
        let suits = |domain: &Arc<Pd>| domain.is_parent() && Arc::ptr_eq(domain.context(), context);
        require(parent_domain.as_ref().is_none_or(suits), "that is not a parent domain of this context")?;
        let entries =
            parent_domain.as_ref().map(|domain| domain.new_queue(capacity, Resource::CompletionQueue));
        let queue = Queue {
            entries: entries.transpose()?.unwrap_or_default(),
            purged: HashMap::new(),
            moderation: Moderation::default(),
            kept_back: None,
            capacity: capacity as usize,
            armed: None,
            is_overrun: false,
            is_audited: context.node().audit.is_some(),
            needs_care: context.node().audit.is_some(),
            free_seats: IdPool::new(u32::MAX, 0),
            seats: Vec::new(),
        };
        let poller = Poller::new(context.node())?;
        let core = Arc::new_cyclic(|itself| CqCore {
            itself: itself.clone(),
            poller,
            has_timestamps,
            reporter: context.reporter(cookie),
            channel: channel.as_ref().map(|channel| channel.core.clone()),
            ignore_overrun,
            has_wire_traffic: AtomicBool::new(false),
            streams: Sources::default(),
            len: AtomicUsize::new(0),
            queue: BiasedMutex::new(queue),
        });
        Ok(Arc::new(Self { context: context.clone(), channel, parent_domain, core }))
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Does the device's pending work for this CQ, then hands over at most `max` completions.
    #[inline(always)]
    pub fn poll(&self, max: usize, mut take: impl FnMut(&Completion)) -> Result<usize> {
        let core = &*self.core;
        core.poller.node().check_not_inherited()?;
        let waiting = core.len.load(Ordering::Relaxed);
        if waiting < max {
            let is_spinning = core.poller.poll(waiting > 0);
            if core.has_wire_traffic.load(Ordering::Relaxed) && core.len.load(Ordering::Relaxed) == 0 {
                core.poll_wire(is_spinning);
            }
        }
        if core.len.load(Ordering::Relaxed) == 0 {
            return Ok(0);
        }
        let mut queue = core.queue.lock();
        if queue.needs_care {
            drop(queue);
            core.show_to_audit(max);
            queue = core.queue.lock();
            queue.sweep();
        }
        let mut count = 0;
        while count < max && queue.retire_oldest(&mut take) {
            count += 1;
        }
        core.len.store(queue.entries.len(), Ordering::Relaxed);
        Ok(count)
    }

    /// Asks for one event. Completions that are already here do not raise it.
    pub fn arm(&self, arm: Arm) -> Result<()> {
        self.context.node().check_not_inherited()?;
        self.context.node().tap.check(Call::ReqNotifyCq)?;
        {
            let mut queue = self.core.queue.lock();
            queue.armed = queue.armed.max(Some(arm));
            self.core.poller.set_armed(true);
        }
        self.core.poller.step_back();
        if self.core.has_wire_traffic.load(Ordering::Relaxed) {
            self.context.node().wire.iter().for_each(Wire::step_back);
            self.context.node().iwarp.iter().for_each(Iwarp::step_back);
        }
        Ok(())
    }

    pub fn resize(&self, capacity: u32) -> Result<()> {
        self.context.node().check_not_inherited()?;
        self.context.node().tap.check(Call::ResizeCq)?;
        check_capacity(capacity, &self.context)?;
        let room =
            self.parent_domain.as_ref().map(|domain| domain.borrow_room(capacity, Resource::CompletionQueue));
        let (room, mut queue) = (room.transpose()?.flatten(), self.core.queue.lock());
        queue.sweep();
        let left_over = room.and_then(|room| room.house(&mut queue.entries));
        let fits = queue.entries.len() <= capacity as usize;
        queue.capacity = if fits { capacity as usize } else { queue.capacity };
        drop((queue, left_over));
        let node = self.context.node();
        node.audit.iter().for_each(|audit| audit.check_room(About::Process, &self.core));
        require(fits, "the CQ holds more completions than the new size")
    }

    pub fn moderate(&self, moderation: Moderation) -> Result<()> {
        self.context.device().check_usable()?;
        require(
            moderation.period <= limits::MODERATION_PERIOD,
            "the period is longer than the device allows",
        )?;
        let mut queue = self.core.queue.lock();
        queue.moderation = moderation;
        if queue.kept_back.is_some() {
            self.core.announce(&mut queue);
        }
        Ok(())
    }

    /// Takes back its unread events, as dropping it would.
    pub fn withdraw_events(&self) {
        self.context.node().unless_inherited(|_| {
            let CqCore { reporter, channel, queue, .. } = &*self.core;
            queue.lock().kept_back = None;
            reporter.withdraw();
            channel.iter().for_each(|channel| _ = channel.events.withdraw(reporter.cookie.0, |_| true));
        });
    }
}

fn check_capacity(capacity: u32, context: &Context) -> Result<()> {
    require(capacity > 0, "cqe is 0, and a CQ needs at least 1 entry")?;
    at_most("cqe", capacity, context.node().limits.cq_entries)
}

impl Drop for Cq {
    fn drop(&mut self) {
        self.withdraw_events();
        self.context.node().unless_inherited(|_| {
            self.core.poller.close();
            let loan = self.core.queue.lock().entries.vacate();
            drop(loan);
        });
    }
}

/// The part of a CQ that its QPs use.
// Its neighbour on the heap may be another thread's.
#[repr(align(64))]
pub struct CqCore {
    itself: Weak<Self>,
    has_timestamps: bool,
    pub poller: Arc<Poller>,
    reporter: Reporter,
    channel: Option<Arc<ChannelCore>>,
    ignore_overrun: bool,
    /// Polling it is to look for packets too.
    pub has_wire_traffic: AtomicBool,
    pub streams: Sources,
    /// A copy of the queue's length, so that an empty poll need not lock it.
    len: AtomicUsize,
    queue: BiasedMutex<Queue>,
}

struct Queue {
    entries: Deque<Entry>,
    /// A QP's entries before its place here are dead. They are swept out before any entry is taken.
    purged: HashMap<Qpn, usize>,
    is_audited: bool,
    /// It is audited, or has dead entries.
    needs_care: bool,
    moderation: Moderation,
    /// How many completions are waiting for their event, and when it is due at the latest.
    kept_back: Option<(u32, Instant)>,
    capacity: usize,
    armed: Option<Arm>,
    is_overrun: bool,
    free_seats: IdPool,
    /// How many slots each send queue has got back.
    seats: Vec<Arc<Padded<AtomicU64>>>,
}

/// Names a send queue to its CQ.
#[derive(Clone, Copy)]
pub struct Seat(u32);

#[derive(Clone, Copy)]
pub struct Entry {
    pub completion: Completion,
    pub solicited: bool,
    /// As on an adapter, a send queue gets its slots back only when a completion is polled. This
    /// is the queue, and what its count of such slots becomes.
    pub frees: Option<(Seat, u64)>,
}

impl Queue {
    #[inline]
    fn sweep(&mut self) {
        if !self.purged.is_empty() {
            self.remove_purged();
        }
    }

    #[cold]
    fn remove_purged(&mut self) {
        let (purged, next) = (std::mem::take(&mut self.purged), Cell::new(0));
        self.needs_care = self.is_audited;
        self.entries.retain(|entry| {
            let place = next.replace(next.get() + 1);
            purged.get(&entry.completion.qpn).is_none_or(|end| place >= *end)
        });
    }

    /// Returns whether there was one.
    #[inline(always)]
    fn retire_oldest(&mut self, take: impl FnOnce(&Completion)) -> bool {
        let Some(entry) = self.entries.front() else { return false };
        if let Some((Seat(seat), count)) = entry.frees {
            self.seats[seat as usize].store(count, Ordering::Relaxed);
        }
        take(&entry.completion);
        self.entries.pop_front().is_some()
    }
}

/// The completion was lost, and the CQ takes no more.
pub struct Overrun;

/// A completion event that was kept back, as the least that a CQ must be armed with to want it.
pub(crate) type HeldEvent = Option<Arm>;

/// A C program's cookie is its pointer to the CQ.
impl std::fmt::Display for CqCore {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "CQ {:#x}", self.reporter.cookie.0)
    }
}

impl CqCore {
    pub fn has_overrun(&self) -> bool {
        self.queue.lock().is_overrun
    }

    /// How many completions it holds without overrunning, if it can overrun.
    pub fn limit(&self) -> Option<usize> {
        (!self.ignore_overrun).then(|| self.queue.lock().capacity)
    }

    #[cold]
    fn show_to_audit(&self, most: usize) {
        let node = self.poller.node();
        let Some(audit) = &node.audit else { return };
        let mut queue = self.queue.lock();
        queue.sweep();
        let entries: Vec<_> = (0..most).map_while(|place| queue.entries.get(place).copied()).collect();
        drop(queue);
        entries.iter().for_each(|entry| audit.check_completion(node, entry));
    }

    pub fn is_empty(&self) -> bool {
        self.len.load(Ordering::Relaxed) == 0
    }

    /// Thousands of QPs may ask of one long queue, and a program that polls keeps its queue short.
    pub fn has_success_near_front(&self, qpn: Qpn) -> bool {
        const NEAR: usize = 256;
        let queue = self.queue.lock();
        (0..NEAR)
            .map_while(|place| queue.entries.get(place))
            .any(|entry| entry.completion.qpn == qpn && entry.completion.status == Status::Success)
    }

    #[inline(never)]
    fn poll_wire(&self, is_spinning: bool) {
        let node = self.poller.node();
        node.wire.iter().for_each(|wire| wire.poll(node, is_spinning));
        node.iwarp.iter().for_each(|iwarp| iwarp.poll(node, &self.streams, is_spinning));
        node.poll_tray();
    }

    /// It takes no more completions, as after an overrun.
    pub fn fail(&self, rule: Rule) {
        if !std::mem::replace(&mut self.queue.lock().is_overrun, true) {
            About::Process.explain(format!("{self} failed with IBV_EVENT_CQ_ERR: {}", rule.blame()));
            self.reporter.raise(AsyncKind::CqOverrun);
        }
    }

    pub fn add_stream(&self, qp: &Arc<QpCore>) {
        self.streams.add(qp);
        self.has_wire_traffic.store(true, Ordering::Relaxed);
    }

    /// If there is a `hold`, an event that the entry raises goes there and not to the channel.
    #[inline(always)]
    pub fn push(&self, entry: Entry, hold: Option<&mut HeldEvent>) -> std::result::Result<(), Overrun> {
        self.push_onto(&mut self.queue.lock(), entry, hold)
    }

    #[inline(always)]
    pub fn push_all(
        &self,
        entries: impl Iterator<Item = Entry>,
        mut hold: Option<&mut HeldEvent>,
    ) -> std::result::Result<(), Overrun> {
        let mut queue = self.queue.lock();
        for entry in entries {
            self.push_onto(&mut queue, entry, hold.as_deref_mut())?;
        }
        Ok(())
    }

    #[inline(always)]
    fn push_onto(
        &self,
        queue: &mut Queue,
        mut entry: Entry,
        hold: Option<&mut HeldEvent>,
    ) -> std::result::Result<(), Overrun> {
        if queue.is_overrun || queue.entries.len() >= queue.capacity {
            self.overflow(queue)?;
        }
        let wanted_by = if entry.solicited || entry.completion.status != Status::Success {
            Arm::Solicited
        } else {
            Arm::Any
        };
        if self.has_timestamps {
            entry.completion.timestamp = nonic_os::clock::now();
        }
        queue.entries.push_back(entry);
        self.len.store(queue.entries.len(), Ordering::Relaxed);
        if queue.armed >= Some(wanted_by) {
            match hold {
                Some(held) => *held = Some(held.map_or(wanted_by, |earlier| earlier.min(wanted_by))),
                None => self.announce_in_time(queue),
            }
        }
        Ok(())
    }

    #[cold]
    fn overflow(&self, queue: &mut Queue) -> std::result::Result<(), Overrun> {
        queue.sweep();
        if !queue.is_overrun && queue.entries.len() < queue.capacity {
            return Ok(());
        }
        if self.ignore_overrun && !queue.is_overrun {
            queue.retire_oldest(|_| {});
            return Ok(());
        }
        if !std::mem::replace(&mut queue.is_overrun, true) {
            let held = words::counted(queue.capacity as u64, "completion");
            About::Process.explain(format!(
                "{self} failed with IBV_EVENT_CQ_ERR: it has overrun, with its {held} unpolled"
            ));
            self.reporter.raise(AsyncKind::CqOverrun);
        }
        Err(Overrun)
    }

    pub fn release(&self, held: HeldEvent) {
        let mut queue = self.queue.lock();
        if held.is_some() && queue.armed >= held {
            self.announce(&mut queue);
        }
    }

    #[inline(never)]
    fn announce_in_time(&self, queue: &mut Queue) {
        let Moderation { count, period } = queue.moderation;
        let waiting = queue.kept_back.map_or(0, |(waiting, _)| waiting).saturating_add(1);
        if period.is_zero() || waiting == count.into() {
            return self.announce(queue);
        }
        let due = queue.kept_back.map_or_else(|| Instant::now() + period, |(_, due)| due);
        if queue.kept_back.replace((waiting, due)).is_none() {
            self.poller.node().set_cq_alarm(&self.itself, due);
        }
    }

    pub fn announce_if_due(&self, now: Instant) {
        let mut queue = self.queue.lock();
        if queue.kept_back.is_some_and(|(_, due)| due <= now) {
            self.announce(&mut queue);
        }
    }

    fn announce(&self, queue: &mut Queue) {
        (queue.armed, queue.kept_back) = (None, None);
        self.poller.set_armed(false);
        if let Some(channel) = &self.channel {
            channel.announce(self.poller.node(), self.reporter.cookie);
        }
    }

    /// `freed` is where the send queue reads how many slots it has got back.
    #[cold]
    pub fn seat(&self, freed: &Arc<Padded<AtomicU64>>) -> Seat {
        let mut queue = self.queue.lock();
        let seat = queue.free_seats.take().expect("there are fewer QPs than numbers");
        let seats = queue.seats.len().max(seat as usize + 1);
        queue.seats.resize(seats, freed.clone());
        queue.seats[seat as usize] = freed.clone();
        Seat(seat)
    }

    /// The send queue's completions have been purged.
    pub fn vacate(&self, Seat(seat): Seat) {
        self.queue.lock().free_seats.give_back(seat);
    }

    /// Removes the completions of a QP that is being reset or destroyed.
    pub fn purge(&self, qpn: Qpn) {
        // Thousands of QPs may go while their flushed requests lie unread, so they share their sweeps.
        const ENTRIES_SWEPT_FOR_EACH: usize = 256;
        let mut queue = self.queue.lock();
        let end = queue.entries.len();
        queue.purged.insert(qpn, end);
        queue.needs_care = true;
        if end <= queue.purged.len() * ENTRIES_SWEPT_FOR_EACH {
            queue.sweep();
        }
        self.len.store(queue.entries.len(), Ordering::Relaxed);
    }
}

impl User for Cq {
    fn uses(&self, address: usize) -> bool {
        is_at(&self.channel, address) || is_at(&self.parent_domain, address)
    }
}
