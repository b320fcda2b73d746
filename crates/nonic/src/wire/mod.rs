//! The link to other hosts: RoCEv2 over UDP sockets.
//!
//! The engines in `nonic_proto::transport` decide what is sent. This joins them to the verbs rules,
//! to the sockets and to time.

mod attachment;
mod connected;
mod datagrams;
mod dispatch;
mod executor;
mod lease;
mod outbox;
mod reception;
mod roads;
mod route;
mod sending;

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nonic_agent::Client;
use nonic_agent::messages::{Refusal, Reply, Request};
use nonic_os::Errno;
use nonic_os::sync::Mutex;
use nonic_os::uninherited::Uninherited;
use nonic_proto::Qpn;
use nonic_proto::transport::Drops;

pub use self::attachment::Attachment;
pub use self::connected::WireLink;
pub use self::datagrams::send_datagrams;
use self::reception::Reception;
use self::roads::Roads;
use self::route::Origin;
use crate::error::{Error, Result};
use crate::node::Node;

/// A fabric whose programs have just ended keeps its port through their time-wait, and a child
/// that is yet to `exec` keeps any socket of its parent's.
const PORT_PATIENCE: Duration = Duration::from_millis(1500);

/// Longer than one time-out of any usual length.
const LAST_WORD_LASTS: Duration = Duration::from_secs(5);

/// The link's state for the whole process.
pub struct Wire {
    /// One for each GID but the first.
    origins: Vec<Origin>,
    reception: Reception,
    pub roads: Roads,
    /// When each QP that is still answered for had stopped.
    parted: Mutex<HashMap<Qpn, Instant>>,
    _keeper: Uninherited,
}

impl Wire {
    pub fn open(agent: &Client, attachment: &Attachment) -> Result<Self> {
        let sockets =
            attachment.addresses.iter().map(|address| Ok((*address, take_socket(agent, *address)?)));
        Ok(Self {
            reception: Reception::new(sockets.collect::<Result<_>>()?)?,
            origins: attachment
                .addresses
                .iter()
                .map(|address| Origin::new(*address))
                .collect::<Result<_>>()?,
            roads: Roads::default(),
            parted: Mutex::default(),
            _keeper: carried(agent.call_for_descriptor(&Request::TakeKeeper))?,
        })
    }

    pub fn tidy(&self, now: Instant) {
        self.roads.forget_unused();
        self.parted.lock().retain(|_, stopped| now < *stopped + LAST_WORD_LASTS);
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

/// A forked child that kept one would hold the port.
fn carried(reply: std::result::Result<(Reply, Option<OwnedFd>), Refusal>) -> Result<Uninherited> {
    reply?
        .1
        .map(Uninherited::from)
        .ok_or_else(|| Error::new(Errno::MFILE, "no descriptor is free for the network"))
}

impl Node {
    /// The packets that this process has dropped, and those that its agent has.
    pub fn drops(&self) -> Drops {
        let Some(wire) = &self.wire else { return Drops::default() };
        match self.agent.call(&Request::CountDrops) {
            Ok(Reply::Drops(agents)) => wire.reception.drops().plus(agents),
            _ => wire.reception.drops(),
        }
    }

    pub fn forget_last_word(&self, index: u32) {
        if self.wire.is_some() {
            self.arena().vitals.last_words[index as usize].withdraw();
        }
    }
}
