//! Connections: queue pairs with dispatchers and buffers of their own, and calls that wait.
//!
//! Each operation is written once, as a future that is told how to wait. A blocking call waits
//! inside the future, which is therefore ready when it is first polled.

mod listener;
mod options;
mod receiver;
mod sender;
mod stream;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use self::listener::{ConnectionRequest, Listener, ServicePoint};
pub use self::options::ConnectionOptions;
pub use self::receiver::{Message, Receiver};
pub use self::sender::Sender;
pub use self::stream::Stream;
use super::debug_by;
use super::device::{Device, Domain};
use super::dispatcher::Dispatcher;
use super::error::{Error, ErrorKind, Result};
use super::event::Event;
use super::queue_pair::QueuePair;

/// A reliable connection that carries messages, reads, writes and atomics.
///
/// Each call returns once the peer's device has done the work, and has an `_async` form that runs on
/// any executor. A call that times out, or whose future is dropped, may still take effect. For many
/// requests at a time, use a [`QueuePair`]. Dropping the connection ends it.
pub struct Connection {
    sender: Sender,
    receiver: Receiver,
    local: SocketAddr,
    peer: SocketAddr,
    private_data: Vec<u8>,
}

impl Device {
    /// Connects to a listener, with the usual [`ConnectionOptions`].
    pub fn connect(&self, peer: impl ToSocketAddrs) -> Result<Connection> {
        self.connect_with(peer, &ConnectionOptions::new())
    }

    /// Connects to a listener. If the name has several addresses, each is tried in turn.
    pub fn connect_with(&self, peer: impl ToSocketAddrs, options: &ConnectionOptions) -> Result<Connection> {
        try_each(peer, |peer| block(options.connect(self, peer, Wait::Blocking(None))))
    }

    /// Like [`connect_with`](Self::connect_with). It takes no name, since looking one up would block.
    pub async fn connect_async(&self, peer: SocketAddr, options: &ConnectionOptions) -> Result<Connection> {
        options.connect(self, peer, Wait::AsTask).await
    }
}

impl Connection {
    /// Waits for the next message. There is none once the peer has disconnected or exited.
    #[inline]
    pub fn receive(&mut self) -> Result<Option<Message>> {
        self.receiver.receive()
    }

    /// Like [`receive`](Self::receive). Dropping the future loses no message.
    pub async fn receive_async(&mut self) -> Result<Option<Message>> {
        self.receiver.receive_async().await
    }

    /// Limits how long each blocking call waits. At first there is no limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.sender.set_timeout(timeout);
        self.receiver.set_timeout(timeout);
    }

    /// Two halves for two threads or tasks. The connection ends when both have been dropped.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// This end's address.
    pub fn local_address(&self) -> SocketAddr {
        self.local
    }

    /// The other end's address.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer
    }

    /// What the other end connected or accepted with, padded with zeroes.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    #[inline]
    fn sender(&mut self) -> &mut Sender {
        &mut self.sender
    }

    /// The domain that its buffers must be from, and whose regions the peer can reach.
    pub fn domain(&self) -> &Domain {
        self.sender.domain()
    }
}

sender::operations!(Connection);
debug_by!(Connection: local_address, peer_address);

/// Ends the connection when both halves have gone, though a message may still hold the queue pair.
struct Line(Arc<QueuePair>);

impl Drop for Line {
    fn drop(&mut self) {
        _ = self.0.abort();
    }
}

#[derive(Clone, Copy)]
enum Wait {
    Blocking(Option<Duration>),
    AsTask,
}

impl Wait {
    #[inline]
    fn poll(self, dispatcher: &Dispatcher, task: &mut Context) -> Poll<Result<Event>> {
        match self {
            Self::Blocking(timeout) => Poll::Ready(dispatcher.wait(timeout)),
            Self::AsTask => dispatcher.poll_event(task),
        }
    }

    #[inline]
    fn on(self, dispatcher: &Dispatcher) -> impl Future<Output = Result<Event>> {
        std::future::poll_fn(move |task| self.poll(dispatcher, task))
    }
}

#[inline]
fn block<T, E: From<Error>>(operation: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    finished(std::pin::pin!(operation).poll(&mut Context::from_waker(Waker::noop())))
}

#[inline]
fn finished<T, E: From<Error>>(poll: Poll<Result<T, E>>) -> Result<T, E> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(Error::new(ErrorKind::Other, "a blocking call tried to wait as a task").into()),
    }
}

/// Gives the first success, or else the last failure.
fn try_each<T>(name: impl ToSocketAddrs, mut attempt: impl FnMut(SocketAddr) -> Result<T>) -> Result<T> {
    let addresses =
        name.to_socket_addrs().map_err(|error| Error::invalid(format!("bad address: {error}")))?;
    let mut outcome = Err(Error::invalid("the name has no address"));
    for address in addresses {
        outcome = outcome.or_else(|_| attempt(address));
    }
    outcome
}
