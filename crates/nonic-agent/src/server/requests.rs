//! Answering a process's requests.

use std::os::fd::OwnedFd;
use std::time::Instant;

use nonic_os::Errno;

use super::Agent;
use crate::messages::{self, Order, ProcessId, Refusal, Reply, Request};
use crate::xrc;

impl Agent {
    pub(super) fn answer(
        &mut self,
        process: ProcessId,
        request: &[u8],
        carried: Option<OwnedFd>,
    ) -> Result<(), Errno> {
        let request = messages::decode(request)?;
        let reply = self.perform(process, Request::clone(&request), carried);
        // A user who has been told that a call is done expects its effects to be on their way.
        self.deliver();
        let descriptor = match (&reply, request) {
            (Ok(Reply::Found { process, .. }), _) => self.members.arena(*process),
            (Ok(_), Request::TakeSocket(address)) => self.network.socket_of(process, address),
            (Ok(_), Request::TakeKeeper) => self.network.keeper(),
            (Ok(_), Request::Xrc(xrc::Request::TakeBatons)) => self.xrc.batons(),
            _ => None,
        };
        self.sessions.get(&process).ok_or(Errno::SRCH)?.calls().send(&messages::encode(&reply), descriptor)
    }

    fn perform(
        &mut self,
        process: ProcessId,
        request: Request,
        carried: Option<OwnedFd>,
    ) -> Result<Reply, Refusal> {
        let (now, connections) = (Instant::now(), &mut self.connections);
        match request {
            Request::Manage(order) => self.obey(order),
            _ if !self.members.contains(process) => Err(Refusal::NotFound),
            Request::TakeSlot { is_needed } => self
                .members
                .take_slot(process, is_needed, |owners| self.network.steer(owners))
                .map(Reply::Slot),
            Request::TakeSocket(address) => {
                self.network.admit(process, address, &self.epoll)?;
                self.network.steer(self.members.owners());
                Ok(Reply::Done)
            }
            Request::TakeKeeper => Ok(Reply::Done),
            Request::CountDrops => Ok(Reply::Drops(self.network.drops())),
            Request::FindSlot(slot) => self.members.describe(self.members.owner(slot)?),
            Request::FindProcess(other) => self.members.describe(other),
            Request::Bind { end, binding } => {
                connections.bind((process, end), binding).map(|port| Reply::Bound { port })
            }
            Request::Listen { end, transport, one_family, has_ip_header } => {
                connections.listen((process, end), transport, one_family, has_ip_header).map(|()| Reply::Done)
            }
            Request::Connect { end, path, offer } => {
                connections.connect((process, end), path, offer, now).map(Reply::Phase)
            }
            Request::ConnectInVain { end, transport, rebuff } => {
                connections.connect_in_vain((process, end), transport, rebuff, now).map(Reply::Phase)
            }
            Request::Command { end, command } => {
                connections.command((process, end), command, now).map(Reply::Phase)
            }
            Request::Destroy { end } => Ok(Reply::Phase(connections.destroy((process, end), now))),
            Request::JoinGroup(membership) => {
                let lid = self.multicast.join(process, membership, self.subnet.layout())?;
                self.members.outdate_groups();
                Ok(Reply::GroupLid(lid))
            }
            Request::LeaveGroup(membership) => {
                self.multicast.leave(process, membership, self.subnet.layout());
                self.members.outdate_groups();
                Ok(Reply::Done)
            }
            Request::FindReceivers(group) => Ok(Reply::Receivers(self.multicast.receivers(group))),
            Request::Subscribe => {
                self.sessions.get_mut(&process).ok_or(Refusal::NotFound)?.is_subscribed = true;
                Ok(Reply::Done)
            }
            Request::Xrc(request) => self.xrc.perform(process, request),
            Request::Tap(faults) => Ok(self.tap(process, faults, carried)),
        }
    }

    fn obey(&mut self, order: Order) -> Result<Reply, Refusal> {
        match order {
            Order::Survey => self.survey(),
            Order::ListPrograms { after } => Ok(self.list_programs(after)),
            Order::Inspect(process) => self.members.describe(process),
            Order::Edit(edit) => self.edit(edit),
            Order::KeepUp(blueprint) => self.keep_up(blueprint),
            Order::LetGo => self.let_go(),
            Order::SetFaults(program, faults) => self.set_faults(program, faults),
            Order::ShowFaults(program) => self.show_faults(program),
            Order::CountLagging => {
                let now = Instant::now();
                Ok(Reply::Count(
                    self.sessions.values().filter(|session| session.is_lagging(now)).count() as u32
                ))
            }
        }
    }
}
