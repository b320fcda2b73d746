//! Dispatchers and notifiers.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::completion::Completion;
use super::device::Device;
use super::error::Result;
use super::event::Event;
use super::{Id, Safe, debug_by};
use crate::raw::dispatch::{self, Trigger};

super::flags::flags! {
    /// The kinds of event that a dispatcher carries. Combine them with `|`.
    EventKinds(dispatch::Streams) {
        /// The completions of the queue pairs that name it.
        COMPLETIONS = dispatch::Streams::COMPLETIONS,
        /// The connection requests of the service points that name it.
        REQUESTS = dispatch::Streams::REQUESTS,
        /// The beginning and the end of the connections of the queue pairs that name it.
        CONNECTIONS = dispatch::Streams::CONNECTIONS,
        /// A copy of each of the device's asynchronous events.
        DEVICE = dispatch::Streams::ASYNC,
        /// A subscription to the notices of every subnet that the fabric has an active port on.
        SUBNET = dispatch::Streams::SUBNET,
        /// What the program's threads post.
        SOFTWARE = dispatch::Streams::SOFTWARE,
    }
}

/// One place to wait for everything: a bounded queue that merges the kinds of event that it was made for.
/// It is also the completion queue, and whoever takes an event from it does the polling.
///
/// A clone is another handle to the same one. Any thread may post, but while one is blocked in a
/// wait, others that try to take an event get [`InUse`](crate::ErrorKind::InUse).
///
/// ```
/// use nonic::{Device, Event, EventKinds};
///
/// let dispatcher = Device::private()?.dispatcher(EventKinds::COMPLETIONS | EventKinds::SOFTWARE, 16)?;
/// let poster = dispatcher.clone();
/// std::thread::spawn(move || poster.post(7));
/// assert!(matches!(dispatcher.wait(None)?, Event::Software { payload: 7, .. }));
/// # Ok::<(), nonic::Error>(())
/// ```
#[derive(Clone)]
pub struct Dispatcher {
    pub(super) raw: Arc<dispatch::Dispatcher<Safe>>,
    device: Device,
}

impl Device {
    /// A dispatcher with room for `capacity` events, from 1 to 1,048,576.
    ///
    /// Completions take none of that room, and are never lost. Any other event that finds it full is
    /// refused, and [`Overflow`](crate::DeviceEvent::Overflow) goes to the
    /// [`device_dispatcher`](Self::device_dispatcher).
    pub fn dispatcher(&self, kinds: EventKinds, capacity: u32) -> Result<Dispatcher> {
        Ok(Dispatcher::wrap(dispatch::Dispatcher::new(self.hub(), kinds.0, capacity, Id::new())?, self))
    }

    /// A notifier, with no dispatchers yet.
    pub fn notifier(&self) -> Result<Notifier> {
        Ok(Notifier { raw: dispatch::Notifier::new(self.hub(), Trigger::Level)?, _device: self.clone() })
    }
}

impl Dispatcher {
    pub(super) fn wrap(raw: Arc<dispatch::Dispatcher<Safe>>, device: &Device) -> Self {
        Self { raw, device: device.clone() }
    }

    /// What notifiers and overflow events call it.
    pub fn id(&self) -> Id {
        *self.raw.tag()
    }

    /// Takes the oldest event, if there is one. Calling this in a loop gives the least latency.
    pub fn dequeue(&self) -> Result<Option<Event>> {
        self.raw.dequeue_with(
            |completed| Ok(completed.map(|completed| Event::Completion(Completion::new(completed)))),
            |event| Ok(event?.and_then(|event| Event::new(event, &self.device))),
        )
    }

    /// Waits for an event, for ever if there is no time-out.
    #[inline]
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Event> {
        self.wait_for(1, timeout)
    }

    /// Waits until there are `threshold` events, at most the capacity, and takes the oldest.
    #[inline]
    pub fn wait_for(&self, threshold: u32, timeout: Option<Duration>) -> Result<Event> {
        loop {
            if let Some(event) = Event::new(self.raw.wait(threshold, timeout)?.0, &self.device) {
                return Ok(event);
            }
        }
    }

    /// Waits for an event, on any executor. Dropping the future loses none.
    pub async fn wait_async(&self) -> Result<Event> {
        std::future::poll_fn(|task| self.poll_event(task)).await
    }

    /// Takes the oldest event, or has the task woken when there is one.
    pub fn poll_event(&self, task: &mut Context) -> Poll<Result<Event>> {
        loop {
            if let Some(event) = Event::new(ready!(self.raw.poll_event(task))?, &self.device) {
                return Poll::Ready(Ok(event));
            }
        }
    }

    /// Queues an [`Event::Software`], without allocating. It gives [`Full`](crate::ErrorKind::Full)
    /// if there is no room.
    pub fn post(&self, payload: u64) -> Result<()> {
        self.raw.post(payload).map_err(|refused| refused.error.into())
    }

    /// Changes the capacity. It is refused if more events are waiting than would fit.
    pub fn resize(&self, capacity: u32) -> Result<()> {
        Ok(self.raw.resize(capacity)?)
    }

    /// While it is unwaitable, every wait, including one that has begun, gives
    /// [`Unwaitable`](crate::ErrorKind::Unwaitable). Events still arrive, and can be dequeued.
    pub fn set_waitable(&self, is_waitable: bool) -> Result<()> {
        Ok(self.raw.set_waitable(is_waitable)?)
    }

    /// While it is disabled, its notifier does not name it. Nothing else changes.
    pub fn set_enabled(&self, is_enabled: bool) -> Result<()> {
        Ok(self.raw.set_enabled(is_enabled)?)
    }

    /// Has a notifier, in place of any other, name it while it has events.
    pub fn set_notifier(&self, notifier: Option<&Notifier>) -> Result<()> {
        Ok(self.raw.set_notifier(notifier.map(|notifier| &notifier.raw))?)
    }
}

debug_by!(Dispatcher: id);

/// Gathers many dispatchers. It names, in turn, each that is enabled and has events, unless a
/// thread is blocked on that dispatcher itself.
///
/// Its descriptor is readable for as long as it has one to name. Poll it, and never read it.
#[derive(Clone)]
pub struct Notifier {
    raw: Arc<dispatch::Notifier<Safe>>,
    _device: Device,
}

impl Notifier {
    /// Waits until one of its dispatchers has events, and says which. Many threads may wait at once.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Id> {
        Ok(self.raw.wait(timeout)?)
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.raw.as_fd()
    }
}

impl AsRawFd for Notifier {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

debug_by!(Notifier);
