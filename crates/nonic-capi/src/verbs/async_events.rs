//! Asynchronous events.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use nonic::raw::{AsyncEvent, Context, is_of_object};

use crate::abi::*;
use crate::entry::{Errno, MinusOne, answer, given, next_event};
use crate::handles;

blocking_export!(
    fn ibv_get_async_event(context: *mut ibv_context, event: Option<&mut ibv_async_event>) -> MinusOne<()> {
        answer::<MinusOne, ()>(given(event).and_then(|event| next(context).map(|next| *event = next)))
    }
);

export!(
    fn ibv_ack_async_event(event: Option<&ibv_async_event>) -> Void<()> {
        let event = given(event)?;
        if is_of_object(event.event_type) {
            // SAFETY: such an event names an object, and those members have one layout.
            handles::acknowledge(unsafe { event.element.qp } as usize, 1);
        }
        Ok(())
    }
);

fn next(context: *mut ibv_context) -> Result<ibv_async_event, Errno> {
    let find = || handles::find::<Arc<Context>>(context);
    next_event(|| Ok(find()?.events().as_fd().as_raw_fd()), || Ok(find()?.events().take(deliver).flatten()))
}

fn deliver(AsyncEvent { kind, cookie }: AsyncEvent) -> Option<ibv_async_event> {
    let mut event = ibv_async_event { event_type: kind as u32, ..Default::default() };
    if is_of_object(event.event_type) {
        handles::count_delivery(cookie.0)?;
        // A pointer to a CQ or an SRQ has the same place in the union.
        event.element.qp = cookie.0 as *mut ibv_qp;
    } else {
        event.element.port_num = cookie.0 as _;
    }
    Some(event)
}
