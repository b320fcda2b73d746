//! Reading a datagram.

use nonic_proto::cm::{Call, CommId, Content, Ece, Letter, Offer, RejectReason, Rejection, Service, Subject};
use nonic_proto::subnet::PKey;
use nonic_proto::{AckTimeout, Gid, Guid, Mtu, Psn, QKey, Qpn, RetryCount, RnrRetry, Transport};

use super::SPACES;
use super::fields::*;

pub fn letter(mad: &Mad) -> Option<Letter> {
    let (first, second, nobody) =
        (CommId(mad.get(SENDER) as u32), CommId(mad.get(RECEIVER) as u32), CommId(0));
    let (sender, receiver, content) = match mad.get(ATTRIBUTE) {
        req::ID => (first, nobody, Content::Request(request(mad)?)),
        sidr_req::ID => (first, nobody, Content::Request(service_request(mad))),
        sidr_rep::ID => {
            (nobody, first, Content::ServiceReply(service(mad.get(sidr_rep::SERVICE)), service_reply(mad)))
        }
        mra::ID => (first, second, Content::Wait(subject(mad.get(mra::SUBJECT)))),
        rep::ID => (first, second, Content::Reply(reply(mad), Guid(mad.get(rep::GUID)))),
        rej::ID => (first, second, reject(mad)),
        rtu::ID => (first, second, Content::ReadyToUse),
        dreq::ID => (first, second, Content::DisconnectRequest(qpn(mad, dreq::QPN))),
        drep::ID => (first, second, Content::DisconnectReply),
        _ => return None,
    };
    Some(Letter { transaction: mad.get(TRANSACTION), sender, receiver, content })
}

fn request(mad: &Mad) -> Option<Call> {
    use req::*;
    let transport = match (mad.get(TRANSPORT), mad.get(EXTENDED_TRANSPORT)) {
        (0, 0) => Some(Transport::Rc),
        (1, 0) => Some(Transport::Uc),
        _ => None,
    };
    let offer = Offer {
        starting_psn: Psn::truncate(mad.get(PSN) as u32),
        responder_resources: mad.get(RESPONDER_RESOURCES) as u8,
        initiator_depth: mad.get(INITIATOR_DEPTH) as u8,
        flow_control: mad.get(FLOW_CONTROL) == 1,
        retry_count: RetryCount::saturating(mad.get(RETRY_COUNT) as u8),
        rnr_retry: RnrRetry::saturating(mad.get(RNR_RETRY) as u8),
        has_srq: mad.get(SRQ) == 1,
        ece: Ece { vendor: mad.get(VENDOR) as u32, options: mad.get(MODIFIER) as u32 },
        ..Offer::bare(transport.unwrap_or(Transport::Rc), qpn(mad, QPN), &mad.0[PRIVATE])
    };
    Some(Call {
        // No listener can have a transport that the device lacks.
        service: if transport.is_some() { service(mad.get(SERVICE)) } else { service(0) },
        guid: Guid(mad.get(GUID)),
        gids: [Gid(mad.0[LOCAL_GID].try_into().ok()?), Gid(mad.0[REMOTE_GID].try_into().ok()?)],
        pkey: PKey(mad.get(P_KEY) as u16),
        traffic_class: mad.get(TRAFFIC_CLASS) as u8,
        mtu: Mtu::from_code(mad.get(MTU) as u32)?,
        ack_timeout: AckTimeout::new(mad.get(ACK_TIMEOUT) as u8)?,
        offer,
    })
}

fn service_request(mad: &Mad) -> Call {
    let (guid, gids, traffic_class, mtu, ack_timeout) = Default::default();
    let offer = Offer::bare(Transport::Ud, Qpn::default(), &mad.0[sidr_req::PRIVATE]);
    let pkey = PKey(mad.get(sidr_req::P_KEY) as u16);
    Call {
        service: service(mad.get(sidr_req::SERVICE)),
        guid,
        gids,
        pkey,
        traffic_class,
        mtu,
        ack_timeout,
        offer,
    }
}

/// A reply does not repeat the request's transport, so it reads as RC.
fn reply(mad: &Mad) -> Offer {
    use rep::*;
    let vendor = VENDOR.into_iter().fold(0, |vendor, field| vendor << 8 | mad.get(field) as u32);
    Offer {
        starting_psn: Psn::truncate(mad.get(PSN) as u32),
        responder_resources: mad.get(RESPONDER_RESOURCES) as u8,
        initiator_depth: mad.get(INITIATOR_DEPTH) as u8,
        flow_control: mad.get(FLOW_CONTROL) == 1,
        rnr_retry: RnrRetry::saturating(mad.get(RNR_RETRY) as u8),
        has_srq: mad.get(SRQ) == 1,
        ece: Ece { vendor, options: mad.get(MODIFIER) as u32 },
        ..Offer::bare(Transport::Rc, qpn(mad, QPN), &mad.0[PRIVATE])
    }
}

fn reject(mad: &Mad) -> Content {
    let reason = RejectReason::from_code(mad.get(rej::REASON) as u16);
    let rejection = Rejection { reason, private_data: mad.0[rej::PRIVATE].into() };
    Content::Reject(rejection, subject(mad.get(rej::SUBJECT)), Guid(mad.get(rej::GUID)))
}

fn service_reply(mad: &Mad) -> Result<Offer, Rejection> {
    use sidr_rep::*;
    let refuse = |reason| Err(Rejection { reason, private_data: mad.0[PRIVATE].into() });
    let vendor = (mad.get(VENDOR_HIGH) << 8 | mad.get(VENDOR_LOW)) as u32;
    match mad.get(STATUS) as u8 {
        FOUND => Ok(Offer {
            qkey: QKey(mad.get(QKEY) as u32),
            ece: Ece { vendor, options: mad.get(MODIFIER) as u32 },
            ..Offer::bare(Transport::Ud, qpn(mad, QPN), &mad.0[PRIVATE])
        }),
        NO_SUCH_SERVICE => refuse(RejectReason::InvalidServiceId),
        _ => refuse(RejectReason::Consumer),
    }
}

fn service(id: u64) -> Service {
    Service {
        space: SPACES.iter().find(|(_, prefix)| *prefix == id >> 16).map(|(space, _)| *space),
        port: id as u16,
    }
}

fn subject(code: u64) -> Subject {
    [Subject::Request, Subject::Reply].get(code as usize).copied().unwrap_or(Subject::Other)
}

fn qpn(mad: &Mad, field: Field) -> Qpn {
    Qpn::truncate(mad.get(field) as u32)
}
