//! What an endpoint is made from: its EVDs, its SRQ and its attributes.

use std::ffi::c_int;

use nonic::raw::dispatch::{Endpoint, EndpointOptions, Streams};
use nonic::raw::{Arm, Capacities, Transport, limits};

use crate::dat::Dat;
use crate::dat::abi::*;
use crate::dat::entry::{count, require};
use crate::dat::evd::Evd;
use crate::dat::failure::{Failure, NOT_IMPLEMENTED, Outcome};
use crate::dat::handles;
use crate::dat::srq::Srq;
use crate::dat::zone::Zone;

pub const COMPLETION_FLAGS: u32 = DAT_COMPLETION_SUPPRESS_FLAG
    | DAT_COMPLETION_SOLICITED_WAIT_FLAG
    | DAT_COMPLETION_UNSIGNALLED_FLAG
    | DAT_COMPLETION_BARRIER_FENCE_FLAG
    | DAT_COMPLETION_EVD_THRESHOLD_FLAG
    | DAT_COMPLETION_LMR_INVALIDATE_FENCE_FLAG;

/// All get the same service.
pub const QUALITIES: u32 = DAT_QOS_HIGH_THROUGHPUT | DAT_QOS_LOW_LATENCY | DAT_QOS_ECONOMY | DAT_QOS_PREMIUM;

const DEFAULT_DEPTH: c_int = 64;
const DEFAULT_SEGMENTS: c_int = 8;
const DEFAULT_READS: c_int = 8;

#[derive(Clone, Copy)]
pub struct Plan {
    pub ties: Ties,
    pub attributes: dat_ep_attr,
}

/// Any of them may be null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ties {
    pub receives: Handle,
    pub requests: Handle,
    pub connection: Handle,
    pub srq: Handle,
}

impl Plan {
    /// `position` is that of the argument that the attributes came in.
    pub fn new(ties: Ties, wanted: Option<&dat_ep_attr>, position: u32) -> Outcome<Self> {
        let wanted = wanted.copied().unwrap_or_else(default_attributes);
        check(&wanted, position)?;
        // No named attribute means anything here, and the lists are the consumer's to free.
        let attributes = dat_ep_attr {
            ep_transport_specific_count: 0,
            ep_transport_specific: 0,
            ep_provider_specific_count: 0,
            ep_provider_specific: 0,
            ..wanted
        };
        Ok(Self { ties, attributes })
    }

    /// With the fields of `new` that `mask` names.
    pub fn modified(mut self, mask: u64, new: &dat_ep_param) -> Outcome<Self> {
        macro_rules! take {
            ($($bit:ident => $own:expr, $new:expr;)+) => { $(if mask & $bit != 0 { $own = $new; })+ };
        }
        let (ties, own, wanted) = (&mut self.ties, &mut self.attributes, &new.ep_attr);
        take! {
            DAT_EP_FIELD_RECV_EVD_HANDLE => ties.receives, new.recv_evd_handle;
            DAT_EP_FIELD_REQUEST_EVD_HANDLE => ties.requests, new.request_evd_handle;
            DAT_EP_FIELD_CONNECT_EVD_HANDLE => ties.connection, new.connect_evd_handle;
            DAT_EP_FIELD_EP_ATTR_SERVICE_TYPE => own.service_type, wanted.service_type;
            DAT_EP_FIELD_EP_ATTR_MAX_MESSAGE_SIZE => own.max_message_size, wanted.max_message_size;
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_SIZE => own.max_rdma_size, wanted.max_rdma_size;
            DAT_EP_FIELD_EP_ATTR_QOS => own.qos, wanted.qos;
            DAT_EP_FIELD_EP_ATTR_RECV_COMPLETION_FLAGS =>
                own.recv_completion_flags, wanted.recv_completion_flags;
            DAT_EP_FIELD_EP_ATTR_REQUEST_COMPLETION_FLAGS =>
                own.request_completion_flags, wanted.request_completion_flags;
            DAT_EP_FIELD_EP_ATTR_MAX_RECV_DTOS => own.max_recv_dtos, wanted.max_recv_dtos;
            DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_DTOS => own.max_request_dtos, wanted.max_request_dtos;
            DAT_EP_FIELD_EP_ATTR_MAX_RECV_IOV => own.max_recv_iov, wanted.max_recv_iov;
            DAT_EP_FIELD_EP_ATTR_MAX_REQUEST_IOV => own.max_request_iov, wanted.max_request_iov;
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IN => own.max_rdma_read_in, wanted.max_rdma_read_in;
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_OUT => own.max_rdma_read_out, wanted.max_rdma_read_out;
            DAT_EP_FIELD_EP_ATTR_SRQ_SOFT_HW => own.srq_soft_hw, wanted.srq_soft_hw;
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_READ_IOV => own.max_rdma_read_iov, wanted.max_rdma_read_iov;
            DAT_EP_FIELD_EP_ATTR_MAX_RDMA_WRITE_IOV => own.max_rdma_write_iov, wanted.max_rdma_write_iov;
        }
        Self::new(self.ties, Some(&self.attributes), 3)
    }

    pub fn capacities(&self) -> Capacities {
        let own = &self.attributes;
        Capacities {
            sends: own.max_request_dtos as u32,
            receives: own.max_recv_dtos as u32,
            send_sges: own.max_request_iov.max(own.max_rdma_read_iov).max(own.max_rdma_write_iov).max(1)
                as u32,
            receive_sges: own.max_recv_iov.max(1) as u32,
            inline_bytes: 0,
        }
    }

    pub fn wakes_only_if_solicited(&self) -> bool {
        // A completed request must always wake its waiter.
        self.attributes.recv_completion_flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG != 0
            && self.ties.receives != self.ties.requests
    }

    pub fn build(&self, zone: &Zone, tag: Handle) -> Outcome<Endpoint<Dat>> {
        let (adapter, ties) = (&zone.adapter, self.ties);
        let evd = |handle, stream, role| {
            (handle != NULL_HANDLE).then(|| Evd::for_role(adapter, handle, stream, role)).transpose()
        };
        let receives = evd(ties.receives, Streams::COMPLETIONS, DAT_INVALID_HANDLE_EVD_RECV)?;
        let sends = evd(ties.requests, Streams::COMPLETIONS, DAT_INVALID_HANDLE_EVD_REQUEST)?;
        let connection = evd(ties.connection, Streams::CONNECTIONS, DAT_INVALID_HANDLE_EVD_CONN)?;
        let srq =
            (ties.srq != NULL_HANDLE).then(|| handles::find_in::<Srq>(adapter, ties.srq)).transpose()?;
        if srq.is_some() && receives.is_none() {
            return Err(Failure::handle(DAT_INVALID_HANDLE_EVD_RECV));
        }
        let options = EndpointOptions {
            transport: Transport::Rc,
            capacities: self.capacities(),
            receives: receives.as_ref(),
            sends: sends.as_ref(),
            connection: connection.as_ref(),
            shared_queue: srq.as_ref().map(|srq| &srq.queue),
            tag,
        };
        let endpoint = Endpoint::new(adapter.hub()?, &zone.pd, options)?;
        if let Some(receives) = receives.filter(|_| self.wakes_only_if_solicited()) {
            receives.set_wake_condition(Arm::Solicited)?;
        }
        Ok(endpoint)
    }
}

fn check(wanted: &dat_ep_attr, position: u32) -> Outcome {
    if wanted.service_type == DAT_IB_SERVICE_TYPE_UD {
        return Err(NOT_IMPLEMENTED);
    }
    require(wanted.service_type == DAT_SERVICE_TYPE_RC && wanted.qos & !QUALITIES == 0, position)?;
    require(
        (wanted.recv_completion_flags | wanted.request_completion_flags) & !COMPLETION_FLAGS == 0,
        position,
    )?;
    require(wanted.max_message_size.max(wanted.max_rdma_size) <= limits::MESSAGE_BYTES, position)?;
    let counts = [
        (wanted.max_recv_dtos, limits::QUEUE_DEPTH),
        (wanted.max_request_dtos, limits::QUEUE_DEPTH),
        (wanted.max_recv_iov, limits::SGES),
        (wanted.max_request_iov, limits::SGES),
        (wanted.max_rdma_read_iov, limits::SGES),
        (wanted.max_rdma_write_iov, limits::SGES),
        (wanted.max_rdma_read_in, limits::OUTSTANDING_READS.into()),
        (wanted.max_rdma_read_out, limits::OUTSTANDING_READS.into()),
    ];
    counts.into_iter().try_for_each(|(value, most)| count(value, 0, most, position).map(drop))
}

fn default_attributes() -> dat_ep_attr {
    dat_ep_attr {
        service_type: DAT_SERVICE_TYPE_RC,
        max_message_size: limits::MESSAGE_BYTES,
        max_rdma_size: limits::MESSAGE_BYTES,
        max_recv_dtos: DEFAULT_DEPTH,
        max_request_dtos: DEFAULT_DEPTH,
        max_recv_iov: DEFAULT_SEGMENTS,
        max_request_iov: DEFAULT_SEGMENTS,
        max_rdma_read_in: DEFAULT_READS,
        max_rdma_read_out: DEFAULT_READS,
        srq_soft_hw: DAT_WATERMARK_INFINITE,
        max_rdma_read_iov: DEFAULT_SEGMENTS,
        max_rdma_write_iov: DEFAULT_SEGMENTS,
        ..dat_ep_attr::default()
    }
}
