//! The table through which libdat2 makes every call.

use std::ffi::CStr;
use std::ptr;

use super::abi::*;
use super::endpoint::{self, connection, post, queries};
use super::failure::NOT_IMPLEMENTED;
use super::{
    adapter, attributes, cno, evd, extensions, handles, lmr, request, rmr, service_point, srq, zone,
};

pub fn new(name: &'static CStr, is_thread_safe: bool) -> dat_provider {
    // An open is told only the name, which two entries of the registry may share.
    let open = if is_thread_safe { adapter::open_thread_safe } else { adapter::open_not_thread_safe };
    dat_provider {
        device_name: name.as_ptr(),
        extension: ptr::null_mut(),
        ia_open_func: open as Function,
        ia_query_func: attributes::query as Function,
        ia_close_func: adapter::close as Function,
        set_consumer_context_func: handles::set_context as Function,
        get_consumer_context_func: handles::get_context as Function,
        get_handle_type_func: handles::get_type as Function,
        cno_create_func: cno::create as Function,
        cno_modify_agent_func: cno::modify_agent as Function,
        cno_query_func: cno::query as Function,
        cno_free_func: cno::free as Function,
        cno_wait_func: cno::wait as Function,
        cr_query_func: request::query as Function,
        cr_accept_func: request::accept as Function,
        cr_reject_func: request::reject as Function,
        cr_handoff_func: request::hand_off as Function,
        evd_create_func: evd::create as Function,
        evd_query_func: evd::query as Function,
        evd_modify_cno_func: evd::modify_cno as Function,
        evd_enable_func: evd::enable as Function,
        evd_disable_func: evd::disable as Function,
        evd_wait_func: evd::wait as Function,
        evd_resize_func: evd::resize as Function,
        evd_post_se_func: evd::post as Function,
        evd_dequeue_func: evd::dequeue as Function,
        evd_free_func: evd::free as Function,
        ep_create_func: endpoint::create as Function,
        ep_query_func: queries::query as Function,
        ep_modify_func: endpoint::modify as Function,
        ep_connect_func: connection::connect as Function,
        ep_dup_connect_func: connection::dup_connect as Function,
        ep_disconnect_func: connection::disconnect as Function,
        ep_post_send_func: post::send as Function,
        ep_post_recv_func: post::receive as Function,
        ep_post_rdma_read_func: post::read as Function,
        ep_post_rdma_write_func: post::write as Function,
        ep_get_status_func: queries::get_status as Function,
        ep_free_func: endpoint::free as Function,
        lmr_create_func: lmr::create as Function,
        lmr_query_func: lmr::query as Function,
        lmr_free_func: lmr::free as Function,
        rmr_create_func: rmr::create as Function,
        rmr_query_func: rmr::query as Function,
        rmr_bind_func: rmr::bind as Function,
        rmr_free_func: rmr::free as Function,
        psp_create_func: service_point::create_public as Function,
        psp_query_func: service_point::query_public as Function,
        psp_free_func: service_point::free_public as Function,
        rsp_create_func: service_point::create_reserved as Function,
        rsp_query_func: service_point::query_reserved as Function,
        rsp_free_func: service_point::free_reserved as Function,
        pz_create_func: zone::create as Function,
        pz_query_func: zone::query as Function,
        pz_free_func: zone::free as Function,
        psp_create_any_func: service_point::create_any as Function,
        ep_reset_func: connection::reset as Function,
        evd_set_unwaitable_func: evd::set_unwaitable as Function,
        evd_clear_unwaitable_func: evd::clear_unwaitable as Function,
        lmr_sync_rdma_read_func: lmr::synchronise as Function,
        lmr_sync_rdma_write_func: lmr::synchronise as Function,
        ep_create_with_srq_func: endpoint::create_with_srq as Function,
        ep_recv_query_func: queries::query_receives as Function,
        ep_set_watermark_func: queries::set_watermark as Function,
        srq_create_func: srq::create as Function,
        srq_free_func: srq::free as Function,
        srq_post_recv_func: srq::post as Function,
        srq_query_func: srq::query as Function,
        srq_resize_func: srq::resize as Function,
        srq_set_lw_func: srq::set_low_watermark as Function,
        csp_create_func: not_implemented as Function,
        csp_query_func: not_implemented as Function,
        csp_free_func: not_implemented as Function,
        ep_common_connect_func: connection::common_connect as Function,
        rmr_create_for_ep_func: not_implemented as Function,
        ep_post_send_with_invalidate_func: post::send_with_invalidate as Function,
        ep_post_rdma_read_to_rmr_func: not_implemented as Function,
        cno_fd_create_func: cno::create_with_descriptor as Function,
        cno_trigger_func: cno::take_trigger as Function,
        ia_ha_related_func: adapter::is_related as Function,
        handle_extendedop_func: extensions::operate as Function,
    }
}

control_calls!(
    /// It serves every signature, since the caller cleans up its own arguments.
    fn not_implemented() {
        Err(NOT_IMPLEMENTED)
    }
);
