//! The latency of one busy connection.

use anyhow::{Result, ensure};

use super::station::{self, Station};
use super::{Cores, Fabric, Readings, time_round_trips};

pub fn run(cores: Cores, idle: usize, is_asleep: bool) -> Result<Readings> {
    let (fabric, count) = (Fabric::start()?, idle + 1);
    let receive = if is_asleep { Station::receive_asleep } else { Station::receive };
    let partner = cores.pair(|phone| {
        let mut station = Station::new(&station::open(&fabric)?, count)?;
        phone.say(station.port()?.into())?;
        station.connect([], count)?;
        // A QP that has never sent would have nothing for a poll to look at.
        station.exchange(0)?;
        loop {
            let (nth, word) = receive(&mut station)?;
            station.send(nth, word)?;
        }
    })?;
    let mut station = Station::new(&station::open(&fabric)?, count)?;
    station.connect(vec![partner.phone.hear()? as u16; count], 0)?;
    station.exchange(0)?;
    let readings = time_round_trips(|word| {
        station.send(0, word)?;
        ensure!(receive(&mut station)? == (0, word), "a SEND came back changed");
        Ok(())
    });
    drop(partner);
    readings
}
