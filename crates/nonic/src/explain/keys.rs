//! Why a key does not allow an access.

use nonic_os::mappings::Need;

use super::words::{self, bytes};
use crate::node::Node;
use crate::verbs::context::PdNumber;
use crate::verbs::key_table::{Access, Claim, Grant};
use crate::verbs::work::Sge;

impl Node {
    /// What is wrong with the claim, or with the pages under it. There is nothing if both are in order by now.
    #[cold]
    pub fn fault_in(&self, claim: Claim) -> Option<String> {
        let key = format!("{} {:#x}", if claim.through.is_some() { "rkey" } else { "lkey" }, claim.key);
        let Some(grant) = self.arena().keys.grant(claim.key) else {
            return Some(self.fault_in_key(&key, claim.key));
        };
        let (whole, lacking) = (describe(&key, &grant), claim.access - grant.access);
        let Some((address, _)) = self.arena().keys.locate(claim) else {
            return Some(match claim.through {
                None if grant.is_window => format!("{key} is a window's, which only a peer can use"),
                Some(qp) if grant.qp.is_some_and(|only| only != qp) => {
                    format!("{whole} was bound through another QP, and is open only to that one")
                }
                _ if grant.pd != claim.pd => format!("{whole} belongs to another PD than the queue"),
                _ if !lacking.is_empty() => format!("{whole} lacks {}", words::flags("IBV_ACCESS_", lacking)),
                _ => fault_in_bounds(&whole, &grant, claim),
            });
        };
        let is_written = claim.access.intersects(Access::LOCAL_WRITE | Access::REMOTE_CHANGES);
        let allow = |need| {
            self.mappings.check(address..address + claim.length as usize, need) != Err(nonic_os::Errno::FAULT)
        };
        match (allow(Need::Read), !is_written || allow(Need::Write)) {
            (true, true) => None,
            (true, false) => Some(format!("its memory in {whole} is read-only now")),
            (false, _) if grant.access.contains(Access::ON_DEMAND) => {
                Some(format!("its memory in {whole}, which is on demand, is not mapped"))
            }
            (false, _) => Some(format!("its memory in {whole} was unmapped or protected while registered")),
        }
    }

    /// The first fault in a request's own memory.
    #[cold]
    pub fn fault_in_sges(&self, sges: &[Sge], pd: PdNumber, access: Access) -> Option<String> {
        sges.iter().enumerate().filter(|(_, sge)| sge.length > 0).find_map(|(nth, sge)| {
            let (key, iova, length) = (sge.key.0, sge.address, sge.length.into());
            let fault = self.fault_in(Claim { key, pd, through: None, access, iova, length })?;
            Some(if sges.len() > 1 { format!("in sg_list[{nth}], {fault}") } else { fault })
        })
    }

    fn fault_in_key(&self, name: &str, key: u32) -> String {
        let keys = &self.arena().keys;
        match keys.last_grant_like(key) {
            _ if key == 0 => format!("{name} is unknown: no key is ever 0"),
            Some(last) if last.key == key => {
                let end = if last.is_window {
                    "its window was invalidated or freed"
                } else {
                    "its region was deregistered or invalidated"
                };
                format!("{name} is stale: {end} (it had {} at {:#x})", bytes(last.length), last.iova)
            }
            Some(last) if last.is_window && last.key >> 8 == key >> 8 => {
                format!("{name} is not the key of its window, which was last bound as {:#x}", last.key)
            }
            _ if keys.grant(key.swap_bytes()).is_some() => {
                format!("{name} is unknown, but with its bytes swapped it is the key {:#x}", key.swap_bytes())
            }
            _ => format!("{name} is unknown: no region or bound window of the process has that key"),
        }
    }
}

fn describe(key: &str, grant: &Grant) -> String {
    let kind = if grant.is_window { "window" } else { "region" };
    format!("the {kind} of {key} ({:#x}, {})", grant.iova, bytes(grant.length))
}

fn fault_in_bounds(whole: &str, grant: &Grant, claim: Claim) -> String {
    let Some(offset) = claim.iova.checked_sub(grant.iova) else {
        return format!("it starts at {:#x}, {} before {whole}", claim.iova, bytes(grant.iova - claim.iova));
    };
    if offset > grant.length {
        return format!("it starts at {:#x}, {} past {whole}", claim.iova, bytes(offset - grant.length));
    }
    format!("it ends {} past {whole}", bytes(claim.length.saturating_sub(grant.length - offset)))
}
