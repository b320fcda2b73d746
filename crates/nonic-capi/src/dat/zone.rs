//! Protection zones.

use std::sync::Arc;

use nonic::raw::Pd;

use super::abi::*;
use super::adapter::Adapter;
use super::entry::{given, query_result};
use super::failure::{Failure, Outcome};
use super::handles::{self, Kind, Object};

/// Each object in the zone holds one, and the zone is in use for as long.
pub struct Zone {
    pub handle: Handle,
    pub adapter: Arc<Adapter>,
    pub pd: Arc<Pd>,
}

struct Pz(Arc<Zone>);

impl Object for Pz {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_PZ
    }

    fn adapter(&self) -> &Adapter {
        &self.0.adapter
    }

    fn check_unused(&self) -> Outcome {
        (Arc::strong_count(&self.0) == 1).then_some(()).ok_or(Failure::state(DAT_INVALID_STATE_PZ_IN_USE))
    }
}

impl Kind for Pz {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_PZ);
}

impl Zone {
    pub fn find(handle: Handle) -> Outcome<Arc<Self>> {
        handles::find::<Pz>(handle).map(|pz| pz.0.clone())
    }

    pub fn find_in(adapter: Handle, handle: Handle) -> Outcome<Arc<Self>> {
        handles::find_in::<Pz>(&*handles::find(adapter)?, handle).map(|pz| pz.0.clone())
    }
}

control_calls!(
    pub fn create(adapter: Handle, made: Option<&mut Handle>) {
        let (adapter, made) = (handles::find::<Adapter>(adapter)?, given(made, 2)?);
        let pd = Pd::new(adapter.hub()?.context())?;
        *made = handles::create(|handle| Ok(Pz(Arc::new(Zone { handle, adapter, pd }))))?;
        Ok(())
    }

    pub fn query(handle: Handle, mask: u32, result: Option<&mut dat_pz_param>) {
        let ia_handle = handles::find::<Pz>(handle)?.adapter().consumers_handle();
        query_result(mask, DAT_PZ_FIELD_ALL, result).map(|result| *result = dat_pz_param { ia_handle })
    }

    pub fn free(handle: Handle) {
        handles::free::<Pz>(handle)
    }
);
