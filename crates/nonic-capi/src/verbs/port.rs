//! What the port says of its state and its partitions.

use std::ffi::c_int;
use std::sync::Arc;

use nonic::raw::{Device, Port, limits};
use nonic::settings::Link;

use super::context::device_of;
use crate::abi::*;
use crate::entry::{Errno, given, require, write_sized};

// Codes of the specification's PortInfo. Four lanes of EDR make 100 Gb/s.
const WIDTH_4X: u8 = 2;
const SPEED_EDR: u8 = 32;
const LINK_UP: u8 = 5;
const ONE_VIRTUAL_LANE: u8 = 1;

export!(
    pub fn ibv_query_port(
        context: *mut ibv_context,
        number: u8,
        place: *mut ibv_port_attr,
    ) -> ErrnoValue<()> {
        // SAFETY: every version of the struct has this many bytes.
        unsafe { write_sized(place, COMPAT_PORT_ATTR_SIZE, &describe(context, number)?) }
    }

    fn ibv_query_pkey(
        context: *mut ibv_context,
        number: u8,
        index: c_int,
        key: Option<&mut be16>,
    ) -> MinusOne<()> {
        device_with_port(context, number.into())?;
        require(index == 0)?;
        *given(key)? = Port::P_KEY.to_be();
        Ok(())
    }

    fn ibv_get_pkey_index(context: *mut ibv_context, number: u8, key: be16) -> MinusOne<c_int> {
        device_with_port(context, number.into())?;
        if key == Port::P_KEY.to_be() { Ok(0) } else { Err(Errno::NOENT) }
    }
);

slot!(
    pub fn query_port(
        context: *mut ibv_context,
        number: u8,
        place: *mut ibv_port_attr,
        size: usize,
    ) -> ErrnoValue<()> {
        // SAFETY: the caller lends `size` bytes.
        unsafe { write_sized(place, size, &describe(context, number)?) }
    }
);

pub fn device_with_port(context: *mut ibv_context, number: u32) -> Result<Arc<Device>, Errno> {
    require(number == Port::NUMBER.into())?;
    device_of(context)
}

pub fn is_ethernet(port: &Port) -> bool {
    port.link() != Link::InfiniBand
}

fn describe(context: *mut ibv_context, number: u8) -> Result<ibv_port_attr, Errno> {
    let device = device_with_port(context, number.into())?;
    let port = device.port();
    let (link_layer, abilities, flags) = if is_ethernet(port) {
        (IBV_LINK_LAYER_ETHERNET, IBV_PORT_IP_BASED_GIDS, IBV_QPF_GRH_REQUIRED)
    } else {
        (IBV_LINK_LAYER_INFINIBAND, IBV_PORT_SYS_IMAGE_GUID_SUP | IBV_PORT_EXTENDED_SPEEDS_SUP, 0)
    };
    Ok(ibv_port_attr {
        state: IBV_PORT_ACTIVE,
        max_mtu: limits::MTU as u32,
        active_mtu: port.mtu() as u32,
        gid_tbl_len: port.gid_table_len() as c_int,
        port_cap_flags: IBV_PORT_CM_SUP | abilities,
        max_msg_sz: limits::MESSAGE_BYTES,
        pkey_tbl_len: 1,
        lid: port.lid().0,
        // The agent manages the subnet, from this same port.
        sm_lid: port.lid().0,
        max_vl_num: ONE_VIRTUAL_LANE,
        active_width: WIDTH_4X,
        active_speed: SPEED_EDR,
        active_speed_ex: SPEED_EDR.into(),
        phys_state: LINK_UP,
        link_layer,
        flags,
        ..ibv_port_attr::default()
    })
}
