//! Connecting and disconnecting endpoints.

use std::ffi::c_int;
use std::net::SocketAddr;

use libc::sockaddr;
use nonic::raw::Errno;
use nonic::raw::cm::Parameters;
use nonic::raw::dispatch::{CONNECT_DATA_BYTES, ConnectionRequest, Manner, Phase};

use super::Ep;
use super::plan::QUALITIES;
use crate::dat::abi::*;
use crate::dat::entry::{self, private_data, require};
use crate::dat::failure::{Failure, MODEL_NOT_SUPPORTED, Outcome, meaning};
use crate::dat::handles::{self, Object};
use crate::dat::{Dat, address};

control_calls!(
    pub fn connect(
        handle: Handle,
        peer: *const sockaddr,
        qualifier: u64,
        timeout: u32,
        size: c_int,
        data: *const u8,
        quality: u32,
        flags: u32,
    ) {
        let ep = handles::find::<Ep>(handle)?;
        // SAFETY: the consumer passes an address, and that much data.
        let (mut peer, data) =
            unsafe { (address::read(peer)?, private_data(size, data, CONNECT_DATA_BYTES, 5)?) };
        require(qualifier != 0, 3)?;
        require(timeout != 0, 4)?;
        require(quality & !QUALITIES == 0, 7)?;
        require(
            flags & !(DAT_CONNECT_MULTIPATH_REQUESTED_FLAG | DAT_CONNECT_MULTIPATH_REQUIRED_FLAG) == 0,
            8,
        )?;
        if flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG != 0 {
            return Err(MODEL_NOT_SUPPORTED);
        }
        peer.set_port(address::port_for(qualifier));
        ep.connect(peer, timeout, data)
    }

    /// The address has the port in it.
    pub fn common_connect(handle: Handle, peer: *const sockaddr, timeout: u32, size: c_int, data: *const u8) {
        let ep = handles::find::<Ep>(handle)?;
        // SAFETY: the consumer passes an address, and that much data.
        let (peer, data) =
            unsafe { (address::read(peer)?, private_data(size, data, CONNECT_DATA_BYTES, 4)?) };
        require(peer.port() != 0, 2)?;
        require(timeout != 0, 3)?;
        ep.connect(peer, timeout, data)
    }

    /// Connects to where `model` is connected.
    pub fn dup_connect(
        handle: Handle,
        model: Handle,
        timeout: u32,
        size: c_int,
        data: *const u8,
        quality: u32,
    ) {
        let ep = handles::find::<Ep>(handle)?;
        let model = handles::find_in::<Ep>(ep.adapter(), model)?;
        require(timeout != 0, 3)?;
        // SAFETY: the consumer passes that much data.
        let data = unsafe { private_data(size, data, CONNECT_DATA_BYTES, 4) }?;
        require(quality & !QUALITIES == 0, 6)?;
        let status = model.endpoint.status()?;
        let peer = status.remote.filter(|_| status.phase == Phase::Connected);
        ep.connect(peer.ok_or_else(|| model.wrong_state())?, timeout, data)
    }

    pub fn disconnect(handle: Handle, flags: u32) {
        let ep = handles::find::<Ep>(handle)?;
        let manner = match flags {
            DAT_CLOSE_ABRUPT_FLAG => Manner::Abrupt,
            DAT_CLOSE_GRACEFUL_FLAG => Manner::Graceful,
            _ => return Err(Failure::argument(2)),
        };
        ep.endpoint.disconnect(manner).map_err(|error| meaning(Errno::BADFD, ep.wrong_state())(error))
    }

    pub fn reset(handle: Handle) {
        let ep = handles::find::<Ep>(handle)?;
        ep.check_unclaimed()?;
        ep.endpoint.reset().map_err(|error| meaning(Errno::BADFD, ep.wrong_state())(error))
    }
);

impl Ep {
    fn connect(&self, peer: SocketAddr, timeout: u32, private_data: Vec<u8>) -> Outcome {
        self.check_unclaimed()?;
        self.begin(|ep| ep.endpoint.connect(peer, ep.parameters(private_data), entry::timeout(timeout)))
    }

    pub fn accept(&self, request: &ConnectionRequest<Dat>, private_data: Vec<u8>) -> Outcome {
        self.begin(|ep| {
            let (own, theirs) = (ep.parameters(private_data), &request.parameters);
            // Neither end may have more READs outstanding than the other has room for.
            let parameters = Parameters {
                responder_resources: own.responder_resources.min(theirs.responder_resources),
                initiator_depth: own.initiator_depth.min(theirs.initiator_depth),
                ..own
            };
            request.accept(&ep.endpoint, &parameters)
        })
    }

    /// A modify that overlapped this would drop the QP that is connecting, with no event.
    fn begin(&self, handshake: impl FnOnce(&Self) -> nonic::raw::Result<()>) -> Outcome {
        self.exclusively(|ep| {
            handshake(ep)
                .map_err(|error| ep.refusal(error, ep.plan.ties.connection, DAT_INVALID_STATE_EP_EVD_CONNECT))
        })
    }

    fn parameters(&self, private_data: Vec<u8>) -> Parameters {
        Parameters {
            private_data,
            responder_resources: Some(self.plan.attributes.max_rdma_read_in as u8),
            initiator_depth: Some(self.plan.attributes.max_rdma_read_out as u8),
            flow_control: true,
            ..Parameters::default()
        }
    }
}
