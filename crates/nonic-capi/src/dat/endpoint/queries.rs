//! What an endpoint says of itself, and its watermarks.

use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr;

use super::Ep;
use crate::dat::abi::*;
use crate::dat::address;
use crate::dat::entry::{offer, query_result, require};
use crate::dat::evd::Evd;
use crate::dat::failure::MODEL_NOT_SUPPORTED;
use crate::dat::handles::{self, Object};

control_calls!(
    pub fn query(handle: Handle, mask: u64, result: Option<&mut dat_ep_param>) {
        let ep = handles::find::<Ep>(handle)?;
        let (result, status) = (query_result(mask, DAT_EP_FIELD_ALL, result)?, ep.endpoint.status()?);
        let local = status.local.map_or(ep.adapter().site.address, |local| local.ip());
        let qualifier = |address: Option<SocketAddr>| address.map_or(0, |address| address.port().into());
        let domain = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        *result = dat_ep_param {
            ia_handle: ep.adapter().consumers_handle(),
            ep_state: ep.state_in(status.phase),
            comm: dat_comm { domain, r#type: libc::SOCK_STREAM, protocol: libc::IPPROTO_TCP },
            local_ia_address_ptr: ep.notes.local.lend(address::to_c(local)),
            local_port_qual: qualifier(status.local),
            remote_ia_address_ptr: status
                .remote
                .map_or(ptr::null_mut(), |remote| ep.notes.remote.lend(address::to_c(remote.ip()))),
            remote_port_qual: qualifier(status.remote),
            pz_handle: ep.zone.handle,
            recv_evd_handle: ep.plan.ties.receives,
            request_evd_handle: ep.plan.ties.requests,
            connect_evd_handle: ep.plan.ties.connection,
            srq_handle: ep.plan.ties.srq,
            ep_attr: ep.plan.attributes,
        };
        Ok(())
    }

    pub fn get_status(
        handle: Handle,
        state: Option<&mut u32>,
        receives_idle: Option<&mut u32>,
        requests_idle: Option<&mut u32>,
    ) {
        let ep = handles::find::<Ep>(handle)?;
        // A request counts until it is taken off its CQ, and a suppressed one is never waited for.
        ep.gather_completions();
        let status = ep.endpoint.status()?;
        offer(state, ep.state_in(status.phase));
        offer(receives_idle, (status.receives == 0).into());
        offer(requests_idle, (status.sends == 0).into());
        Ok(())
    }

    /// Receives complete in order, so their span is their count.
    pub fn query_receives(handle: Handle, count: Option<&mut c_int>, span: Option<&mut c_int>) {
        let ep = handles::find::<Ep>(handle)?;
        ep.gather_completions();
        let is_known = ep.plan.ties.srq == NULL_HANDLE;
        let held = if is_known { ep.endpoint.status()?.receives as c_int } else { DAT_VALUE_UNKNOWN };
        offer(count, held);
        offer(span, held);
        Ok(())
    }

    /// Messages arrive in order, so an endpoint holds at most one of its SRQ's buffers. A watermark
    /// of one or more is therefore never passed, and needs no watching.
    pub fn set_watermark(handle: Handle, soft: c_int, hard: c_int) {
        let ep = handles::find::<Ep>(handle)?;
        require(soft >= DAT_WATERMARK_INFINITE, 2)?;
        require(hard >= DAT_WATERMARK_INFINITE, 3)?;
        let is_kept = |mark| mark == DAT_WATERMARK_INFINITE || (mark > 0 && ep.plan.ties.srq != NULL_HANDLE);
        if !is_kept(soft) || !is_kept(hard) {
            return Err(MODEL_NOT_SUPPORTED);
        }
        ep.exclusively(|present| {
            let mut marked = present.clone();
            marked.plan.attributes.srq_soft_hw = soft;
            handles::replace(handle, marked, || Ok(()))
        })
    }
);

impl Ep {
    fn gather_completions(&self) {
        for evd in [self.plan.ties.receives, self.plan.ties.requests] {
            handles::find::<Evd>(evd).iter().for_each(|evd| evd.gather());
        }
    }
}
