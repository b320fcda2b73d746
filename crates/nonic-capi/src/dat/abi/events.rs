//! Events, and the extensions' operations.

use super::*;

c_types! {
    struct dat_event {
        event_number: u32,
        evd_handle: Handle,
        event_data: dat_event_data,
        event_extension_data: dat_ib_extension_event_data,
    }

    union dat_event_data {
        dto_completion_event_data: dat_dto_completion_event_data,
        rmr_completion_event_data: dat_rmr_bind_completion_event_data,
        cr_arrival_event_data: dat_cr_arrival_event_data,
        connect_event_data: dat_connection_event_data,
        asynch_error_event_data: dat_asynch_error_event_data,
        software_event_data: usize,
    }

    struct dat_dto_completion_event_data {
        ep_handle: Handle,
        user_cookie: u64,
        status: u32,
        transfered_length: u32,
        operation: u32,
        rmr_context: u32,
    }

    struct dat_rmr_bind_completion_event_data {
        rmr_handle: Handle,
        user_cookie: u64,
        status: u32,
    }

    struct dat_cr_arrival_event_data {
        sp_handle: Handle,
        local_ia_address_ptr: *mut sockaddr,
        conn_qual: u64,
        cr_handle: Handle,
        truncate_flag: u32,
    }

    struct dat_connection_event_data {
        ep_handle: Handle,
        private_data_size: c_int,
        private_data: *mut c_void,
    }

    struct dat_asynch_error_event_data {
        dat_handle: Handle,
        reason: c_int,
    }

    struct dat_ib_extension_event_data {
        r#type: u32,
        status: u32,
        val: u32,
        remote_ah: [u64; 5],
        context: u64,
    }
}

c_constants! {
    u32 {
        DAT_DTO_COMPLETION_EVENT = 0x1,
        DAT_RMR_BIND_COMPLETION_EVENT = 0x1001,
        DAT_CONNECTION_REQUEST_EVENT = 0x2001,
        DAT_CONNECTION_EVENT_ESTABLISHED = 0x4001,
        DAT_CONNECTION_EVENT_PEER_REJECTED = 0x4002,
        DAT_CONNECTION_EVENT_NON_PEER_REJECTED = 0x4003,
        DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR = 0x4004,
        DAT_CONNECTION_EVENT_DISCONNECTED = 0x4005,
        DAT_CONNECTION_EVENT_BROKEN = 0x4006,
        DAT_CONNECTION_EVENT_TIMED_OUT = 0x4007,
        DAT_CONNECTION_EVENT_UNREACHABLE = 0x4008,
        DAT_ASYNC_ERROR_EVD_OVERFLOW = 0x8001,
        DAT_ASYNC_ERROR_IA_CATASTROPHIC = 0x8002,
        DAT_ASYNC_ERROR_EP_BROKEN = 0x8003,
        DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR = 0x8005,
        DAT_SOFTWARE_EVENT = 0x1_0001,
        DAT_IB_DTO_EVENT = 0x4_0000,

        DAT_DTO_SUCCESS = 0, DAT_DTO_ERR_FLUSHED = 1, DAT_DTO_ERR_LOCAL_LENGTH = 2, DAT_DTO_ERR_LOCAL_EP = 3,
        DAT_DTO_ERR_LOCAL_PROTECTION = 4, DAT_DTO_ERR_BAD_RESPONSE = 5, DAT_DTO_ERR_REMOTE_ACCESS = 6,
        DAT_DTO_ERR_REMOTE_RESPONDER = 7, DAT_DTO_ERR_TRANSPORT = 8, DAT_DTO_ERR_RECEIVER_NOT_READY = 9,
        DAT_RMR_OPERATION_FAILED = 11,

        DAT_DTO_SEND = 0, DAT_DTO_RDMA_WRITE = 1, DAT_DTO_RDMA_READ = 2, DAT_DTO_RECEIVE = 3,
        DAT_DTO_RECEIVE_WITH_INVALIDATE = 4, DAT_IB_DTO_RDMA_WRITE_IMMED = 8, DAT_IB_DTO_RECV_IMMED = 9,
        DAT_IB_DTO_FETCH_ADD = 10, DAT_IB_DTO_CMP_SWAP = 11, DAT_IB_DTO_RECV_MSG_IMMED = 12,

        DAT_IB_FETCH_AND_ADD = 0, DAT_IB_CMP_AND_SWAP = 1, DAT_IB_RDMA_WRITE_IMMED = 2,
        DAT_IB_RDMA_WRITE_IMMED_DATA = 3, DAT_IB_RECV_IMMED_DATA = 4,
        DAT_OP_SUCCESS = 0, DAT_IB_OP_ERR = 1,
    }
    c_int {
        DAT_IA_CATASTROPHIC_ERROR = 0, DAT_IA_OTHER_ERROR = 1, DAT_EP_OTHER_ERROR = 1,
        DAT_EVD_OVERFLOW_ERROR = 0, DAT_SRQ_LOW_WATERMARK_EVENT = 2,

        DAT_IB_FETCH_AND_ADD_OP = 0, DAT_IB_CMP_AND_SWAP_OP = 1, DAT_IB_RDMA_WRITE_IMMED_OP = 2,
        DAT_IB_OPEN_QUERY_OP = 0x1000, DAT_IB_CLOSE_QUERY_OP = 0x2000,
    }
}
