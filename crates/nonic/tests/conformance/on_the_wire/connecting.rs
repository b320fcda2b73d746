//! The connection manager on QP 1.

use nonic_proto::cm::{Call, CommId, Content, Letter, Offer, Service, Subject};
use nonic_wire::cm as codec;

use super::*;
use crate::harness::cm::*;

impl Puppet {
    fn post(&self, letter: &Letter) {
        let (packet, payload) = codec::encode(letter);
        self.send(packet, &payload);
    }

    /// Passes over any letter that is only being sent again.
    #[track_caller]
    fn letter(&mut self, is_wanted: impl Fn(&Content) -> bool) -> Letter {
        until("a letter", || {
            self.poll()
                .and_then(|heard| codec::decode(&heard.packet, &heard.payload))
                .filter(|letter| is_wanted(&letter.content))
        })
    }

    #[track_caller]
    fn refusal(&mut self) -> RejectReason {
        let Content::Reject(rejection, ..) =
            self.letter(|content| matches!(content, Content::Reject(..))).content
        else {
            unreachable!()
        };
        rejection.reason
    }

    fn request(&self, id: u32, port: u16, qpn: u32) -> Letter {
        let private_data = codec::add_ip_header((self.address, 4000).into(), self.device, b"hello");
        let call = Call {
            service: Service { space: Some(PortSpace::Tcp), port },
            guid: Guid(1),
            gids: [self.address.into(), self.device.into()],
            pkey: PKey::DEFAULT,
            traffic_class: 0,
            mtu: Mtu::B512,
            ack_timeout: AckTimeout::new(19).unwrap(),
            offer: Offer { starting_psn: FIRST, ..Offer::bare(Rc, Qpn::truncate(qpn), &private_data) },
        };
        Letter {
            transaction: id.into(),
            sender: CommId(id),
            receiver: CommId(0),
            content: Content::Request(call),
        }
    }

    /// The passive end of a connection that has had no RTU yet, and its reply.
    fn call(&mut self, listener: &CmId) -> (End, Letter) {
        self.post(&self.request(1, listener.address().port(), PUPPET_QPN.get()));
        (listener.answer(), self.letter(is_reply))
    }
}

fn is_reply(content: &Content) -> bool {
    matches!(content, Content::Reply(..))
}

fn listening() -> (Puppet, CmId) {
    let listener = member().listener(Rc);
    (Puppet::facing(&listener.member), listener)
}

#[test]
fn a_repeated_request_is_one_request_and_gets_an_mra_and_then_the_reply() {
    let (mut puppet, listener) = listening();
    let request = puppet.request(1, listener.address().port(), PUPPET_QPN.get());
    (0..2).for_each(|_| puppet.post(&request));
    puppet.letter(|content| *content == Content::Wait(Subject::Request));
    let (id, parameters) = listener.request();
    assert_eq!(parameters.private_data, [&b"hello"[..], &[0; 51]].concat());
    assert_eq!(id.route().unwrap().remote, Some((puppet.address, 4000).into()));
    let end = id.with_qp(listener.member.endpoint(Rc));
    end.id.accept(&Parameters::default()).unwrap();
    let Attributes { mtu, timeout, send_psn, peer, .. } = end.qp.qp.query().unwrap();
    assert_eq!((mtu, timeout.code(), send_psn, peer), (Mtu::B512, 19, FIRST, PUPPET_QPN));
    let reply = puppet.letter(is_reply);
    assert_eq!(puppet.letter(is_reply), reply, "with no RTU it is sent again");
    (0..2).for_each(|_| puppet.post(&reply.answer(Content::ReadyToUse)));
    expect_event!(end.id, Established);
    pause();
    assert!(!end.id.has_event() && !listener.has_event());
}

#[test]
fn data_stands_in_for_an_rtu_that_was_lost() {
    let (mut puppet, listener) = listening();
    let (end, reply) = puppet.call(&listener);
    let Content::Reply(offer, _) = reply.content else { unreachable!() };
    end.qp.receive(3, []);
    puppet.send(Packet::new(Rc, offer.qpn, offer.starting_psn, sending(Position::Only)), &[]);
    expect_event!(end.id, Established);
    assert_eq!(end.qp.received().id, 3);
}

#[test]
fn only_the_peer_can_disconnect_and_every_disconnect_request_is_answered() {
    let (mut puppet, listener) = listening();
    let (end, reply) = puppet.call(&listener);
    puppet.post(&reply.answer(Content::ReadyToUse));
    expect_event!(end.id, Established);
    let request = Letter { transaction: 77, ..reply.answer(Content::DisconnectRequest(end.qp.number())) };
    let mut stranger = Puppet::facing(&listener.member);
    stranger.post(&request);
    stranger.letter(|content| *content == Content::DisconnectReply);
    puppet.post(&Letter { sender: CommId(2), ..request.clone() });
    puppet.post(&reply.answer(Content::DisconnectRequest(PUPPET_QPN)));
    pause();
    assert!(!end.id.has_event());
    for _ in 0..2 {
        puppet.post(&request);
        assert_eq!(puppet.letter(|content| *content == Content::DisconnectReply).transaction, 77);
    }
    expect_event!(end.id, Disconnected);
    assert!(!end.id.has_event());
}

#[test]
fn a_request_for_a_qp_that_is_still_connected_ends_both_connections() {
    let (mut puppet, listener) = listening();
    let (end, reply) = puppet.call(&listener);
    puppet.post(&reply.answer(Content::ReadyToUse));
    expect_event!(end.id, Established);
    let again = puppet.request(2, listener.address().port(), PUPPET_QPN.get());
    puppet.post(&again);
    assert_eq!(puppet.refusal(), RejectReason::Stale);
    let leaving = puppet.letter(|content| *content == Content::DisconnectRequest(PUPPET_QPN));
    puppet.post(&leaving.answer(Content::DisconnectReply));
    expect_event!(end.id, Disconnected);
    puppet.post(&again);
    listener.request();
}

#[test]
fn what_belongs_to_no_connection_is_refused_with_its_reason() {
    let (mut puppet, listener) = listening();
    puppet.post(&puppet.request(1, listener.address().port() ^ 1, 5));
    assert_eq!(puppet.refusal(), RejectReason::InvalidServiceId);
    let reply = Content::Reply(Offer::bare(Rc, PUPPET_QPN, &[]), Guid(1));
    puppet.post(&Letter { transaction: 1, sender: CommId(1), receiver: CommId(2), content: reply });
    assert_eq!(puppet.refusal(), RejectReason::InvalidCommId);
    let (packet, payload) = codec::encode(&puppet.request(1, listener.address().port(), 5));
    puppet.send(packet, &payload[..252]);
    await_drops(&listener.member, Discard::Malformed, 1);
    assert!(!listener.has_event());
}

#[test]
fn a_flood_of_requests_fills_a_backlog_and_no_more() {
    let (mut puppet, listener) = listening();
    let port = listener.address().port();
    for id in 1..=4200 {
        puppet.post(&puppet.request(id, port, id + 1));
        // The refusal shows that the agent has read this far, so its socket never overflows.
        if id % 50 == 0 {
            puppet.post(&puppet.request(0, port ^ 1, 0));
            puppet.refusal();
        }
    }
    await_drops(&listener.member, Discard::Refused, 4200 - 4096);
}

#[test]
fn a_host_with_nothing_on_the_port_refuses_like_one_with_no_listener() {
    let member = member();
    let end = member.caller(Rc, (new_address(), 7471).into()).with_qp(member.endpoint(Rc));
    end.id.connect(&Parameters::default()).unwrap();
    expect_event!(end.id, Rejected(RejectReason::InvalidServiceId));
}

#[test]
fn a_refusal_keeps_a_reason_that_only_others_give() {
    let member = member();
    let mut puppet = Puppet::facing(&member);
    let end = member.caller(Rc, (puppet.address, 7471).into()).with_qp(member.endpoint(Rc));
    end.id.connect(&Parameters::default()).unwrap();
    let request = puppet.letter(|_| true);
    assert_eq!(puppet.letter(|_| true), request, "with no answer it is sent again");
    puppet.post(&request.refusal(RejectReason::from_code(12), Guid(1)));
    expect_event!(end.id, Rejected(RejectReason::Other(12)));
}
