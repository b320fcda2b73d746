//! What the two ends of a connection say to each other.

use serde::{Deserialize, Serialize};

use crate::{Psn, QKey, Qpn, RetryCount, RnrRetry, Transport};

/// What follows the request, a REQ or SIDR_REQ, which is an [`Offer`] and creates the passive end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// REP, or a SIDR_REP that accepts.
    Reply(Offer),
    /// REJ, or a SIDR_REP that refuses.
    Reject(Rejection),
    /// RTU.
    ReadyToUse,
    /// DREQ.
    DisconnectRequest,
    /// DREP.
    DisconnectReply,
}

/// What one end tells the other about its QP.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub transport: Transport,
    pub qpn: Qpn,
    pub starting_psn: Psn,
    pub qkey: QKey,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: bool,
    /// For both ends. Only a request's counts.
    pub retry_count: RetryCount,
    /// For the other end's sends.
    pub rnr_retry: RnrRetry,
    pub has_srq: bool,
    pub ece: Ece,
    pub private_data: Vec<u8>,
}

/// Enhanced connection establishment: a vendor's options, which the connection manager only carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ece {
    pub vendor: u32,
    pub options: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub reason: RejectReason,
    pub private_data: Vec<u8>,
}

impl From<RejectReason> for Rejection {
    fn from(reason: RejectReason) -> Self {
        Self { reason, private_data: Vec::new() }
    }
}

/// A REJ's reason, by its code in the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RejectReason {
    NoResources = 3,
    /// The sender gave up waiting.
    Timeout = 4,
    /// Nobody listens there.
    InvalidServiceId = 8,
    InvalidTransport = 9,
    Consumer = 28,
    VendorOption = 35,
}

/// Each space has its own port numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PortSpace {
    Tcp,
    Udp,
    Ib,
    Ipoib,
}

/// The message that private data rides in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrivateData {
    Request,
    Reply,
    Reject,
}

impl PrivateData {
    /// The room left in the 256-byte datagram, where a request may also carry an IP header.
    pub fn capacity(self, transport: Transport, has_ip_header: bool) -> usize {
        let header = if has_ip_header { 36 } else { 0 };
        match (self, transport.is_connected()) {
            (Self::Request, true) => 92 - header,
            (Self::Reply, true) => 196,
            (Self::Reject, true) => 148,
            (Self::Request, false) => 216 - header,
            (Self::Reply | Self::Reject, false) => 136,
        }
    }
}
