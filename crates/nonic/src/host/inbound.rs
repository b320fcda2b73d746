//! The responder's end of a lane: running its frames in order, and giving the verdicts.

use std::sync::Arc;
use std::time::Instant;

use nonic_os::access::{Direction, Failure, Visit};
use nonic_os::span::{Span, Spans};
use nonic_proto::{LocalKey, RnrRetry, Transport};

use super::descriptor::{Carriage, Descriptor};
use super::direct;
use super::end::{End, Role};
use super::lane::{Lane, Release};
use super::outbound::COPIED_BYTES;
use crate::verbs::key_table::{Access, Claim};
use crate::verbs::qp::QpCore;
use crate::verbs::qp::responder::Refusal;
use crate::verbs::qp::rules::Rules;
use crate::verbs::work::{Message, Operation, Work};

/// One turn ends after this much, so that the program sees its completions and posts more receives.
const TURN_FRAMES: u32 = 32;
const TURN_BYTES: usize = 32 << 10;

pub struct Inbound {
    lane: Lane,
    end: Arc<End>,
    position: u32,
    /// Present while the next frame waits for a receive.
    stall: Option<Stall>,
}

/// The responder keeps the requester's RNR count for it. Then only one of them decides a
/// message's fate, and a responder that is stopped uses up no retries.
struct Stall {
    retries_used: u8,
    next_retry: Option<Instant>,
}

/// Why a frame was not consumed.
enum Hitch {
    Stalled,
    Ends(Release),
}

impl Inbound {
    pub fn new(lane: Lane, qp: &Arc<QpCore>) -> Self {
        Self { end: End::attach(qp, Role::Responder, &lane, &lane.owner), lane, position: 0, stall: None }
    }

    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stall.is_some()
    }

    pub fn supersedes(&self, other: &Lane) -> bool {
        self.lane.owner.id == other.owner.id && self.lane.terms.serial > other.terms.serial
    }

    pub fn release(&self, reason: Release) {
        self.end.detach();
        self.lane.release(self.position, reason);
    }

    /// Runs every frame that is there now. Returns whether the lane is still held.
    pub fn drain(&mut self, rules: &mut Rules) -> bool {
        let began = self.position;
        loop {
            let before = self.position;
            if !self.serve(rules) {
                return false;
            }
            if self.position == before || self.position.wrapping_sub(began) > self.lane.terms.slots {
                return true;
            }
        }
    }

    /// Takes one turn. Returns whether the lane is still held.
    #[inline]
    pub fn serve(&mut self, rules: &mut Rules) -> bool {
        // Read first: whatever was sent before the end is then sure to be seen.
        let is_over = self.lane.control().is_closed() || !self.lane.owner.is_alive();
        let (began, mut asks_verdict) = (self.position, false);
        let outcome = self.run_frames(rules, &mut asks_verdict);
        let release = match outcome {
            Err(Hitch::Ends(reason)) => Some(reason),
            Ok(false) | Err(Hitch::Stalled) => is_over.then_some(Release::Gone),
            Ok(true) => None,
        };
        let control = self.lane.control();
        if let Some(reason) = release {
            self.release(reason);
            rules.deliver();
            return false;
        }
        self.end.note(self.position, self.stall.is_none());
        if self.position != began {
            control.acknowledge(self.position);
            rules.deliver();
            self.lane.owner.arena.report(control.producer_to_wake(asks_verdict));
        }
        if matches!(outcome, Ok(true)) {
            let bell = control.consumer_bell();
            rules.qp.node.arena().report(if is_over { bell.address() } else { bell.unwatched() });
        }
        true
    }

    /// Returns whether frames are left for another turn.
    #[inline]
    fn run_frames(&mut self, rules: &mut Rules, asks_verdict: &mut bool) -> Result<bool, Hitch> {
        let (mut frames, mut bytes) = (0, 0);
        while !rules.is_halted()
            && let Some(frame) = self.lane.ring().frame(self.position)
        {
            if frames == TURN_FRAMES || bytes >= TURN_BYTES {
                return Ok(true);
            }
            let is_offered = |found: &Descriptor| {
                Work::Transfer(found.part.message.operation).is_offered_by(rules.qp.transport)
            };
            let descriptor =
                Descriptor::decode(&frame).filter(is_offered).ok_or(Hitch::Ends(Release::Gone))?;
            match self.run(rules, &descriptor) {
                Ok(()) | Err(Ok(Refusal::Dropped)) => {}
                Err(Ok(Refusal::NotReady)) => return Err(self.wait_for_receive(rules, descriptor.rnr_retry)),
                Err(Ok(Refusal::Fatal(nak))) if rules.qp.transport == Transport::Rc => {
                    return Err(Hitch::Ends(Release::Refused(nak)));
                }
                Err(Ok(Refusal::Fatal(_))) => return Err(Hitch::Ends(Release::Gone)),
                Err(Err(reason)) => return Err(Hitch::Ends(reason)),
            }
            self.stall = None;
            self.position = self.position.wrapping_add(1);
            *asks_verdict |= descriptor.asks_verdict;
            (frames, bytes) = (frames + 1, bytes + descriptor.part.range.len());
        }
        Ok(false)
    }

    /// The error is the rules' refusal, or else the link's own reason to let go.
    #[inline]
    fn run(&self, rules: &mut Rules, descriptor: &Descriptor) -> Result<(), Result<Refusal, Release>> {
        let (part, sender) = (&descriptor.part, &self.lane.terms.sender);
        {
            let pass = rules.qp.node.pass();
            let mut memory = Spans::new();
            rules.open(&pass, sender, part, &mut memory).map_err(Ok)?;
            if descriptor.met_bad_page || is_worth_a_check(descriptor) && !memory.are_mapped() {
                return Err(Ok(rules.refuse_memory(&part.message)));
            }
            match (part.message.operation, descriptor.carriage) {
                (Operation::Atomic(_, atomic), _) => {
                    self.lane
                        .ring()
                        .set_answer(self.position, rules.run_atomic(atomic, &memory).map_err(Ok)?);
                }
                (Operation::Read(_), Carriage::Room { at }) => {
                    memory.gather_into(self.lane.room(at, part.range.len()))
                }
                (Operation::Read(_), _) => {}
                (_, Carriage::Slot(mut bytes)) => memory.scatter_from(Span::of(&mut bytes)),
                (_, Carriage::Room { at }) => memory.scatter_from(self.lane.room(at, part.range.len())),
                (_, Carriage::Pull { key, address }) => {
                    self.pull(rules, &part.message, key, address, &memory)?
                }
            }
        }
        if part.is_last() { rules.finish(sender, part).map_err(Ok) } else { Ok(()) }
    }

    /// Reads the sender's memory straight into `memory`, for as long as the sender stands by it.
    fn pull(
        &self,
        rules: &mut Rules,
        message: &Message,
        key: LocalKey,
        iova: u64,
        memory: &Spans,
    ) -> Result<(), Result<Refusal, Release>> {
        let (owner, terms) = (&self.lane.owner, &self.lane.terms);
        let length = memory.pieces().iter().map(|piece| piece.len() as u64).sum();
        let claim =
            Claim { key: key.0, pd: terms.sender_pd, through: None, access: Access::empty(), iova, length };
        let locate = || match owner.arena.keys.locate(claim) {
            _ if self.lane.control().is_closed() || !owner.is_alive() => Err(Release::Gone),
            found => found.ok_or(Release::BadSource),
        };
        while owner.allows_visits() {
            let address = locate().map_err(Err)?;
            let grounds = [key.0, terms.sender.qpn.get()];
            let visit = Visit { visitor: rules.qp.node.id.0, grounds, direction: Direction::Read, address };
            let still_stands = || owner.arena.vitals.pulse.thread().filter(|_| locate() == Ok(address));
            match owner.arena.vitals.visits.copy(visit, memory.pieces(), still_stands) {
                Ok(()) => return Ok(()),
                Err(Failure::Revoked) => {}
                Err(Failure::Denied) => owner.stop_visiting(),
                Err(Failure::Crowded) => break,
                Err(Failure::Gone) => return Err(Err(Release::Gone)),
                Err(Failure::BadPage) if direct::is_intact(memory, Direction::Read) => {
                    return Err(Err(Release::BadSource));
                }
                Err(Failure::BadPage) => return Err(Ok(rules.refuse_memory(message))),
            }
        }
        Err(Err(Release::CannotPull))
    }

    #[cold]
    fn wait_for_receive(&mut self, rules: &Rules, retries: RnrRetry) -> Hitch {
        let stall = self.stall.get_or_insert(Stall { retries_used: 0, next_retry: None });
        let Some(limit) = retries.limit() else { return Hitch::Stalled };
        let now = Instant::now();
        if stall.next_retry.is_none_or(|due| due <= now) {
            if stall.retries_used >= limit {
                return Hitch::Ends(Release::RnrExceeded);
            }
            stall.retries_used += 1;
            let due = *stall.next_retry.insert(now + rules.attributes().rnr_timer.duration());
            rules.qp.node.set_alarm(rules.qp, due);
        }
        Hitch::Stalled
    }
}

/// Pages are not pinned, so a copy into memory that was unmapped while registered would crash the
/// process. The check is a system call, which only small two-sided messages cannot afford.
#[inline]
fn is_worth_a_check(descriptor: &Descriptor) -> bool {
    let message = &descriptor.part.message;
    let is_checked_by_kernel = matches!(descriptor.carriage, Carriage::Pull { .. });
    !is_checked_by_kernel && (!message.operation.takes_receive() || message.length > COPIED_BYTES)
}
