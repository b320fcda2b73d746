//! A WRITE, a READ or an atomic that the requester carries out alone.

use nonic_os::access::{Direction, Failure};
use nonic_os::mappings::Need;
use nonic_os::span::Spans;

use super::mapped::{Reach, Right};
use super::outbound::VISIT_BYTES;
use super::peers::Target;
use crate::node::Node;
use crate::verbs::key_table::Shared;
use crate::verbs::qp::intake::Intake;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;
use crate::verbs::work::{Operation, Work};

/// Why the request was not carried out. Part of it may have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undone {
    /// The responder has to see it: to refuse it, or because the kernel will not make the copy.
    NeedsResponder,
    /// As above, and one of the responder's pages is missing.
    RemoteBadPage,
    LocalFault,
    /// The responder's QP or keys have changed, or it has ended. Start again from the checks.
    Changed,
}

/// Gives what `target` has published.
pub fn carry_out(rules: &Rules, outgoing: &Outgoing, target: &mut Target) -> Result<Intake, Undone> {
    let (message, node, owner) = (&outgoing.message, &rules.qp.node, &*target.peer);
    let (epoch, sender) = (owner.arena.vitals.guests.epoch(), rules.sender());
    let intake = target.intake().filter(|intake| intake.hears(&sender)).ok_or(Undone::Changed)?;
    let Some(claim) = intake.admit(&sender, message).map_err(|_| Undone::NeedsResponder)? else {
        return Ok(intake);
    };
    let found @ (address, grant) = owner.arena.keys.locate(claim).ok_or(Undone::NeedsResponder)?;
    let holds = || target.intake() == Some(intake) && owner.arena.keys.locate(claim) == Some(found);
    let right = Right { owner, grounds: [claim.key, target.qpn.get()], epoch, holds };
    let direction = if message.operation.fetches() { Direction::Read } else { Direction::Write };
    for start in (0..message.length).step_by(VISIT_BYTES as usize) {
        let pass = if grant.shared == Shared::None { node.pass() } else { node.pass().pinning() };
        let mut memory = Spans::new();
        let range = start..message.length.min(start + VISIT_BYTES);
        let remote = address + range.start as usize..address + range.end as usize;
        if Work::Transfer(message.operation).has_memory() {
            rules.local_memory(&pass, outgoing, range, &mut memory).ok_or(Undone::LocalFault)?;
        }
        let outcome = match message.operation {
            Operation::Atomic(..) if !grant.shares(address, remote.len()) => {
                return Err(Undone::NeedsResponder);
            }
            Operation::Atomic(_, atomic) => match right.operate(node, &pass, address, atomic) {
                Ok(original) => {
                    let is_safe = pass.is_pinned() || memory.are_safe();
                    let landed = is_safe.then(|| memory.scatter_bytes(&original.to_ne_bytes())).flatten();
                    Ok(landed.ok_or(Undone::LocalFault)?)
                }
                Err(failure) => Err(failure),
            },
            _ => right.copy(node, &pass, direction, remote, grant.shared_addresses(), &memory),
        };
        outcome.map_err(|failure| match failure {
            Failure::Revoked => Undone::Changed,
            // The lane finds out what has become of a responder that has gone.
            Failure::Crowded | Failure::Gone | Failure::Denied => Undone::NeedsResponder,
            Failure::BadPage if is_intact(node, &memory, direction) => Undone::RemoteBadPage,
            Failure::BadPage => Undone::LocalFault,
        })?;
    }
    // With equal MTUs, no length is refused that the key allows.
    if intake.mtu == sender.mtu && !matches!(message.operation, Operation::Atomic(..)) {
        target.reaches[direction as usize] = Reach::new(node, &target.peer, epoch, &grant, address);
    }
    Ok(intake)
}

/// Whether the visitor's own side of a copy that met a bad page was in order.
#[cold]
pub fn is_intact(node: &Node, memory: &Spans, direction: Direction) -> bool {
    let need = if direction == Direction::Read { Need::Write } else { Need::Read };
    memory
        .pieces()
        .iter()
        .all(|piece| node.mappings.check(piece.address()..piece.address() + piece.len(), need).is_ok())
}
