//! One connection's socket. Every byte of it leaves through `send` and arrives through `receive`.

use std::net::SocketAddr;
use std::sync::Arc;

use nonic_agent::capture::Direction;
use nonic_os::Errno;
use nonic_os::span::Span;
use nonic_os::stream::Stream;
use nonic_os::watch::{Interest, Watch, Watched};
use nonic_proto::iwarp::Ending;

use super::transcript::Transcript;

pub struct Conduit {
    stream: Watched<Stream>,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// The kernel reports a reset only once, and that may be to a send.
    failure: Option<Errno>,
    transcript: Option<Box<Transcript>>,
}

impl Conduit {
    pub fn new(
        stream: Stream,
        local: SocketAddr,
        remote: SocketAddr,
        transcript: Option<Box<Transcript>>,
    ) -> Self {
        Self { stream: Watched::new(stream), local, remote, failure: None, transcript }
    }

    /// Returns how many bytes were taken, which is 0 while the socket is full.
    #[inline]
    pub fn send(&mut self, pieces: &[Span]) -> Result<usize, Errno> {
        match self.stream.socket.send(pieces) {
            Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM | Errno::NOBUFS) => Ok(0),
            // The first says only that the peer has closed, and the second is no fault of the socket's.
            Err(errno @ (Errno::PIPE | Errno::FAULT)) => Err(errno),
            Ok(taken) if self.transcript.is_some() => {
                self.transcribe(pieces, taken);
                Ok(taken)
            }
            outcome => outcome.inspect_err(|errno| self.failure = Some(*errno)),
        }
    }

    #[cold]
    fn transcribe(&mut self, pieces: &[Span], taken: usize) {
        let mut sent = Vec::with_capacity(taken);
        pieces.iter().for_each(|piece| piece.split(taken - sent.len()).0.inspect(|bytes| sent.extend(bytes)));
        self.transcript.iter_mut().for_each(|transcript| transcript.note(Direction::Out, &sent));
    }

    /// Returns how many bytes had come, which may be 0.
    #[inline]
    pub fn receive(&mut self, room: &mut [u8]) -> Result<usize, Ending> {
        match self.stream.socket.receive(room) {
            Ok(0) => {
                self.transcript.iter_mut().for_each(|transcript| transcript.finish(Direction::In));
                Err(self.failure.map_or(Ending::PeerClosed, lost))
            }
            Ok(length) => {
                self.transcript
                    .iter_mut()
                    .for_each(|transcript| transcript.note(Direction::In, &room[..length]));
                Ok(length)
            }
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(errno) => Err(lost(errno)),
        }
    }

    /// Takes what it can from the front of `bytes`.
    pub fn send_some(&mut self, bytes: &mut Vec<u8>) -> Result<(), Errno> {
        if !bytes.is_empty() {
            let sent = self.send(&[Span::of(bytes)])?;
            bytes.drain(..sent);
        }
        Ok(())
    }

    #[inline]
    pub fn watch(&mut self, watch: &Arc<Watch>, token: u64, interest: Interest) -> Result<(), Ending> {
        self.stream.watch(watch, token, interest).map_err(lost)
    }

    /// The peer reads the end of the stream after all that has been sent.
    pub fn finish(&mut self) {
        self.transcript.iter_mut().for_each(|transcript| transcript.finish(Direction::Out));
        self.stream.socket.finish();
    }

    pub fn unwatch(&mut self) {
        self.stream.unwatch();
    }

    /// For all but its bytes.
    #[inline]
    pub fn socket(&self) -> &Stream {
        &self.stream.socket
    }
}

pub fn lost(errno: Errno) -> Ending {
    Ending::Lost(errno.raw_os_error())
}
