//! The opcode of each kind of packet (specification, 9.2.1). Its top three bits name the transport.

use nonic_proto::transport::{Body, Position};
use nonic_proto::{Atomic, Tag, Transport};

/// Which headers follow the base header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Send(Position, Extra),
    Write(Position, Extra),
    Read,
    ReadResponse(Position),
    Acknowledge,
    AtomicResponse,
    CompareSwap,
    FetchAdd,
    AtomicWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    Immediate,
    Invalidate,
}

const XRC: u8 = 5;

/// By the low five bits of the opcode.
const KINDS: [Option<Kind>; 30] = {
    use {Extra::*, Kind::*, Position::*};
    [
        Some(Send(First, Nothing)),
        Some(Send(Middle, Nothing)),
        Some(Send(Last, Nothing)),
        Some(Send(Last, Immediate)),
        Some(Send(Only, Nothing)),
        Some(Send(Only, Immediate)),
        Some(Write(First, Nothing)),
        Some(Write(Middle, Nothing)),
        Some(Write(Last, Nothing)),
        Some(Write(Last, Immediate)),
        Some(Write(Only, Nothing)),
        Some(Write(Only, Immediate)),
        Some(Read),
        Some(ReadResponse(First)),
        Some(ReadResponse(Middle)),
        Some(ReadResponse(Last)),
        Some(ReadResponse(Only)),
        Some(Acknowledge),
        Some(AtomicResponse),
        Some(CompareSwap),
        Some(FetchAdd),
        None,
        Some(Send(Last, Invalidate)),
        Some(Send(Only, Invalidate)),
        None,
        None,
        None,
        None,
        None,
        Some(AtomicWrite),
    ]
};

#[inline]
pub fn compose(transport: Transport, body: &Body) -> u8 {
    let extra = |tag| match tag {
        None => Extra::Nothing,
        Some(Tag::Immediate(_)) => Extra::Immediate,
        Some(Tag::Invalidate(_)) => Extra::Invalidate,
    };
    let kind = match *body {
        Body::Send { position, tag } => Kind::Send(position, extra(tag)),
        Body::Write { position, immediate, .. } => {
            Kind::Write(position, extra(immediate.map(Tag::Immediate)))
        }
        Body::Datagram { immediate, .. } => Kind::Send(Position::Only, extra(immediate.map(Tag::Immediate))),
        Body::Read(_) => Kind::Read,
        Body::Atomic(_, Atomic::CompareSwap { .. }) => Kind::CompareSwap,
        Body::Atomic(_, Atomic::FetchAdd(_)) => Kind::FetchAdd,
        Body::Atomic(_, Atomic::Write(_)) => Kind::AtomicWrite,
        Body::ReadResponse { position, .. } => Kind::ReadResponse(position),
        Body::AtomicResponse { .. } => Kind::AtomicResponse,
        Body::Acknowledge { .. } => Kind::Acknowledge,
        Body::Unknown { opcode } => return opcode,
    };
    let service = match transport {
        Transport::Rc => 0,
        Transport::Uc => 1,
        Transport::Ud => 3,
        Transport::Xrc => XRC,
    };
    service << 5 | KINDS.iter().position(|known| *known == Some(kind)).unwrap_or(0x1f) as u8
}

/// None for a transport that the device lacks, and no kind for an opcode that its transport lacks.
#[inline]
pub fn split(opcode: u8) -> Option<(Transport, Option<Kind>)> {
    let kind = KINDS.get(usize::from(opcode & 0x1f)).copied().flatten();
    let is_datagram =
        |kind: &Kind| matches!(kind, Kind::Send(Position::Only, Extra::Nothing | Extra::Immediate));
    match opcode >> 5 {
        0 => Some((Transport::Rc, kind)),
        1 => Some((Transport::Uc, kind.filter(|kind| matches!(kind, Kind::Send(..) | Kind::Write(..))))),
        3 => Some((Transport::Ud, kind.filter(is_datagram))),
        XRC => Some((Transport::Xrc, kind)),
        _ => None,
    }
}
