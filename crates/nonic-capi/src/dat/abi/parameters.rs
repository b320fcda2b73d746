//! What objects are made from, and what their queries give.

use super::*;

c_types! {
    struct dat_lmr_triplet {
        virtual_address: u64,
        segment_length: u32,
        lmr_context: u32,
    }

    struct dat_rmr_triplet {
        virtual_address: u64,
        segment_length: u32,
        rmr_context: u32,
    }

    union dat_region_description {
        for_va: usize,
        for_lmr_handle: Handle,
        for_shared_memory: [usize; 2],
    }

    struct dat_lmr_param {
        ia_handle: Handle,
        mem_type: u32,
        region_desc: dat_region_description,
        length: u64,
        pz_handle: Handle,
        mem_priv: u32,
        va_type: u32,
        lmr_context: u32,
        rmr_context: u32,
        registered_size: u64,
        registered_address: u64,
    }

    struct dat_rmr_param {
        ia_handle: Handle,
        pz_handle: Handle,
        lmr_triplet: dat_lmr_triplet,
        mem_priv: u32,
        rmr_context: u32,
        rmr_scope: u32,
        va_type: u32,
    }

    struct dat_pz_param {
        ia_handle: Handle,
    }

    struct dat_evd_param {
        ia_handle: Handle,
        evd_qlen: c_int,
        evd_state: u32,
        cno_handle: Handle,
        evd_flags: u32,
    }

    struct dat_os_wait_proxy_agent {
        instance_data: usize,
        proxy_agent_func: c_function!(usize, Handle),
    }

    struct dat_cno_param {
        ia_handle: Handle,
        proxy_type: u32,
        proxy: dat_cno_proxy,
    }

    union dat_cno_proxy in dat_cno_param.proxy {
        agent: dat_os_wait_proxy_agent,
        fd: c_int,
    }

    struct dat_ep_attr {
        service_type: u32,
        max_message_size: u32,
        max_rdma_size: u32,
        qos: u32,
        recv_completion_flags: u32,
        request_completion_flags: u32,
        max_recv_dtos: c_int,
        max_request_dtos: c_int,
        max_recv_iov: c_int,
        max_request_iov: c_int,
        max_rdma_read_in: c_int,
        max_rdma_read_out: c_int,
        srq_soft_hw: c_int,
        max_rdma_read_iov: c_int,
        max_rdma_write_iov: c_int,
        ep_transport_specific_count: c_int,
        ep_transport_specific: usize,
        ep_provider_specific_count: c_int,
        ep_provider_specific: usize,
    }

    struct dat_comm {
        domain: c_int,
        r#type: c_int,
        protocol: c_int,
    }

    struct dat_ep_param {
        ia_handle: Handle,
        ep_state: u32,
        comm: dat_comm,
        local_ia_address_ptr: *mut sockaddr,
        local_port_qual: u64,
        remote_ia_address_ptr: *mut sockaddr,
        remote_port_qual: u64,
        pz_handle: Handle,
        recv_evd_handle: Handle,
        request_evd_handle: Handle,
        connect_evd_handle: Handle,
        srq_handle: Handle,
        ep_attr: dat_ep_attr,
    }

    struct dat_srq_attr {
        max_recv_dtos: c_int,
        max_recv_iov: c_int,
        low_watermark: c_int,
    }

    struct dat_srq_param {
        ia_handle: Handle,
        srq_state: u32,
        pz_handle: Handle,
        max_recv_dtos: c_int,
        max_recv_iov: c_int,
        low_watermark: c_int,
        available_dto_count: c_int,
        outstanding_dto_count: c_int,
    }

    struct dat_psp_param {
        ia_handle: Handle,
        conn_qual: u64,
        evd_handle: Handle,
        psp_flags: u32,
    }

    struct dat_rsp_param {
        ia_handle: Handle,
        conn_qual: u64,
        evd_handle: Handle,
        ep_handle: Handle,
    }

    struct dat_cr_param {
        remote_ia_address_ptr: *mut sockaddr,
        remote_port_qual: u64,
        private_data_size: c_int,
        private_data: *mut c_void,
        local_ep_handle: Handle,
    }
}

c_constants! {
    u32 {
        DAT_PZ_FIELD_ALL = 0x1, DAT_LMR_FIELD_ALL = 0x7ff, DAT_RMR_FIELD_ALL = 0x7f, DAT_EVD_FIELD_ALL = 0x1f,
        DAT_SRQ_FIELD_ALL = 0xff, DAT_PSP_FIELD_ALL = 0xf, DAT_RSP_FIELD_ALL = 0xf, DAT_CR_FIELD_ALL = 0x1f,
        DAT_CNO_FIELD_PROXY = 0x3, DAT_CNO_FIELD_ALL = 0x4,

        DAT_MEM_TYPE_VIRTUAL = 0, DAT_MEM_TYPE_LMR = 1, DAT_MEM_TYPE_SHARED_VIRTUAL = 2,
        DAT_MEM_PRIV_REMOTE_READ_FLAG = 0x2, DAT_MEM_PRIV_LOCAL_WRITE_FLAG = 0x10,
        DAT_MEM_PRIV_REMOTE_WRITE_FLAG = 0x20, DAT_MEM_PRIV_ALL_FLAG = 0x33,
        DAT_IB_MEM_PRIV_REMOTE_ATOMIC = 0x40,
        DAT_VA_TYPE_VA = 0, DAT_VA_TYPE_ZB = 1, DAT_RMR_SCOPE_PZ = 1,

        DAT_EVD_SOFTWARE_FLAG = 0x1, DAT_EVD_CR_FLAG = 0x10, DAT_EVD_DTO_FLAG = 0x20,
        DAT_EVD_CONNECTION_FLAG = 0x40, DAT_EVD_RMR_BIND_FLAG = 0x80, DAT_EVD_ASYNC_FLAG = 0x100,
        DAT_IB_EVD_EXTENSION_FLAG = 0x200,
        DAT_EVD_STATE_ENABLED = 0x1, DAT_EVD_STATE_DISABLED = 0x2,
        DAT_EVD_STATE_WAITABLE = 0x4, DAT_EVD_STATE_UNWAITABLE = 0x8,
        DAT_PROXY_TYPE_NONE = 0, DAT_PROXY_TYPE_AGENT = 1, DAT_PROXY_TYPE_FD = 2,

        DAT_COMPLETION_SUPPRESS_FLAG = 0x1, DAT_COMPLETION_SOLICITED_WAIT_FLAG = 0x2,
        DAT_COMPLETION_UNSIGNALLED_FLAG = 0x4, DAT_COMPLETION_BARRIER_FENCE_FLAG = 0x8,
        DAT_COMPLETION_EVD_THRESHOLD_FLAG = 0x10, DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG = 0x20,
        DAT_QOS_HIGH_THROUGHPUT = 0x1, DAT_QOS_LOW_LATENCY = 0x2,
        DAT_QOS_ECONOMY = 0x4, DAT_QOS_PREMIUM = 0x8,
        DAT_CONNECT_MULTIPATH_REQUESTED_FLAG = 0x1, DAT_CONNECT_MULTIPATH_REQUIRED_FLAG = 0x2,
        DAT_SERVICE_TYPE_RC = 0, DAT_IB_SERVICE_TYPE_UD = 1,
        DAT_PSP_CONSUMER_FLAG = 0, DAT_PSP_PROVIDER_FLAG = 1, DAT_SRQ_STATE_OPERATIONAL = 1,

        DAT_EP_STATE_UNCONNECTED = 0, DAT_EP_STATE_RESERVED = 2, DAT_EP_STATE_PASSIVE_CONNECTION_PENDING = 4,
        DAT_EP_STATE_ACTIVE_CONNECTION_PENDING = 6, DAT_EP_STATE_CONNECTED = 9,
        DAT_EP_STATE_DISCONNECT_PENDING = 10, DAT_EP_STATE_DISCONNECTED = 11,
        DAT_EP_STATE_COMPLETION_PENDING = 12,
    }
    u64 {
        DAT_EP_FIELD_PZ_HANDLE = 1 << 7,
        DAT_EP_FIELD_RECV_EVD_HANDLE = 1 << 8,
        DAT_EP_FIELD_REQUEST_EVD_HANDLE = 1 << 9,
        DAT_EP_FIELD_CONNECT_EVD_HANDLE = 1 << 10,
        DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE = 1 << 12,
        DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE = 1 << 13,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE = 1 << 14,
        DAT_EP_FIELD_EP_ATTR_QOS = 1 << 15,
        DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS = 1 << 16,
        DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS = 1 << 17,
        DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS = 1 << 18,
        DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS = 1 << 19,
        DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV = 1 << 20,
        DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV = 1 << 21,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN = 1 << 22,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT = 1 << 23,
        DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW = 1 << 24,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV = 1 << 25,
        DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV = 1 << 26,
        DAT_EP_FIELD_EP_ATTR_ALL = 0x7fff_f000,
        DAT_EP_FIELD_ALL = 0x7fff_ffff,
    }
}
