//! Changing and reading a QP's attributes.

use nonic::raw::{
    self, Access, AckTimeout, Attributes, Change, Mask, Mtu, Psn, QKey, Qpn, RateLimit, RetryCount, RnrRetry,
    RnrTimer, State, XrcTarget,
};

use super::QueuePair;
use crate::abi::*;
use crate::entry::{Errno, concerns, decoded, given, insist};
use crate::handles::{self, Found};
use crate::verbs::device_attributes::VENDOR;

/// A QP of either kind that an `ibv_qp` can stand for.
pub(super) enum AnyQp {
    WithQueues(Found<QueuePair>),
    Target(Found<XrcTarget>),
}

impl AnyQp {
    pub fn find(qp: *mut ibv_qp) -> Result<Self, Errno> {
        handles::find(qp).map(Self::WithQueues).or_else(|_| handles::find(qp).map(Self::Target))
    }

    fn modify(&self, change: &Change) -> raw::Result<()> {
        match self {
            Self::WithQueues(found) => found.qp.modify(change),
            Self::Target(target) => target.modify(change),
        }
    }

    fn query(&self) -> raw::Result<Attributes> {
        match self {
            Self::WithQueues(found) => found.qp.query(),
            Self::Target(target) => target.query(),
        }
    }
}

export!(
    pub fn ibv_modify_qp(qp: *mut ibv_qp, values: Option<&ibv_qp_attr>, mask: u32) -> ErrnoValue<()> {
        let (found, mask) = (AnyQp::find(qp)?, decoded("attr_mask", mask, Mask::from_bits)?);
        let modified = change(given(values)?, mask).and_then(|change| Ok(found.modify(&change)?));
        // SAFETY: the QP was found, so its struct is live.
        modified.inspect_err(|_| unsafe { concerns(qp) })?;
        drop(found);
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
        let found = AnyQp::find(qp)?;
        let (cap, sq_sig_all) = match &found {
            AnyQp::WithQueues(found) => {
                (found.qp.options().capacities.into(), found.qp.options().signal_all.into())
            }
            AnyQp::Target(_) => Default::default(),
        };
        *values = ibv_qp_attr { cap, ..found.query()?.into() };
        // SAFETY: the QP was found, so its struct is live.
        let ibv_qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = unsafe {
            (*qp).state = values.qp_state;
            *qp
        };
        *creation = ibv_qp_init_attr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
        Ok(())
    }

    /// The device has no options to offer.
    fn ibv_query_ece(qp: *mut ibv_qp, ece: Option<&mut ibv_ece>) -> ErrnoValue<()> {
        AnyQp::find(qp)?;
        *given(ece)? = ibv_ece { vendor_id: VENDOR, options: 0, comp_mask: 0 };
        Ok(())
    }

    /// Leaves in `ece` the options that were accepted, which are none.
    fn ibv_set_ece(qp: *mut ibv_qp, ece: Option<&mut ibv_ece>) -> ErrnoValue<()> {
        let (_, ece) = (AnyQp::find(qp)?, given(ece)?);
        insist(ece.comp_mask == 0, "comp_mask is not 0").map(|()| ece.options = 0)
    }
);

slot!(
    pub fn modify_qp_rate_limit(qp: *mut ibv_qp, request: *mut ibv_qp_rate_limit_attr) -> ErrnoValue<()> {
        // SAFETY: the caller passes null or a struct.
        let request = given(unsafe { request.as_ref() })?;
        insist(request.comp_mask == 0, "comp_mask is not 0")?;
        let rate_limit =
            RateLimit { kilobits_per_second: request.rate_limit, burst_bytes: request.max_burst_sz };
        let change = Change::new(Mask::RATE_LIMIT, Attributes { rate_limit, ..Attributes::default() });
        Ok(handles::find::<QueuePair>(qp)?.qp.modify(&change)?)
    }
);

/// Brings `ibv_qp.state` up to date, unless the QP has been destroyed.
pub fn refresh_state(qp: *mut ibv_qp) {
    if let Ok(found) = AnyQp::find(qp)
        && let Ok(attributes) = found.query()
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
            Mask::STATE => to.state = decoded("qp_state", from.qp_state, State::from_code)?,
            Mask::CUR_STATE => {
                change.assumed_state = decoded("cur_qp_state", from.cur_qp_state, State::from_code)?
            }
            Mask::EN_SQD_ASYNC_NOTIFY => to.announce_drained = from.en_sqd_async_notify != 0,
            Mask::ACCESS_FLAGS => to.access = Access::from_bits_truncate(from.qp_access_flags),
            Mask::PKEY_INDEX => to.pkey_index = from.pkey_index,
            Mask::PORT => to.port = from.port_num,
            Mask::QKEY => to.qkey = QKey(from.qkey),
            Mask::AV => to.vector = (&from.ah_attr).into(),
            Mask::PATH_MTU => to.mtu = decoded("path_mtu, an enum ibv_mtu,", from.path_mtu, Mtu::from_code)?,
            Mask::TIMEOUT => to.timeout = decoded("timeout", from.timeout, AckTimeout::new)?,
            Mask::RETRY_CNT => to.retry_count = RetryCount::saturating(from.retry_cnt),
            Mask::RNR_RETRY => to.rnr_retry = RnrRetry::saturating(from.rnr_retry),
            Mask::MIN_RNR_TIMER => {
                to.rnr_timer = decoded("min_rnr_timer", from.min_rnr_timer, RnrTimer::new)?
            }
            Mask::RQ_PSN => to.receive_psn = Psn::truncate(from.rq_psn),
            Mask::SQ_PSN => to.send_psn = Psn::truncate(from.sq_psn),
            Mask::MAX_QP_RD_ATOMIC => to.initiator_depth = from.max_rd_atomic,
            Mask::MAX_DEST_RD_ATOMIC => to.responder_resources = from.max_dest_rd_atomic,
            Mask::DEST_QPN => to.peer = decoded("dest_qp_num", from.dest_qp_num, Qpn::new)?,
            Mask::RATE_LIMIT => to.rate_limit.kilobits_per_second = from.rate_limit,
            Mask::PATH_MIG_STATE => {
                decoded("path_mig_state", from.path_mig_state, |state| {
                    (state <= IBV_MIG_ARMED).then_some(())
                })?;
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
            rate_limit: attributes.rate_limit.kilobits_per_second,
            ..Self::default()
        }
    }
}
