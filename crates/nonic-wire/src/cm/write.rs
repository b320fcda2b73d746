//! Writing a datagram.

use nonic_proto::cm::{Call, Content, Letter, Offer, RejectReason, Rejection, Service, Subject};
use nonic_proto::{Guid, Transport};

use super::fields::*;
use super::{PREAMBLE, SPACES};

/// An Ethernet path has no LIDs, and says so with the permissive one at each end.
const NO_LIDS: u32 = u32::MAX;
const HOP_LIMIT: u8 = 64;

// These are powers of two, in units of 4.096 µs. A peer sends a message this often, 16 times.
const RESPONSE_TIMEOUT: u8 = 18;
const CM_RETRIES: u8 = 15;
/// How much longer it is to wait after each MRA.
const SERVICE_TIMEOUT: u8 = 22;
const ACK_DELAY: u8 = 15;

pub fn letter(letter: &Letter) -> Mad {
    let mut mad = Mad([0; 256]);
    mad.put_bytes(0..PREAMBLE.len(), &PREAMBLE);
    mad.put(TRANSACTION, letter.transaction);
    let attribute = match &letter.content {
        Content::Request(call) if call.offer.transport.is_connected() => request(&mut mad, call),
        Content::Request(call) => service_request(&mut mad, call),
        Content::Wait(subject) => {
            mad.put(mra::SUBJECT, *subject as u8);
            mad.put(mra::SERVICE_TIMEOUT, SERVICE_TIMEOUT);
            mra::ID
        }
        Content::Reply(offer, guid) => reply(&mut mad, offer, *guid),
        Content::Reject(rejection, subject, guid) => reject(&mut mad, rejection, *subject, *guid),
        Content::ReadyToUse => rtu::ID,
        Content::DisconnectRequest(qpn) => {
            mad.put(dreq::QPN, qpn.get());
            dreq::ID
        }
        Content::DisconnectReply => drep::ID,
        Content::ServiceReply(service, outcome) => service_reply(&mut mad, *service, outcome),
    };
    mad.put(ATTRIBUTE, attribute);
    match attribute {
        sidr_rep::ID => mad.put(sidr_rep::REQUEST, letter.receiver.0),
        req::ID | sidr_req::ID => mad.put(SENDER, letter.sender.0),
        _ => {
            mad.put(SENDER, letter.sender.0);
            mad.put(RECEIVER, letter.receiver.0);
        }
    }
    mad
}

fn request(mad: &mut Mad, call: &Call) -> u64 {
    use req::*;
    let offer = &call.offer;
    mad.put(MODIFIER, offer.ece.options);
    mad.put(VENDOR, offer.ece.vendor);
    mad.put(SERVICE, service_id(call.service));
    mad.put(GUID, call.guid.0);
    mad.put(QPN, offer.qpn.get());
    mad.put(RESPONDER_RESOURCES, offer.responder_resources);
    mad.put(INITIATOR_DEPTH, offer.initiator_depth);
    mad.put(REMOTE_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT);
    mad.put(TRANSPORT, offer.transport == Transport::Uc);
    mad.put(FLOW_CONTROL, offer.flow_control);
    mad.put(PSN, offer.starting_psn.get());
    mad.put(LOCAL_RESPONSE_TIMEOUT, RESPONSE_TIMEOUT);
    mad.put(RETRY_COUNT, offer.retry_count.get());
    mad.put(P_KEY, call.pkey.0);
    mad.put(MTU, call.mtu as u8);
    mad.put(RNR_RETRY, offer.rnr_retry.get());
    mad.put(req::CM_RETRIES, self::CM_RETRIES);
    mad.put(SRQ, offer.has_srq);
    mad.put(LIDS, NO_LIDS);
    mad.put_bytes(LOCAL_GID, &call.gids[0].0);
    mad.put_bytes(REMOTE_GID, &call.gids[1].0);
    mad.put(TRAFFIC_CLASS, call.traffic_class);
    mad.put(req::HOP_LIMIT, self::HOP_LIMIT);
    mad.put(ACK_TIMEOUT, call.ack_timeout.code());
    mad.put_bytes(PRIVATE, &offer.private_data);
    ID
}

fn service_request(mad: &mut Mad, call: &Call) -> u64 {
    mad.put(sidr_req::P_KEY, call.pkey.0);
    mad.put(sidr_req::SERVICE, service_id(call.service));
    mad.put_bytes(sidr_req::PRIVATE, &call.offer.private_data);
    sidr_req::ID
}

fn reply(mad: &mut Mad, offer: &Offer, guid: Guid) -> u64 {
    use rep::*;
    mad.put(MODIFIER, offer.ece.options);
    VENDOR.into_iter().zip([16, 8, 0]).for_each(|(field, shift)| mad.put(field, offer.ece.vendor >> shift));
    mad.put(QPN, offer.qpn.get());
    mad.put(PSN, offer.starting_psn.get());
    mad.put(RESPONDER_RESOURCES, offer.responder_resources);
    mad.put(INITIATOR_DEPTH, offer.initiator_depth);
    mad.put(rep::ACK_DELAY, self::ACK_DELAY);
    mad.put(FLOW_CONTROL, offer.flow_control);
    mad.put(RNR_RETRY, offer.rnr_retry.get());
    mad.put(SRQ, offer.has_srq);
    mad.put(GUID, guid.0);
    mad.put_bytes(PRIVATE, &offer.private_data);
    ID
}

fn reject(mad: &mut Mad, rejection: &Rejection, subject: Subject, guid: Guid) -> u64 {
    mad.put(rej::SUBJECT, subject as u8);
    mad.put(rej::REASON, rejection.reason.code());
    // Its sender never learnt the peer's ID, so the peer finds the connection by this.
    if rejection.reason == RejectReason::Timeout {
        mad.put(rej::INFO_LENGTH, 8u8);
        mad.put(rej::GUID, guid.0);
    }
    mad.put_bytes(rej::PRIVATE, &rejection.private_data);
    rej::ID
}

fn service_reply(mad: &mut Mad, service: Service, outcome: &Result<Offer, Rejection>) -> u64 {
    use sidr_rep::*;
    mad.put(SERVICE, service_id(service));
    match outcome {
        Ok(offer) => {
            mad.put(MODIFIER, offer.ece.options);
            mad.put(VENDOR_HIGH, offer.ece.vendor >> 8);
            mad.put(VENDOR_LOW, offer.ece.vendor);
            mad.put(QPN, offer.qpn.get());
            mad.put(QKEY, offer.qkey.0);
            mad.put_bytes(PRIVATE, &offer.private_data);
        }
        Err(rejection) => {
            mad.put(
                STATUS,
                if rejection.reason == RejectReason::InvalidServiceId { NO_SUCH_SERVICE } else { REJECTED },
            );
            mad.put_bytes(PRIVATE, &rejection.private_data);
        }
    }
    ID
}

fn service_id(Service { space, port }: Service) -> u64 {
    SPACES.iter().find(|(known, _)| Some(*known) == space).map_or(0, |(_, prefix)| prefix << 16)
        | u64::from(port)
}
