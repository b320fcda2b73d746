//! Copies a file with a progress bar. The sender opens one chunk at a time to the receiver by fast
//! registration, and the receiver reads it.

use std::error::Error;
use std::fs::File;
use std::io::{Read, Write};
use std::process::ExitCode;

use indicatif::{ProgressBar, ProgressStyle};
use nonic::{Access, ConnectionOptions, Device, RemoteRegion};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: file_copy receive ADDRESS:PORT FILE | file_copy send ADDRESS:PORT FILE";
const CHUNK_BYTES: usize = 1 << 20;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    outcome
        .inspect_err(|error| eprintln!("file_copy: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn run(arguments: &[&str]) -> Result<()> {
    let naming = |path| move |error| format!("{path}: {error}");
    match arguments {
        ["receive", address, path] => receive(address, File::create(path).map_err(naming(path))?),
        ["send", address, path] => send(address, File::open(path).map_err(naming(path))?),
        _ => Err(USAGE.into()),
    }
}

fn send(address: &str, mut file: File) -> Result<()> {
    let (device, total) = (Device::open()?, file.metadata()?.len());
    let mut connection =
        device.connect_with(address, &ConnectionOptions::new().private_data(total.to_be_bytes()))?;
    let (mut window, mut chunk) = (device.domain().fast_region()?, device.domain().buffer(CHUNK_BYTES)?);
    let progress = progress_bar(total)?;
    while progress.position() < total {
        chunk.set_len((total - progress.position()).min(CHUNK_BYTES as u64) as usize)?;
        file.read_exact(&mut chunk)?;
        connection.send(&window.map(chunk, Access::READ)?.to_bytes())?;
        connection.receive()?.ok_or("the receiver has gone")?;
        chunk = window.unmap()?;
        progress.inc(chunk.len() as u64);
    }
    progress.finish();
    println!("sent {total} bytes");
    Ok(())
}

fn receive(address: &str, mut file: File) -> Result<()> {
    let mut listener = Device::open()?.listen(address)?;
    println!("listening at {}", listener.local_address());
    let mut connection = listener.accept()?;
    let total = u64::from_be_bytes(connection.private_data()[..8].try_into()?);
    let (mut chunk, progress) = (connection.domain().buffer(CHUNK_BYTES)?, progress_bar(total)?);
    while let Some(offer) = connection.receive()? {
        let remote = RemoteRegion::from_bytes(&offer)?;
        chunk.set_len(remote.len().try_into()?)?;
        chunk = connection.read(chunk, remote)?;
        file.write_all(&chunk)?;
        progress.inc(remote.len());
        connection.send(&[])?;
    }
    if progress.position() != total {
        return Err(format!("the sender went after {} of {total} bytes", progress.position()).into());
    }
    progress.finish();
    println!("received {total} bytes");
    Ok(())
}

fn progress_bar(total: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    Ok(ProgressBar::new(total).with_style(style))
}
