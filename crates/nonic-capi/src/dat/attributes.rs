//! What `dat_ia_query` says of an adapter and of the provider.

use std::ffi::{CStr, CString, c_int};

use nonic::raw::dispatch::{CONNECT_DATA_BYTES, MOST_EVENTS};
use nonic::raw::limits;

use super::abi::*;
use super::adapter::Adapter;
use super::address::Site;
use super::endpoint::plan::COMPLETION_FLAGS;
use super::entry::{offer, require};
use super::failure::Outcome;
use super::handles;
use crate::entry::c_text;

const TRUE: u32 = 1;
const CACHE_LINE: u32 = 64;
/// The bits of `srq_watermarks_supported`: low, soft high and hard high.
const ALL_WATERMARKS: c_int = 0x111;
/// The bit of `srq_info_supported` for the outstanding count.
const OUTSTANDING_COUNT: c_int = 0x10;
/// The bits of `ep_recv_info_supported`: the count and the span.
const COUNT_AND_SPAN: c_int = 0x11;

control_calls!(
    pub fn query(
        handle: Handle,
        async_evd: Option<&mut Handle>,
        adapter_mask: u64,
        of_adapter: Option<&mut dat_ia_attr>,
        provider_mask: u64,
        of_provider: Option<&mut dat_provider_attr>,
    ) {
        let adapter = handles::find::<Adapter>(handle)?;
        describe(&adapter, (adapter_mask, of_adapter), (provider_mask, of_provider))?;
        offer(async_evd, adapter.async_evd.get().copied().unwrap_or(NULL_HANDLE));
        Ok(())
    }
);

pub fn describe(
    adapter: &Adapter,
    (adapter_mask, of_adapter): (u64, Option<&mut dat_ia_attr>),
    (provider_mask, of_provider): (u64, Option<&mut dat_provider_attr>),
) -> Outcome {
    require(adapter_mask & !DAT_IA_FIELD_ALL == 0, 3)?;
    require(adapter_mask == 0 || of_adapter.is_some(), 4)?;
    require(provider_mask & !DAT_PROVIDER_FIELD_ALL == 0, 5)?;
    require(provider_mask == 0 || of_provider.is_some(), 6)?;
    offer(of_adapter, adapter_attributes(adapter));
    offer(of_provider, provider_attributes(adapter));
    Ok(())
}

fn adapter_attributes(adapter: &Adapter) -> dat_ia_attr {
    let most = adapter.hub.get().map(|hub| *hub.context().device().limits()).unwrap_or_default();
    let (reads, segments) = (c_int::from(most.outstanding_reads), most.sges as c_int);
    let (endpoints, depth) = (most.qps as c_int, most.qp_depth as c_int);
    dat_ia_attr {
        adapter_name: c_text(&adapter.site.device_name),
        vendor_name: c_text("nonic"),
        ia_address_ptr: adapter.c_address.pointer(),
        max_eps: endpoints,
        max_dto_per_ep: depth,
        max_rdma_read_per_ep_in: reads,
        max_rdma_read_per_ep_out: reads,
        max_evds: most.cqs as c_int,
        max_evd_qlen: MOST_EVENTS as c_int,
        max_iov_segments_per_dto: segments,
        max_lmrs: most.regions as c_int,
        max_lmr_block_size: u32::MAX,
        max_lmr_virtual_address: u64::MAX,
        max_pzs: most.pds as c_int,
        max_message_size: limits::MESSAGE_BYTES,
        max_rdma_size: limits::MESSAGE_BYTES,
        max_rmrs: most.windows as c_int,
        max_rmr_target_address: u64::MAX,
        max_srqs: most.srqs as c_int,
        max_ep_per_srq: endpoints,
        max_recv_per_srq: most.srq_depth as c_int,
        max_iov_segments_per_rdma_read: segments,
        max_iov_segments_per_rdma_write: segments,
        max_rdma_read_in: reads * endpoints,
        max_rdma_read_out: reads * endpoints,
        max_rdma_read_per_ep_in_guaranteed: TRUE,
        max_rdma_read_per_ep_out_guaranteed: TRUE,
        extension_supported: DAT_EXTENSION_IB,
        extension_version: DAT_IB_EXTENSION_VERSION,
        ..dat_ia_attr::default()
    }
}

fn provider_attributes(adapter: &Adapter) -> dat_provider_attr {
    let (info, named) = (&adapter.provider.info, &adapter.named_attributes.list);
    dat_provider_attr {
        provider_name: c_text(&adapter.provider.name.to_string_lossy()),
        provider_version_major: env!("CARGO_PKG_VERSION_MAJOR").parse().unwrap_or(0),
        provider_version_minor: env!("CARGO_PKG_VERSION_MINOR").parse().unwrap_or(0),
        // The registry finds its entry again by these three when the adapter closes.
        dapl_version_major: info.dapl_version_major,
        dapl_version_minor: info.dapl_version_minor,
        is_thread_safe: info.is_thread_safe,
        lmr_mem_types_supported: DAT_MEM_TYPE_VIRTUAL | DAT_MEM_TYPE_LMR | DAT_MEM_TYPE_SHARED_VIRTUAL,
        iov_ownership_on_return: DAT_IOV_CONSUMER,
        completion_flags_supported: COMPLETION_FLAGS,
        max_private_data_size: CONNECT_DATA_BYTES as c_int,
        ep_creator: DAT_PSP_CREATES_EP_NEVER,
        pz_support: DAT_PZ_UNIQUE,
        optimal_buffer_alignment: CACHE_LINE,
        evd_stream_merging_supported: [[TRUE; 6]; 6],
        srq_supported: TRUE,
        srq_watermarks_supported: ALL_WATERMARKS,
        srq_ep_pz_difference_supported: TRUE,
        srq_info_supported: OUTSTANDING_COUNT,
        ep_recv_info_supported: COUNT_AND_SPAN,
        rdma_write_for_rdma_read_req: adapter.site.port.is_iwarp().into(),
        rmr_scope_supported: DAT_RMR_SCOPE_PZ,
        num_provider_specific_attr: named.len() as c_int,
        provider_specific_attr: named.as_ptr(),
        ..dat_provider_attr::default()
    }
}

/// The OpenFabrics providers' names, by which programs decide what to use.
pub struct NamedAttributes {
    list: Vec<dat_named_attr>,
    _values: Vec<(&'static CStr, CString)>,
}

// SAFETY: the pointers are to static names and to `_values`, and nothing changes either.
unsafe impl Send for NamedAttributes {}
// SAFETY: likewise.
unsafe impl Sync for NamedAttributes {}

impl NamedAttributes {
    pub fn new(site: &Site) -> Self {
        let features = [
            c"DAT_EXTENSION_INTERFACE",
            c"DAT_IB_RDMA_READ",
            c"DAT_IB_IMMED_DATA",
            c"DAT_IB_FETCH_AND_ADD",
            c"DAT_IB_CMP_AND_SWAP",
        ];
        let facts = [
            (c"DAT_IB_PROVIDER_NAME", "nonic".into()),
            (c"DAT_IB_DEVICE_NAME", site.device_name.clone()),
            (c"DAT_IB_CONNECTIVITY_MODE", "DIRECT".into()),
            (c"DAT_IB_PORT_NUMBER", site.port.id.number().to_string()),
            (c"DAT_IB_TRANSPORT_MTU", site.port.mtu.bytes().to_string()),
        ];
        let all = facts.into_iter().chain(features.map(|name| (name, "TRUE".into())));
        let values: Vec<_> =
            all.map(|(name, value)| (name, CString::new(value).unwrap_or_default())).collect();
        let list =
            values.iter().map(|(name, value)| dat_named_attr { name: name.as_ptr(), value: value.as_ptr() });
        Self { list: list.collect(), _values: values }
    }
}
