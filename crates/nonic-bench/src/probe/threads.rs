//! Two senders that have nothing to do with each other. A lock or a written cache line that they
//! shared would make two threads slower than two processes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::station::{self, Station};
use super::{Cores, Fabric, Readings, partner};

const SPELL: Duration = Duration::from_millis(400);

pub fn in_threads(cores: Cores) -> Result<Readings> {
    let fabric = Fabric::start()?;
    let pd = station::open(&fabric)?;
    // One thread makes both, as programs do, so their objects are neighbours on its heap.
    let (mut first, mut second) = (Station::looped(&pd)?, Station::looped(&pd)?);
    let pinned = |core, station| partner::pin(&[core]).and_then(|()| message_rate(station));
    std::thread::scope(|scope| {
        let other = scope.spawn(|| pinned(cores.second, &mut second));
        let rate = pinned(cores.first, &mut first)? + other.join().expect("the thread does not panic")?;
        Ok(vec![("M/s", rate / 1e6)])
    })
}

pub fn in_processes(cores: Cores) -> Result<Readings> {
    let fabric = Fabric::start()?;
    let partner = cores.pair(|phone| {
        let mut station = Station::looped(&station::open(&fabric)?)?;
        phone.meet()?;
        phone.say(message_rate(&mut station)?.to_bits())
    })?;
    let mut station = Station::looped(&station::open(&fabric)?)?;
    partner.phone.meet()?;
    let rate = message_rate(&mut station)? + f64::from_bits(partner.phone.hear()?);
    Ok(vec![("M/s", rate / 1e6)])
}

fn message_rate(station: &mut Station) -> Result<f64> {
    const MESSAGES_BETWEEN_LOOKS: u64 = 1000;
    let (began, mut messages) = (Instant::now(), 0);
    while began.elapsed() < SPELL {
        for word in 0..MESSAGES_BETWEEN_LOOKS {
            station.send(0, word)?;
            ensure!(station.receive()? == (1, word), "a SEND arrived changed");
        }
        messages += MESSAGES_BETWEEN_LOOKS;
    }
    Ok(messages as f64 / began.elapsed().as_secs_f64())
}
