//! Completion channels and their events.

use std::ffi::c_void;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nonic::raw::{CompletionChannel, Context, Cookie};
use nonic_os::stand_in::Sleep;

use crate::abi::*;
use crate::entry::{Errno, MinusOne, answer, guard, next_event};
use crate::handles::{self, Kind};

/// A signal that comes while a stand-in is awake does not end its wait. So once it has been woken for
/// somebody else after this long, it waits in `read`.
const STANDS_IN_FOR: Duration = Duration::from_millis(1);

impl Kind for Arc<CompletionChannel> {
    type C = ibv_comp_channel;
    type Whole = ibv_comp_channel;

    const NOUN: &str = "completion channel";

    fn check_unused(&self) -> Result<(), Errno> {
        handles::check_sole_owner(self)
    }
}

export!(
    pub fn ibv_create_comp_channel(context: *mut ibv_context) -> Null<*mut ibv_comp_channel> {
        let opened = handles::find::<Arc<Context>>(context)?;
        let channel = CompletionChannel::new(&opened)?;
        let fd = channel.events().as_fd().as_raw_fd();
        handles::create(context, |_| Ok((ibv_comp_channel { context, fd, refcnt: 0 }, channel)))
    }

    pub fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> ErrnoValue<()> {
        handles::destroy::<Arc<CompletionChannel>>(channel)
    }

    fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32) -> Void<()> {
        handles::acknowledge(cq as usize, count);
        Ok(())
    }
);

blocking_export!(
    fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel,
        cq: Option<&mut *mut ibv_cq>,
        cq_context: Option<&mut *mut c_void>,
    ) -> MinusOne<()> {
        answer::<MinusOne, ()>(match (cq, cq_context) {
            (Some(cq), Some(cq_context)) => next_cq(channel).map(|event| (*cq, *cq_context) = event),
            _ => Err(Errno::INVAL),
        })
    }
);

fn next_cq(channel: *mut ibv_comp_channel) -> Result<(*mut ibv_cq, *mut c_void), Errno> {
    let find = || handles::find::<Arc<CompletionChannel>>(channel);
    let began = Instant::now();
    while began.elapsed() < STANDS_IN_FOR
        && let Some(sleep) = guard(|| Ok(find()?.begin_sleep()))?
    {
        let was_woken = sleep.take();
        let is_destroyed = guard(|| find().map(|found| found.end_sleep())).is_err();
        // A read of a device file that has been closed does not end either, but for a signal.
        while was_woken && is_destroyed && Sleep::endless().take() {}
        if !was_woken || is_destroyed {
            return Err(Errno::INTR);
        }
    }
    next_event(|| Ok(find()?.events().as_fd().as_raw_fd()), || Ok(find()?.events().take(deliver).flatten()))
}

fn deliver(Cookie(address): Cookie) -> Option<(*mut ibv_cq, *mut c_void)> {
    handles::count_delivery(address)?;
    let cq = address as *mut ibv_cq;
    // SAFETY: a CQ is not freed while one of its events is being taken.
    Some((cq, unsafe { (*cq).cq_context }))
}
