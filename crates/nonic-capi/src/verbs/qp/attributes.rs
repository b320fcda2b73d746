//! Changing and reading a QP's attributes.

use nonic::raw::{
    Access, AckTimeout, Attributes, Change, Mask, Mtu, Psn, QKey, Qpn, RetryCount, RnrRetry, RnrTimer, State,
};

use super::QueuePair;
use crate::abi::*;
use crate::entry::{Errno, given, require};
use crate::handles;

export!(
    pub fn ibv_modify_qp(qp: *mut ibv_qp, values: Option<&ibv_qp_attr>, mask: u32) -> ErrnoValue<()> {
        let change = change(given(values)?, given(Mask::from_bits(mask))?)?;
        handles::find::<QueuePair>(qp)?.qp.modify(&change)?;
        refresh_state(qp);
        Ok(())
    }

    /// The mask is only a hint, so everything is filled in.
    pub fn ibv_query_qp(
        qp: *mut ibv_qp,
        values: Option<&mut ibv_qp_attr>,
        _mask: u32,
        creation: Option<&mut ibv_qp_init_attr>,
    ) -> ErrnoValue<()> {
        let (values, creation) = (given(values)?, given(creation)?);
        let found = handles::find::<QueuePair>(qp)?;
        let options = found.qp.options();
        let (cap, sq_sig_all) = (options.capacities.into(), options.signal_all.into());
        *values = ibv_qp_attr { cap, ..found.qp.query()?.into() };
        // SAFETY: the QP was found, so its struct is live.
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = unsafe {
            (*qp).state = values.qp_state;
            *qp
        };
        *creation = ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        Ok(())
    }
);

/// Brings `ibv_qp.state` up to date, unless the QP has been destroyed.
pub fn refresh_state(qp: *mut ibv_qp) {
    if let Ok(found) = handles::find::<QueuePair>(qp)
        && let Ok(attributes) = found.qp.query()
    {
        // SAFETY: the QP was found, so its struct is live.
        unsafe { (*qp).state = attributes.state as u32 };
    }
}

/// Reads only what `mask` names, since programs leave the rest unset.
fn change(from: &ibv_qp_attr, mask: Mask) -> Result<Change, Errno> {
    let mut change = Change::new(mask, Attributes::default());
    let to = &mut change.values;
    for attribute in mask {
        match attribute {
            Mask::STATE => to.state = given(State::from_code(from.qp_state))?,
            Mask::CUR_STATE => change.assumed_state = given(State::from_code(from.cur_qp_state))?,
            Mask::EN_SQD_ASYNC_NOTIFY => to.announce_drained = from.en_sqd_async_notify != 0,
            Mask::ACCESS_FLAGS => to.access = Access::from_bits_truncate(from.qp_access_flags),
            Mask::PKEY_INDEX => to.pkey_index = from.pkey_index,
            Mask::PORT => to.port = from.port_num,
            Mask::QKEY => to.qkey = QKey(from.qkey),
            Mask::AV => to.vector = (&from.ah_attr).into(),
            Mask::PATH_MTU => to.mtu = given(Mtu::from_code(from.path_mtu))?,
            Mask::TIMEOUT => to.timeout = given(AckTimeout::new(from.timeout))?,
            Mask::RETRY_CNT => to.retry_count = RetryCount::saturating(from.retry_cnt),
            Mask::RNR_RETRY => to.rnr_retry = RnrRetry::saturating(from.rnr_retry),
            Mask::MIN_RNR_TIMER => to.rnr_timer = given(RnrTimer::new(from.min_rnr_timer))?,
            Mask::RQ_PSN => to.receive_psn = Psn::truncate(from.rq_psn),
            Mask::SQ_PSN => to.send_psn = Psn::truncate(from.sq_psn),
            Mask::MAX_QP_RD_ATOMIC => to.initiator_depth = from.max_rd_atomic,
            Mask::MAX_DEST_RD_ATOMIC => to.responder_resources = from.max_dest_rd_atomic,
            Mask::DEST_QPN => to.peer = given(Qpn::new(from.dest_qp_num))?,
            Mask::PATH_MIG_STATE => {
                require(from.path_mig_state <= IBV_MIG_ARMED)?;
                change.arms_migration = from.path_mig_state != IBV_MIG_MIGRATED;
            }
            // The device refuses the others by the mask alone.
            _ => {}
        }
    }
    Ok(change)
}

impl From<Attributes> for ibv_qp_attr {
    fn from(attributes: Attributes) -> Self {
        Self {
            qp_state: attributes.state as u32,
            cur_qp_state: attributes.state as u32,
            path_mtu: attributes.mtu as u32,
            path_mig_state: IBV_MIG_MIGRATED,
            qkey: attributes.qkey.0,
            rq_psn: attributes.receive_psn.get(),
            sq_psn: attributes.send_psn.get(),
            dest_qp_num: attributes.peer.get(),
            qp_access_flags: attributes.access.bits(),
            ah_attr: attributes.vector.into(),
            pkey_index: attributes.pkey_index,
            en_sqd_async_notify: attributes.announce_drained.into(),
            sq_draining: attributes.is_draining.into(),
            max_rd_atomic: attributes.initiator_depth,
            max_dest_rd_atomic: attributes.responder_resources,
            min_rnr_timer: attributes.rnr_timer.code(),
            port_num: attributes.port,
            timeout: attributes.timeout.code(),
            retry_cnt: attributes.retry_count.get(),
            rnr_retry: attributes.rnr_retry.get(),
            ..Self::default()
        }
    }
}
