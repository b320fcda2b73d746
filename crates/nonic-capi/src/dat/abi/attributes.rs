//! What an adapter and its provider say of themselves.

use super::*;

c_types! {
    struct dat_named_attr {
        name: *const c_char,
        value: *const c_char,
    }

    struct dat_ia_attr {
        adapter_name: [c_char; DAT_NAME_MAX_LENGTH],
        vendor_name: [c_char; DAT_NAME_MAX_LENGTH],
        hardware_version_major: u32,
        hardware_version_minor: u32,
        firmware_version_major: u32,
        firmware_version_minor: u32,
        ia_address_ptr: *mut sockaddr,
        max_eps: c_int,
        max_dto_per_ep: c_int,
        max_rdma_read_per_ep_in: c_int,
        max_rdma_read_per_ep_out: c_int,
        max_evds: c_int,
        max_evd_qlen: c_int,
        max_iov_segments_per_dto: c_int,
        max_lmrs: c_int,
        max_lmr_block_size: u32,
        max_lmr_virtual_address: u64,
        max_pzs: c_int,
        max_message_size: u32,
        max_rdma_size: u32,
        max_rmrs: c_int,
        max_rmr_target_address: u64,
        max_srqs: c_int,
        max_ep_per_srq: c_int,
        max_recv_per_srq: c_int,
        max_iov_segments_per_rdma_read: c_int,
        max_iov_segments_per_rdma_write: c_int,
        max_rdma_read_in: c_int,
        max_rdma_read_out: c_int,
        max_rdma_read_per_ep_in_guaranteed: u32,
        max_rdma_read_per_ep_out_guaranteed: u32,
        zb_supported: u32,
        extension_supported: u32,
        extension_version: c_int,
        num_transport_attr: c_int,
        transport_attr: *const dat_named_attr,
        num_vendor_attr: c_int,
        vendor_attr: *const dat_named_attr,
    }

    struct dat_provider_attr {
        provider_name: [c_char; DAT_NAME_MAX_LENGTH],
        provider_version_major: u32,
        provider_version_minor: u32,
        dapl_version_major: u32,
        dapl_version_minor: u32,
        lmr_mem_types_supported: u32,
        iov_ownership_on_return: u32,
        dat_qos_supported: u32,
        completion_flags_supported: u32,
        is_thread_safe: u32,
        max_private_data_size: c_int,
        supports_multipath: u32,
        ep_creator: u32,
        pz_support: u32,
        optimal_buffer_alignment: u32,
        evd_stream_merging_supported: [[u32; 6]; 6],
        srq_supported: u32,
        srq_watermarks_supported: c_int,
        srq_ep_pz_difference_supported: u32,
        srq_info_supported: c_int,
        ep_recv_info_supported: c_int,
        lmr_sync_req: u32,
        dto_async_return_guaranteed: u32,
        rdma_write_for_rdma_read_req: u32,
        rdma_read_lmr_rmr_context_exposure: u32,
        rmr_scope_supported: u32,
        is_signal_safe: u32,
        ha_supported: u32,
        ha_loadbalancing: u32,
        num_provider_specific_attr: c_int,
        provider_specific_attr: *const dat_named_attr,
    }
}

c_constants! {
    u64 { DAT_IA_FIELD_ALL = 0x3f_ffff_ffff, DAT_PROVIDER_FIELD_ALL = 0x7fff_ffff }
    u32 { DAT_EXTENSION_IB = 1, DAT_IOV_CONSUMER = 0, DAT_PSP_CREATES_EP_NEVER = 0, DAT_PZ_UNIQUE = 0 }
    c_int { DAT_IB_EXTENSION_VERSION = 209 }
}
