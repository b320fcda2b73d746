//! Consumer notification objects.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use nonic::raw::Errno;
use nonic::raw::dispatch::{Notifier, Trigger};

use super::Dat;
use super::abi::*;
use super::adapter::Adapter;
use super::entry::{self, given, query_result};
use super::failure::{Failure, Outcome, QUEUE_EMPTY, meaning};
use super::handles::{self, Kind, Object};
use super::proxy::Proxy;

pub struct Cno {
    pub notifier: Arc<Notifier<Dat>>,
    proxy: Arc<Proxy>,
    /// The consumer was given the notifier's descriptor.
    is_polled: bool,
    adapter: Arc<Adapter>,
}

impl Object for Cno {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_CNO
    }

    fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    fn check_unused(&self) -> Outcome {
        self.notifier
            .check_unused()
            .map_err(meaning(Errno::BUSY, Failure::state(DAT_INVALID_STATE_CNO_IN_USE)))
    }

    fn stop(&self) {
        self.notifier.close();
    }
}

impl Kind for Cno {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_CNO);
}

impl Cno {
    fn new(adapter: Arc<Adapter>, is_polled: bool) -> Outcome<Self> {
        let notifier = Notifier::new(adapter.hub()?, Trigger::Edge)?;
        Ok(Self { proxy: Proxy::new(notifier.clone()), notifier, is_polled, adapter })
    }

    fn wait(&self, timeout: Option<Duration>, fired: &mut Handle) -> Outcome {
        *fired = NULL_HANDLE;
        self.notifier.wait(timeout).map(|evd| *fired = evd).map_err(|error| match error.errno() {
            Errno::TIMEDOUT => QUEUE_EMPTY,
            Errno::SHUTDOWN => Failure::state(DAT_INVALID_STATE_CNO_DEAD),
            errno => errno.into(),
        })
    }
}

control_calls!(
    pub fn create(adapter: Handle, agent: dat_os_wait_proxy_agent, made: Option<&mut Handle>) {
        let (adapter, made) = (handles::find(adapter)?, given(made, 3)?);
        let cno = Cno::new(adapter, false)?;
        let (proxy, handle) = (cno.proxy.clone(), handles::create(|_| Ok(cno))?);
        proxy.appoint(agent).inspect_err(|_| _ = handles::free::<Cno>(handle))?;
        *made = handle;
        Ok(())
    }

    pub fn create_with_descriptor(
        adapter: Handle,
        descriptor: Option<&mut c_int>,
        made: Option<&mut Handle>,
    ) {
        let (adapter, descriptor, made) = (handles::find(adapter)?, given(descriptor, 2)?, given(made, 3)?);
        let cno = Cno::new(adapter, true)?;
        (*descriptor, *made) = (cno.notifier.as_fd().as_raw_fd(), handles::create(|_| Ok(cno))?);
        Ok(())
    }

    pub fn modify_agent(handle: Handle, agent: dat_os_wait_proxy_agent) {
        handles::find::<Cno>(handle)?.proxy.appoint(agent)
    }

    pub fn query(handle: Handle, mask: u32, result: Option<&mut dat_cno_param>) {
        let cno = handles::find::<Cno>(handle)?;
        // The header numbers these fields instead of giving each a bit.
        let result = query_result(mask, DAT_CNO_FIELD_PROXY | DAT_CNO_FIELD_ALL, result)?;
        let (proxy_type, proxy) = match cno.proxy.agent() {
            Some(agent) => (DAT_PROXY_TYPE_AGENT, dat_cno_proxy { agent }),
            None if cno.is_polled => {
                (DAT_PROXY_TYPE_FD, dat_cno_proxy { fd: cno.notifier.as_fd().as_raw_fd() })
            }
            None => (DAT_PROXY_TYPE_NONE, dat_cno_proxy::default()),
        };
        *result = dat_cno_param { ia_handle: cno.adapter.consumers_handle(), proxy_type, proxy };
        Ok(())
    }

    pub fn wait(handle: Handle, timeout: u32, fired: Option<&mut Handle>) {
        handles::find::<Cno>(handle)?.wait(entry::timeout(timeout), given(fired, 3)?)
    }

    pub fn take_trigger(handle: Handle, fired: Option<&mut Handle>) {
        handles::find::<Cno>(handle)?.wait(Some(Duration::ZERO), given(fired, 2)?)
    }

    pub fn free(handle: Handle) {
        handles::free::<Cno>(handle)
    }
);
