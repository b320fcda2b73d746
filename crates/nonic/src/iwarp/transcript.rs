//! A stream as a capture shows it: one TCP segment for each of MPA's frames.
//!
//! The kernel's own segments cannot be seen without root, and on one host there are none.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use nonic_agent::capture::Direction;
use nonic_os::Errno;
use nonic_os::stream::Listener;
use nonic_proto::fault::Fate;
use nonic_proto::iwarp::Role;
use nonic_wire::frames::{self, MOST_TCP_PAYLOAD, TcpKind};
use nonic_wire::iwarp::frame_length;
use nonic_wire::iwarp::greeting::{self, Reading};

use crate::node::Node;

pub struct Transcript {
    node: Weak<Node>,
    /// This end's, and its peer's.
    halves: [Half; 2],
    /// Of two ends that capture to one file, the one that holds this name records for both.
    _claim: Option<Listener>,
    is_open: bool,
}

struct Half {
    address: SocketAddr,
    role: Role,
    sequence: u32,
    /// The start of a frame.
    pending: Vec<u8>,
    has_greeted: bool,
    has_finished: bool,
}

impl Transcript {
    /// None if the process has no capture, or the peer is recording there.
    pub fn begin(node: &Arc<Node>, role: Role, local: SocketAddr, remote: SocketAddr) -> Option<Box<Self>> {
        let mut name = DefaultHasher::new();
        (node.tap.capture_id()?, local.min(remote), local.max(remote)).hash(&mut name);
        let claim = Listener::unix(format!("nonic/capture/{:016x}", name.finish()).as_bytes());
        let other = if role == Role::Initiator { Role::Responder } else { Role::Initiator };
        let halves = [(local, role), (remote, other)].map(|(address, role)| Half {
            address,
            role,
            sequence: 0,
            pending: Vec::new(),
            has_greeted: false,
            has_finished: false,
        });
        (!matches!(claim, Err(Errno::ADDRINUSE))).then(|| {
            Box::new(Self { node: Arc::downgrade(node), halves, _claim: claim.ok(), is_open: false })
        })
    }

    #[cold]
    pub fn note(&mut self, direction: Direction, bytes: &[u8]) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.open();
        }
        let mut pending = std::mem::take(&mut self.half(direction).pending);
        pending.extend(bytes);
        let mut rest = &pending[..];
        while let Some((frame, after)) =
            self.half(direction).length_of(rest).and_then(|length| rest.split_at_checked(length))
        {
            (self.half(direction).has_greeted, rest) = (true, after);
            self.record_data(direction, frame);
        }
        self.half(direction).pending = rest.into();
    }

    /// That side has closed.
    #[cold]
    pub fn finish(&mut self, direction: Direction) {
        if self.is_open && !std::mem::replace(&mut self.half(direction).has_finished, true) {
            let cut_short = std::mem::take(&mut self.half(direction).pending);
            self.record_data(direction, &cut_short);
            self.record(direction, TcpKind::Finish, &[]);
        }
    }

    /// A reader tells two connections between the same ports apart by this.
    fn open(&mut self) {
        let [calling, answering] = match self.halves[0].role {
            Role::Initiator => [Direction::Out, Direction::In],
            Role::Responder => [Direction::In, Direction::Out],
        };
        let first = nonic_os::random().unwrap_or_default() as u32;
        self.halves.iter_mut().for_each(|half| half.sequence = first);
        self.record(calling, TcpKind::Call, &[]);
        self.record(answering, TcpKind::Answer, &[]);
        self.record(calling, TcpKind::Data, &[]);
    }

    fn record_data(&mut self, direction: Direction, bytes: &[u8]) {
        bytes.chunks(MOST_TCP_PAYLOAD).for_each(|payload| self.record(direction, TcpKind::Data, payload));
    }

    fn record(&mut self, direction: Direction, kind: TcpKind, payload: &[u8]) {
        let [own, peer] = &mut self.halves;
        let (from, to) = if direction == Direction::Out { (own, peer) } else { (peer, own) };
        let frame =
            || frames::over_tcp([from.address, to.address], [from.sequence, to.sequence], kind, payload);
        self.node.upgrade().iter().for_each(|node| node.record(direction, Fate::Unharmed, frame));
        from.sequence = from.sequence.wrapping_add(payload.len() as u32 + u32::from(kind != TcpKind::Data));
    }

    fn half(&mut self, direction: Direction) -> &mut Half {
        &mut self.halves[usize::from(direction == Direction::In)]
    }
}

impl Half {
    /// Of the frame that `bytes` begin with, once that can be told. Nothing is read past a greeting.
    fn length_of(&self, bytes: &[u8]) -> Option<usize> {
        match self.has_greeted {
            true => frame_length(bytes),
            false => {
                (!matches!(greeting::decode(bytes, self.role), Reading::Needs(_))).then_some(bytes.len())
            }
        }
    }
}
