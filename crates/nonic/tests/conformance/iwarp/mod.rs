//! iWARP's own behaviour, and the device against a peer that is scripted byte by byte.

/// For cases that only iWARP has. A caller asks for revision 2, and not for peer-to-peer mode.
macro_rules! on_iwarp {
    ($($case:ident),* $(,)?) => {
        on_every_link!(@table [$($case)*]
            tcp => |settings| (settings.link, settings.net) = (Link::Iwarp, crate::harness::new_host()),
            one_host => |settings| settings.link = Link::Iwarp,
        );
    };
}

/// For those with a scripted peer.
macro_rules! over_tcp {
    ($($case:ident),* $(,)?) => {
        on_every_link!(@row [$($case)*] tcp |settings| (settings.link, settings.net) = (Link::Iwarp, crate::harness::new_host()));
    };
}

mod bad_input;
mod differences;
mod faults;
mod greetings;
mod splitting;

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

pub use nonic::raw::cm::{Fault, Reach};
pub use nonic_proto::iwarp::{Body, MaskedAtomic, Msn, Segment};
pub use nonic_proto::transport::Target;
use nonic_wire::iwarp;

use crate::harness::cm::*;
use crate::harness::*;

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;

fn request(flags: u8, revision: u8, data: &[u8]) -> Vec<u8> {
    [b"MPA ID Req Frame", &[flags, revision][..], &(data.len() as u16).to_be_bytes(), data].concat()
}

fn reply(flags: u8, revision: u8, data: &[u8]) -> Vec<u8> {
    [b"MPA ID Rep Frame", &request(flags, revision, data)[16..]].concat()
}

fn frame(body: Body, payload: &[u8]) -> Vec<u8> {
    iwarp::encode(&Segment::bare(body), payload)
}

fn send_at(msn: u32, offset: u32) -> Body {
    Body::Send { msn: Msn(msn), offset, solicited: false, invalidate: None }
}

fn read_of(msn: u32, remote: Remote, length: u32) -> Body {
    Body::ReadRequest { msn: Msn(msn), sink: SINK, source: Target { remote, length } }
}

const SINK: Remote = Remote { address: 0x1000, key: RemoteKey(0x5151) };

struct Script(TcpStream);

impl Script {
    fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        Self(stream)
    }

    fn call(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    /// An established connection of revision 1.
    fn connected(listener: &CmId) -> (Self, End) {
        let mut script = Self::call(listener.address());
        script.say(&request(CRC, 1, &[]));
        let passive = listener.answer();
        script.expect(&reply(CRC, 1, &[]));
        expect_event!(passive.id, Established);
        (script, passive)
    }

    fn say(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    #[track_caller]
    fn take(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    fn expect(&mut self, bytes: &[u8]) {
        assert_eq!(self.take(bytes.len()), bytes);
    }

    #[track_caller]
    fn next_frame(&mut self) -> Vec<u8> {
        let start = self.take(2);
        let rest = self.take(iwarp::frame_length(&start).unwrap() - 2);
        [start, rest].concat()
    }

    #[track_caller]
    fn hear(&mut self) -> (Segment, Vec<u8>) {
        let frame = self.next_frame();
        iwarp::decode(&frame).map(|(segment, payload)| (segment, payload.to_vec())).unwrap()
    }

    /// The layer, the type and the code, read from where RFC 5040 puts them. The stream then ends.
    #[track_caller]
    fn expect_terminate(&mut self, expected: (u8, u8, u8)) -> Vec<u8> {
        let frame = self.next_frame();
        iwarp::decode(&frame).unwrap();
        assert_eq!(frame[2..20], [0x41, 0x47, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0]);
        assert_eq!((frame[20] >> 4, frame[20] & 15, frame[21]), expected);
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
        frame
    }

    #[track_caller]
    fn expect_end(&mut self) {
        let outcome = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
    }

    #[track_caller]
    fn expect_silence(&self) {
        pause();
        assert!(!is_readable(&self.0));
    }
}
