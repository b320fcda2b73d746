//! The RoCE port of one address: the agent's own socket on it, and one for each process.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use nonic_os::udp::{self, Inbox, Marks, Sender, Steering};
use nonic_os::uninherited::Uninherited;
use nonic_os::{Errno, claim};
use nonic_proto::Slot;
use nonic_proto::transport::Packet;
use nonic_wire::{Envelope, UDP_PORT};
use serde::{Deserialize, Serialize};

use super::estate::Vault;
use super::members::Owners;
use crate::messages::{ProcessId, Refusal};

/// An XRC request goes to the process that has its SRQ.
const BY_SLOT: Steering = Steering {
    word_at: nonic_wire::DESTINATION_WORD_AT,
    mask: 0xff_ffff & !(Slot::QPS - 1),
    others: nonic_wire::XRC_REQUESTS,
    other_word_at: nonic_wire::SRQ_WORD_AT,
};

/// What each of a group's descriptors is kept in the harbour as, beside its address.
#[derive(Serialize, Deserialize)]
pub enum Berth {
    /// A second fabric of the same user could otherwise join the group unnoticed.
    Lock,
    Own,
    Seat,
}

pub struct Group {
    pub address: IpAddr,
    pub own: Uninherited,
    pub sender: Sender,
    /// None is ever closed, since that would renumber the rest. One that is free serves the next process.
    seats: Vec<(Uninherited, Option<ProcessId>)>,
}

impl Group {
    pub fn open(address: IpAddr, harbour: &Vault) -> Result<Self, Refusal> {
        let refuse = |taken: Refusal| {
            move |errno| if errno == Errno::ADDRINUSE { taken.clone() } else { failure(address)(errno) }
        };
        let lock = claim::take(&format!("nonic/net/{address}"))
            .map_err(refuse(Refusal::NetHeldByFabric(address)))?;
        let port = SocketAddr::new(address, UDP_PORT);
        let own = udp::check_free(port)
            .and_then(|()| udp::join_group(port))
            .map_err(refuse(Refusal::NetHeldByOther(address)))?;
        let equip = || {
            let group = Self::around(address, own)?;
            BY_SLOT.apply(&group.own, std::iter::empty())?;
            // The lock comes second, since alone it would shut the next agent out.
            harbour.put((address, Berth::Own), group.own.as_fd())?;
            harbour.put((address, Berth::Lock), lock.as_fd()).map(|()| group)
        };
        equip().map_err(failure(address))
    }

    pub fn around(address: IpAddr, own: Uninherited) -> Result<Self, Errno> {
        let sender = Sender::open(address)?;
        sender.keep_bounces()?;
        Ok(Self { address, sender, own, seats: Vec::new() })
    }

    /// For the next of the sockets that an earlier agent opened.
    pub fn add_seat(&mut self, socket: Uninherited, holder: Option<ProcessId>) {
        self.seats.push((socket, holder));
    }

    pub fn sockets(&self) -> usize {
        self.seats.len()
    }

    pub fn has_free_seat(&self) -> bool {
        self.seats.iter().any(|(_, holder)| holder.is_none())
    }

    pub fn seat(&mut self, process: ProcessId, harbour: &Vault, inbox: &mut Inbox) -> Result<(), Refusal> {
        if self.place_of(process).is_some() {
            return Ok(());
        }
        if let Some((socket, holder)) = self.seats.iter_mut().find(|(_, holder)| holder.is_none()) {
            while inbox.receive(&*socket) {}
            *holder = Some(process);
            return Ok(());
        }
        let socket = udp::join_group((self.address, UDP_PORT).into()).map_err(failure(self.address))?;
        harbour.put((self.address, Berth::Seat), socket.as_fd()).map_err(failure(self.address))?;
        self.seats.push((socket, Some(process)));
        Ok(())
    }

    /// Returns whether the process had a seat.
    pub fn unseat(&mut self, process: ProcessId) -> bool {
        self.seats.iter_mut().filter_map(|(_, holder)| holder.take_if(|holder| *holder == process)).count()
            > 0
    }

    pub fn socket_of(&self, process: ProcessId) -> Option<BorrowedFd<'_>> {
        self.place_of(process).map(|place| self.seats[place].0.as_fd())
    }

    pub fn steer(&self, owners: &Owners) -> Result<(), Errno> {
        let place =
            |(slot, owner): (&Slot, &ProcessId)| Some((slot.qpn(0).get(), 1 + self.place_of(*owner)? as u32));
        BY_SLOT.apply(&self.own, owners.iter().filter_map(place))
    }

    /// A datagram that cannot be sent counts as lost.
    pub fn send(&self, peer: IpAddr, packet: &Packet, payload: &[u8]) {
        self.send_datagram(peer, &mut nonic_wire::encode(&self.envelope_to(peer), packet, payload));
    }

    pub fn send_datagram(&self, peer: IpAddr, datagram: &mut [u8]) {
        // The first try may only report that an earlier datagram has bounced.
        _ = (0..2).any(|_| self.sender.send_one((peer, UDP_PORT).into(), Marks::default(), datagram).is_ok());
    }

    pub fn envelope_to(&self, destination: IpAddr) -> Envelope {
        Envelope { source: self.sender.source(), destination }
    }

    pub fn place_of(&self, process: ProcessId) -> Option<usize> {
        self.seats.iter().position(|(_, holder)| *holder == Some(process))
    }
}

pub fn failure(address: IpAddr) -> impl Fn(Errno) -> Refusal {
    move |errno| Refusal::NetFailed(address, errno.raw_os_error())
}
