//! The responses that a reliable responder owes for READs and atomics, in the order of their PSNs.

use std::collections::VecDeque;

use super::{Body, Msn, Packet, Position, Target, Terms};
use crate::Psn;

/// The most READs and atomics that a requester may have outstanding. Programs such as perftest
/// apply their peer's limit to their own QP, so this is as high as Soft-RoCE's.
pub const OUTSTANDING_READS: u8 = 128;
const DEPTH: usize = OUTSTANDING_READS as usize;

#[derive(Default)]
pub struct Answers {
    owed: VecDeque<Owed>,
    /// What the latest atomics found, newest first. A duplicate gets this, and is never run again.
    saved: VecDeque<(Psn, u64)>,
}

pub struct Owed {
    pub psn: Psn,
    pub msn: Msn,
    pub is_repeat: bool,
    pub content: Content,
}

pub enum Content {
    Read { rest: Target, is_first: bool },
    Atomic { original: u64 },
}

pub struct Answer {
    pub packet: Packet,
    /// What a READ has still to send. The packet's payload is the start of it.
    pub source: Option<Target>,
    pub is_repeat: bool,
}

impl Answer {
    pub fn is_first(&self) -> bool {
        matches!(self.packet.body, Body::ReadResponse { position, .. } if position.is_first())
    }
}

impl Answers {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.owed.is_empty()
    }

    #[inline]
    pub fn has_read(&self) -> bool {
        self.owed.iter().any(|owed| matches!(owed.content, Content::Read { .. }))
    }

    /// A stale duplicate may still be waiting, which is not the requester's fault.
    pub fn is_full(&self) -> bool {
        self.owed.len() >= DEPTH && self.owed.iter().filter(|owed| !owed.is_repeat).count() >= DEPTH
    }

    pub fn owe(&mut self, owed: Owed) {
        if let Content::Atomic { original } = owed.content {
            self.saved.truncate(DEPTH - 1);
            self.saved.push_front((owed.psn, original));
        }
        self.owed.push_back(owed);
    }

    /// The requester has gone back, and will ask again for everything after this too.
    pub fn owe_again(&mut self, owed: Owed) {
        self.owed.retain(|earlier| earlier.psn.since(owed.psn) < 0);
        if self.owed.len() < DEPTH {
            self.owed.push_back(owed);
        }
    }

    pub fn saved(&self, psn: Psn) -> Option<u64> {
        self.saved.iter().find(|(saved, _)| *saved == psn).map(|(_, original)| *original)
    }

    #[inline]
    pub fn next(&mut self, terms: &Terms) -> Option<Answer> {
        let Owed { psn, msn, is_repeat, content } = self.owed.pop_front()?;
        let (body, source) = match content {
            Content::Atomic { original } => (Body::AtomicResponse { original, msn }, None),
            Content::Read { rest, is_first } => {
                let is_last = rest.length <= terms.mtu.bytes();
                if !is_last {
                    let content = Content::Read { rest: rest.after(terms.mtu.bytes()), is_first: false };
                    self.owed.push_front(Owed { psn: psn.plus(1), msn, is_repeat, content });
                }
                (Body::ReadResponse { position: Position::new(is_first, is_last), msn }, Some(rest))
            }
        };
        let length = source.map_or(0, |rest| rest.length.min(terms.mtu.bytes()));
        Some(Answer { packet: Packet { length, ..terms.packet(psn, body) }, source, is_repeat })
    }

    pub fn clear(&mut self) {
        self.owed.clear();
    }
}
