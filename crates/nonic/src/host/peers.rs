//! The other processes that this one has talked to, and their arenas.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use nonic_agent::Calls;
use nonic_agent::messages::{ProcessId, Refusal, Reply, Request};
use nonic_os::Errno;
use nonic_os::cancel::NoCancel;
use nonic_os::segment::Segment;
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;
use nonic_proto::{Qpn, Slot};

use super::Arena;
use super::mapped::{PeerPages, Reach};
use super::nameplate::{Owner, Standing};
use super::tray::Recipient;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::verbs::qp::intake::Intake;

/// A process on the fabric, which may be this one.
pub struct Peer {
    pub id: ProcessId,
    pub arena: Arc<Segment<Arena>>,
    allows_visits: AtomicBool,
    pub(super) pages: PeerPages,
    /// How far each size of lane has been made accessible.
    pub(super) exposed: [AtomicUsize; 2],
    pub(super) is_tray_exposed: AtomicBool,
    /// Its tray was full for a whole wait, and has taken nothing since.
    pub(super) is_clogged: AtomicBool,
}

impl Peer {
    pub(super) fn new(id: ProcessId, arena: Arc<Segment<Arena>>, two_copy: bool) -> Arc<Self> {
        let answers_probe = !two_copy && arena.vitals.probe();
        let (allows_visits, pages) = (answers_probe.into(), PeerPages::new(!two_copy, answers_probe));
        let (exposed, is_tray_exposed, is_clogged) = Default::default();
        Arc::new(Self { id, arena, allows_visits, pages, exposed, is_tray_exposed, is_clogged })
    }

    #[inline]
    pub fn is_alive(&self) -> bool {
        self.arena.vitals.pulse.is_alive()
    }

    /// Whether this process can copy straight to and from that one.
    #[inline]
    pub fn allows_visits(&self) -> bool {
        self.allows_visits.load(Ordering::Relaxed)
    }

    /// The kernel has refused a copy since the probe, as it does after a new seccomp filter.
    pub fn stop_visiting(&self) {
        self.allows_visits.store(false, Ordering::Relaxed);
    }
}

/// A QP number, and where its owner would publish that QP.
pub struct Target {
    pub peer: Arc<Peer>,
    pub qpn: Qpn,
    index: u32,
    /// By direction, what the last direct copy found.
    pub reaches: [Reach; 2],
}

impl Target {
    pub fn recipient(&self) -> Recipient {
        Recipient { peer: self.peer.clone(), number: self.qpn, index: self.index }
    }

    /// What the QP lets in, if it exists and receives.
    #[inline]
    pub fn intake(&self) -> Option<Intake> {
        self.peer.arena.intake(self.index).filter(|intake| intake.qpn == self.qpn && self.peer.is_alive())
    }

    pub(super) fn standing(&self) -> Option<Standing> {
        self.peer.arena.nameplate.standing(self.index, self.qpn)
    }
}

pub struct Peers {
    two_copy: bool,
    known: Mutex<Known>,
}

struct Known {
    by_id: HashMap<ProcessId, Arc<Peer>>,
    /// Each slot's owner, and which of its slots that is.
    by_slot: HashMap<Slot, (Arc<Peer>, u32)>,
    /// Those that had no owner since the last sweep, so that each datagram to one need not ask.
    vacant: HashSet<Slot>,
    /// The last owner of each slot that was forgotten.
    departed: HashMap<Slot, Owner>,
}

impl Peers {
    pub(super) fn new(own: &Arc<Peer>, two_copy: bool) -> Self {
        Self {
            two_copy,
            known: Mutex::new(Known {
                by_id: [(own.id, own.clone())].into(),
                by_slot: HashMap::new(),
                vacant: HashSet::new(),
                departed: HashMap::new(),
            }),
        }
    }

    /// Returns whether there were any.
    pub fn forget_dead(&self) -> bool {
        let mut known = self.known.lock();
        known.vacant.clear();
        let dead: Vec<_> = known.by_id.extract_if(|_, peer| !peer.is_alive()).collect();
        if !dead.is_empty() {
            let Known { by_slot, departed, .. } = &mut *known;
            let left = by_slot.extract_if(|_, (peer, _)| !peer.is_alive());
            departed.extend(left.map(|(slot, (peer, _))| (slot, peer.arena.nameplate.owner())));
        }
        !dead.is_empty()
    }

    fn known_target(&self, qpn: Qpn) -> Option<Target> {
        let known = self.known.lock();
        let (peer, nth) = known.by_slot.get(&qpn.slot()).filter(|(peer, _)| peer.is_alive())?;
        Some(Target {
            peer: peer.clone(),
            qpn,
            index: nth * Slot::QPS + qpn.place_in_slot(),
            reaches: Default::default(),
        })
    }

    fn known_process(&self, id: ProcessId) -> Option<Arc<Peer>> {
        self.known.lock().by_id.get(&id).cloned()
    }
}

type Ask = fn(&Calls, &Request) -> std::result::Result<(Reply, Option<Uninherited>), Refusal>;

impl Node {
    /// The process that has or had that number, if this one has ever dealt with it.
    pub fn owner_of(&self, qpn: Qpn) -> Option<Owner> {
        let known = self.host.peers.known.lock();
        let present = known.by_slot.get(&qpn.slot()).map(|(peer, _)| peer.arena.nameplate.owner());
        present.or_else(|| known.departed.get(&qpn.slot()).cloned())
    }

    /// Those of the other process that has `qpn`. The agent is not asked, so a QP may be locked.
    pub fn lossy_faults_of(&self, qpn: Qpn) -> Option<String> {
        let owner = self.host.peers.known_target(qpn)?.peer;
        owner.arena.nameplate.lossy_faults().filter(|_| owner.id != self.id)
    }

    /// None if no live process has that number.
    pub(super) fn find_target(&self, qpn: Qpn) -> Result<Option<Target>> {
        self.find_target_by(qpn, Calls::call_for_descriptor)
    }

    /// For a caller that will try again. It gets EAGAIN for a process that has yet to come back to a new agent.
    pub(super) fn find_target_at_once(&self, qpn: Qpn) -> Result<Option<Target>> {
        self.find_target_by(qpn, Calls::call_at_once)
    }

    fn find_target_by(&self, qpn: Qpn, ask: Ask) -> Result<Option<Target>> {
        let peers = &self.host.peers;
        if let Some(target) = peers.known_target(qpn) {
            return Ok(Some(target));
        }
        if !peers.known.lock().vacant.contains(&qpn.slot())
            && self.look_up(&Request::FindSlot(qpn.slot()), ask)?.is_none()
        {
            peers.known.lock().vacant.insert(qpn.slot());
        }
        Ok(peers.known_target(qpn))
    }

    pub(super) fn find_process(&self, id: ProcessId) -> Result<Option<Arc<Peer>>> {
        self.host.peers.known_process(id).map_or_else(
            || self.look_up(&Request::FindProcess(id), Calls::call_at_once),
            |peer| Ok(Some(peer)),
        )
    }

    fn look_up(&self, request: &Request, ask: Ask) -> Result<Option<Arc<Peer>>> {
        let _no_cancel = NoCancel::begin();
        let (id, slots, file) = match ask(&self.agent, request) {
            Ok((Reply::Found { process, slots }, file)) => (process, slots, file),
            Ok(_) | Err(Refusal::NotFound) => return Ok(None),
            Err(refusal) => return Err(refusal.into()),
        };
        let peers = &self.host.peers;
        let peer = match peers.known_process(id) {
            Some(peer) => peer,
            None => {
                let file = file
                    .ok_or_else(|| Error::new(Errno::MFILE, "no descriptor is free for a peer's memory"))?;
                Peer::new(id, Arena::map(file.as_fd())?, peers.two_copy)
            }
        };
        let mut known = peers.known.lock();
        let peer = known.by_id.entry(id).or_insert(peer).clone();
        known.by_slot.extend(slots.into_iter().zip(0..).map(|(slot, nth)| (slot, (peer.clone(), nth))));
        Ok(Some(peer))
    }

    /// Returns once no peer is copying on the strength of `ground`, a key or a QP number that no
    /// longer allows it.
    pub fn end_visits(&self, ground: u32) {
        let vitals = &self.arena().vitals;
        vitals.guests.revoke(ground, |id| self.may_be_alive(id));
        vitals.visits.revoke(ground, |id| self.may_be_alive(id));
    }

    /// Runs `work` while no peer has the kernel write to `range`.
    pub fn bar_visits(&self, range: Range<usize>, work: impl FnOnce()) {
        self.arena().vitals.visits.bar_during(range, |id| self.may_be_alive(id), work);
    }

    fn may_be_alive(&self, id: u32) -> bool {
        self.find_process(ProcessId(id)).map_or(true, |peer| peer.is_some_and(|peer| peer.is_alive()))
    }

    pub(super) fn arena_file_of(&self, peer: &Peer) -> Option<Uninherited> {
        let _no_cancel = NoCancel::begin();
        self.agent.call_for_descriptor(&Request::FindProcess(peer.id)).ok()?.1
    }
}
