//! Blocking streams.

use std::io::{self, Read, Write};

use crate::support::*;

fn local_streams() -> (Device, Stream, Stream) {
    let fabric = DeviceOptions::private();
    let near = fabric.open().unwrap();
    let (active, passive) = streams(&near, &fabric.open().unwrap(), ANY_PORT);
    (near, active, passive)
}

#[test]
fn bytes_cross_in_each_direction_whatever_the_sizes() {
    let bytes = pattern(5_000_003);
    for (near, far, address) in each_link_that_connects() {
        let (mut active, mut passive) = streams(&near, &far, &address);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut all, mut piece) = (Vec::new(), [0; 7001]);
                while let count @ 1.. = passive.read(&mut piece).unwrap() {
                    all.extend(&piece[..count]);
                }
                passive.write_all(&all).unwrap();
                drop(passive);
            });
            bytes.chunks(40_009).for_each(|piece| active.write_all(piece).unwrap());
            active.shutdown_write().unwrap();
            assert!(active.write(b"late").is_err());
            let mut back = Vec::new();
            active.read_to_end(&mut back).unwrap();
            assert!(back == bytes);
        });
    }
}

#[test]
fn a_writer_is_held_back_until_its_peer_reads() {
    let (_, mut active, mut passive) = local_streams();
    (0..95).for_each(|number| active.write_all(&[number]).unwrap());
    active.flush().unwrap();
    active.set_timeout(BRIEFLY);
    assert_eq!(active.write(&[95]).unwrap_err().kind(), io::ErrorKind::TimedOut);
    passive.read_exact(&mut [0; 32]).unwrap();
    active.set_timeout(PATIENCE);
    active.write_all(&[95]).unwrap();
    drop(active);
    assert_eq!(io::read_to_string(passive).unwrap().into_bytes(), (32..=95).collect::<Vec<u8>>());
}

#[test]
fn a_writer_can_be_64_writes_ahead_however_much_has_been_read() {
    for (near, far, address) in each_link_that_connects() {
        let (mut active, mut passive) = streams(&near, &far, &address);
        active.set_timeout(PATIENCE);
        passive.set_timeout(PATIENCE);
        (0..64).for_each(|number| active.write_all(&[number]).unwrap());
        for number in 64..=255 {
            let mut oldest = [0];
            passive.read_exact(&mut oldest).unwrap();
            assert_eq!(oldest, [number - 64]);
            active.write_all(&[number]).unwrap();
        }
    }
}

#[test]
fn a_stream_that_is_cut_short_gives_an_error_after_its_bytes() {
    let (near, mut active, mut passive) = local_streams();
    active.write_all(b"part").and_then(|()| active.flush()).unwrap();
    passive.write_all(b"so it is established").unwrap();
    near.abort();
    let mut got = Vec::new();
    assert_eq!(passive.read_to_end(&mut got).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    assert_eq!(got, b"part");
    assert_eq!(passive.write(b"more").unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[test]
fn a_stream_does_not_connect_to_a_connection() {
    let device = Device::private().unwrap();
    let mut listener = device.listen(ANY_PORT).unwrap();
    let address = listener.local_address();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| [kind(device.connect(address)), kind(device.connect_stream(address))]);
        assert_eq!(kind(listener.request().unwrap().accept_stream()), ErrorKind::Rejected);
        let _connection = listener.accept().unwrap();
        assert_eq!(caller.join().unwrap(), [ErrorKind::Rejected; 2]);
    });
}
