//! Reaching another process's memory: through a mapping where its pages are shared, and else by the kernel.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nonic_os::access::{self, Direction, Failure, Visit};
use nonic_os::ferry::FERRIES;
use nonic_os::sharing::{self, Epoch, Lapse, SeatNumber, Stay, Views, WordOperation};
use nonic_os::span::{Span, Spans};
use nonic_proto::{Atomic, Remote, RemoteKey};

use super::peers::{Peer, Target};
use crate::node::Node;
use crate::verbs::key_table::{Grant, Shared};
use crate::verbs::memo::Memo;
use crate::verbs::pass::Pass;
use crate::verbs::qp::requester::UNCHECKED_BYTES;

/// A copy whose ends are not shared is split only if this much of it is, since each end costs a system call.
const WORTH_SPLITTING: usize = 64 << 10;

/// What this process has of one peer's shared pages.
pub struct PeerPages {
    are_usable: AtomicBool,
    /// The peer can tell our threads by their numbers.
    knows_our_threads: bool,
    views: Views,
    /// By the number of the pass that goes with each.
    seats: [OnceLock<Option<SeatNumber>>; FERRIES],
}

impl PeerPages {
    pub fn new(are_wanted: bool, knows_our_threads: bool) -> Self {
        let are_usable = AtomicBool::new(are_wanted && sharing::is_supported());
        Self { are_usable, knows_our_threads, views: Views::default(), seats: [const { OnceLock::new() }; _] }
    }

    #[inline]
    pub fn are_usable(&self) -> bool {
        self.are_usable.load(Relaxed)
    }
}

impl Node {
    /// `addresses` are in shared pages of `owner`'s.
    #[inline]
    fn view<'a>(&self, owner: &'a Peer, addresses: Range<usize>) -> Option<Span<'a>> {
        owner.pages.views.find(addresses.clone()).or_else(|| self.map_view(owner, addresses))
    }

    /// What stands in the way, such as a limit on address space, will not pass soon. So it is not tried again.
    #[cold]
    fn map_view<'a>(&self, owner: &'a Peer, addresses: Range<usize>) -> Option<Span<'a>> {
        let view = owner
            .pages
            .are_usable()
            .then(|| owner.pages.views.map(addresses, || self.arena_file_of(owner).map(Into::into)))?;
        view.inspect_err(|_| owner.pages.are_usable.store(false, Relaxed)).ok()
    }

    /// A memo of as much of the grant's shared pages as one view holds around `address`.
    pub fn memo_of_view(&self, owner: &Peer, epoch: Epoch, grant: &Grant, address: usize) -> Option<Memo> {
        let (shared, reach) = (grant.shared_addresses(), Views::reach_from(address));
        let part = Some(shared.start.max(reach.start)..shared.end.min(reach.end))
            .filter(|part| part.contains(&address))?;
        Some(Memo::new(epoch, grant, part.clone(), self.view(owner, part)?.address()))
    }

    /// Bytes of one of this process's own grants, if they can be had where they cannot be unmapped.
    #[inline]
    pub fn own_view(&self, grant: &Grant, addresses: Range<usize>) -> Option<Span<'_>> {
        let is_shared = grant.shared != Shared::None && grant.shares(addresses.start, addresses.len());
        is_shared.then(|| self.view(&self.host.own, addresses))?
    }
}

/// A right that a QP has used, and can use again while its peer's epoch stands.
#[derive(Default)]
pub struct Reach {
    /// Its addresses are those of a view if the memory is mapped, and else the peer's own.
    memo: Memo,
    pub is_mapped: bool,
}

impl Reach {
    pub fn new(node: &Node, owner: &Peer, epoch: Epoch, grant: &Grant, address: usize) -> Self {
        let is_mapped = grant.shared != Shared::None && owner.pages.are_usable();
        let memo = if is_mapped {
            node.memo_of_view(owner, epoch, grant, address)
        } else {
            Some(Memo::of_whole(epoch, grant))
        };
        Self { memo: memo.unwrap_or_default(), is_mapped }
    }

    /// The epoch is compared later, at the last moment before the copy.
    #[inline(always)]
    pub fn find(&self, remote: Remote, length: u32, direction: Direction) -> Option<usize> {
        let address = self.memo.recall(self.memo.epoch, remote.key.0, remote.address, length)?;
        // The peer may be spinning on this line, and the rest of the checks hide the wait for it.
        if self.is_mapped && direction == Direction::Write {
            nonic_os::prepare_to_write(address);
        }
        Some(address)
    }

    /// This is one of `target`'s reaches, and has found `address` for the length of `local`.
    #[inline(always)]
    pub fn copy(
        &self,
        node: &Node,
        pass: &Pass,
        target: &Target,
        (key, address): (RemoteKey, usize),
        direction: Direction,
        local: Span,
    ) -> Option<()> {
        let (owner, epoch) = (&*target.peer, self.memo.epoch);
        let right = Right { owner, grounds: [key.0, target.qpn.get()], epoch, holds: || false };
        if !self.is_mapped {
            return right.copy_by_kernel(node, direction, address, &[local]).ok();
        }
        // SAFETY: the memo is of a view of this peer's, which lasts as long as the peer.
        let view = unsafe { Span::new(address, local.len()) };
        owner.is_alive().then(|| right.copy_mapped(node, pass, direction, view, &[local]).ok())?
    }
}

/// Leave to touch some of `owner`'s memory, which has been checked.
pub struct Right<'a, F> {
    pub owner: &'a Peer,
    /// The key and the QP that it rests on.
    pub grounds: [u32; 2],
    /// The owner's, from before the check.
    pub epoch: Epoch,
    /// Makes the check again.
    pub holds: F,
}

impl<'a, F: Fn() -> bool> Right<'a, F> {
    /// `remote` and `shared` are in the owner's address space, and `local` came from `pass`.
    #[inline]
    pub fn copy(
        &self,
        node: &Node,
        pass: &Pass,
        direction: Direction,
        remote: Range<usize>,
        shared: Range<usize>,
        local: &Spans,
    ) -> Result<(), Failure> {
        let mapped = remote.start.max(shared.start)..remote.end.min(shared.end);
        let is_whole = mapped == remote;
        let is_worth_it = is_whole || mapped.len() >= WORTH_SPLITTING && self.owner.allows_visits();
        let Some(view) =
            (is_worth_it && !local.may_fault()).then(|| node.view(self.owner, mapped.clone())).flatten()
        else {
            return self.copy_by_kernel(node, direction, remote.start, local.pieces());
        };
        if remote.len() > UNCHECKED_BYTES as usize && !pass.is_pinned() && !local.are_safe() {
            return Err(Failure::BadPage);
        }
        if is_whole {
            return self.copy_mapped(node, pass, direction, view, local.pieces()).or_else(|failure| {
                match failure {
                    Failure::Crowded => self.copy_by_kernel(node, direction, remote.start, local.pieces()),
                    _ => Err(failure),
                }
            });
        }
        let (start, end) = (mapped.start - remote.start, mapped.end - remote.start);
        self.copy_by_kernel(node, direction, remote.start, local.part(0..start).pieces())?;
        self.copy_mapped(node, pass, direction, view, local.part(start..end).pieces())?;
        self.copy_by_kernel(node, direction, mapped.end, local.part(end..remote.len()).pieces())
    }

    #[inline(always)]
    fn copy_mapped(
        &self,
        node: &Node,
        pass: &Pass,
        direction: Direction,
        mut view: Span,
        local: &[Span],
    ) -> Result<(), Failure> {
        let mut stay = self.begin_stay(node, pass)?;
        for piece in local {
            let facing;
            (facing, view) = view.split(piece.len());
            let (to, from) = if direction == Direction::Write { (facing, *piece) } else { (*piece, facing) };
            stay.land(to, from, &self.holds).map_err(failure_of)?;
        }
        Ok(())
    }

    fn copy_by_kernel(
        &self,
        node: &Node,
        direction: Direction,
        address: usize,
        local: &[Span],
    ) -> Result<(), Failure> {
        if !self.owner.allows_visits() {
            return Err(Failure::Denied);
        }
        let (vitals, visit) = (
            &self.owner.arena.vitals,
            Visit { visitor: node.id.0, grounds: self.grounds, direction, address },
        );
        // While the epoch stands, so does the right.
        let stands =
            || vitals.pulse.thread().filter(|_| vitals.guests.epoch() == self.epoch || (self.holds)());
        let copied = vitals.visits.copy(visit, local, stands);
        copied.inspect_err(|failure| _ = (*failure == Failure::Denied).then(|| self.owner.stop_visiting()))
    }

    /// The word at `address` is in a shared page. Gives its value from before. If it fails, nothing was done.
    pub fn operate(&self, node: &Node, pass: &Pass, address: usize, atomic: Atomic) -> Result<u64, Failure> {
        let word =
            node.view(self.owner, address..address + 8).and_then(Span::as_atomic).ok_or(Failure::Denied)?;
        let operation = match atomic {
            Atomic::FetchAdd(addend) => WordOperation::Add(addend),
            Atomic::CompareSwap { compare, swap } => WordOperation::CompareSwap { compare, swap },
            Atomic::Write(value) => WordOperation::Swap(value),
        };
        self.begin_stay(node, pass)?.operate(word, operation, &self.holds).map_err(failure_of)
    }

    #[inline(always)]
    fn begin_stay(&self, node: &Node, pass: &Pass) -> Result<Stay<'a>, Failure> {
        let (pages, guests) = (&self.owner.pages, &self.owner.arena.vitals.guests);
        let seat = pages.seats[pass.number() % FERRIES]
            .get_or_init(|| guests.take_seat(node.id.0))
            .ok_or(Failure::Crowded)?;
        let thread = pages.knows_our_threads.then(|| access::cached_tid(node.id.0));
        Ok(guests.begin_stay(seat, thread, self.grounds, self.epoch))
    }
}

#[inline]
fn failure_of(lapse: Lapse) -> Failure {
    match lapse {
        Lapse::Revoked => Failure::Revoked,
        Lapse::Harried => Failure::Crowded,
    }
}
