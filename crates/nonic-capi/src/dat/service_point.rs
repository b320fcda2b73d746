//! Public and reserved service points.

use std::sync::Arc;

use nonic::raw::Errno;
use nonic::raw::dispatch::{ServicePoint, Streams};
use nonic_os::sync::Mutex;

use super::abi::*;
use super::adapter::Adapter;
use super::endpoint::{Ep, Reservation};
use super::entry::{given, query_result, require};
use super::evd::Evd;
use super::failure::{Failure, MODEL_NOT_SUPPORTED, Outcome};
use super::handles::{self, Kind, Object};
use super::{Dat, address};

pub struct Listener {
    pub point: ServicePoint<Dat>,
    pub qualifier: u64,
    evd: Handle,
    adapter: Arc<Adapter>,
}

pub struct Public(pub Listener);

pub struct Reserved {
    pub listener: Listener,
    endpoint: Handle,
    /// It passes to the one request that arrives.
    pub reservation: Mutex<Option<Reservation>>,
}

impl Object for Public {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_PSP
    }

    fn adapter(&self) -> &Adapter {
        &self.0.adapter
    }
}

impl Kind for Public {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_PSP);
}

impl Object for Reserved {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_RSP
    }

    fn adapter(&self) -> &Adapter {
        &self.listener.adapter
    }
}

impl Kind for Reserved {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_RSP);
}

control_calls!(
    pub fn create_public(
        adapter: Handle,
        qualifier: u64,
        evd: Handle,
        flags: u32,
        made: Option<&mut Handle>,
    ) {
        let (adapter, made) = (handles::find(adapter)?, given(made, 5)?);
        require(qualifier != 0, 2)?;
        check_flags(flags)?;
        *made = handles::create(|handle| Listener::new(adapter, qualifier, evd, false, handle).map(Public))?;
        Ok(())
    }

    pub fn create_any(
        adapter: Handle,
        qualifier: Option<&mut u64>,
        evd: Handle,
        flags: u32,
        made: Option<&mut Handle>,
    ) {
        let (adapter, qualifier, made) = (handles::find(adapter)?, given(qualifier, 2)?, given(made, 5)?);
        check_flags(flags)?;
        *made = handles::create(|handle| {
            Listener::new(adapter, 0, evd, false, handle)
                .inspect(|listener| *qualifier = listener.qualifier)
                .map(Public)
        })?;
        Ok(())
    }

    pub fn create_reserved(
        adapter: Handle,
        qualifier: u64,
        endpoint: Handle,
        evd: Handle,
        made: Option<&mut Handle>,
    ) {
        let (adapter, made) = (handles::find::<Adapter>(adapter)?, given(made, 5)?);
        require(qualifier != 0, 2)?;
        let reservation = Mutex::new(Some(handles::find_in::<Ep>(&adapter, endpoint)?.reserve()?));
        *made = handles::create(|handle| {
            Ok(Reserved {
                listener: Listener::new(adapter, qualifier, evd, true, handle)?,
                endpoint,
                reservation,
            })
        })?;
        Ok(())
    }

    pub fn query_public(handle: Handle, mask: u32, result: Option<&mut dat_psp_param>) {
        let Public(listener) = &*handles::find(handle)?;
        *query_result(mask, DAT_PSP_FIELD_ALL, result)? = dat_psp_param {
            ia_handle: listener.adapter.consumers_handle(),
            conn_qual: listener.qualifier,
            evd_handle: listener.evd,
            psp_flags: DAT_PSP_CONSUMER_FLAG,
        };
        Ok(())
    }

    pub fn query_reserved(handle: Handle, mask: u32, result: Option<&mut dat_rsp_param>) {
        let Reserved { listener, endpoint, .. } = &*handles::find(handle)?;
        *query_result(mask, DAT_RSP_FIELD_ALL, result)? = dat_rsp_param {
            ia_handle: listener.adapter.consumers_handle(),
            conn_qual: listener.qualifier,
            evd_handle: listener.evd,
            ep_handle: *endpoint,
        };
        Ok(())
    }

    pub fn free_public(handle: Handle) {
        handles::free::<Public>(handle)
    }

    pub fn free_reserved(handle: Handle) {
        handles::free::<Reserved>(handle)
    }
);

fn check_flags(flags: u32) -> Outcome {
    match flags {
        DAT_PSP_CONSUMER_FLAG => Ok(()),
        DAT_PSP_PROVIDER_FLAG => Err(MODEL_NOT_SUPPORTED),
        _ => Err(Failure::argument(4)),
    }
}

impl Listener {
    /// A qualifier of 0 picks a free one.
    fn new(
        adapter: Arc<Adapter>,
        qualifier: u64,
        evd: Handle,
        is_single_use: bool,
        tag: Handle,
    ) -> Outcome<Self> {
        let dispatcher = Evd::for_role(&adapter, evd, Streams::REQUESTS, DAT_INVALID_HANDLE_EVD_CR)?;
        let address = (adapter.site.listening, address::port_for(qualifier)).into();
        let point =
            ServicePoint::new(adapter.hub()?, address, &dispatcher, is_single_use, tag).map_err(|error| {
                match error.errno() {
                    Errno::ADDRINUSE | Errno::ADDRNOTAVAIL if qualifier == 0 => {
                        Failure::new(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE)
                    }
                    // The second is what a port gives that is taken on the wildcard address.
                    Errno::ADDRINUSE | Errno::ADDRNOTAVAIL => {
                        Failure::new(DAT_CONN_QUAL_IN_USE, DAT_NO_SUBTYPE)
                    }
                    errno => errno.into(),
                }
            })?;
        let qualifier = if qualifier == 0 { point.address().port().into() } else { qualifier };
        Ok(Self { point, qualifier, evd, adapter })
    }
}
