//! What many connections cost, in both programs and the agent together.

use std::time::Instant;

use anyhow::Result;
use nix::unistd::getpid;

use super::footprint::Footprint;
use super::station::{self, Station};
use super::{Cores, Fabric, Readings};

pub fn run(cores: Cores, count: usize) -> Result<Readings> {
    let fabric = Fabric::start()?;
    let partner = cores.pair(|phone| {
        let mut station = Station::new(&station::open(&fabric)?, count)?;
        phone.say(station.port()?.into())?;
        station.connect([], count)?;
        station.exchange(1)?;
        phone.meet()?;
        // The caller reads the footprints between these two.
        phone.meet()?;
        station.hang_up()?;
        phone.meet()
    })?;
    let mut station = Station::new(&station::open(&fabric)?, count)?;
    let (port, processes) = (partner.phone.hear()? as u16, [getpid(), partner.id, fabric.agent.id]);

    let (before, began) = (Footprint::of(&processes)?, Instant::now());
    station.connect(vec![port; count], 0)?;
    station.exchange(1)?;
    partner.phone.meet()?;
    let making = began.elapsed();

    let (after, began) = (Footprint::of(&processes)?, Instant::now());
    partner.phone.meet()?;
    station.hang_up()?;
    partner.phone.meet()?;
    let ending = began.elapsed();

    Ok(vec![
        ("ms", (making + ending).as_secs_f64() * 1e3),
        ("ms-ending", ending.as_secs_f64() * 1e3),
        ("KiB-before", before.kibibytes),
        ("KiB-after", after.kibibytes),
        ("added-descriptors", after.descriptors - before.descriptors),
        ("added-mappings", after.mappings - before.mappings),
    ])
}
