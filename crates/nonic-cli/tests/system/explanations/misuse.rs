//! Refused calls, connections that fail, and when to say nothing.

use super::{Row, check};

#[test]
fn a_refusal_names_its_cause_and_its_object() {
    check("misuse.c", ROWS);
}

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("missing_attributes 0", &[
        "{qp}: ibv_modify_qp failed with EINVAL: for RC from INIT to RTR, attr_mask lacks IBV_QP_RQ_PSN and \
         IBV_QP_MIN_RNR_TIMER",
    ]),
    ("missing_attributes 0 --quiet", &[]),
    ("illegal_attribute 0", &[
        "{qp}: ibv_modify_qp failed with EINVAL: for RC from INIT to RTR, attr_mask must not have \
         IBV_QP_QKEY",
    ]),
    ("illegal_values 0", &[
        "{qp}: ibv_modify_qp failed with EINVAL: path_mtu, an enum ibv_mtu, is 1024, which is not a value \
         that it can have",
        "{qp}: ibv_modify_qp failed with EINVAL: max_dest_rd_atomic is 255, and the device allows at most *",
    ]),
    ("skipped_state 0", &[
        "{qp}: ibv_modify_qp failed with EINVAL: for RC from INIT to RTS, there is no such transition",
        "{qp}: ibv_post_send failed with EINVAL: the QP is in INIT, and takes no sends before it reaches \
         RTS",
    ]),
    ("empty_gid_entry 0", &[
        "{qp}: ibv_modify_qp failed with EINVAL: sgid_index 15 names an empty entry: the port has 0 \
         (fe80::*), 1 (*",
    ]),
    ("gid_of_another_family 0 --link=roce", &[
        "ibv_create_ah failed with EINVAL: sgid_index 0 is fe80::* and the dgid is *.*, of which only one \
         is IPv4: the port has 0 (fe80::*), 1 (*",
    ]),
    ("no_gid 0 --link=roce", &[
        "ibv_create_ah failed with EINVAL: ah_attr.is_global is 0, and an address on an Ethernet port needs \
         a GID",
    ]),
    ("full_send_queue 0", &[
        "{qp}: ibv_post_send failed with ENOMEM: the send queue is full, at its max_send_wr of 32: none of \
         its requests is signalled, so no completion will give their slots back",
    ]),
    ("full_send_queue 1", &[
        "{qp}: ibv_post_send failed with ENOMEM: the send queue is full, at its max_send_wr of 32: its \
         slots come back as completions are polled",
    ]),
    ("full_receive_queue 0", &[
        "{qp}: ibv_post_recv failed with ENOMEM: the receive queue is full: it was made for 32 requests",
    ]),
    ("too_much_inline_data 0", &[
        "{qp}: ibv_post_send failed with EINVAL: the request has 65 inline bytes, and the queue's \
         max_inline_data is 64",
    ]),
    ("cq_overrun 0", &[
        "{cq} failed with IBV_EVENT_CQ_ERR: it has overrun, with its 2 completions unpolled",
        "{qp}: failed with IBV_EVENT_QP_FATAL: it lost a completion, as {cq} has overrun",
    ]),
    ("objects_in_use 0", &[
        "ibv_dealloc_pd failed with EBUSY: it is still used by the region of lkey {key} and {qp}",
        "ibv_destroy_cq failed with EBUSY: it is still used by {qp}",
        "ibv_destroy_comp_channel failed with EBUSY: it is still used by {sends} and {receives}",
    ]),
    ("region_under_a_window 0", &[
        "ibv_dereg_mr failed with EBUSY: the region of lkey {key} is still used by the window of rkey \
         {window}",
    ]),
    ("region_lacks_bind_access 0", &[
        "{qp}: window bind (wr_id 1) failed with MW_BIND_ERR: the region of lkey {key} ({page}, 4096 bytes) \
         lacks IBV_ACCESS_MW_BIND",
    ]),
    ("destroyed_twice 0", &[
        "ibv_destroy_cq failed with ENOENT: the pointer to the CQ, {pointer}, names nothing that this \
         process has made and not yet destroyed",
    ]),
    ("bad_registrations 0", &[
        "ibv_reg_mr failed with EINVAL: IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_ATOMIC need \
         IBV_ACCESS_LOCAL_WRITE",
        "ibv_reg_mr failed with EFAULT: some of the 4096 bytes at 0x1000 are unmapped or not readable",
    ]),
    ("unacknowledged_event 0", &[
        "destroying {cq} is waiting for 1 event that the program has read and not acknowledged",
    ]),
    ("unacknowledged_cm_event 0", &[
        "destroying {id} is waiting for 1 event that the program has read and not acknowledged",
    ]),
    ("nobody_listens 0", &[
        "{qp}: the connection with 127.0.0.1:7471 failed with RDMA_CM_EVENT_REJECTED: nobody listens there \
         on port 7471 of RDMA_PS_TCP, among the programs with this one's --fabric, --link and --net",
    ]),
    ("rejected 0", &[
        "{qp}: the connection with 127.0.0.1:7471 failed with RDMA_CM_EVENT_REJECTED: the peer's program \
         rejected it, failed to accept it, or ended first",
    ]),
    ("rejected 1", &[]),
    ("port_is_taken 0", &[
        "rdma_bind_addr failed with EADDRINUSE: cannot bind 127.0.0.1:7471: *",
    ]),
    ("no_port_has_the_address 0", &[
        "* failed with RDMA_CM_EVENT_ADDR_ERROR: no port of this fabric has the address 203.0.113.9, and \
         other hosts need --net",
    ]),
    ("connect_before_the_route 0", &[
        "rdma_connect failed with EINVAL: *route*",
    ]),
    ("device_is_removed 0", &[
        "device 0 failed with IBV_EVENT_DEVICE_FATAL: it was removed from the fabric, as by `nonic device \
         remove`",
    ]),
    ("ordinary_teardown 0", &[]),
    ("probing 0", &[]),
    ("probing 1", &[
        "before the program exited, ibv_create_qp failed with EINVAL: max_inline_data is 65536, and the \
         device allows at most *",
        "status 3",
    ]),
    ("flood 0", &[
        "ibv_create_cq failed with EINVAL: comp_vector is 1001, and the device allows at most *",
        "ibv_create_cq failed with EINVAL: comp_vector is 1002, and the device allows at most *",
        "ibv_create_cq failed with EINVAL: comp_vector is 1003, and the device allows at most * (more like \
         this will be left out)",
        "ibv_create_cq failed with EINVAL: cqe is 0, and a CQ needs at least 1 entry",
    ]),
    ("standard_error_takes_nothing 0", &[]),
    ("standard_error_takes_nothing 1", &[]),
    ("name_with_control_codes 0", &[
        "{qp}: SEND (wr_id 0) was dropped: * (\\u{1b}[2J\\nnonic: x) is in RESET, *",
    ]),
];
