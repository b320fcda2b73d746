//! A second host: a network namespace at the other end of a veth pair.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};

use super::process::{Line, Process};

pub const INTERFACE: &str = "eth0";
pub const NEAR: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
pub const FAR: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 2);
const MTU: u32 = 9000;
/// The kernel's default.
const MOST_SEGMENTS: u32 = 65_535;

pub struct Cable {
    /// Keeps the far namespace in being.
    resident: Process,
}

/// What crosses the cable in one piece, and so is lost in one piece.
#[derive(Clone, Copy)]
pub enum Parcel {
    Burst,
    Packet,
}

impl Cable {
    pub fn lay() -> Result<Self> {
        let (ip, ours) = (Line::program("ip")?, fs::read_link("/proc/self/ns/net")?);
        let resident = Line::program("unshare")?.with("--net sleep infinity").start()?;
        resident
            .await_state(|folder| fs::read_link(format!("{folder}/ns/net")).is_ok_and(|net| net != ours))?;
        let end = format!("name {INTERFACE} mtu {MTU}");
        let add = ip.clone().with(format!("link add {end} type veth peer {end} netns {}", resident.id()));
        add.run().context("cannot make a veth pair")?;
        let cable = Self { resident };
        for (ip, address) in [(ip.clone(), NEAR), (cable.at_far_end(&ip)?, FAR)] {
            ip.clone().with(format!("address add {address}/24 dev {INTERFACE}")).run()?;
        }
        cable.at_both_ends("ip", "link set lo up")?;
        cable.at_both_ends("ip", &format!("link set {INTERFACE} up"))?;
        // A port is down until the kernel has noticed the carrier, which can take it a second.
        for ip in [cable.at_far_end(&ip)?, ip] {
            let show = ip.with(format!("link show {INTERFACE}"));
            cable.resident.await_state(|_| show.run().is_ok_and(|text| text.contains("state UP")))?;
        }
        Ok(cable)
    }

    pub fn at_far_end(&self, line: &Line) -> Result<Line> {
        Ok(Line::program("nsenter")?.with(format!("--net --target {}", self.resident.id())).then(line))
    }

    pub fn carrying<T>(&self, parcel: Parcel, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let limit =
            |segments| self.at_both_ends("ip", &format!("link set {INTERFACE} gso_max_segs {segments}"));
        limit(if matches!(parcel, Parcel::Packet) { 1 } else { MOST_SEGMENTS })?;
        let outcome = work();
        limit(MOST_SEGMENTS).and(outcome)
    }

    /// Each end drops that share of the RoCEv2 parcels that reach it, at random.
    pub fn losing<T>(&self, percent: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let rule = format!("udp dport 4791 numgen random mod 100 < {percent} drop");
        let chain = format!("chain loss {{ type filter hook input priority 0; {rule}; }}");
        self.at_both_ends("nft", &format!("table inet bench {{ {chain}; }}"))?;
        let outcome = work();
        self.at_both_ends("nft", "delete table inet bench").and(outcome)
    }

    fn at_both_ends(&self, program: &str, arguments: &str) -> Result<()> {
        let line = Line::program(program)?.with(arguments);
        line.run()?;
        self.at_far_end(&line)?.run().map(drop)
    }
}
