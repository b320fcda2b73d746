//! Address vectors and address handles.

use std::mem::offset_of;

use nonic::raw::{
    self, AddressHandle, AddressVector, Completion, GRH_BYTES, Gid, GlobalRoute, Lid, Opcode, Pd, Qpn, Status,
};

use super::pd;
use super::port::find_port;
use crate::abi::*;
use crate::entry::{Errno, given};
use crate::handles::shared::InUse;
use crate::handles::{self, Kind};

/// An `ibv_grh`, as bytes: it lies in a receive buffer, at any alignment.
type Grh = [u8; GRH_BYTES];

impl Kind for AddressHandle {
    type C = ibv_ah;
    type Whole = ibv_ah;

    const NOUN: &str = "address handle";
    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_ah, handle));

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(self, address)
    }
}

export!(
    fn ibv_create_ah(pd: *mut ibv_pd, attributes: Option<&ibv_ah_attr>) -> Null<*mut ibv_ah> {
        create(pd, &pd::find(pd)?, given(attributes)?.into())
    }

    fn ibv_create_ah_from_wc(
        pd: *mut ibv_pd,
        wc: Option<&ibv_wc>,
        grh: Option<&Grh>,
        port: u8,
    ) -> Null<*mut ibv_ah> {
        let domain = pd::find(pd)?;
        create(pd, &domain, way_back(domain.context(), port, given(wc)?, grh)?)
    }

    fn ibv_init_ah_from_wc(
        context: *mut ibv_context,
        port: u8,
        wc: Option<&ibv_wc>,
        grh: Option<&Grh>,
        attributes: Option<&mut ibv_ah_attr>,
    ) -> MinusOne<()> {
        *given(attributes)? = way_back(context, port, given(wc)?, grh)?.into();
        Ok(())
    }

    fn ibv_destroy_ah(ah: *mut ibv_ah) -> ErrnoValue<()> {
        handles::destroy::<AddressHandle>(ah)
    }
);

fn create(pd: *mut ibv_pd, domain: &InUse<Pd>, vector: AddressVector) -> Result<*mut ibv_ah, Errno> {
    let ah = ibv_ah { context: domain.context(), pd, ..ibv_ah::default() };
    handles::create(ah.context, |_| Ok((ah, AddressHandle::new(domain, vector)?)))
}

fn way_back(
    context: *mut ibv_context,
    port: u8,
    wc: &ibv_wc,
    grh: Option<&Grh>,
) -> Result<AddressVector, Errno> {
    let grh = (wc.wc_flags & IBV_WC_GRH != 0).then(|| given(grh)).transpose()?;
    let completion = Completion {
        source_lid: Lid(wc.slid),
        service_level: wc.sl,
        path_bits: wc.dlid_path_bits,
        ..Completion::new(wc.wr_id, Status::Success, Opcode::Receive, Qpn::truncate(wc.qp_num))
    };
    Ok(raw::way_back(&find_port(context, port.into())?, &completion, grh)?)
}

impl From<&ibv_ah_attr> for AddressVector {
    fn from(attributes: &ibv_ah_attr) -> Self {
        let route = &attributes.grh;
        Self {
            port: attributes.port_num,
            lid: Lid(attributes.dlid),
            service_level: attributes.sl,
            source_path_bits: attributes.src_path_bits,
            static_rate: attributes.static_rate,
            global: (attributes.is_global != 0).then(|| GlobalRoute {
                destination: Gid(route.dgid.into()),
                source_index: route.sgid_index,
                flow_label: route.flow_label,
                hop_limit: route.hop_limit,
                traffic_class: route.traffic_class,
            }),
        }
    }
}

impl From<AddressVector> for ibv_ah_attr {
    fn from(vector: AddressVector) -> Self {
        let route = vector.global.unwrap_or_default();
        Self {
            grh: ibv_global_route {
                dgid: route.destination.0.into(),
                flow_label: route.flow_label,
                sgid_index: route.source_index,
                hop_limit: route.hop_limit,
                traffic_class: route.traffic_class,
            },
            dlid: vector.lid.0,
            sl: vector.service_level,
            src_path_bits: vector.source_path_bits,
            static_rate: vector.static_rate,
            is_global: vector.global.is_some().into(),
            port_num: vector.port,
        }
    }
}
