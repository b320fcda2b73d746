//! An echo service on tokio, over a stream of bytes.

use std::error::Error;
use std::process::ExitCode;

use nonic::Device;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const USAGE: &str = "usage: echo serve ADDRESS:PORT | echo say ADDRESS:PORT TEXT";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    outcome.inspect_err(|error| eprintln!("echo: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(arguments: &[&str]) -> Result<(), Box<dyn Error>> {
    match arguments {
        ["serve", address] => serve(address).await,
        ["say", address, text] => say(address, text).await,
        _ => Err(USAGE.into()),
    }
}

async fn serve(address: &str) -> Result<(), Box<dyn Error>> {
    let mut listener = Device::open()?.listen(address)?;
    println!("listening at {}", listener.local_address());
    loop {
        let request = listener.request_async().await?;
        tokio::spawn(async move {
            let peer = request.peer_address();
            if let Err(error) = echo(request).await {
                eprintln!("{peer}: {error}");
            }
        });
    }
}

async fn echo(request: nonic::ConnectionRequest) -> std::io::Result<()> {
    let (mut from, mut to) = tokio::io::split(request.accept_stream()?);
    tokio::io::copy(&mut from, &mut to).await?;
    to.shutdown().await
}

async fn say(address: &str, text: &str) -> Result<(), Box<dyn Error>> {
    let stream = Device::open()?.connect_stream_async(address.parse()?).await?;
    let ((mut from, mut to), mut reply) = (tokio::io::split(stream), String::new());
    let speak = async {
        to.write_all(text.as_bytes()).await?;
        to.shutdown().await
    };
    tokio::try_join!(speak, from.read_to_string(&mut reply))?;
    println!("{reply}");
    Ok(())
}
