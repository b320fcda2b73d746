//! What programs are told when one layout gives way to another.

use serde::{Deserialize, Serialize};

use super::{Layout, Port, PortId, SubnetId};
use crate::Gid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChange {
    WentDown,
    Lid,
    PKeys,
    Gids,
    Manager,
    BecameActive,
    /// Its device has gone, and nothing else is said of it.
    Removed,
}

/// News from a subnet's manager, for those who have subscribed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubnetNotice {
    GidInService(Gid),
    GidOutOfService(Gid),
    GroupCreated(Gid),
    GroupDeleted(Gid),
}

impl Layout {
    pub fn changes_since(&self, old: &Self) -> Vec<(PortId, PortChange)> {
        let pairs = old.ports.iter().zip(&self.ports).filter(|(old, _)| !old.is_removed);
        pairs.flat_map(|(old, new)| changes(old, new).into_iter().map(|change| (new.id, change))).collect()
    }

    pub fn notices_since(&self, old: &Self) -> Vec<(SubnetId, SubnetNotice)> {
        let (before, now) = (old.gids_in_service(), self.gids_in_service());
        let gone = before.iter().filter(|entry| !now.contains(entry));
        let come = now.iter().filter(|entry| !before.contains(entry));
        gone.map(|(subnet, gid)| (*subnet, SubnetNotice::GidOutOfService(*gid)))
            .chain(come.map(|(subnet, gid)| (*subnet, SubnetNotice::GidInService(*gid))))
            .collect()
    }

    fn gids_in_service(&self) -> Vec<(SubnetId, Gid)> {
        let active = self.ports().filter(|port| port.is_active());
        active.flat_map(|port| port.gid_entries().map(|(_, gid)| (port.subnet, gid))).collect()
    }
}

/// A port moves to another subnet as a cable does, by going down and coming up.
fn changes(old: &Port, new: &Port) -> Vec<PortChange> {
    if new.is_removed {
        return vec![PortChange::Removed];
    }
    let has_moved = old.subnet != new.subnet;
    [
        (old.is_active() && (has_moved || !new.is_active()), PortChange::WentDown),
        (old.lid != new.lid, PortChange::Lid),
        (old.pkeys != new.pkeys, PortChange::PKeys),
        (old.gids != new.gids, PortChange::Gids),
        (old.manager != new.manager, PortChange::Manager),
        (new.is_active() && (has_moved || !old.is_active()), PortChange::BecameActive),
    ]
    .into_iter()
    .filter_map(|(holds, change)| holds.then_some(change))
    .collect()
}
