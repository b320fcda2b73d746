//! Attaching UD QPs to multicast groups, and knowing who is attached.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use nonic_agent::messages::{Membership, Reply, Request};
use nonic_os::sync::Mutex;
use nonic_proto::fault::Call;
use nonic_proto::subnet::{Port, PortId};
use nonic_proto::{Gid, Lid, Qpn, Transport};

use super::qp::QpCore;
use crate::error::{Error, Result, require};
use crate::limits;
use crate::node::Node;

#[derive(Default)]
pub struct Groups {
    /// This process's QPs that other hosts can reach, by group.
    attached: Mutex<HashMap<Gid, Vec<Qpn>>>,
    receivers: Mutex<Receivers>,
}

/// The whole fabric's, as the agent gave them at one revision.
#[derive(Default)]
struct Receivers {
    known_at: u64,
    known: HashMap<Gid, Arc<[Qpn]>>,
}

/// The groups that one QP is attached to.
#[derive(Default)]
pub struct Attachments(Mutex<Vec<(Membership, Lid)>>);

impl Attachments {
    pub fn groups(&self) -> Vec<Gid> {
        self.0.lock().iter().map(|(membership, _)| membership.group).collect()
    }
}

impl QpCore {
    /// Attaching twice is as attaching once.
    pub fn attach(self: &Arc<Self>, group: Gid, lid: Lid) -> Result<()> {
        self.node.check_usable(self.device)?;
        self.node.tap.check(Call::AttachMcast)?;
        require(self.transport == Transport::Ud, "only a UD QP can be attached to a multicast group")?;
        require(group.is_multicast(), "the GID is not that of a multicast group")?;
        let is_ethernet = self.node.layout().first_port().is_ethernet();
        require(is_ethernet || Lid::MULTICAST.contains(&lid.0), "the LID is not that of a multicast group")?;
        let mut attachments = self.attachments.0.lock();
        if let Some((_, earlier)) = attachments.iter().find(|(earlier, _)| earlier.group == group) {
            return require(
                is_ethernet || *earlier == lid,
                "the QP is attached to that group under another LID",
            );
        }
        let port = PortId::new(self.device, self.lock().queues.port_number().max(1)).unwrap_or_default();
        let membership = Membership { group, port, qp: Some(self.qpn) };
        self.node.agent.call(&Request::JoinGroup(membership))?;
        self.node
            .add_receiver(membership, self.qpn)
            .inspect_err(|_| self.node.remove_receiver(membership))?;
        attachments.push((membership, lid));
        Ok(())
    }

    pub fn detach(self: &Arc<Self>, group: Gid, lid: Lid) -> Result<()> {
        let is_ethernet = self.node.layout().first_port().is_ethernet();
        let mut attachments = self.attachments.0.lock();
        let place = attachments
            .iter()
            .position(|(own, own_lid)| own.group == group && (is_ethernet || *own_lid == lid));
        let place = place.ok_or_else(|| Error::invalid("the QP is not attached to that group"))?;
        self.node.catch_up_with_wire();
        self.node.remove_receiver(attachments.swap_remove(place).0);
        // What was sent before now is not to turn up later.
        self.node.take_offers();
        drop(self.lock_caught_up());
        Ok(())
    }

    pub(crate) fn detach_all(&self) {
        self.attachments.0.lock().drain(..).for_each(|(membership, _)| self.node.remove_receiver(membership));
    }
}

impl Node {
    fn add_receiver(&self, membership: Membership, qpn: Qpn) -> Result<()> {
        let wire = self.wire.as_ref().filter(|_| membership.port.device() == PortId::FIRST.device());
        let Some(wire) = wire else { return Ok(()) };
        let mut attached = self.groups.attached.lock();
        attached.entry(membership.group).or_default().push(qpn);
        wire.listen_to(membership.group.to_ip(), self.layout().first_port())
    }

    /// The port's addresses may have changed, and a group is joined from one of them.
    pub fn listen_to_groups(&self, port: &Port) -> Result<()> {
        let attached = self.groups.attached.lock();
        let listen = |group: &Gid| self.wire.as_ref().map(|wire| wire.listen_to(group.to_ip(), port));
        attached.keys().filter_map(listen).fold(Ok(()), Result::and)
    }

    fn remove_receiver(&self, membership: Membership) {
        _ = self.agent.call(&Request::LeaveGroup(membership));
        let mut attached = self.groups.attached.lock();
        let qps = attached.entry(membership.group).or_default();
        qps.retain(|qpn| Some(*qpn) != membership.qp);
        if qps.is_empty() {
            attached.remove(&membership.group);
            self.wire.iter().for_each(|wire| wire.stop_listening_to(membership.group.to_ip()));
        }
    }

    pub fn own_receivers(&self, group: Gid) -> Vec<Qpn> {
        self.groups.attached.lock().get(&group).cloned().unwrap_or_default()
    }

    /// Every QP of the fabric that was attached before this call. If the agent has gone, those last known.
    pub fn receivers(&self, group: Gid) -> Arc<[Qpn]> {
        let revision = self.arena().vitals.groups_revision.load(Acquire);
        let Receivers { known_at, known } = &mut *self.groups.receivers.lock();
        if std::mem::replace(known_at, revision) != revision
            || known.len() > limits::MULTICAST_GROUPS as usize
        {
            known.clear();
        }
        let ask = || match self.agent.call(&Request::FindReceivers(group)) {
            Ok(Reply::Receivers(qpns)) => qpns.into(),
            _ => Arc::default(),
        };
        known.entry(group).or_insert_with(ask).clone()
    }
}
