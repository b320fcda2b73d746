//! Datagram sockets. Each has a real UDP socket, which holds its port and by which peers learn its QPs.

mod inbox;
mod outlet;
mod peers;

use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use nonic_os::Errno;
use nonic_os::span::Span;
use nonic_os::udp::PlainSocket;
use nonic_wire::rsocket::{DATAGRAM_BYTES, Introduction, add_source, largest_payload, take_source};

use self::inbox::{Inbox, Letter};
use self::outlet::Outlet;
use self::peers::Peers;
use super::Result;
use super::opening::Family;
use super::options::Options;
use super::socket::{Ready, Role, Socket};
use super::stack::Stack;
use super::transfer::{Pieces, Received};
use crate::cm::api::DATAGRAM_QKEY;
use crate::verbs::api::Destination;

/// How many datagrams are read from UDP at one time, so that a flood holds up no other socket.
const UDP_BATCH: usize = 256;

#[derive(Default)]
pub struct Datagrams {
    udp: Option<Udp>,
    peers: Peers,
    inbox: Inbox,
    /// Data has come by UDP, so more may lie there that is older than the next to reach a QP.
    is_udp_ahead: bool,
    /// How many of the outlets were there when they were last armed.
    armed_outlets: usize,
    is_read_shut: bool,
    is_write_shut: bool,
}

/// The stack's thread reads it.
struct Udp(PlainSocket, &'static Stack);

impl Drop for Udp {
    fn drop(&mut self) {
        self.1.unwatch(self.0.as_fd());
    }
}

impl Datagrams {
    pub fn bind(&mut self, socket: &Socket, options: &Options, address: SocketAddr) -> Result<()> {
        if self.udp.is_some() {
            return Err(Errno::INVAL);
        }
        let udp =
            PlainSocket::bind(socket.family.present(address), options.reuse_address, options.only_ipv6)?;
        socket.stack.watch(&udp, socket.cookie)?;
        self.udp = Some(Udp(udp, socket.stack));
        Ok(())
    }

    /// Binds it if need be.
    fn own_address(&mut self, socket: &Socket, options: &Options) -> Result<SocketAddr> {
        if self.udp.is_none() {
            self.bind(socket, options, socket.family.wildcard())?;
        }
        self.udp.as_ref().map(|udp| udp.0.address()).ok_or(Errno::INVAL)
    }

    pub fn connect(&mut self, socket: &Socket, options: &Options, peer: SocketAddr) -> Result<()> {
        let ends = [self.own_address(socket, options)?, destination(peer)?];
        self.peers.reach(socket, options, ends, Instant::now())?;
        self.inbox.peer = Some(ends[1]);
        Ok(())
    }

    pub fn forget_peer(&mut self) {
        self.inbox.peer = None;
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        self.inbox.peer
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        let to_peer = self.peer().and_then(|peer| self.peers.known(peer));
        to_peer.map(|peer| peer.way.source).or(self.udp.as_ref().map(|udp| udp.0.address()))
    }

    /// As on Linux, it wakes a reader even where it fails.
    pub fn shut_down(&mut self, how: Shutdown) -> Result<()> {
        self.is_read_shut |= how != Shutdown::Write;
        self.is_write_shut |= how != Shutdown::Read;
        self.peer().map(drop).ok_or(Errno::NOTCONN)
    }

    /// Returns whether it went.
    pub fn write(
        &mut self,
        socket: &Socket,
        options: &Options,
        payload: Pieces,
        to: Option<SocketAddr>,
    ) -> Result<bool> {
        let (to, now) = (destination(to.or(self.peer()).ok_or(Errno::DESTADDRREQ)?)?, Instant::now());
        if self.is_write_shut {
            return Err(Errno::PIPE);
        } else if payload.len() > largest_payload(to.ip()) {
            return Err(Errno::MSGSIZE);
        }
        let own = self.own_address(socket, options)?;
        let (peer, outlet) = self.peers.reach(socket, options, [own, to], now)?;
        let header = add_source(peer.way.source);
        let fits = header.len() + payload.len() <= peer.way.mtu.bytes() as usize;
        match peer.acquaintance.choose_way(now).filter(|_| fits) {
            Some(_) if !outlet.has_room() => return Ok(false),
            Some(qpn) => outlet.send(
                &header,
                payload,
                &Destination { vector: peer.way.vector, qpn, qkey: DATAGRAM_QKEY },
            )?,
            None => {
                let introduction = Introduction { qpn: outlet.qpn(), has_data: true };
                self.udp.iter().try_for_each(|udp| udp.send(introduction, payload, [peer.way.source, to]))?;
            }
        }
        Ok(true)
    }

    pub fn read(&mut self, pieces: Pieces, peeks: bool, family: Family) -> Option<Received> {
        self.inbox.read(pieces, peeks, family).or(self.is_read_shut.then(Received::default))
    }

    /// Returns whether anything had completed.
    pub fn advance(&mut self, socket: &Socket, options: &Options) -> bool {
        let (mut arrived, mut has_news) = (Vec::new(), false);
        for outlet in &mut self.peers.outlets {
            has_news |= outlet.advance(|qpn, bytes| arrived.push((qpn, bytes)));
        }
        if arrived.is_empty() {
            return has_news;
        } else if self.is_udp_ahead {
            self.read_udp(socket, options);
            self.is_udp_ahead = false;
        }
        let now = Instant::now();
        for (qpn, bytes) in arrived {
            let Some((source, payload)) = take_source(&bytes) else { continue };
            self.peers
                .known_mut(source)
                .into_iter()
                .for_each(|peer| peer.acquaintance.handle_datagram(qpn, now));
            self.inbox.push(Letter { source, header: bytes.len() - payload.len(), bytes }, options);
        }
        true
    }

    /// What is no rsocket's, or comes from where the device cannot reach, is dropped.
    fn read_udp(&mut self, socket: &Socket, options: &Options) {
        let (Some(udp), mut buffer) = (&self.udp, [0; DATAGRAM_BYTES + 16]) else { return };
        for _ in 0..UDP_BATCH {
            let Some((source, datagram)) = udp.0.receive(&mut buffer) else { return };
            let (now, ends) = (Instant::now(), [udp.0.address(), source]);
            let Some((introduction, payload)) = datagram.and_then(Introduction::decode) else { continue };
            let Ok((peer, outlet)) = self.peers.reach(socket, options, ends, now) else { continue };
            peer.acquaintance.handle_introduction(introduction.qpn, now);
            if introduction.has_data {
                let answer = Introduction { qpn: outlet.qpn(), has_data: false };
                _ = udp.send(answer, Pieces::NONE, [peer.way.source, source]);
                self.inbox.push(Letter { source, bytes: payload.into(), header: 0 }, options);
                self.is_udp_ahead = true;
            }
        }
    }

    pub fn arm(&mut self) {
        self.peers.outlets.iter().for_each(Outlet::arm);
        self.armed_outlets = self.peers.outlets.len();
    }

    /// Arming it did not reach these.
    pub fn has_new_queues(&self) -> bool {
        self.armed_outlets < self.peers.outlets.len()
    }

    pub fn has_queues(&self) -> bool {
        !self.peers.outlets.is_empty()
    }

    pub fn ready(&self) -> Ready {
        let outlets = &self.peers.outlets;
        Ready::those_that_hold([
            (Ready::IN, !self.inbox.is_empty() || self.is_read_shut),
            (Ready::OUT | Ready::ROOM, outlets.iter().all(Outlet::has_room) || self.is_write_shut),
            (Ready::INPUT_ENDED, self.is_read_shut),
            (Ready::HUNG_UP, self.is_read_shut && self.is_write_shut),
            (Ready::DRAINED, outlets.iter().all(Outlet::is_drained)),
        ])
    }
}

/// A wildcard means this host, which answers from its loopback address.
fn destination(mut address: SocketAddr) -> Result<SocketAddr> {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    if address.port() == 0 { Err(Errno::INVAL) } else { Ok(address) }
}

impl Udp {
    /// One that finds the kernel's buffer full is lost.
    fn send(&self, introduction: Introduction, payload: Pieces, [from, to]: [SocketAddr; 2]) -> Result<()> {
        let mut datagram = introduction.encode(from.ip()).to_vec();
        let header = datagram.len();
        datagram.resize(header + payload.len(), 0);
        payload.gather(0, Span::of(&mut datagram[header..]));
        self.0
            .send(from.ip(), to, &datagram)
            .or_else(|errno| if errno == Errno::AGAIN { Ok(()) } else { Err(errno) })
    }
}

impl Socket {
    pub(super) fn read_udp(self: &Arc<Self>) {
        let state = &mut *self.lock();
        self.advance(state);
        if let Role::Datagrams(datagrams) = &mut state.role {
            datagrams.read_udp(self, &state.options);
        }
        self.settle(state);
    }
}
