//! An open device, with the function tables that the headers' inline functions call through.

use super::*;

c_types! {
    struct ibv_context {
        device: *mut ibv_device,
        ops: ibv_context_ops,
        cmd_fd: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
        mutex: pthread_mutex_t,
        abi_compat: *mut c_void,
    }

    struct ibv_context_ops {
        _compat_query_device: c_function!(*mut ibv_context, *mut ibv_device_attr => c_int),
        /// Fills only the first [`COMPAT_PORT_ATTR_SIZE`] bytes.
        _compat_query_port: c_function!(*mut ibv_context, u8, *mut ibv_port_attr => c_int),
        _compat_alloc_pd: EmptySlot,
        _compat_dealloc_pd: EmptySlot,
        _compat_reg_mr: EmptySlot,
        _compat_rereg_mr: EmptySlot,
        _compat_dereg_mr: EmptySlot,
        alloc_mw: c_function!(*mut ibv_pd, u32 => *mut ibv_mw),
        bind_mw: c_function!(*mut ibv_qp, *mut ibv_mw, *mut ibv_mw_bind => c_int),
        dealloc_mw: c_function!(*mut ibv_mw => c_int),
        _compat_create_cq: EmptySlot,
        poll_cq: c_function!(*mut ibv_cq, c_int, *mut ibv_wc => c_int),
        req_notify_cq: c_function!(*mut ibv_cq, c_int => c_int),
        _compat_cq_event: EmptySlot,
        _compat_resize_cq: EmptySlot,
        _compat_destroy_cq: EmptySlot,
        _compat_create_srq: EmptySlot,
        _compat_modify_srq: EmptySlot,
        _compat_query_srq: EmptySlot,
        _compat_destroy_srq: EmptySlot,
        post_srq_recv: c_function!(*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr => c_int),
        _compat_create_qp: EmptySlot,
        _compat_query_qp: EmptySlot,
        _compat_modify_qp: EmptySlot,
        _compat_destroy_qp: EmptySlot,
        post_send: c_function!(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr => c_int),
        post_recv: c_function!(*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr => c_int),
        _compat_create_ah: EmptySlot,
        _compat_destroy_ah: EmptySlot,
        _compat_attach_mcast: EmptySlot,
        _compat_detach_mcast: EmptySlot,
        _compat_async_event: EmptySlot,
    }

    /// Programs hold a pointer to `context` and count backwards from it, so new slots come first.
    struct verbs_context {
        free_buf: EmptySlot,
        alloc_buf: EmptySlot,
        dm_export_dmabuf_fd: EmptySlot,
        reg_mr_ex: EmptySlot,
        dealloc_dmah: EmptySlot,
        alloc_dmah: EmptySlot,
        query_port: c_function!(*mut ibv_context, u8, *mut ibv_port_attr, usize => c_int),
        advise_mr: c_function!(*mut ibv_pd, u32, u32, *mut ibv_sge, u32 => c_int),
        alloc_null_mr: c_function!(*mut ibv_pd => *mut ibv_mr),
        read_counters: EmptySlot,
        attach_counters_point_flow: EmptySlot,
        create_counters: EmptySlot,
        destroy_counters: EmptySlot,
        reg_dm_mr: c_function!(*mut ibv_pd, *mut ibv_dm, u64, usize, u32 => *mut ibv_mr),
        alloc_dm: c_function!(*mut ibv_context, *mut ibv_alloc_dm_attr => *mut ibv_dm),
        free_dm: c_function!(*mut ibv_dm => c_int),
        modify_flow_action_esp: EmptySlot,
        destroy_flow_action: EmptySlot,
        create_flow_action_esp: EmptySlot,
        modify_qp_rate_limit: c_function!(*mut ibv_qp, *mut ibv_qp_rate_limit_attr => c_int),
        alloc_parent_domain: c_function!(*mut ibv_context, *mut ibv_parent_domain_init_attr => *mut ibv_pd),
        dealloc_td: c_function!(*mut ibv_td => c_int),
        alloc_td: c_function!(*mut ibv_context, *mut ibv_td_init_attr => *mut ibv_td),
        modify_cq: c_function!(*mut ibv_cq, *mut ibv_modify_cq_attr => c_int),
        post_srq_ops: EmptySlot,
        destroy_rwq_ind_table: EmptySlot,
        create_rwq_ind_table: EmptySlot,
        destroy_wq: EmptySlot,
        modify_wq: EmptySlot,
        create_wq: EmptySlot,
        query_rt_values: c_function!(*mut ibv_context, *mut ibv_values_ex => c_int),
        create_cq_ex: c_function!(*mut ibv_context, *mut ibv_cq_init_attr_ex => *mut ibv_cq_ex),
        r#priv: *mut c_void,
        query_device_ex: c_function!(
            *mut ibv_context, *const ibv_query_device_ex_input, *mut ibv_device_attr_ex, usize => c_int
        ),
        ibv_destroy_flow: EmptySlot,
        ABI_placeholder2: EmptySlot,
        ibv_create_flow: EmptySlot,
        ABI_placeholder1: EmptySlot,
        open_qp: c_function!(*mut ibv_context, *mut ibv_qp_open_attr => *mut ibv_qp),
        create_qp_ex: c_function!(*mut ibv_context, *mut ibv_qp_init_attr_ex => *mut ibv_qp),
        get_srq_num: c_function!(*mut ibv_srq, *mut u32 => c_int),
        create_srq_ex: c_function!(*mut ibv_context, *mut ibv_srq_init_attr_ex => *mut ibv_srq),
        open_xrcd: c_function!(*mut ibv_context, *mut ibv_xrcd_init_attr => *mut ibv_xrcd),
        close_xrcd: c_function!(*mut ibv_xrcd => c_int),
        _ABI_placeholder3: u64,
        /// The size of this struct, which tells a program how many slots there are.
        sz: usize,
        context: ibv_context,
    }

    struct ibv_values_ex {
        comp_mask: u32,
        raw_clock: libc::timespec,
    }
}

c_constants! {
    u32 {
        IBV_VALUES_MASK_RAW_CLOCK = 1 << 0,
    }

    // In `abi_compat`, this says that the context is the end of a `verbs_context`.
    usize {
        __VERBS_ABI_IS_EXTENDED = usize::MAX,
    }
}
