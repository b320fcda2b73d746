//! What must have happened, worked out with no packets at all.

use std::ops::Range;

use nonic_proto::transport::Failure;
use nonic_proto::*;

use crate::host::{Host, KEY, Received, Work};

/// Nothing changes these bytes, because a READ that is repeated may see a later WRITE.
pub const READ_ONLY: Range<u32> = 0..24 << 10;
pub const WRITABLE: Range<u32> = READ_ONLY.end..48 << 10;
pub const WORDS: Range<u32> = WRITABLE.end..WRITABLE.end + 16;

/// A compare looks at one bit only, so that random operands give both outcomes.
pub fn apply_atomic(word: &mut [u8], atomic: Atomic) -> u64 {
    let original = u64::from_le_bytes(word.try_into().unwrap());
    let new = match atomic {
        Atomic::FetchAdd(addend) => original.wrapping_add(addend),
        Atomic::CompareSwap { compare, swap } if original % 2 == compare => swap,
        Atomic::CompareSwap { .. } => original,
        Atomic::Write(word) => word,
    };
    word.copy_from_slice(&new.to_le_bytes());
    original
}

fn as_received(work: &Work) -> Received {
    Received { message: work.message, bytes: work.memory.clone() }
}

fn has_bad_key(work: &Work) -> bool {
    work.message.operation.remote().is_some_and(|remote| remote.key != KEY)
}

/// The responder ran a prefix of the requests, each once, and the requester knows only what is true.
pub fn check_reliable(requester: &Host, responder: &Host, mut memory: Vec<u8>) -> Result<(), String> {
    let (mut changes, mut received, mut unfinished) = (0, Vec::new(), 0..0);
    for (nth, work) in requester.works.iter().enumerate() {
        let Message { operation, length, .. } = work.message;
        let start = operation.remote().map_or(0, |remote| remote.address as usize);
        let (place, has_succeeded) =
            (start..start + length as usize, requester.outcomes.get(nth) == Some(&Ok(())));
        let is_read = matches!(operation, Operation::Read(_));
        if has_bad_key(work) || !is_read && changes == responder.target.changes {
            if has_succeeded {
                return Err(format!("request {nth} succeeded and never ran"));
            }
            unfinished =
                if matches!(operation, Operation::Write(..)) && !has_bad_key(work) { place } else { 0..0 };
            break;
        }
        let expected = match operation {
            Operation::Read(_) => memory[place].to_vec(),
            Operation::Atomic(_, write @ Atomic::Write(_)) => {
                apply_atomic(&mut memory[place], write);
                work.memory.clone()
            }
            Operation::Atomic(_, atomic) => apply_atomic(&mut memory[place], atomic).to_le_bytes().to_vec(),
            Operation::Write(..) => {
                memory[place].copy_from_slice(&work.memory);
                work.memory.clone()
            }
            Operation::Send(_) => work.memory.clone(),
        };
        changes += usize::from(!is_read);
        received.extend(operation.takes_receive().then(|| as_received(work)));
        if has_succeeded && (work.memory != expected || work.usable < length) {
            return Err(format!("request {nth} succeeded with the wrong bytes"));
        }
    }
    memory[unfinished.clone()].copy_from_slice(&responder.target.memory[unfinished]);
    if changes != responder.target.changes || received != responder.target.received {
        Err("the receives differ from the requests".into())
    } else if memory != responder.target.memory {
        Err("the responder's memory differs from the model's".into())
    } else {
        Ok(())
    }
}

/// Whether the request could end in that way on a link that works, with receives to spare.
pub fn is_own_fault(work: &Work, failure: Failure) -> bool {
    match failure {
        Failure::Refused(Nak::AccessViolation) => has_bad_key(work),
        Failure::LocalMemory => work.usable < work.message.length,
        _ => false,
    }
}

/// Each message that arrived is whole. On a link that keeps order and makes no copies, they are in order.
pub fn check_unreliable(
    requester: &Host,
    responder: &Host,
    is_orderly: bool,
    is_lossless: bool,
) -> Result<(), String> {
    let works = requester.works.iter().filter(|work| work.message.operation.takes_receive());
    let (sent, received): (Vec<_>, _) = (works.map(as_received).collect(), &responder.target.received);
    let mut rest = sent.iter();
    let is_right = match (is_orderly, is_lossless) {
        (true, true) => *received == sent,
        (true, false) => received.iter().all(|message| rest.any(|sent| sent == message)),
        (false, _) => received.iter().all(|message| sent.contains(message)),
    };
    if is_right { Ok(()) } else { Err("a UC message is torn, missing or out of order".into()) }
}
