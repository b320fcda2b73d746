//! Local memory regions.

use std::sync::Arc;

use nonic::raw::{Access, Errno, Extent, Region, limits};

use super::abi::*;
use super::adapter::Adapter;
use super::entry::{given, offer, query_result, require};
use super::failure::{Failure, MODEL_NOT_SUPPORTED, Outcome, meaning};
use super::handles::{self, Kind, Object};
use super::zone::Zone;

pub struct Lmr {
    region: Region,
    pub zone: Arc<Zone>,
    pub access: Access,
    pub parameters: dat_lmr_param,
}

impl Object for Lmr {
    fn handle_type(&self) -> u32 {
        DAT_HANDLE_TYPE_LMR
    }

    fn adapter(&self) -> &Adapter {
        &self.zone.adapter
    }

    fn check_unused(&self) -> Outcome {
        self.region.check_unused().map_err(meaning(Errno::BUSY, Failure::state(DAT_INVALID_STATE_LMR_IN_USE)))
    }
}

impl Kind for Lmr {
    const INVALID: Failure = Failure::handle(DAT_INVALID_HANDLE_LMR);
}

impl Lmr {
    pub fn covers(&self, range: &dat_lmr_triplet) -> bool {
        let offset = range.virtual_address.checked_sub(self.parameters.registered_address);
        let end = offset.and_then(|offset| offset.checked_add(range.segment_length.into()));
        end.is_some_and(|end| end <= self.parameters.registered_size)
    }
}

control_calls!(
    pub fn create(
        adapter: Handle,
        mem_type: u32,
        region_desc: dat_region_description,
        length: u64,
        pz_handle: Handle,
        mem_priv: u32,
        va_type: u32,
        made: Option<&mut Handle>,
        lmr_context: Option<&mut u32>,
        rmr_context: Option<&mut u32>,
        registered_size: Option<&mut u64>,
        registered_address: Option<&mut u64>,
    ) {
        let zone = Zone::find_in(adapter, pz_handle)?;
        let extent = extent_of(&zone.adapter, mem_type, region_desc, length)?;
        let mut access = remote_access(mem_priv, 6)? | Access::WINDOW_BIND;
        // The device lets a peer change only what it may change itself.
        let changing =
            DAT_MEM_PRIV_LOCAL_WRITE_FLAG | DAT_MEM_PRIV_REMOTE_WRITE_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC;
        access.set(Access::LOCAL_WRITE, mem_priv & changing != 0);
        check_addressing(va_type, 7)?;
        let made = given(made, 8)?;

        // SAFETY: registering memory is the consumer's promise to keep it for the device.
        let region = unsafe { Region::register(&zone.pd, extent, access) };
        let region = region.map_err(meaning(Errno::FAULT, Failure::argument(3)))?;
        let parameters = dat_lmr_param {
            ia_handle: NULL_HANDLE,
            mem_type,
            region_desc,
            length: extent.length as u64,
            pz_handle,
            mem_priv,
            va_type,
            lmr_context: region.local_key().0,
            rmr_context: region.remote_key().0,
            registered_size: extent.length as u64,
            registered_address: extent.iova,
        };
        *made = handles::create(|_| Ok(Lmr { region, zone, access, parameters }))?;
        offer(lmr_context, parameters.lmr_context);
        offer(rmr_context, parameters.rmr_context);
        offer(registered_size, parameters.registered_size);
        offer(registered_address, parameters.registered_address);
        Ok(())
    }

    pub fn query(handle: Handle, mask: u32, result: Option<&mut dat_lmr_param>) {
        let lmr = handles::find::<Lmr>(handle)?;
        *query_result(mask, DAT_LMR_FIELD_ALL, result)? =
            dat_lmr_param { ia_handle: lmr.adapter().consumers_handle(), ..lmr.parameters };
        Ok(())
    }

    pub fn free(handle: Handle) {
        handles::free::<Lmr>(handle)
    }

    /// Memory is coherent, so there is nothing to flush in either direction.
    pub fn synchronise(adapter: Handle, segments: *const dat_lmr_triplet, count: u64) {
        handles::find::<Adapter>(adapter)?;
        require(count == 0 || !segments.is_null(), 2)
    }
);

fn extent_of(
    adapter: &Adapter,
    mem_type: u32,
    description: dat_region_description,
    length: u64,
) -> Outcome<Extent> {
    // SAFETY: each member starts with one word, which is an address or a handle.
    let word = unsafe { description.for_va };
    let (address, length) = match mem_type {
        DAT_MEM_TYPE_VIRTUAL | DAT_MEM_TYPE_SHARED_VIRTUAL => (word as u64, length),
        DAT_MEM_TYPE_LMR => {
            let model = handles::find_in::<Lmr>(adapter, Handle(word))?.parameters;
            (model.registered_address, model.registered_size)
        }
        _ => return Err(Failure::argument(2)),
    };
    require(address != 0, 3)?;
    require((1..=limits::REGION_BYTES).contains(&length) && address.checked_add(length).is_some(), 4)?;
    Ok(Extent { address: address as usize, length: length as usize, iova: address })
}

/// What the privileges at `position` let a peer do.
pub fn remote_access(privileges: u32, position: u32) -> Outcome<Access> {
    require(privileges & !(DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC) == 0, position)?;
    let rights = [
        (DAT_MEM_PRIV_REMOTE_READ_FLAG, Access::REMOTE_READ),
        (DAT_MEM_PRIV_REMOTE_WRITE_FLAG, Access::REMOTE_WRITE),
        (DAT_IB_MEM_PRIV_REMOTE_ATOMIC, Access::REMOTE_ATOMIC),
    ];
    Ok(rights.into_iter().filter(|(flag, _)| privileges & flag != 0).map(|(_, right)| right).collect())
}

pub fn check_addressing(va_type: u32, position: u32) -> Outcome {
    match va_type {
        DAT_VA_TYPE_VA => Ok(()),
        DAT_VA_TYPE_ZB => Err(MODEL_NOT_SUPPORTED),
        _ => Err(Failure::argument(position)),
    }
}
