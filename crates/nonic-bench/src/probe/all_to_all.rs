//! Many more polling processes than cores, each connected to every other.

use std::time::Instant;

use anyhow::Result;

use super::partner::{self, Partner, Phone};
use super::station::{self, Station};
use super::{Cores, Fabric, Readings};

/// More than a queue is deep, so that sends have to complete for it to finish.
const EXCHANGES: u64 = 32;

pub fn run(cores: Cores, count: usize) -> Result<Readings> {
    partner::pin(&[cores.first, cores.second])?;
    let (fabric, began) = (Fabric::start()?, Instant::now());
    let (mut members, mut ports) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let member = Partner::start(|phone| take_part(&fabric, &ports, count, phone))?;
        ports.push(member.phone.hear()? as u16);
        members.push(member);
    }
    let checked = members.iter().map(|member| member.phone.hear()).sum::<Result<u64>>()?;
    Ok(vec![("ms", began.elapsed().as_secs_f64() * 1e3), ("messages", checked as f64)])
}

/// It calls those that were started before it, and is called by the rest.
fn take_part(fabric: &Fabric, earlier: &[u16], count: usize, phone: &Phone) -> Result<()> {
    let peers = count - 1;
    let mut station = Station::new(&station::open(fabric)?, peers)?;
    phone.say(station.port()?.into())?;
    station.connect(earlier.iter().copied(), peers - earlier.len())?;
    (0..EXCHANGES).try_for_each(|word| station.exchange(word))?;
    phone.say(EXCHANGES * peers as u64)?;
    // Leaving now would disconnect peers that are still polling.
    phone.hear().map(drop)
}
