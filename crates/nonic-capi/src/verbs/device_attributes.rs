//! What the device says of its identity, its limits and its abilities.

use std::ffi::c_int;

use nonic::raw::{Port, limits};

use super::context::device_of;
use crate::abi::*;
use crate::entry::{Errno, c_text, require, write_sized};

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
    | IBV_DEVICE_MEM_WINDOW_TYPE_2B;

export!(
    pub fn ibv_query_device(context: *mut ibv_context, place: *mut ibv_device_attr) -> ErrnoValue<()> {
        // SAFETY: the caller lends a whole struct.
        unsafe { write_sized(place, size_of::<ibv_device_attr>(), &describe(context)?) }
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
        require(unsafe { input.as_ref() }.is_none_or(|input| input.comp_mask == 0))?;
        require(size >= size_of::<ibv_device_attr>())?;
        let plain = describe(context)?;
        let extended = ibv_device_attr_ex {
            orig_attr: plain,
            device_cap_flags_ex: plain.device_cap_flags.into(),
            phys_port_cnt_ex: plain.phys_port_cnt.into(),
            ..ibv_device_attr_ex::default()
        };
        // SAFETY: the caller lends `size` bytes.
        unsafe { write_sized(place, size, &extended) }
    }
);

fn describe(context: *mut ibv_context) -> Result<ibv_device_attr, Errno> {
    let device = device_of(context)?;
    let guid = device.guid()?.0.to_be();
    let reads = c_int::from(limits::OUTSTANDING_READS);
    Ok(ibv_device_attr {
        fw_ver: c_text(env!("CARGO_PKG_VERSION")),
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: limits::REGION_BYTES,
        page_size_cap: !(nonic_os::page_size() as u64 - 1),
        vendor_id: VENDOR,
        vendor_part_id: PART,
        max_qp: limits::QPS as c_int,
        max_qp_wr: limits::QUEUE_DEPTH as c_int,
        device_cap_flags: ABILITIES,
        max_sge: limits::SGES as c_int,
        max_sge_rd: limits::SGES as c_int,
        max_cq: limits::CQS as c_int,
        max_cqe: limits::CQ_ENTRIES as c_int,
        max_mr: limits::REGIONS as c_int,
        max_pd: limits::PDS as c_int,
        max_qp_rd_atom: reads,
        max_res_rd_atom: reads * limits::QPS as c_int,
        max_qp_init_rd_atom: reads,
        atomic_cap: IBV_ATOMIC_GLOB,
        max_mw: limits::WINDOWS as c_int,
        max_ah: limits::ADDRESS_HANDLES as c_int,
        max_srq: limits::SRQS as c_int,
        max_srq_wr: limits::QUEUE_DEPTH as c_int,
        max_srq_sge: limits::SGES as c_int,
        max_mcast_grp: limits::MULTICAST_GROUPS as c_int,
        max_mcast_qp_attach: limits::QPS_IN_GROUP as c_int,
        max_total_mcast_qp_attach: (limits::MULTICAST_GROUPS * limits::QPS_IN_GROUP) as c_int,
        max_pkeys: Port::PKEY_TABLE_LEN as u16,
        local_ca_ack_delay: ACK_DELAY,
        phys_port_cnt: device.layout()?.topology.ports,
        ..ibv_device_attr::default()
    })
}
