//! Making a connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Connection, ConnectionRequest, Line, Receiver, Sender, Wait};
use crate::api::device::{Device, Domain};
use crate::api::dispatcher::{Dispatcher, EventKinds};
use crate::api::error::{Error, Result};
use crate::api::event::Event;
use crate::api::queue_pair::{QueuePair, QueuePairOptions};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection has only its beginning and its end to queue.
pub(super) const EVENTS: u32 = 2;

/// How to make this end of a [`Connection`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ConnectionOptions {
    domain: Option<Domain>,
    message_bytes: usize,
    receive_depth: u32,
    private_data: Vec<u8>,
    timeout: Option<Duration>,
}

impl Default for ConnectionOptions {
    fn default() -> Self {
        let timeout = Some(CONNECT_TIMEOUT);
        Self { domain: None, message_bytes: 64 << 10, receive_depth: 16, private_data: Vec::new(), timeout }
    }
}

impl ConnectionOptions {
    /// Room for 16 messages of 64 KiB, in the device's usual domain, with 30 s to connect.
    pub fn new() -> Self {
        Self::default()
    }

    /// The longest message that this end takes. A longer one breaks the connection.
    pub fn message_bytes(self, message_bytes: usize) -> Self {
        Self { message_bytes, ..self }
    }

    /// How many buffers this end has for messages, from 1 to 32,768. The peer's next send waits while
    /// none is free. A [`Message`](crate::Message) never keeps the last, so with 1 each is copied.
    pub fn receive_depth(self, receive_depth: u32) -> Self {
        Self { receive_depth, ..self }
    }

    /// Bytes for the other end: up to 56 to connect, and 196 to accept.
    pub fn private_data(self, private_data: impl Into<Vec<u8>>) -> Self {
        Self { private_data: private_data.into(), ..self }
    }

    /// How long connecting may take.
    pub fn connect_timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    /// Puts the connection in a domain of the program's own.
    pub fn domain(self, domain: &Domain) -> Self {
        Self { domain: Some(domain.clone()), ..self }
    }

    pub(super) async fn connect(&self, device: &Device, peer: SocketAddr, wait: Wait) -> Result<Connection> {
        let (line, sends, receives) = self.prepare(device)?;
        line.0.connect(peer, &self.private_data, self.timeout)?;
        let private_data = established(&sends, wait).await?;
        let (local, peer) = addresses(&line.0)?;
        let (sender, receiver) =
            (Sender::new(&line, sends, true), Receiver::new(&line, receives, self.receive_depth));
        Ok(Connection { sender, receiver, local, peer, private_data })
    }

    /// It does not wait for the caller, who could otherwise hold up everyone behind it.
    pub(super) fn accept(&self, device: &Device, request: ConnectionRequest) -> Result<Connection> {
        let (line, sends, receives) = self.prepare(device)?;
        let (local, peer) = (request.local_address(), request.peer_address());
        let private_data = request.private_data().to_vec();
        let (sender, receiver) =
            (Sender::new(&line, sends, false), Receiver::new(&line, receives, self.receive_depth));
        request.accept_on(&line.0, &self.private_data)?;
        Ok(Connection { sender, receiver, local, peer, private_data })
    }

    /// The sender gets the connection's events. The receiver learns of the end from its flushed receives.
    fn prepare(&self, device: &Device) -> Result<(Arc<Line>, Dispatcher, Dispatcher)> {
        if self.receive_depth == 0 {
            return Err(Error::invalid("a connection needs a receive depth of at least 1"));
        }
        let domain = self.domain.clone().unwrap_or_else(|| device.domain());
        let sends = device.dispatcher(EventKinds::COMPLETIONS | EventKinds::CONNECTIONS, EVENTS)?;
        let receives = device.dispatcher(EventKinds::COMPLETIONS, EVENTS)?;
        let options = QueuePairOptions::new(&sends).receive_dispatcher(&receives);
        let queue_pair = domain.queue_pair(&options.send_depth(1).receive_depth(self.receive_depth))?;
        for buffer in domain.buffers(self.receive_depth as usize, self.message_bytes)? {
            queue_pair.post_receive(buffer, 0)?;
        }
        Ok((Arc::new(Line(Arc::new(queue_pair))), sends, receives))
    }
}

/// Gives the peer's private data.
pub(super) async fn established(dispatcher: &Dispatcher, wait: Wait) -> Result<Vec<u8>> {
    loop {
        match wait.on(dispatcher).await? {
            Event::Established { private_data, .. } => return Ok(private_data),
            Event::Ended { cause, .. } => return Err(cause),
            _ => {}
        }
    }
}

/// This end's and the peer's.
pub(super) fn addresses(queue_pair: &QueuePair) -> Result<(SocketAddr, SocketAddr)> {
    let status = queue_pair.endpoint.status()?;
    status.local.zip(status.remote).ok_or_else(Error::broken)
}
