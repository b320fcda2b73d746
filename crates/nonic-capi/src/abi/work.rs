//! Work requests, as lists and as the calls of an extended QP.

use super::*;

c_types! {
    struct ibv_sge {
        addr: u64,
        length: u32,
        lkey: u32,
    }

    struct ibv_data_buf {
        addr: *mut c_void,
        length: usize,
    }

    struct ibv_recv_wr {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }

    struct ibv_send_wr {
        wr_id: u64,
        next: *mut ibv_send_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        /// For the opcodes that invalidate, this is `invalidate_rkey`, in host byte order.
        imm_data: be32,
        wr: ibv_send_wr_target,
        /// Holds only XRC's `remote_srqn`.
        qp_type: u32,
        /// Shares its place with `tso`, which is smaller.
        bind_mw: ibv_send_wr_bind_mw,
    }

    union ibv_send_wr_target in ibv_send_wr.wr {
        rdma: ibv_send_wr_rdma,
        atomic: ibv_send_wr_atomic,
        ud: ibv_send_wr_ud,
    }

    struct ibv_send_wr_rdma in ibv_send_wr.wr.rdma {
        remote_addr: u64,
        rkey: u32,
    }

    struct ibv_send_wr_atomic in ibv_send_wr.wr.atomic {
        remote_addr: u64,
        compare_add: u64,
        swap: u64,
        rkey: u32,
    }

    struct ibv_send_wr_ud in ibv_send_wr.wr.ud {
        ah: *mut ibv_ah,
        remote_qpn: u32,
        remote_qkey: u32,
    }

    struct ibv_send_wr_bind_mw in ibv_send_wr.bind_mw {
        mw: *mut ibv_mw,
        rkey: u32,
        bind_info: ibv_mw_bind_info,
    }

    /// Programs call these slots with no check for null.
    struct ibv_qp_ex {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        /// Takes the rkey, the remote address, the value to compare and the value to swap in.
        wr_atomic_cmp_swp: c_function!(*mut ibv_qp_ex, u32, u64, u64, u64),
        wr_atomic_fetch_add: c_function!(*mut ibv_qp_ex, u32, u64, u64),
        wr_bind_mw: c_function!(*mut ibv_qp_ex, *mut ibv_mw, u32, *const ibv_mw_bind_info),
        wr_local_inv: c_function!(*mut ibv_qp_ex, u32),
        wr_rdma_read: c_function!(*mut ibv_qp_ex, u32, u64),
        wr_rdma_write: c_function!(*mut ibv_qp_ex, u32, u64),
        wr_rdma_write_imm: c_function!(*mut ibv_qp_ex, u32, u64, be32),
        wr_send: c_function!(*mut ibv_qp_ex),
        wr_send_imm: c_function!(*mut ibv_qp_ex, be32),
        wr_send_inv: c_function!(*mut ibv_qp_ex, u32),
        wr_send_tso: c_function!(*mut ibv_qp_ex, *mut c_void, u16, u16),
        /// Takes the address handle, the remote QP number and its Q_Key.
        wr_set_ud_addr: c_function!(*mut ibv_qp_ex, *mut ibv_ah, u32, u32),
        wr_set_xrc_srqn: c_function!(*mut ibv_qp_ex, u32),
        wr_set_inline_data: c_function!(*mut ibv_qp_ex, *mut c_void, usize),
        wr_set_inline_data_list: c_function!(*mut ibv_qp_ex, usize, *const ibv_data_buf),
        /// Takes the lkey, the address and the length.
        wr_set_sge: c_function!(*mut ibv_qp_ex, u32, u64, u32),
        wr_set_sge_list: c_function!(*mut ibv_qp_ex, usize, *const ibv_sge),
        wr_start: c_function!(*mut ibv_qp_ex),
        wr_complete: c_function!(*mut ibv_qp_ex => c_int),
        wr_abort: c_function!(*mut ibv_qp_ex),
        wr_atomic_write: c_function!(*mut ibv_qp_ex, u32, u64, *const c_void),
        wr_flush: c_function!(*mut ibv_qp_ex, u32, u64, usize, u8, u8),
    }
}

c_constants! {
    u32 {
        IBV_WR_RDMA_WRITE = 0,
        IBV_WR_RDMA_WRITE_WITH_IMM = 1,
        IBV_WR_SEND = 2,
        IBV_WR_SEND_WITH_IMM = 3,
        IBV_WR_RDMA_READ = 4,
        IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_WR_LOCAL_INV = 7,
        IBV_WR_BIND_MW = 8,
        IBV_WR_SEND_WITH_INV = 9,
        IBV_WR_TSO = 10,
        IBV_WR_DRIVER1 = 11,
        IBV_WR_FLUSH = 14,
        IBV_WR_ATOMIC_WRITE = 15,
    }

    u32 {
        IBV_SEND_FENCE = 1 << 0,
        IBV_SEND_SIGNALED = 1 << 1,
        IBV_SEND_SOLICITED = 1 << 2,
        IBV_SEND_INLINE = 1 << 3,
        IBV_SEND_IP_CSUM = 1 << 4,
    }
}
