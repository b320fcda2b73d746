//! A lane's memory: its control words, its slots, the room for payloads, and a note for the cause of a refusal.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nonic_os::Errno;
use nonic_os::ring::{Control, Label, Ring, Slot};
use nonic_os::segment::Held;
use nonic_os::span::Span;
use nonic_proto::subnet::Passage;
use nonic_proto::{Mtu, Nak, Psn, Qpn, Srqn, Transport};

use super::Arena;
use super::arena::{halves, pair};
use super::peers::Peer;
use super::tray::TRAY_BYTES;
use crate::verbs::completion::Status;
use crate::verbs::context::PdNumber;
use crate::verbs::qp::intake::{Life, Sender};

/// Lanes are exposed in steps of this size, which every page size divides.
const STEP: usize = 4 << 20;

const NOTE_BYTES: usize = 256;

/// The first QPs to send get wide lanes, for bandwidth. The rest get narrow ones, so that all fit.
pub const SIZES: [Size; 2] = [
    Size { bytes: 256 << 10, count: 1 << 11, most_slots: 512 },
    Size { bytes: 16 << 10, count: 1 << 17, most_slots: 32 },
];

pub const FIRST_PLACE: usize = size_of::<Arena>().next_multiple_of(STEP);
const FIRST_WIDE: usize = FIRST_PLACE + TRAY_BYTES.next_multiple_of(STEP);
const FIRST_NARROW: usize = FIRST_WIDE + SIZES[0].bytes * SIZES[0].count as usize;
pub const ARENA_BYTES: usize = FIRST_NARROW + SIZES[1].bytes * SIZES[1].count as usize;

pub struct Size {
    bytes: usize,
    pub count: u32,
    most_slots: u32,
}

/// A lane's place in its owner's arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneId {
    /// An index into `SIZES`.
    pub size: usize,
    pub nth: u32,
}

impl LaneId {
    pub fn to_bits(self) -> u32 {
        self.nth << 1 | self.size as u32
    }

    pub fn from_bits(bits: u32) -> Option<Self> {
        Some(Self { size: bits as usize & 1, nth: bits >> 1 }).filter(|id| id.nth < SIZES[id.size].count)
    }

    pub fn bytes(self) -> Range<usize> {
        let start = self.first_of_size() + self.nth as usize * SIZES[self.size].bytes;
        start..start + SIZES[self.size].bytes
    }

    fn first_of_size(self) -> usize {
        [FIRST_WIDE, FIRST_NARROW][self.size]
    }

    fn expose(self, owner: &Peer) -> Result<(), Errno> {
        let (exposed, end) = (&owner.exposed[self.size], self.bytes().end.next_multiple_of(STEP));
        if exposed.load(Ordering::Acquire) < end {
            owner.arena.expose(self.first_of_size()..end)?;
            exposed.fetch_max(end, Ordering::Release);
        }
        Ok(())
    }
}

/// What a sender says of a lane when it offers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub sender: Sender,
    pub sender_pd: PdNumber,
    pub responder: Qpn,
    /// An offer can sit in a mailbox while its responder is reset and connected again.
    pub responder_life: Life,
    /// Later lanes of the same process have higher ones.
    pub serial: u64,
    pub slots: u32,
    /// For an XRC target, the SRQ whose process is to take the lane up.
    pub srq: Option<Srqn>,
}

impl Terms {
    fn to_label(self) -> Label {
        let Sender { qpn, transport, psn, mtu, passage } = self.sender;
        let kind = (transport as u32) << 8 | mtu as u32;
        [
            pair(qpn.get(), self.responder.get()),
            self.serial,
            pair(self.sender_pd.0, psn.get()),
            pair(self.slots, kind),
            pair(passage.to_bits(), self.responder_life.0),
            self.srq.map_or(0, |srq| pair(1, srq.0.get())),
        ]
    }

    fn from_label([numbers, serial, domain, shape, life, srq]: Label) -> Option<Self> {
        let ((qpn, responder), (pd, psn), (slots, kind)) = (halves(numbers), halves(domain), halves(shape));
        let (transport, mtu) = (*Transport::ALL.get(kind as usize >> 8)?, Mtu::from_code(kind & 0xff)?);
        let sender = Sender {
            qpn: Qpn::truncate(qpn),
            transport,
            psn: Psn::truncate(psn),
            mtu,
            passage: Passage::from_bits(halves(life).0),
        };
        Some(Self {
            sender,
            sender_pd: PdNumber(pd),
            responder: Qpn::truncate(responder),
            responder_life: Life(life as u32),
            serial,
            slots,
            srq: (srq != 0).then(|| Srqn(Qpn::truncate(srq as u32))),
        })
    }
}

#[derive(Clone)]
pub struct Lane {
    pub owner: Arc<Peer>,
    pub id: LaneId,
    pub terms: Terms,
    control: Held<Control>,
    slots: Held<Slot>,
    room: Range<usize>,
}

impl Lane {
    /// Readies one of this process's own lanes. It gets as many of the slots asked for as fit.
    pub fn create(owner: &Arc<Peer>, id: LaneId, mut terms: Terms) -> Result<Self, Errno> {
        id.expose(owner)?;
        terms.slots = terms.slots.next_power_of_two().min(SIZES[id.size].most_slots);
        let lane = Self::view(owner, id, terms);
        lane.ring().reset(terms.to_label());
        Ok(lane)
    }

    /// Looks at a lane that `owner` has offered. There is none if its label is nonsense.
    pub fn offered(owner: &Arc<Peer>, id: LaneId) -> Result<Option<Self>, Errno> {
        id.expose(owner)?;
        let terms = Terms::from_label(owner.arena.hold::<Control>(id.bytes().start, 1).first().label());
        let fits = |terms: &Terms| terms.slots.is_power_of_two() && terms.slots <= SIZES[id.size].most_slots;
        Ok(terms.filter(fits).map(|terms| Self::view(owner, id, terms)))
    }

    fn view(owner: &Arc<Peer>, id: LaneId, terms: Terms) -> Self {
        let Range { start, end } = id.bytes();
        let first_slot = start + size_of::<Control>();
        let (control, slots) =
            (owner.arena.hold(start, 1), owner.arena.hold(first_slot, terms.slots as usize));
        let room = first_slot + terms.slots as usize * size_of::<Slot>()..end - NOTE_BYTES;
        Self { owner: owner.clone(), id, terms, control, slots, room }
    }

    #[inline]
    pub fn control(&self) -> &Control {
        self.control.first()
    }

    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        Ring { control: self.control(), slots: self.slots.all() }
    }

    pub fn room_bytes(&self) -> u32 {
        self.room.len() as u32
    }

    /// As much of the `len` bytes at `at` as the room has.
    #[inline]
    pub fn room(&self, at: u32, len: usize) -> Span<'_> {
        self.owner.arena.bytes(self.room.clone()).split(at as usize).1.split(len).0
    }

    /// The responder says why, before it lets go for a refusal or for want of a receive.
    #[cold]
    pub fn leave_note(&self, cause: &str) {
        let mut text = cause.bytes();
        self.note().copy_from_bytes(&std::array::from_fn::<_, NOTE_BYTES, _>(|_| text.next().unwrap_or(0)));
    }

    pub fn read_note(&self) -> String {
        let mut text = [0; NOTE_BYTES];
        Span::of(&mut text).copy_from(self.note());
        String::from_utf8_lossy(&text).trim_end_matches('\0').into()
    }

    fn note(&self) -> Span<'_> {
        self.owner.arena.bytes(self.room.end..self.room.end + NOTE_BYTES)
    }

    /// The responder lets go for good, and tells the owner.
    pub fn release(&self, consumed: u32, reason: Release) {
        self.owner.arena.report(self.control().release(consumed, reason.to_code()));
    }
}

/// Why a responder let go of a lane. It speaks of the first frame that was not consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    /// The QP no longer hears this sender, or the lane was closed.
    Gone,
    /// The responder cannot read the sender's memory, and needs the bytes in the lane.
    CannotPull,
    /// The sender's key or pages were no good when the responder came to read them.
    BadSource,
    RnrExceeded,
    Refused(Nak),
}

impl Release {
    const ALL: [Self; 7] = [
        Self::Gone,
        Self::CannotPull,
        Self::BadSource,
        Self::RnrExceeded,
        Self::Refused(Nak::InvalidRequest),
        Self::Refused(Nak::AccessViolation),
        Self::Refused(Nak::OperationalError),
    ];

    fn to_code(self) -> u8 {
        Self::ALL.iter().position(|reason| *reason == self).unwrap_or_default() as u8
    }

    pub fn from_code(code: u8) -> Self {
        Self::ALL.get(usize::from(code)).copied().unwrap_or(Self::Gone)
    }

    /// The request's error, or none if it is to be sent again.
    pub fn status(self) -> Option<Status> {
        match self {
            Self::Gone | Self::CannotPull => None,
            Self::BadSource => Some(Status::LocalProtection),
            Self::RnrExceeded => Some(Status::RnrRetryExceeded),
            Self::Refused(nak) => Some(nak.into()),
        }
    }
}
