//! The responses that a reliable responder owes for READs and atomics, in the order of their PSNs.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Body, Msn, Packet, Position, Target, Terms};
use crate::{Psn, Remote};

/// The most READs and atomics that a requester may have outstanding. Programs such as perftest
/// apply their peer's limit to their own QP, so this is as high as Soft-RoCE's.
pub const OUTSTANDING_READS: u8 = 128;
const DEPTH: usize = OUTSTANDING_READS as usize;

const BULK_BYTES: u32 = 16 << 10;

#[derive(Default)]
pub struct Answers {
    owed: VecDeque<Owed>,
    /// What the latest atomics found, newest first. A duplicate gets this, and is never run again.
    saved: VecDeque<(Psn, u64)>,
    has_repeated: bool,
    /// PSNs whose first answers gave way to a repeat. Answering them is no repeat, so it can fail the QP.
    untried: Option<Range<Psn>>,
}

pub struct Owed {
    pub psn: Psn,
    pub msn: Msn,
    pub is_repeat: bool,
    pub content: Content,
}

pub enum Content {
    Read { rest: Target, whole_length: u32 },
    Atomic { original: u64 },
}

impl Content {
    /// An atomic write is answered as an empty READ is.
    pub fn nothing(remote: Remote) -> Self {
        Self::Read { rest: Target { remote, length: 0 }, whole_length: 0 }
    }
}

pub struct Answer {
    pub packet: Packet,
    /// What a READ has still to send. The packet's payload is the start of it.
    pub source: Option<Target>,
    /// Programs do read records while they change, which fails the ICRC of a payload that was not
    /// copied first. Bulk is taken to be steady, until the requester has once had to ask again.
    pub may_change: bool,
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
    pub fn owe_again(&mut self, owed: Owed, expected: Psn) {
        self.has_repeated = true;
        if let Some(first) = self.owed.iter().find(|later| !later.is_repeat && later.psn.since(owed.psn) >= 0)
        {
            self.untried = Some(first.psn..expected);
        }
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
        let (body, source, whole_length) = match content {
            Content::Atomic { original } => (Body::AtomicResponse { original, msn }, None, 0),
            Content::Read { rest, whole_length } => {
                let position = Position::new(rest.length == whole_length, rest.length <= terms.mtu.bytes());
                if !position.is_last() {
                    let content = Content::Read { rest: rest.after(terms.mtu.bytes()), whole_length };
                    self.owed.push_front(Owed { psn: psn.plus(1), msn, is_repeat, content });
                }
                (Body::ReadResponse { position, msn }, Some(rest), whole_length)
            }
        };
        let length = source.map_or(0, |rest| rest.length.min(terms.mtu.bytes()));
        let may_change = whole_length < BULK_BYTES || self.has_repeated;
        let is_repeat = is_repeat && !self.take_untried(psn);
        Some(Answer { packet: Packet { length, ..terms.packet(psn, body) }, source, may_change, is_repeat })
    }

    #[cold]
    fn take_untried(&mut self, psn: Psn) -> bool {
        let holding =
            self.untried.as_mut().filter(|range| psn.since(range.start) >= 0 && psn.since(range.end) < 0);
        holding.map(|range| range.start = psn.plus(1)).is_some()
    }

    pub fn clear(&mut self) {
        self.owed.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subnet::PKey;
    use crate::{Mtu, RemoteKey, Transport};

    #[test]
    fn only_a_packet_that_has_been_sent_before_is_a_repeat() {
        let (peer, srq, timeout, retry_count, rnr_retry, rnr_timer, initiator_depth) = Default::default();
        let (transport, pkey, mtu) = (Transport::Rc, PKey::DEFAULT, Mtu::B256);
        let terms = Terms {
            transport,
            peer,
            srq,
            pkey,
            mtu,
            timeout,
            retry_count,
            rnr_retry,
            rnr_timer,
            initiator_depth,
        };
        let (first, rest) = (
            Psn::truncate(0xff_ffff),
            Target { remote: Remote { address: 0, key: RemoteKey(1) }, length: 768 },
        );
        let read = |is_repeat| Owed {
            psn: first,
            msn: Msn::default(),
            is_repeat,
            content: Content::Read { rest, whole_length: 768 },
        };

        let mut answers = Answers::default();
        answers.owe(read(false));
        assert!(!answers.next(&terms).unwrap().is_repeat);
        for expected in [[true, false, false], [true; 3]] {
            answers.owe_again(read(true), first.plus(3));
            assert_eq!([(); 3].map(|()| answers.next(&terms).unwrap().is_repeat), expected);
        }
    }
}
