//! Connected pairs on private fabrics.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
pub use std::time::Duration;
use std::time::Instant;

pub use nonic::*;

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));
pub const BRIEFLY: Option<Duration> = Some(Duration::from_millis(10));
pub const ANY_PORT: &str = "127.0.0.1:0";

/// Two devices and the second one's address, on one host and then on two.
pub fn each_link() -> [(Device, Device, String); 2] {
    let (fabric, far) = (DeviceOptions::private(), new_host());
    let on_wire = |host: &str| DeviceOptions::private().net(host).open().unwrap();
    [
        (fabric.open().unwrap(), fabric.open().unwrap(), ANY_PORT.into()),
        (on_wire(&new_host()), on_wire(&far), format!("{far}:0")),
    ]
}

/// Those, and then iWARP, where only connections by address can be made.
pub fn each_link_that_connects() -> impl Iterator<Item = (Device, Device, String)> {
    each_link().into_iter().chain([on_iwarp()])
}

pub fn on_iwarp() -> (Device, Device, String) {
    let (open, far) =
        (|host: &str| DeviceOptions::private().net(host).link(Link::Iwarp).open().unwrap(), new_host());
    (open(&new_host()), open(&far), format!("{far}:0"))
}

/// A loopback address that stands for a host. Runs side by side are unlikely to meet.
pub fn new_host() -> String {
    static MADE: AtomicU32 = AtomicU32::new(1);
    let number = (201 << 16) + (std::process::id() % 13_000) * 256 + MADE.fetch_add(1, Ordering::Relaxed);
    Ipv4Addr::from(127 << 24 | number).to_string()
}

pub fn join(
    near: &Device,
    far: &Device,
    address: &str,
    options: &ConnectionOptions,
) -> (Connection, Connection) {
    let mut listener = far.listen(address).unwrap();
    let address = listener.local_address();
    let (mut active, mut passive) = std::thread::scope(|scope| {
        let passive = scope.spawn(|| listener.request().unwrap().accept(options).unwrap());
        (near.connect(address).unwrap(), passive.join().unwrap())
    });
    active.set_timeout(PATIENCE);
    passive.set_timeout(PATIENCE);
    (active, passive)
}

pub fn pair_with(options: &ConnectionOptions) -> (Connection, Connection) {
    let fabric = DeviceOptions::private();
    join(&fabric.open().unwrap(), &fabric.open().unwrap(), ANY_PORT, options)
}

pub fn pair() -> (Connection, Connection) {
    pair_with(&ConnectionOptions::new())
}

pub fn streams(near: &Device, far: &Device, address: &str) -> (Stream, Stream) {
    let mut listener = far.listen(address).unwrap();
    let address = listener.local_address();
    std::thread::scope(|scope| {
        let passive = scope.spawn(|| listener.request().unwrap().accept_stream().unwrap());
        (near.connect_stream(address).unwrap(), passive.join().unwrap())
    })
}

pub fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at ^ at >> 8 ^ at >> 16) as u8).collect()
}

pub fn holding(domain: &Domain, bytes: &[u8]) -> Buffer {
    let mut buffer = domain.buffer(bytes.len()).unwrap();
    buffer.copy_from_slice(bytes);
    buffer
}

#[track_caller]
pub fn kind<T>(outcome: Result<T, impl Into<Error>>) -> ErrorKind {
    outcome.err().expect("a failure").into().kind()
}

#[track_caller]
pub fn completion(dispatcher: &Dispatcher) -> Completion {
    match dispatcher.wait(PATIENCE).unwrap() {
        Event::Completion(completion) => completion,
        other => panic!("not a completion: {other:?}"),
    }
}

#[track_caller]
pub fn ending(dispatcher: &Dispatcher) -> ErrorKind {
    match dispatcher.wait(PATIENCE).unwrap() {
        Event::Ended { cause, .. } => cause.kind(),
        other => panic!("not an end: {other:?}"),
    }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(Some(began.elapsed()) < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}
