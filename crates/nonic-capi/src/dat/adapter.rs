//! Interface adapters: opening and closing.

use std::ffi::{CStr, c_char, c_int};
use std::sync::{Arc, OnceLock};

use libc::sockaddr_storage;
use nonic::raw::dispatch::{Hub, MOST_EVENTS};

use super::Dat;
use super::abi::*;
use super::address::{self, Lent, Site};
use super::attributes::NamedAttributes;
use super::entry::{count, given, require};
use super::evd::Evd;
use super::failure::{Failure, Outcome};
use super::handles::{self, Kind, Object};
use super::registry::{self, Provider};

const INVALID_ASYNC_EVD: Failure = Failure::handle(DAT_INVALID_HANDLE_EVD_ASYNC);

pub struct Adapter {
    pub handle: Handle,
    pub provider: &'static Provider,
    pub site: Site,
    pub c_address: Lent<sockaddr_storage>,
    pub named_attributes: NamedAttributes,
    /// Adapters that share an asynchronous EVD share this.
    pub hub: OnceLock<Arc<Hub<Dat>>>,
    pub async_evd: OnceLock<Handle>,
    issued: OnceLock<Handle>,
}

impl Object for Adapter {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_IA
    }

    fn adapter(&self) -> &Adapter {
        self
    }
}

impl Kind for Adapter {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_IA);
}

control_calls!(
    pub fn open_thread_safe(
        name: *const c_char,
        length: c_int,
        evd: Option<&mut Handle>,
        made: Option<&mut Handle>,
    ) {
        // SAFETY: the name is null or a string.
        open(unsafe { provider_named(name, true) }?, length, given(evd, 3)?, given(made, 4)?)
    }

    pub fn open_not_thread_safe(
        name: *const c_char,
        length: c_int,
        evd: Option<&mut Handle>,
        made: Option<&mut Handle>,
    ) {
        // SAFETY: the name is null or a string.
        open(unsafe { provider_named(name, false) }?, length, given(evd, 3)?, given(made, 4)?)
    }

    pub fn close(handle: Handle, flags: u32) {
        let adapter = handles::find::<Adapter>(handle)?;
        require(matches!(flags, DAT_CLOSE_ABRUPT_FLAG | DAT_CLOSE_GRACEFUL_FLAG), 2)?;
        handles::free_adapter(handle, |own, object| {
            let is_providers = matches!(object.handle_type(), DAT_HANDLE_TYPE_IA | DAT_HANDLE_TYPE_CR)
                || adapter.async_evd.get() == Some(&own);
            let may_go = is_providers || flags == DAT_CLOSE_ABRUPT_FLAG;
            may_go.then_some(()).ok_or(Failure::state(DAT_INVALID_STATE_IA_IN_USE))
        })
    }

    /// No adapter stands in for another.
    pub fn is_related(handle: Handle, _other: *const c_char, answer: Option<&mut u32>) {
        handles::find::<Adapter>(handle)?;
        given(answer, 3).map(|answer| *answer = false.into())
    }
);

/// # Safety
///
/// `name` is null or a string.
pub unsafe fn provider_named(name: *const c_char, is_thread_safe: bool) -> Outcome<&'static Provider> {
    require(!name.is_null(), 1)?;
    // SAFETY: the caller's promise.
    Provider::find(unsafe { CStr::from_ptr(name) }, is_thread_safe)
}

/// If `evd` is null it gets a new asynchronous EVD. Otherwise it says whose to share.
pub fn open(provider: &'static Provider, length: c_int, evd: &mut Handle, made: &mut Handle) -> Outcome {
    let length = if *evd == NULL_HANDLE { count(length, 0, MOST_EVENTS, 2)?.max(1) } else { 0 };
    let site = Site::find(&provider.parameters)?;
    let handle = handles::create(|handle| {
        let (c_address, named_attributes) =
            (Lent::new(address::to_c(site.address)), NamedAttributes::new(&site));
        let (hub, async_evd, issued) = Default::default();
        Ok(Adapter { handle, provider, site, c_address, named_attributes, hub, async_evd, issued })
    })?;
    let adapter = handles::find::<Adapter>(handle)?;
    let started =
        if *evd == NULL_HANDLE { adapter.start(length).map(|own| *evd = own) } else { adapter.join(*evd) };
    started.inspect_err(|_| _ = close_abruptly(handle))?;
    *made = handle;
    Ok(())
}

pub fn close_abruptly(handle: Handle) -> Outcome {
    handles::find::<Adapter>(handle)?;
    handles::free_adapter(handle, |_, _| Ok(()))
}

impl Adapter {
    pub fn hub(&self) -> Outcome<&Arc<Hub<Dat>>> {
        self.hub.get().ok_or(Self::INVALID)
    }

    /// The handle by which the consumer knows it, which is what queries must give.
    pub fn consumers_handle(&self) -> Handle {
        *self.issued.get_or_init(|| registry::consumers_handle(self.handle).unwrap_or(self.handle))
    }

    /// Makes the hub, whose dispatcher is the asynchronous EVD.
    fn start(self: &Arc<Self>, length: u32) -> Outcome<Handle> {
        let evd = handles::create(|evd| {
            let hub = Arc::new(Hub::new(&self.site.device, length, evd)?);
            let dispatcher = self.hub.get_or_init(|| hub).async_dispatcher().clone();
            Ok(Evd::new(self.clone(), dispatcher, DAT_EVD_ASYNC_FLAG))
        })?;
        Ok(*self.async_evd.get_or_init(|| evd))
    }

    fn join(&self, wanted: Handle) -> Outcome {
        let is_any = wanted == Handle(DAT_EVD_ASYNC_EXISTS);
        let has_it = |other: &Arc<Self>| {
            let is_usable =
                |evd: &Handle| (is_any || *evd == wanted) && handles::find_in::<Evd>(other, *evd).is_ok();
            other.site.device.index() == self.site.device.index()
                && other.async_evd.get().is_some_and(is_usable)
        };
        let hub = handles::adapters().into_iter().find(has_it).ok_or(INVALID_ASYNC_EVD)?.hub()?.clone();
        self.hub.get_or_init(|| hub);
        self.async_evd.get_or_init(|| if is_any { Handle(DAT_EVD_OUT_OF_SCOPE) } else { wanted });
        Ok(())
    }
}
