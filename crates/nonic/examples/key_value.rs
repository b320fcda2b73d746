//! A key-value store whose clients look keys up with one-sided reads, so the server takes no part.
//!
//! The table is a region of slots. A read can overlap the server's write, so each slot has a checksum.

use std::error::Error;
use std::process::ExitCode;
use std::sync::Mutex;

use nonic::{Access, Connection, ConnectionOptions, Device, Region, RemoteRegion};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: key_value serve ADDRESS:PORT | put ADDRESS:PORT KEY VALUE | get ADDRESS:PORT KEY";

const SLOTS: usize = 1024;
/// A checksum, then the key and the value with a NUL between them, then more NULs.
const SLOT_BYTES: usize = 256;
const CHECKSUM_BYTES: usize = 8;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    outcome
        .inspect_err(|error| eprintln!("key_value: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn run(arguments: &[&str]) -> Result<()> {
    match arguments {
        ["serve", address] => serve(address),
        ["put", address, key, value] => put(address, key, value),
        ["get", address, key] => get(address, key),
        _ => Err(USAGE.into()),
    }
}

fn serve(address: &str) -> Result<()> {
    let device = Device::open()?;
    let table = device.domain().region(SLOTS * SLOT_BYTES, Access::READ)?;
    let options = ConnectionOptions::new().message_bytes(SLOT_BYTES).private_data(table.remote().to_bytes());
    let (table, mut listener) = (&Mutex::new(table), device.listen(address)?);
    println!("listening at {}", listener.local_address());
    std::thread::scope(|scope| {
        loop {
            let connection = listener.request()?.accept(&options)?;
            scope.spawn(move || take_puts(connection, table).unwrap_or_else(|error| eprintln!("{error}")));
        }
    })
}

/// The reply is empty, or says what went wrong.
fn take_puts(mut connection: Connection, table: &Mutex<Region>) -> Result<()> {
    while let Some(entry) = connection.receive()? {
        let stored = store(&table.lock().expect("no thread panics"), &entry);
        connection.send(stored.err().map(|error| error.to_string()).unwrap_or_default().as_bytes())?;
    }
    Ok(())
}

fn store(table: &Region, entry: &[u8]) -> Result<()> {
    let mut slot = [0; SLOT_BYTES];
    for offset in probes(key_of(entry)) {
        table.read_at(offset, &mut slot)?;
        let (sum, body) = slot.split_at_mut(CHECKSUM_BYTES);
        if key_of(body).is_empty() || key_of(body) == key_of(entry) {
            body.fill(0);
            body.get_mut(..entry.len()).ok_or("the entry is too long")?.copy_from_slice(entry);
            sum.copy_from_slice(&hash(body).to_be_bytes());
            return Ok(table.write_at(offset, &slot)?);
        }
    }
    Err("the table is full".into())
}

fn put(address: &str, key: &str, value: &str) -> Result<()> {
    let (entry, room) = (format!("{key}\0{value}"), SLOT_BYTES - CHECKSUM_BYTES);
    if key.is_empty() || entry.len() > room {
        return Err(format!("a key must not be empty, and with its value takes under {room} bytes").into());
    }
    let mut connection = Device::open()?.connect(address)?;
    connection.send(entry.as_bytes())?;
    let reply = connection.receive()?.ok_or("the server has gone")?;
    if reply.is_empty() { Ok(()) } else { Err(String::from_utf8_lossy(&reply).into()) }
}

fn get(address: &str, key: &str) -> Result<()> {
    let mut connection = Device::open()?.connect(address)?;
    let table = RemoteRegion::from_bytes(connection.private_data())?;
    let mut slot = connection.domain().buffer(SLOT_BYTES)?;
    for offset in probes(key.as_bytes()) {
        let remote = table.part(offset as u64, SLOT_BYTES as u64)?;
        slot = connection.read(slot, remote)?;
        while !is_whole(&slot) {
            slot = connection.read(slot, remote)?;
        }
        match key_of(&slot[CHECKSUM_BYTES..]) {
            [] => break,
            found if found == key.as_bytes() => {
                let value = slot[CHECKSUM_BYTES..].split(|byte| *byte == 0).nth(1).unwrap_or_default();
                println!("{}", String::from_utf8_lossy(value));
                return Ok(());
            }
            _ => {}
        }
    }
    Err(format!("there is no key {key:?}").into())
}

/// The offsets of the slots in which a key may be, in order.
fn probes(key: &[u8]) -> impl Iterator<Item = usize> + use<> {
    let first = hash(key) as usize % SLOTS;
    (0..SLOTS).map(move |step| (first + step) % SLOTS * SLOT_BYTES)
}

fn key_of(entry: &[u8]) -> &[u8] {
    entry.split(|byte| *byte == 0).next().unwrap_or_default()
}

fn is_whole(slot: &[u8]) -> bool {
    let (sum, body) = slot.split_at(CHECKSUM_BYTES);
    sum == hash(body).to_be_bytes()
}

/// FNV-1a from zero, so that an empty slot has a true checksum.
fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}
