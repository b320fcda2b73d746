//! Taking a connected QP's sends from the rules, and putting their packets in an outbox.

use std::ops::Range;
use std::time::Instant;

use nonic_os::span::Spans;
use nonic_proto::Psn;
use nonic_proto::transport::{Body, Packet, Requester, Terms};

use super::failures::{self, Heard};
use super::outbox::{Outbox, Payload, Stage};
use super::route::Route;
use crate::showcase::Mishap;
use crate::verbs::completion::Status;
use crate::verbs::pass::Pass;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

/// Gives the requester as many sends as its window reaches. This may bind or invalidate, so the caller has no pass.
#[inline]
pub fn admit(requester: &mut Requester<Outgoing>, rules: &mut Rules) {
    while requester.wants_message()
        && let Some(outgoing) = rules.next_outgoing()
    {
        // Each SRQ's process reads its own socket, so only waiting keeps an XRC QP's requests in order.
        if outgoing.srq != requester.terms.srq && !requester.is_idle() {
            return;
        }
        requester.terms.srq = outgoing.srq;
        if rules.has_good_memory(&outgoing) {
            requester.push(outgoing.message, outgoing);
            rules.issue(&outgoing);
        } else {
            rules.doom_outgoing(Status::LocalProtection);
        }
    }
}

#[inline]
pub fn send_requests<'a>(
    requester: &mut Requester<Outgoing>,
    rules: &'a Rules,
    pass: &'a Pass,
    outbox: &mut Outbox<'a>,
    now: Instant,
) {
    while let Some(transmit) = requester.poll_transmit(now) {
        // A program that changes a buffer under way would otherwise fail every retry's ICRC too.
        let kind = if transmit.is_repeat { Payload::Fleeting } else { Payload::Steady };
        if transmit.is_repeat {
            rules.qp.count(Mishap::Retry, 1);
        }
        let mut memory = Spans::new();
        let found = rules.local_memory(pass, &transmit.handle, transmit.bytes.clone(), &mut memory);
        if found.and_then(|()| outbox.push(&transmit.packet, &memory, kind)).is_none() {
            requester.take_back(&transmit);
        }
    }
}

/// Copies what a response has fetched to those bytes of its request. Returns false if it may not.
#[inline]
pub fn land(rules: &Rules, outgoing: &Outgoing, bytes: Range<u32>, packet: &Packet, payload: &[u8]) -> bool {
    let (pass, mut memory) = (rules.qp.node.pass(), Spans::new());
    let landed = rules.local_memory(&pass, outgoing, bytes, &mut memory).and_then(|()| match packet.body {
        Body::AtomicResponse { original, .. } => memory.scatter_bytes(&original.to_ne_bytes()),
        _ => memory.scatter_bytes(payload),
    });
    landed.is_some()
}

/// Completes the sends that have ended.
#[inline]
pub fn complete(requester: &mut Requester<Outgoing>, rules: &mut Rules, heard: &Heard) {
    while !rules.has_failed_send()
        && let Some(outcome) = requester.poll_outcome()
    {
        match outcome {
            Ok(()) => rules.complete_oldest(),
            Err(failure) => failures::fail(rules, failure, *heard),
        }
    }
}

/// A UC send is complete as soon as its bytes have left its memory.
pub fn send_unreliably(terms: &Terms, psn: &mut Psn, route: &Route, rules: &mut Rules) {
    while let Some(outgoing) = rules.next_outgoing() {
        if rules.has_good_memory(&outgoing) && send_whole(terms, psn, route, rules, &outgoing).is_some() {
            rules.issue(&outgoing);
            rules.complete_oldest();
        } else {
            rules.doom_outgoing(Status::LocalProtection);
        }
    }
}

fn send_whole(terms: &Terms, psn: &mut Psn, route: &Route, rules: &Rules, outgoing: &Outgoing) -> Option<()> {
    let (pass, mut stage) = (rules.qp.node.pass(), Stage::take());
    let mut outbox = Outbox::new(&mut stage, &rules.qp.node, route);
    for nth in 0..terms.packets_for(outgoing.message.length) {
        let ((packet, bytes), mut memory) =
            (terms.request(&outgoing.message, nth..nth + 1, *psn), Spans::new());
        rules.local_memory(&pass, outgoing, bytes, &mut memory)?;
        outbox.push(&packet, &memory, Payload::Steady)?;
        *psn = psn.plus(1);
    }
    Some(())
}
