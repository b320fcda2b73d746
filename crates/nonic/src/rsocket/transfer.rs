//! Reading and writing.

use std::net::SocketAddr;
use std::sync::Arc;

use nonic_os::Errno;
use nonic_os::span::Span;

use super::Result;
use super::call::{Call, Step};
use super::opening::Family;
use super::socket::{Ready, Role, Socket, State};
use super::stream::Connection;

/// The program's buffers, as one run of bytes.
#[derive(Clone, Copy)]
pub struct Pieces<'a> {
    spans: &'a [Span<'a>],
    length: usize,
}

impl<'a> Pieces<'a> {
    pub(super) const NONE: Self = Self { spans: &[], length: 0 };

    pub fn new(spans: &'a [Span<'a>]) -> Result<Self> {
        if spans.iter().any(|span| span.address() == 0 && !span.is_empty()) {
            return Err(Errno::FAULT);
        }
        let length = spans.iter().try_fold(0isize, |sum, span| sum.checked_add_unsigned(span.len()));
        Ok(Self { spans, length: length.ok_or(Errno::INVAL)? as usize })
    }

    pub(super) fn len(self) -> usize {
        self.length
    }

    /// Fills `target` with the bytes from `offset` on.
    pub(super) fn gather(self, offset: usize, target: Span) {
        self.pair_with(offset, target, |piece, target| target.copy_from(piece));
    }

    /// Copies as much of `source` as fits from `offset` on, and returns how much that is.
    pub(super) fn scatter(self, offset: usize, source: Span) -> usize {
        self.pair_with(offset, source, |piece, source| piece.copy_from(source));
        source.len().min(self.length - offset)
    }

    fn pair_with(self, mut offset: usize, mut other: Span, copy: impl Fn(Span, Span)) {
        for whole in self.spans {
            let (skipped, piece) = whole.split(offset);
            offset -= skipped.len();
            if other.is_empty() {
                return;
            } else if !piece.is_empty() {
                copy(piece, other);
                other = other.split(piece.len()).1;
            }
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ReadFlags {
    pub peeks: bool,
    pub waits_for_all: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Received {
    pub bytes: usize,
    /// A datagram's whole length, if it did not fit.
    pub cut_from: Option<usize>,
    /// A datagram's sender.
    pub source: Option<(SocketAddr, Family)>,
}

impl Call {
    pub fn read(&mut self, pieces: Pieces, flags: ReadFlags) -> Result<Step<Received>> {
        let socket = self.socket()?;
        self.attempt(&socket, Ready::IN, |state, progress| {
            if let Role::Datagrams(datagrams) = &mut state.role {
                return Ok(datagrams.read(pieces, flags.peeks, socket.family));
            }
            let Some(connection) = state.connection()? else { return Ok(None) };
            let is_done = connection.read(pieces, progress, flags)?;
            Ok(is_done.then(|| Received { bytes: *progress, ..Received::default() }))
        })
    }

    /// A stream has no use for `to`.
    pub fn write(&mut self, pieces: Pieces, to: Option<SocketAddr>) -> Result<Step<usize>> {
        let socket = self.socket()?;
        self.attempt(&socket, Ready::OUT, |state, progress| {
            if let Role::Datagrams(datagrams) = &mut state.role {
                let to = to.map(|to| socket.family.admit(to)).transpose()?;
                return Ok(datagrams.write(&socket, &state.options, pieces, to)?.then_some(pieces.len()));
            }
            let Some(connection) = state.connection()? else { return Ok(None) };
            Ok(connection.write(pieces, progress, None)?.then_some(*progress))
        })
    }

    /// Writes into what the peer has mapped at `offset`.
    pub fn write_at(&mut self, pieces: Pieces, offset: u64) -> Result<Step<usize>> {
        let socket = self.socket()?;
        self.attempt(&socket, Ready::ROOM, |state, progress| {
            let Some(connection) = state.connection()? else { return Ok(None) };
            Ok(connection.write(pieces, progress, Some(offset))?.then_some(*progress))
        })
    }
}

impl Socket {
    /// The peer can write the buffer by `offset`, if there is one.
    ///
    /// # Safety
    ///
    /// Until it is unmapped or the socket is closed, the buffer stays mapped and may be written at any moment.
    pub unsafe fn map(self: &Arc<Self>, buffer: Span, offset: Option<u64>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.change(|state| unsafe { state.connection()?.ok_or(Errno::NOTCONN)?.map(buffer, offset) })
    }

    pub fn unmap(self: &Arc<Self>, buffer: Span) -> Result<()> {
        self.change(|state| state.connection()?.ok_or(Errno::NOTCONN)?.unmap(buffer))
    }
}

impl State {
    /// None during the handshake.
    fn connection(&mut self) -> Result<Option<&mut Connection>> {
        match &mut self.role {
            Role::Connected(connection) => Ok(Some(connection)),
            Role::Opening(_) => Ok(None),
            Role::Datagrams(_) => Err(Errno::OPNOTSUPP),
            Role::Unconnected(_) | Role::Listening(_) => Err(self.error.take().unwrap_or(Errno::NOTCONN)),
        }
    }
}
