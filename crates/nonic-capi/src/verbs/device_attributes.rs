//! What the device says of its identity, its limits and its abilities.

use std::ffi::c_int;
use std::sync::Arc;

use nonic::raw::{Context, Port, limits};
use nonic_os::clock;

use super::context::device_of;
use crate::abi::*;
use crate::entry::{Errno, c_text, check_flags, given, insist, write_sized};
use crate::handles;

/// A locally administered OUI, which the IEEE gives to no vendor.
pub const VENDOR: u32 = 0x02_6e_6f;
/// perftest picks an adapter's quirks by this number alone, and has none for this one.
pub const PART: u32 = 0x6e63;
/// 4.096 µs times two to this power: a responder that must be scheduled can be slow to answer.
const ACK_DELAY: u8 = 15;

const ABILITIES: u32 = IBV_DEVICE_BAD_PKEY_CNTR
    | IBV_DEVICE_BAD_QKEY_CNTR
    | IBV_DEVICE_CURR_QP_STATE_MOD
    | IBV_DEVICE_PORT_ACTIVE_EVENT
    | IBV_DEVICE_SYS_IMAGE_GUID
    | IBV_DEVICE_RC_RNR_NAK_GEN
    | IBV_DEVICE_SRQ_RESIZE
    | IBV_DEVICE_MEM_WINDOW
    | IBV_DEVICE_MEM_WINDOW_TYPE_2B
    | IBV_DEVICE_MEM_MGT_EXTENSIONS
    | IBV_DEVICE_XRC;

const ON_DEMAND_UD: u32 = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
const ON_DEMAND_UC: u32 = ON_DEMAND_UD | IBV_ODP_SUPPORT_WRITE;
const ON_DEMAND_RC: u32 =
    ON_DEMAND_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | IBV_ODP_SUPPORT_ATOMIC_WRITE;
const SENDING_TYPES: u32 = 1 << IBV_QPT_RC | 1 << IBV_QPT_UC | 1 << IBV_QPT_UD | 1 << IBV_QPT_XRC_SEND;

export!(
    pub fn ibv_query_device(context: *mut ibv_context, place: *mut ibv_device_attr) -> ErrnoValue<()> {
        let attributes = describe(&*handles::find::<Arc<Context>>(context)?)?;
        // SAFETY: the caller lends a whole struct.
        unsafe { write_sized(place, size_of::<ibv_device_attr>(), &attributes) }
    }
);

slot!(
    pub fn query_device_ex(
        context: *mut ibv_context,
        input: *const ibv_query_device_ex_input,
        place: *mut ibv_device_attr_ex,
        size: usize,
    ) -> ErrnoValue<()> {
        // SAFETY: the caller passes null or a struct.
        insist(unsafe { input.as_ref() }.is_none_or(|input| input.comp_mask == 0), "comp_mask is not 0")?;
        insist(size >= size_of::<ibv_device_attr>(), "attr_size is too small")?;
        // SAFETY: the slot was found in this context, which a forked child's registry does not list.
        let context = unsafe { handles::behind::<Arc<Context>>(context) };
        let all = describe_fully(context)?;
        // SAFETY: the caller lends `size` bytes.
        unsafe { write_sized(place, size, &if context.is_iwarp() { narrow_extended(all) } else { all }) }
    }

    pub fn query_rt_values(context: *mut ibv_context, values: *mut ibv_values_ex) -> ErrnoValue<()> {
        // SAFETY: the caller passes null or a struct.
        let values = given(unsafe { values.as_mut() })?;
        check_flags(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK, 0)?;
        device_of(context)?;
        if values.comp_mask != 0 {
            // As on an adapter, the whole count of ticks is in the lesser field.
            values.raw_clock = libc::timespec { tv_sec: 0, tv_nsec: clock::now() as _ };
        }
        Ok(())
    }
);

fn describe_fully(context: &Context) -> Result<ibv_device_attr_ex, Errno> {
    let plain = describe(context)?;
    let per_transport_caps = ibv_odp_transport_caps {
        rc_odp_caps: ON_DEMAND_RC,
        uc_odp_caps: ON_DEMAND_UC,
        ud_odp_caps: ON_DEMAND_UD,
    };
    Ok(ibv_device_attr_ex {
        orig_attr: plain,
        device_cap_flags_ex: u64::from(plain.device_cap_flags) | IB_UVERBS_DEVICE_ATOMIC_WRITE,
        phys_port_cnt_ex: plain.phys_port_cnt.into(),
        odp_caps: ibv_odp_caps {
            general_caps: IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
            per_transport_caps,
        },
        xrc_odp_caps: ON_DEMAND_RC & !IBV_ODP_SUPPORT_RECV,
        completion_timestamp_mask: u64::MAX >> 1,
        hca_core_clock: clock::KILOHERTZ,
        packet_pacing_caps: ibv_packet_pacing_caps {
            qp_rate_limit_min: 1,
            qp_rate_limit_max: u32::MAX,
            supported_qpts: SENDING_TYPES,
        },
        cq_mod_caps: ibv_cq_moderation_caps {
            max_cq_count: u16::MAX,
            max_cq_period: limits::MODERATION_PERIOD.as_micros() as u16,
        },
        max_dm_size: context.device().limits().device_memory_bytes,
        ..ibv_device_attr_ex::default()
    })
}

fn describe(context: &Context) -> Result<ibv_device_attr, Errno> {
    let (guid, ports) = context.identity()?;
    let guid = guid.0.to_be();
    let most = context.device().limits();
    let reads = c_int::from(most.outstanding_reads);
    let all = ibv_device_attr {
        fw_ver: c_text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: most.region_bytes,
        page_size_cap: !(nonic_os::page_size() as u64 - 1),
        vendor_id: VENDOR,
        vendor_part_id: PART,
        max_qp: most.qps as c_int,
        max_qp_wr: most.qp_depth as c_int,
        device_cap_flags: ABILITIES,
        max_sge: most.sges as c_int,
        max_sge_rd: most.sges as c_int,
        max_cq: most.cqs as c_int,
        max_cqe: most.cq_entries as c_int,
        max_mr: most.regions as c_int,
        max_pd: most.pds as c_int,
        max_qp_rd_atom: reads,
        max_res_rd_atom: reads * most.qps as c_int,
        max_qp_init_rd_atom: reads,
        atomic_cap: IBV_ATOMIC_GLOB,
        max_mw: most.windows as c_int,
        max_ah: most.address_handles as c_int,
        max_srq: most.srqs as c_int,
        max_srq_wr: most.srq_depth as c_int,
        max_srq_sge: most.sges as c_int,
        max_mcast_grp: limits::MULTICAST_GROUPS as c_int,
        max_mcast_qp_attach: limits::QPS_IN_GROUP as c_int,
        max_total_mcast_qp_attach: (limits::MULTICAST_GROUPS * limits::QPS_IN_GROUP) as c_int,
        max_pkeys: Port::PKEY_TABLE_LEN as u16,
        local_ca_ack_delay: ACK_DELAY,
        phys_port_cnt: ports,
        ..ibv_device_attr::default()
    };
    Ok(if context.is_iwarp() { narrow(all) } else { all })
}

/// Leaves out what iWARP does not have.
fn narrow(all: ibv_device_attr) -> ibv_device_attr {
    let lacking =
        IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_XRC;
    ibv_device_attr {
        device_cap_flags: all.device_cap_flags & !lacking,
        max_ah: 0,
        max_mcast_grp: 0,
        max_mcast_qp_attach: 0,
        max_total_mcast_qp_attach: 0,
        ..all
    }
}

fn narrow_extended(mut all: ibv_device_attr_ex) -> ibv_device_attr_ex {
    let rc_odp_caps = ON_DEMAND_RC & !IBV_ODP_SUPPORT_ATOMIC_WRITE;
    all.odp_caps.per_transport_caps = ibv_odp_transport_caps { rc_odp_caps, ..Default::default() };
    all.device_cap_flags_ex &= !IB_UVERBS_DEVICE_ATOMIC_WRITE;
    all.packet_pacing_caps.supported_qpts = 1 << IBV_QPT_RC;
    ibv_device_attr_ex { xrc_odp_caps: 0, ..all }
}
