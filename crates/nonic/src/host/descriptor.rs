//! One part of a request, as it lies in a slot of a lane.
//!
//! | Word | Holds |
//! |---|---|
//! | head | the fields of [`Field`] |
//! | 0 | the message's length, and its immediate data or key to invalidate |
//! | 1 | the receipt, and the R_Key or Q_Key |
//! | 2 | the remote address; or a datagram's passage, source LID and path bits |
//! | 3 to 6 | the payload itself; or an atomic's operands; or the part's range and where its bytes are |

use nonic_os::ring::Frame;
use nonic_proto::subnet::Passage;
use nonic_proto::{Lid, LocalKey, QKey, RemoteKey, RnrRetry};

use super::arena::{halves, pair};
use crate::verbs::qp::responder::{Datagram, Part};
use crate::verbs::work::{Atomic, Immediate, Message, Operation, Remote, Tag};

/// The most payload that shares a cache line with its descriptor.
pub const SLOT_BYTES: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub part: Part,
    pub carriage: Carriage,
    /// The requester wants to be woken for the verdict.
    pub asks_verdict: bool,
    pub rnr_retry: RnrRetry,
    /// The requester tried the copy itself, and a page of the responder's was missing.
    pub met_bad_page: bool,
    /// How many frames of the opposite lane the requester has consumed.
    pub receipt: Option<u32>,
}

/// Where a part's bytes are, or for a READ where they are to be put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carriage {
    /// Such a part ends its message.
    Slot,
    Room {
        at: u32,
    },
    /// Still in the requester's registered memory.
    Pull {
        key: LocalKey,
        address: u64,
    },
}

/// A run of bits in the head: where it starts, and how many.
#[derive(Clone, Copy)]
struct Field(u32, u32);

impl Field {
    const OPERATION: Self = Self(25, 4);
    const MULTICAST: Self = Self(0, 1);
    const CARRIAGE: Self = Self(3, 2);
    const SLOT_LENGTH: Self = Self(5, 6);
    const RNR_RETRY: Self = Self(11, 3);
    const SERVICE_LEVEL: Self = Self(14, 4);
    const SOLICITED: Self = Self(18, 1);
    const FIRST: Self = Self(19, 1);
    const ASKS_VERDICT: Self = Self(20, 1);
    const BAD_PAGE: Self = Self(21, 1);
    const DATAGRAM: Self = Self(22, 1);
    const GRH: Self = Self(23, 1);
    const RECEIPT: Self = Self(24, 1);

    #[inline]
    fn put(self, value: impl Into<u32>) -> u32 {
        (value.into() % (1 << self.1)) << self.0
    }

    #[inline]
    fn get(self, head: u32) -> u32 {
        (head >> self.0) % (1 << self.1)
    }

    #[inline]
    fn is_set(self, head: u32) -> bool {
        self.get(head) != 0
    }
}

impl Descriptor {
    /// If so, the last four words of its frame are not its own.
    #[inline(always)]
    pub fn has_payload_in_slot(&self) -> bool {
        self.carriage == Carriage::Slot && !self.part.message.operation.fetches()
    }

    #[inline(always)]
    pub fn encode(&self) -> Frame {
        let Part { message, range, is_first, datagram } = &self.part;
        let span = pair(range.start, range.end);
        let (carriage, mut rest) = match self.carriage {
            Carriage::Slot => (0u32, [0; 4]),
            Carriage::Room { at } => (1, [span, at.into(), 0, 0]),
            Carriage::Pull { key, address } => (2, [span, key.0.into(), address, 0]),
        };
        let (operation, tag) = match message.operation {
            Operation::Send(None) => (0u32, 0),
            Operation::Send(Some(Tag::Immediate(data))) => (1, u32::from_ne_bytes(data.0)),
            Operation::Send(Some(Tag::Invalidate(key))) => (2, key.0),
            Operation::Write(_, None) => (3, 0),
            Operation::Write(_, Some(data)) => (4, u32::from_ne_bytes(data.0)),
            Operation::Read(_) => (5, 0),
            Operation::Atomic(_, Atomic::CompareSwap { compare, swap }) => {
                rest = [compare, swap, 0, 0];
                (6, 0)
            }
            Operation::Atomic(_, Atomic::FetchAdd(addend)) => {
                rest = [addend, 0, 0, 0];
                (7, 0)
            }
            Operation::Atomic(_, Atomic::Write(word)) => {
                rest = [word, 0, 0, 0];
                (8, 0)
            }
        };
        let remote = message.operation.remote().unwrap_or_default();
        let head = Field::OPERATION.put(operation)
            | Field::CARRIAGE.put(carriage)
            | Field::SLOT_LENGTH.put(range.end - range.start)
            | Field::RNR_RETRY.put(self.rnr_retry.get())
            | Field::SOLICITED.put(message.solicited)
            | Field::FIRST.put(*is_first)
            | Field::ASKS_VERDICT.put(self.asks_verdict)
            | Field::BAD_PAGE.put(self.met_bad_page)
            | Field::RECEIPT.put(self.receipt.is_some())
            | datagram.map_or(0, |datagram| {
                Field::DATAGRAM.put(true)
                    | Field::MULTICAST.put(datagram.is_multicast)
                    | Field::GRH.put(datagram.has_grh)
                    | Field::SERVICE_LEVEL.put(datagram.service_level)
            });
        let key = datagram.map_or(remote.key.0, |datagram| datagram.qkey.0);
        let third = datagram.map_or(remote.address, |Datagram { passage, source_lid, path_bits, .. }| {
            pair(passage.to_bits(), u32::from(source_lid.0) << 8 | u32::from(path_bits))
        });
        let second = pair(self.receipt.unwrap_or_default(), key);
        Frame { head, body: [pair(message.length, tag), second, third, rest[0], rest[1], rest[2], rest[3]] }
    }

    /// None if no requester could have written `frame`.
    #[inline(always)]
    pub fn decode(frame: &Frame) -> Option<Self> {
        let Frame { head, body: [first, second, address, rest @ ..] } = *frame;
        let ((length, tag), (receipt, key)) = (halves(first), halves(second));
        let (remote, immediate) = (Remote { address, key: RemoteKey(key) }, Immediate(tag.to_ne_bytes()));
        let operation = match Field::OPERATION.get(head) {
            0 => Operation::Send(None),
            1 => Operation::Send(Some(Tag::Immediate(immediate))),
            2 => Operation::Send(Some(Tag::Invalidate(RemoteKey(tag)))),
            3 => Operation::Write(remote, None),
            4 => Operation::Write(remote, Some(immediate)),
            5 => Operation::Read(remote),
            6 => Operation::Atomic(remote, Atomic::CompareSwap { compare: rest[0], swap: rest[1] }),
            7 => Operation::Atomic(remote, Atomic::FetchAdd(rest[0])),
            8 => Operation::Atomic(remote, Atomic::Write(rest[0])),
            _ => return None,
        };
        let (carriage, (start, end)) = match Field::CARRIAGE.get(head) {
            0 => {
                let in_slot =
                    Some(Field::SLOT_LENGTH.get(head)).filter(|in_slot| *in_slot as usize <= SLOT_BYTES)?;
                (Carriage::Slot, (length.checked_sub(in_slot)?, length))
            }
            1 => (Carriage::Room { at: rest[1] as u32 }, halves(rest[0])),
            _ => (Carriage::Pull { key: LocalKey(rest[1] as u32), address: rest[2] }, halves(rest[0])),
        };
        let datagram = Field::DATAGRAM.is_set(head).then(|| Datagram {
            qkey: QKey(key),
            service_level: Field::SERVICE_LEVEL.get(head) as u8,
            has_grh: Field::GRH.is_set(head),
            is_multicast: Field::MULTICAST.is_set(head),
            passage: Passage::from_bits(halves(address).0),
            source_lid: Lid((address >> 8) as u16),
            path_bits: address as u8,
        });
        let message = Message { operation, length, solicited: Field::SOLICITED.is_set(head) };
        (start <= end && end <= length).then(|| Self {
            part: Part { message, range: start..end, is_first: Field::FIRST.is_set(head), datagram },
            carriage,
            asks_verdict: Field::ASKS_VERDICT.is_set(head),
            rnr_retry: RnrRetry::saturating(Field::RNR_RETRY.get(head) as u8),
            met_bad_page: Field::BAD_PAGE.is_set(head),
            receipt: Field::RECEIPT.is_set(head).then_some(receipt),
        })
    }
}

/// A plain SEND that is whole in its slot.
pub struct ShortSend {
    pub length: usize,
    pub solicited: bool,
    pub asks_verdict: bool,
    pub receipt: Option<u32>,
}

impl ShortSend {
    /// None if `frame` is anything else.
    #[inline(always)]
    pub fn decode(frame: &Frame) -> Option<Self> {
        let Frame { head, body: [first, second, ..] } = *frame;
        let mask = [Field::OPERATION, Field::CARRIAGE, Field::DATAGRAM, Field::BAD_PAGE, Field::FIRST];
        let is_one =
            head & mask.iter().fold(0, |bits, field| bits | field.put(u32::MAX)) == Field::FIRST.put(true);
        let length = halves(first).0 as usize;
        (is_one && length <= SLOT_BYTES).then(|| Self {
            length,
            solicited: Field::SOLICITED.is_set(head),
            asks_verdict: Field::ASKS_VERDICT.is_set(head),
            receipt: Field::RECEIPT.is_set(head).then_some(halves(second).0),
        })
    }
}
