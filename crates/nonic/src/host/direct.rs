//! A WRITE or READ that the requester carries out alone, with one copy by the kernel.

use nonic_os::access::{Direction, Failure, Visit};
use nonic_os::mappings::Need;
use nonic_os::span::Spans;

use super::outbound::VISIT_BYTES;
use super::peers::Target;
use crate::node::Node;
use crate::verbs::qp::intake::Intake;
use crate::verbs::qp::requester::Outgoing;
use crate::verbs::qp::rules::Rules;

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

/// `intake` is what `target` has published, and it hears this QP.
pub fn copy(rules: &Rules, outgoing: &Outgoing, target: &Target, intake: Intake) -> Result<(), Undone> {
    let (message, node, arena) = (&outgoing.message, &rules.qp.node, &target.peer.arena);
    let Some(claim) = intake.admit(&rules.sender(), message).map_err(|_| Undone::NeedsResponder)? else {
        return Ok(());
    };
    let address = arena.keys.locate(claim).ok_or(Undone::NeedsResponder)?;
    let still_allowed = || target.intake() == Some(intake) && arena.keys.locate(claim) == Some(address);
    let direction = if message.operation.fetches() { Direction::Read } else { Direction::Write };
    for start in (0..message.length).step_by(VISIT_BYTES as usize) {
        let (pass, mut memory) = (node.pass(), Spans::new());
        let range = start..message.length.min(start + VISIT_BYTES);
        rules.local_memory(&pass, outgoing, range, &mut memory).ok_or(Undone::LocalFault)?;
        let visit = Visit {
            visitor: node.id.0,
            grounds: [claim.key, target.qpn.get()],
            direction,
            address: address + start as usize,
        };
        let copied = arena
            .vitals
            .visits
            .copy(visit, memory.pieces(), || arena.vitals.pulse.thread().filter(|_| still_allowed()));
        copied.map_err(|failure| match failure {
            Failure::Revoked => Undone::Changed,
            // The lane finds out what has become of a responder that has gone.
            Failure::Crowded | Failure::Gone => Undone::NeedsResponder,
            Failure::Denied => {
                target.peer.stop_visiting();
                Undone::NeedsResponder
            }
            Failure::BadPage if is_intact(node, &memory, direction) => Undone::RemoteBadPage,
            Failure::BadPage => Undone::LocalFault,
        })?;
    }
    Ok(())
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
