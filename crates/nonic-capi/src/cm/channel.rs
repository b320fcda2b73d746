//! Event channels.

use std::os::fd::{AsFd, AsRawFd};
use std::ptr;
use std::sync::Arc;

use nonic::raw::cm::Channel;
use nonic_os::fork::PerProcess;
use nonic_os::pulse::Tid;
use nonic_os::sync::Mutex;

use super::{event, id};
use crate::abi::*;
use crate::entry::{Errno, MinusOne, answer, given, guard, next_event};
use crate::handles::{self, Kind};

impl Kind for Arc<Channel> {
    type C = rdma_event_channel;
    type Whole = rdma_event_channel;

    const NOUN: &str = "event channel";
}

/// The blocking channel that was destroyed last, and by which thread.
static LAST_DESTROYED: PerProcess<Mutex<Option<(usize, Tid)>>> = PerProcess::new();

unsafe extern "C-unwind" {
    safe fn pause() -> std::ffi::c_int;
}

export!(
    fn rdma_create_event_channel() -> Null<*mut rdma_event_channel> {
        create()
    }

    fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) -> Void<()> {
        let flags = rustix::fs::fcntl_getfl(handles::find::<Arc<Channel>>(channel)?.events())?;
        if Arc::strong_count(&*handles::find::<Arc<Channel>>(channel)?) > 1 {
            id::stop_all_on(channel);
        }
        let blocks = !flags.contains(rustix::fs::OFlags::NONBLOCK);
        *LAST_DESTROYED.get().lock() = blocks.then(|| (channel as usize, Tid::current()));
        destroy(channel)
    }
);

blocking_export!(
    fn rdma_get_cm_event(
        channel: *mut rdma_event_channel,
        event: Option<&mut *mut rdma_cm_event>,
    ) -> MinusOne<()> {
        let outcome = given(event).and_then(|event| next(channel).map(|next| *event = next));
        // Programs destroy a channel while another thread loops on it, and exit if that thread's
        // call fails. It would have blocked had it begun a moment sooner, so it blocks now.
        while outcome == Err(Errno::INVAL) && guard(|| Ok(was_destroyed_elsewhere(channel))) == Ok(true) {
            pause();
        }
        answer::<MinusOne, ()>(outcome)
    }
);

pub fn create() -> Result<*mut rdma_event_channel, Errno> {
    let channel = Channel::new()?;
    let fd = channel.events().as_fd().as_raw_fd();
    handles::create(ptr::null_mut(), |_| Ok((rdma_event_channel { fd }, channel)))
}

pub fn destroy(channel: *mut rdma_event_channel) -> Result<(), Errno> {
    handles::destroy::<Arc<Channel>>(channel)
}

pub fn find(channel: *mut rdma_event_channel) -> Result<Arc<Channel>, Errno> {
    handles::find::<Arc<Channel>>(channel).map(|found| Arc::clone(&found))
}

/// Waits for an event. See [`next_event`] for what may call this.
pub fn next(channel: *mut rdma_event_channel) -> Result<*mut rdma_cm_event, Errno> {
    next_event(
        || Ok(find(channel)?.events().as_fd().as_raw_fd()),
        || {
            let counted =
                find(channel)?.events().take(|pending| (handles::count_delivery(pending.cookie.0), pending));
            Ok(counted.and_then(|(counted, pending)| counted.and_then(|()| event::deliver(pending, channel))))
        },
    )
}

fn was_destroyed_elsewhere(channel: *mut rdma_event_channel) -> bool {
    let last = *LAST_DESTROYED.get().lock();
    last.is_some_and(|(address, thread)| address == channel as usize && thread != Tid::current())
        && find(channel).is_err()
}
