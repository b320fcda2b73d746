//! Answering a process's requests.

use std::time::Instant;

use nonic_os::Errno;
use nonic_os::uninherited::Uninherited;

use super::Server;
use crate::messages::{self, Order, ProcessId, Refusal, Reply, Request};
use crate::xrc;

/// A request may become part of a notice, which must fit in a message.
const LONGEST_REQUEST: usize = 32 << 10;
/// The longest that is kept for each of many objects.
const LONGEST_KEPT_REQUEST: usize = 1 << 10;

impl Server {
    pub(super) fn answer(
        &mut self,
        process: ProcessId,
        message: &[u8],
        carried: Option<Uninherited>,
    ) -> Result<(), Errno> {
        let (serial, request): (_, Request) = messages::decode(message)?;
        let has_faults = matches!(request, Request::Tap(_) | Request::Manage(_));
        let reply = match self.mail.answer_to(process, serial) {
            Some(earlier) => earlier,
            None if message.len() > if has_faults { LONGEST_REQUEST } else { LONGEST_KEPT_REQUEST } => {
                Err(Refusal::TooLong)
            }
            None => self.perform(process, request.clone(), carried),
        };
        if !request.is_repeatable() && self.members.contains(process) {
            self.mail.keep_answer(process, serial, reply.clone());
        }
        // A user who has been told that a call is done expects its effects to be on their way.
        self.deliver();
        let descriptor = match (&reply, request) {
            (Ok(Reply::Found { process, .. }), _) => self.members.arena(*process),
            (Ok(_), Request::TakeSocket(address)) => self.network.socket_of(process, address),
            (Ok(_), Request::TakeKeeper) => Some(self.estate.keeper()),
            (Ok(_), Request::Xrc(xrc::Request::TakeBatons)) => self.estate.batons(),
            _ => None,
        };
        self.sessions.get(&process).ok_or(Errno::SRCH)?.calls.send(&messages::encode(&reply), descriptor)
    }

    fn perform(
        &mut self,
        process: ProcessId,
        request: Request,
        carried: Option<Uninherited>,
    ) -> Result<Reply, Refusal> {
        let (now, connections) = (Instant::now(), &mut self.connections);
        match request {
            Request::Manage(order) => self.obey(order),
            _ if !self.members.contains(process) => Err(Refusal::NotFound),
            Request::TakeSlot { nth, is_needed } => self
                .members
                .take_slot(process, (nth.into(), is_needed), |owners| self.network.steer(owners))
                .map(Reply::Slot),
            Request::TakeSocket(address) => {
                self.network.admit(process, address, &self.estate.harbour, &self.epoll)?;
                self.network.steer(self.members.owners());
                Ok(Reply::Done)
            }
            Request::TakeKeeper => Ok(Reply::Done),
            Request::CountDrops => Ok(Reply::Drops(self.network.drops())),
            Request::FindSlot(slot) => self.members.describe(self.members.owner(slot)?),
            Request::FindProcess(other) => self.members.describe(other),
            Request::Bind { .. } if self.mail.is_overflowing(process) => Err(Refusal::TooFarBehind),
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
                self.members.subscribe(process);
                Ok(Reply::Done)
            }
            Request::Xrc(request) => {
                if matches!(request, xrc::Request::TakeBatons) {
                    self.estate.provide_batons().map_err(|_| Refusal::XrcFull)?;
                }
                self.xrc.perform(process, request)
            }
            Request::Tap(faults) => Ok(self.tap(process, faults)),
            Request::Capture => Ok(self.take_capture(process, carried)),
            Request::Entrust => {
                carried.into_iter().for_each(|socket| self.wards.take(process, socket));
                Ok(Reply::Done)
            }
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
            Order::CountLagging => Ok(Reply::Count(self.mail.count_lagging(Instant::now()) as u32)),
        }
    }
}
