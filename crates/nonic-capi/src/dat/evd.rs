//! Event dispatchers.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Instant;

use nonic::raw::dispatch::{Dispatcher, Event, MOST_EVENTS, Streams};
use nonic::raw::{Errno, Error};
use nonic_os::sync::Mutex;

use super::abi::*;
use super::adapter::Adapter;
use super::cno::Cno;
use super::entry::{self, count, given, offer, query_result, require};
use super::failure::{Failure, Outcome, QUEUE_EMPTY, meaning};
use super::handles::{self, Kind, Object};
use super::{Dat, event};

const HAS_WAITER: Failure = Failure::state(DAT_INVALID_STATE_EVD_WAITER);
const IN_USE: Failure = Failure::state(DAT_INVALID_STATE_EVD_IN_USE);

const STREAMS: [(u32, Streams); 5] = [
    (DAT_EVD_SOFTWARE_FLAG, Streams::SOFTWARE),
    (DAT_EVD_CR_FLAG, Streams::REQUESTS),
    (DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG | DAT_IB_EVD_EXTENSION_FLAG, Streams::COMPLETIONS),
    (DAT_EVD_CONNECTION_FLAG, Streams::CONNECTIONS),
    (DAT_EVD_ASYNC_FLAG, Streams::ASYNC),
];

pub struct Evd {
    dispatcher: Arc<Dispatcher<Dat>>,
    adapter: Arc<Adapter>,
    flags: u32,
    cno: Mutex<Handle>,
}

impl Object for Evd {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_EVD
    }

    fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    fn check_unused(&self) -> Outcome {
        if self.adapter.async_evd.get() == Some(self.dispatcher.tag()) {
            return Err(Failure::state(DAT_INVALID_STATE_EVD_ASYNC));
        }
        self.dispatcher.check_unused().map_err(meaning(Errno::BUSY, IN_USE))
    }

    fn stop(&self) {
        // The hub's thread may hold the dispatcher a moment longer, and its CNO is free to go now.
        _ = self.dispatcher.set_notifier(None);
        self.dispatcher.close();
    }
}

impl Kind for Evd {
    /// DAT has a subtype for each role of an EVD, and none for an EVD as such.
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE1);
}

impl Evd {
    pub fn new(adapter: Arc<Adapter>, dispatcher: Arc<Dispatcher<Dat>>, flags: u32) -> Self {
        Self { dispatcher, adapter, flags, cno: Mutex::new(NULL_HANDLE) }
    }

    /// The dispatcher of an EVD that is to carry `stream`, in the role that `subtype` names.
    pub fn for_role(
        adapter: &Adapter,
        handle: Handle,
        stream: Streams,
        subtype: u32,
    ) -> Outcome<Arc<Dispatcher<Dat>>> {
        let found = handles::find_in::<Self>(adapter, handle).ok().map(|evd| evd.dispatcher.clone());
        found.filter(|dispatcher| dispatcher.streams().contains(stream)).ok_or(Failure::handle(subtype))
    }

    /// Takes completions in from the CQ, which asking for the status does.
    pub fn gather(&self) {
        _ = self.dispatcher.status();
    }

    fn attach(&self, handle: Handle) -> Outcome {
        let cno =
            (handle != NULL_HANDLE).then(|| handles::find_in::<Cno>(&self.adapter, handle)).transpose()?;
        let mut attached = self.cno.lock();
        self.dispatcher.set_notifier(cno.as_ref().map(|cno| &cno.notifier))?;
        *attached = handle;
        Ok(())
    }
}

data_path_calls!(
    pub fn dequeue(handle: Handle, result: Option<&mut dat_event>) {
        let result = given(result, 2)?;
        loop {
            let take = |evd: &Evd| match evd.dispatcher.dequeue().map_err(refusal)?.ok_or(QUEUE_EMPTY)? {
                Event::Completed(completed) => {
                    event::write_completion(handle, &completed, result);
                    Ok(None)
                }
                other => Ok(Some((evd.adapter.clone(), other))),
            };
            // SAFETY: libdat2 came here through this handle.
            let Some((adapter, other)) = unsafe { handles::with(handle, take) }? else { return Ok(()) };
            if entry::control(|| Ok(event::write(&{ adapter }, handle, other, result)))? {
                return Ok(());
            }
        }
    }
);

control_calls!(
    pub fn wait(
        handle: Handle,
        timeout: u32,
        threshold: c_int,
        result: Option<&mut dat_event>,
        more: Option<&mut c_int>,
    ) {
        // SAFETY: libdat2 came here through this handle.
        let dispatcher = unsafe { handles::with(handle, |evd: &Evd| Ok(evd.dispatcher.clone())) }?;
        let (threshold, result) = (count(threshold, 1, MOST_EVENTS, 3)?, given(result, 4)?);
        // Only this stream has events that DAT has no word for, after which the wait goes on.
        let began = dispatcher.streams().contains(Streams::ASYNC).then(Instant::now);
        loop {
            let spent = began.map(|began| began.elapsed()).unwrap_or_default();
            let left = entry::timeout(timeout).map(|timeout| timeout.saturating_sub(spent));
            let (taken, behind) = match dispatcher.wait(threshold, left) {
                Ok(found) => found,
                Err(error) => {
                    offer(more, dispatcher.status().map_or(0, |status| status.pending as c_int));
                    return Err(refusal(error));
                }
            };
            if let Event::Completed(completed) = &taken {
                event::write_completion(handle, completed, result);
            } else {
                let evd = handles::find::<Evd>(handle).map_err(|_| Errno::SHUTDOWN)?;
                if !event::write(&evd.adapter, handle, taken, result) {
                    continue;
                }
            }
            offer(more, behind as c_int);
            return Ok(());
        }
    }

    pub fn post(handle: Handle, event: Option<&dat_event>) {
        // SAFETY: libdat2 came here through this handle.
        let dispatcher = unsafe { handles::with(handle, |evd: &Evd| Ok(evd.dispatcher.clone())) }?;
        let event = given(event.filter(|event| event.event_number == DAT_SOFTWARE_EVENT), 2)?;
        // SAFETY: the number says which member it is.
        let posted = dispatcher.post(unsafe { event.event_data.software_event_data });
        posted.map_err(|refused| match refused.error.errno() {
            Errno::NOSPC => Failure::new(DAT_QUEUE_FULL, DAT_NO_SUBTYPE),
            Errno::INVAL => Evd::INVALID,
            errno => errno.into(),
        })
    }

    pub fn create(adapter: Handle, length: c_int, cno: Handle, flags: u32, made: Option<&mut Handle>) {
        let (adapter, length) = (handles::find::<Adapter>(adapter)?, count(length, 1, MOST_EVENTS, 2)?);
        let known = STREAMS.iter().fold(0, |known, (flag, _)| known | flag);
        require(flags != 0 && flags & !known == 0, 4)?;
        let streams =
            STREAMS.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, stream)| *stream).collect();
        let made = given(made, 5)?;
        *made = handles::create(|handle| {
            let dispatcher = Dispatcher::new(adapter.hub()?, streams, length, handle)?;
            let evd = Evd::new(adapter, dispatcher, flags);
            evd.attach(cno).map(|()| evd)
        })?;
        Ok(())
    }

    pub fn query(handle: Handle, mask: u32, result: Option<&mut dat_evd_param>) {
        let evd = handles::find::<Evd>(handle)?;
        let (result, status) = (query_result(mask, DAT_EVD_FIELD_ALL, result)?, evd.dispatcher.status()?);
        let enabled = if status.is_enabled { DAT_EVD_STATE_ENABLED } else { DAT_EVD_STATE_DISABLED };
        let waitable = if status.is_waitable { DAT_EVD_STATE_WAITABLE } else { DAT_EVD_STATE_UNWAITABLE };
        *result = dat_evd_param {
            ia_handle: evd.adapter.consumers_handle(),
            evd_qlen: status.capacity as c_int,
            evd_state: enabled | waitable,
            cno_handle: *evd.cno.lock(),
            evd_flags: evd.flags,
        };
        Ok(())
    }

    pub fn modify_cno(handle: Handle, cno: Handle) {
        handles::find::<Evd>(handle)?.attach(cno)
    }

    pub fn enable(handle: Handle) {
        Ok(handles::find::<Evd>(handle)?.dispatcher.set_enabled(true)?)
    }

    pub fn disable(handle: Handle) {
        Ok(handles::find::<Evd>(handle)?.dispatcher.set_enabled(false)?)
    }

    pub fn set_unwaitable(handle: Handle) {
        Ok(handles::find::<Evd>(handle)?.dispatcher.set_waitable(false)?)
    }

    pub fn clear_unwaitable(handle: Handle) {
        Ok(handles::find::<Evd>(handle)?.dispatcher.set_waitable(true)?)
    }

    pub fn resize(handle: Handle, length: c_int) {
        let evd = handles::find::<Evd>(handle)?;
        evd.dispatcher.resize(count(length, 1, MOST_EVENTS, 2)?).map_err(|error| match error.errno() {
            Errno::BADFD | Errno::BUSY | Errno::INVAL => IN_USE,
            errno => errno.into(),
        })
    }

    pub fn free(handle: Handle) {
        handles::free::<Evd>(handle)
    }
);

/// Why a wait or a dequeue gave no event.
#[cold]
fn refusal(error: Error) -> Failure {
    match error.errno() {
        Errno::BUSY => HAS_WAITER,
        // The threshold is above the queue's length.
        Errno::INVAL => Failure::argument(3),
        errno => errno.into(),
    }
}
