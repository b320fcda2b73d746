//! Copies between the kernel's structs and the library's.

use crate::abi::*;

/// Copies fields that have the same name and type on both sides.
macro_rules! copy {
    ($to:expr, $from:expr; $($field:ident)+) => { $($to.$field = $from.$field;)+ };
}

export!(
    fn ibv_copy_ah_attr_from_kern(to: &mut ibv_ah_attr, from: &ib_uverbs_ah_attr) -> Void<()> {
        copy_address(to, from);
        Ok(())
    }

    /// Leaves `qp_state` as it is: callers set it beforehand, to say which transition they ask about.
    fn ibv_copy_qp_attr_from_kern(to: &mut ibv_qp_attr, from: &ib_uverbs_qp_attr) -> Void<()> {
        copy!(to, from; cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags);
        copy!(to, from; pkey_index alt_pkey_index en_sqd_async_notify sq_draining port_num alt_port_num);
        copy!(to, from; max_rd_atomic max_dest_rd_atomic);
        copy!(to, from; min_rnr_timer timeout alt_timeout retry_cnt rnr_retry);
        copy!(to.cap, from; max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
        copy_address(&mut to.ah_attr, &from.ah_attr);
        copy_address(&mut to.alt_ah_attr, &from.alt_ah_attr);
        Ok(())
    }
);

fn copy_address(to: &mut ibv_ah_attr, from: &ib_uverbs_ah_attr) {
    to.grh.dgid = from.grh.dgid.into();
    copy!(to.grh, from.grh; flow_label sgid_index hop_limit traffic_class);
    copy!(to, from; dlid sl src_path_bits static_rate is_global port_num);
}

/// The two forms of a path have the same fields, some in other types, so one body copies either way.
macro_rules! copy_path {
    ($to:ident, $from:ident) => {{
        ($to.dgid, $to.sgid) = ($from.dgid.into(), $from.sgid.into());
        ($to.raw_traffic, $to.reversible) = ($from.raw_traffic as _, $from.reversible as _);
        $to.mtu = $from.mtu as _;
        copy!($to, $from; dlid slid flow_label hop_limit traffic_class numb_path pkey sl preference);
        copy!($to, $from; mtu_selector rate_selector rate packet_life_time_selector packet_life_time);
        Ok(())
    }};
}

export!(
    fn ibv_copy_path_rec_from_kern(to: &mut ibv_sa_path_rec, from: &ib_user_path_rec) -> Void<()> {
        copy_path!(to, from)
    }

    fn ibv_copy_path_rec_to_kern(to: &mut ib_user_path_rec, from: &ibv_sa_path_rec) -> Void<()> {
        copy_path!(to, from)
    }
);
