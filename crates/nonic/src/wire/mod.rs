//! The link to other hosts: RoCEv2 over UDP sockets.
//!
//! The engines in `nonic_proto::transport` decide what is sent. This joins them to the verbs rules,
//! to the sockets and to time. With faults or a capture it joins this host's QPs too, through their trays.

mod attachment;
mod connected;
mod datagrams;
mod dispatch;
mod executor;
mod failures;
mod here;
mod origin;
mod outbox;
mod reception;
mod roads;
mod route;
mod sending;
mod stations;

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use nonic_agent::messages::{Refusal, Reply, Request};
use nonic_agent::{Client, MOST_NET_ADDRESSES};
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;
use nonic_os::{Errno, interfaces, udp};
use nonic_proto::Qpn;
use nonic_proto::subnet::Port;
use nonic_proto::transport::Drops;

pub use self::connected::WireLink;
pub use self::datagrams::{send_datagram_here, send_datagrams};
pub use self::dispatch::TrayDesk;
use self::origin::Origin;
use self::reception::Reception;
pub use self::roads::Roads;
pub use self::route::{Route, path_mtu};
use self::stations::Station;
use crate::error::{Error, Result};
use crate::node::Node;

/// A fabric whose programs have just ended keeps its port through their time-wait, and a child
/// that is yet to `exec` keeps any socket of its parent's.
const PORT_PATIENCE: Duration = Duration::from_millis(1500);

/// Longer than one time-out of any usual length.
const LAST_WORD_LASTS: Duration = Duration::from_secs(5);

/// When each QP that is still answered for had stopped.
#[derive(Default)]
pub struct Parted(Mutex<HashMap<Qpn, Instant>>);

/// The link's state for the whole process.
pub struct Wire {
    /// One for each GID but the first.
    origins: [Mutex<Option<Origin>>; MOST_NET_ADDRESSES],
    reception: Reception,
}

impl Wire {
    pub fn open(agent: &Client, port: &Port) -> Result<Self> {
        let wire = Self { reception: Reception::new()?, origins: Default::default() };
        wire.follow(agent, port).map(|()| wire)
    }

    /// Lets go of the addresses that the port has lost, with their groups, and takes up its new ones.
    pub fn follow(&self, agent: &Client, port: &Port) -> Result<()> {
        let stations = &self.reception.stations;
        let wanted = |place: usize| port.gid(place as u8 + 1).map(|gid| gid.to_ip());
        for (place, origin) in self.origins.iter().enumerate() {
            let lost = origin.lock().take_if(|origin| Some(origin.address) != wanted(place));
            lost.into_iter().for_each(|_| stations.remove(|station| station.origin == place));
        }
        let take_up = |place: usize| {
            let Some(address) = wanted(place).filter(|address| !stations.has(*address)) else {
                return Ok(());
            };
            let socket = take_socket(agent, address)?;
            *self.origins[place].lock() = Some(Origin::new(address)?);
            stations.add(Station { address, origin: place, socket });
            Ok(())
        };
        // One address that cannot be had must not cost the others.
        let outcomes: Vec<_> = (0..MOST_NET_ADDRESSES).map(take_up).collect();
        self.reception.look_again();
        outcomes.into_iter().collect()
    }

    /// A group of a family that the port has no address of stays on this host.
    pub fn listen_to(&self, group: IpAddr, port: &Port) -> Result<()> {
        let source = port.source_for(group).filter(|_| !self.reception.stations.has(group));
        let Some((source, index)) = source.and_then(|source| Some((source, port.gid_index(source.into())?)))
        else {
            return Ok(());
        };
        let interface = interfaces::index_of(source).unwrap_or_default();
        let socket = udp::join_multicast((group, nonic_wire::UDP_PORT).into(), interface);
        let socket = socket.map_err(Error::os("join the IP multicast group"))?;
        self.reception.stations.add(Station { address: group, origin: usize::from(index) - 1, socket });
        self.reception.look_again();
        Ok(())
    }

    pub fn stop_listening_to(&self, group: IpAddr) {
        self.reception.stations.remove(|station| station.address == group);
        self.reception.look_again();
    }
}

fn take_socket(agent: &Client, address: IpAddr) -> Result<Uninherited> {
    let began = Instant::now();
    loop {
        match agent.call_for_descriptor(&Request::TakeSocket(address)) {
            Err(Refusal::NetHeldByFabric(_) | Refusal::NetHeldByOther(_))
                if began.elapsed() < PORT_PATIENCE =>
            {
                std::thread::sleep(PORT_PATIENCE / 30)
            }
            reply => return carried(reply),
        }
    }
}

fn carried(reply: std::result::Result<(Reply, Option<Uninherited>), Refusal>) -> Result<Uninherited> {
    reply?.1.ok_or_else(|| Error::new(Errno::MFILE, "no descriptor is free for the network"))
}

impl Node {
    /// The packets that this process has dropped, and those that its agent has.
    pub fn drops(&self) -> Drops {
        let own = self.arena().showcase.drops();
        match self.agent.call(&Request::CountDrops) {
            Ok(Reply::Drops(agents)) => own.plus(agents),
            _ => own,
        }
    }

    pub fn tidy_packet_links(&self, now: Instant) {
        self.roads.forget_unused();
        for origin in self.wire.iter().flat_map(|wire| &wire.origins) {
            origin.lock().iter_mut().for_each(Origin::close_idle_outlets);
        }
        self.parted.0.lock().retain(|_, stopped| now < *stopped + LAST_WORD_LASTS);
    }

    pub fn forget_last_word(&self, index: u32) {
        if self.wire.is_some() || self.arena().tray.has_been_used() {
            self.arena().vitals.last_words[index as usize].withdraw();
        }
    }
}
