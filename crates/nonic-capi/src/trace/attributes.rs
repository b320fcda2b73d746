//! The attributes of QPs, paths and connections as text, under their names in C.

use std::net::Ipv6Addr;

use nonic::raw::{State, words};

use crate::abi::*;

/// Only those that `mask` names, since the others need not have been set.
pub fn changed(values: &ibv_qp_attr, mask: u32) -> String {
    let mut fields = Vec::new();
    macro_rules! show {
        ($($bit:ident $field:ident $form:expr;)+) => {$(
            if mask & $bit != 0 {
                fields.push(format!("{}={}", stringify!($field), $form(&values.$field)));
            }
        )+};
    }
    let state = |code: &u32| State::from_code(*code).map_or(code.to_string(), words::state);
    let hexadecimal = |number: &u32| format!("{number:#x}");
    show! {
        IBV_QP_STATE qp_state state;
        IBV_QP_CUR_STATE cur_qp_state state;
        IBV_QP_EN_SQD_ASYNC_NOTIFY en_sqd_async_notify u8::to_string;
        IBV_QP_ACCESS_FLAGS qp_access_flags hexadecimal;
        IBV_QP_PKEY_INDEX pkey_index u16::to_string;
        IBV_QP_PORT port_num u8::to_string;
        IBV_QP_QKEY qkey hexadecimal;
        IBV_QP_DEST_QPN dest_qp_num hexadecimal;
        IBV_QP_AV ah_attr path;
        IBV_QP_PATH_MTU path_mtu u32::to_string;
        IBV_QP_TIMEOUT timeout u8::to_string;
        IBV_QP_RETRY_CNT retry_cnt u8::to_string;
        IBV_QP_RNR_RETRY rnr_retry u8::to_string;
        IBV_QP_MIN_RNR_TIMER min_rnr_timer u8::to_string;
        IBV_QP_RQ_PSN rq_psn hexadecimal;
        IBV_QP_SQ_PSN sq_psn hexadecimal;
        IBV_QP_MAX_QP_RD_ATOMIC max_rd_atomic u8::to_string;
        IBV_QP_MAX_DEST_RD_ATOMIC max_dest_rd_atomic u8::to_string;
        IBV_QP_RATE_LIMIT rate_limit u32::to_string;
    }
    format!("{{{}}}", fields.join(", "))
}

pub fn path(path: &ibv_ah_attr) -> String {
    // SAFETY: any bytes are a GID.
    let (dgid, index) = (Ipv6Addr::from(unsafe { path.grh.dgid.raw }), path.grh.sgid_index);
    let route =
        if path.is_global == 0 { String::new() } else { format!(", dgid={dgid}, sgid_index={index}") };
    format!("{{port_num={}, dlid={}{route}}}", path.port_num, path.dlid)
}

pub fn of_new_qp(qp_type: u32, cap: &ibv_qp_cap) -> String {
    let kind = match qp_type {
        IBV_QPT_RC => "RC".into(),
        IBV_QPT_UC => "UC".into(),
        IBV_QPT_UD => "UD".into(),
        IBV_QPT_XRC_SEND => "XRC_SEND".into(),
        IBV_QPT_XRC_RECV => "XRC_RECV".into(),
        other => other.to_string(),
    };
    let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } = cap;
    format!(
        "{{qp_type={kind}, max_send_wr={max_send_wr}, max_recv_wr={max_recv_wr}, max_send_sge={max_send_sge}, \
         max_recv_sge={max_recv_sge}, max_inline_data={max_inline_data}}}"
    )
}

pub fn of_connection(terms: &rdma_conn_param) -> String {
    let rdma_conn_param {
        private_data_len,
        responder_resources,
        initiator_depth,
        retry_count,
        rnr_retry_count,
        ..
    } = terms;
    format!(
        "{{private_data_len={private_data_len}, responder_resources={responder_resources}, \
         initiator_depth={initiator_depth}, retry_count={retry_count}, rnr_retry_count={rnr_retry_count}}}"
    )
}
