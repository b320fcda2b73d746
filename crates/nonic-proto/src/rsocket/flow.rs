//! One end of a stream, from the handshake until nothing more is to be sent.

use std::collections::VecDeque;
use std::ops::Range;

use super::inflow::Inflow;
use super::maps::Maps;
use super::outflow::{Allowance, Staging};
use super::{Area, Hello, Mapping, Post, Signal};

/// Post this many receives beyond the credits, for the signals that cost none.
pub const SPARE_RECEIVES: u32 = 16;
/// Data leaves this many places in the send queue, so that it never holds up a grant.
const KEPT_FOR_SIGNALS: usize = 4;

/// Why a stream ended, when neither end chose to end it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    TimedOut,
    Reset,
    /// The peer broke the protocol.
    Violation,
}

/// How much an end has given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Parting {
    Nothing,
    Writing,
    All,
}

pub struct Flow {
    inflow: Inflow,
    allowance: Allowance,
    staging: Staging,
    maps: Maps,
    /// How many staged bytes each outstanding post holds.
    outstanding: VecDeque<u32>,
    depth: usize,
    is_read_shut: bool,
    is_write_shut: bool,
    owes_probe: bool,
    told_peer: Parting,
    peer: Parting,
    failure: Option<Failure>,
}

impl Flow {
    /// `depth` posts may be outstanding.
    pub fn new(own: &Hello, peer: &Hello, staging_bytes: u32, depth: usize) -> Self {
        Self {
            inflow: Inflow::new(own, peer),
            allowance: Allowance::new(peer),
            staging: Staging::new(staging_bytes),
            maps: Maps::new(peer.map_slots),
            outstanding: VecDeque::new(),
            depth,
            is_read_shut: false,
            is_write_shut: false,
            owes_probe: false,
            told_peer: Parting::Nothing,
            peer: Parting::Nothing,
            failure: None,
        }
    }

    /// `take_area` empties a slot of this end's table, and gives what it held.
    pub fn handle_signal(&mut self, signal: Signal, take_area: impl FnMut(u32) -> Option<Area>) {
        let is_lawful = match signal {
            _ if self.is_cut() => return,
            Signal::Data(bytes) => self.peer == Parting::Nothing && self.inflow.arrive(bytes),
            Signal::Mapped(_) => self.inflow.arrive(0),
            Signal::Credit(limit) => return self.allowance.renew(limit, take_area),
            Signal::Keepalive => return,
            Signal::Shutdown => return self.peer = Parting::Writing,
            Signal::Disconnect => return self.handle_hang_up(),
        };
        if !is_lawful {
            self.handle_failure(Failure::Violation);
        }
    }

    /// The oldest post has completed.
    pub fn handle_completion(&mut self) {
        self.staging.give_back(self.outstanding.pop_front().unwrap_or_default());
    }

    /// The peer has closed, or its process has ended.
    pub fn handle_hang_up(&mut self) {
        if !self.is_cut() {
            self.peer = Parting::All;
        }
    }

    /// What fails after the peer has left is of no account.
    pub fn handle_failure(&mut self, failure: Failure) {
        if !self.is_cut() {
            self.failure = Some(failure);
        }
    }

    /// Where the unread bytes lie in the ring, in their order.
    pub fn unread(&self) -> [Range<u32>; 2] {
        self.inflow.unread()
    }

    pub fn mark_read(&mut self, bytes: usize) {
        self.inflow.take(bytes);
    }

    /// Takes some of `wanted` bytes, which the caller is to stage and post.
    pub fn write(&mut self, wanted: usize) -> Option<Post> {
        let target = self.allowance.next().filter(|_| wanted > 0 && self.has_room())?;
        let (staged, to) = self.staging.take(wanted, target);
        self.allowance.spend(staged.len() as u32);
        self.outstanding.push_back(staged.len() as u32);
        Some(Post::Data { staged, to })
    }

    /// Like [`Self::write`], into a part of one of the peer's mappings.
    pub fn write_direct(&mut self, wanted: usize, target: Area) -> Option<Post> {
        let (staged, to) = (wanted > 0 && self.has_room()).then(|| self.staging.take(wanted, target))?;
        self.outstanding.push_back(staged.len() as u32);
        Some(Post::Direct { staged, to })
    }

    /// Gives its slot, unless the peer's table is full. The peer has it before any later data.
    pub fn map(&mut self, mapping: Mapping) -> Option<u16> {
        self.maps.add(mapping)
    }

    pub fn unmap(&mut self, slot: u16) {
        self.maps.remove(slot);
    }

    pub fn shut_reading(&mut self) {
        self.is_read_shut = true;
    }

    pub fn shut_writing(&mut self) {
        self.is_write_shut = true;
    }

    pub fn probe(&mut self) {
        self.owes_probe = true;
    }

    /// What is to be sent besides data. Call it after anything else, until it gives none.
    pub fn poll_post(&mut self) -> Option<Post> {
        if !self.owes_post() || self.outstanding.len() >= self.depth {
            return None;
        }
        self.outstanding.push_back(0);
        Some(if let Some(post) = self.maps.poll_post() {
            post
        } else if self.parting() > self.told_peer {
            self.told_peer = self.parting();
            Post::Signal(if self.told_peer == Parting::All { Signal::Disconnect } else { Signal::Shutdown })
        } else if self.owes_grant() {
            self.inflow.grant()
        } else {
            self.owes_probe = false;
            Post::Probe
        })
    }

    /// If this holds after [`Self::poll_post`], the next completion must not go unnoticed.
    pub fn owes_post(&self) -> bool {
        !self.has_said_all()
            && (self.maps.is_outdated()
                || self.parting() > self.told_peer
                || self.owes_grant()
                || self.owes_probe)
    }

    fn owes_grant(&self) -> bool {
        self.peer == Parting::Nothing && self.inflow.owes_grant()
    }

    fn parting(&self) -> Parting {
        match (self.is_read_shut, self.is_write_shut) {
            (true, true) => Parting::All,
            (false, true) => Parting::Writing,
            (_, false) => Parting::Nothing,
        }
    }

    /// rdma-core takes two shutdowns for a disconnect, and may answer nothing after them.
    fn has_said_all(&self) -> bool {
        self.is_cut() || self.told_peer == Parting::All || self.told_peer.min(self.peer) == Parting::Writing
    }

    /// Nothing that is sent will be heard.
    pub fn is_cut(&self) -> bool {
        self.peer == Parting::All || self.failure.is_some()
    }

    pub fn failure(&self) -> Option<Failure> {
        self.failure
    }

    pub fn has_unread(&self) -> bool {
        self.inflow.has_unread()
    }

    /// The unread bytes are the last, and none is missing.
    pub fn has_input_ended(&self) -> bool {
        self.is_read_shut || self.peer > Parting::Nothing
    }

    pub fn is_write_shut(&self) -> bool {
        self.is_write_shut
    }

    /// Whether [`Self::write_direct`] would take something.
    pub fn has_room(&self) -> bool {
        let is_open = !self.is_write_shut && !self.is_cut() && !self.maps.is_outdated();
        is_open && self.outstanding.len() + KEPT_FOR_SIGNALS < self.depth && self.staging.has_room()
    }

    /// Whether [`Self::write`] would.
    pub fn is_writable(&self) -> bool {
        self.has_room() && self.allowance.next().is_some()
    }

    /// The peer has all that it will ever get of what was written.
    pub fn is_drained(&self) -> bool {
        self.is_cut() || self.outstanding.is_empty() && !self.owes_post()
    }
}
