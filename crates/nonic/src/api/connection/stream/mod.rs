//! A stream of bytes, behind the standard traits and tokio's.

mod flow;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::task::{Context, Waker};
use std::time::Duration;

use self::flow::Flow;
use super::options::{self, CONNECT_TIMEOUT};
use super::{ConnectionRequest, Wait, block, finished, try_each};
use crate::api::debug_by;
use crate::api::device::Device;
use crate::api::error::{Error, ErrorKind, Result};

/// The private data of both ends. Its last byte is the protocol's version.
const GREETING: &[u8] = b"nonic-stream\x01";

/// How long a drop waits for a peer that has stopped.
const LINGER: Duration = Duration::from_secs(2);

/// A reliable stream of bytes with flow control, like TCP's. It has [`Read`](io::Read) and
/// [`Write`](io::Write), and with the `tokio` feature `AsyncRead` and `AsyncWrite`.
///
/// A write starts at once, and takes up to 16 KiB. A writer can always be 64 writes ahead of its
/// reader, and never more than 95, so gather small ones in a `BufWriter`. A flush waits until the
/// peer's device has them all.
///
/// Dropping it shuts it down, and blocks until what was written has arrived, or 2 s pass with no
/// progress. If the peer ends in any other way, reading gives an error and not the end of the stream.
///
/// ```
/// use std::io::{Read, Write};
///
/// let device = nonic::Device::private()?;
/// let mut listener = device.listen("127.0.0.1:7471")?;
/// std::thread::spawn(move || device.connect_stream("127.0.0.1:7471")?.write_all(b"hello"));
///
/// let mut text = String::new();
/// listener.request()?.accept_stream()?.read_to_string(&mut text)?;
/// assert_eq!(text, "hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Stream {
    flow: Flow,
    local: SocketAddr,
    peer: SocketAddr,
    timeout: Option<Duration>,
}

impl Device {
    /// Connects to a listener that answers with [`accept_stream`](ConnectionRequest::accept_stream).
    pub fn connect_stream(&self, peer: impl ToSocketAddrs) -> Result<Stream> {
        try_each(peer, |peer| block(Stream::connect(self, peer, Wait::Blocking(None))))
    }

    /// Like [`connect_stream`](Self::connect_stream).
    pub async fn connect_stream_async(&self, peer: SocketAddr) -> Result<Stream> {
        Stream::connect(self, peer, Wait::AsTask).await
    }
}

impl Stream {
    async fn connect(device: &Device, peer: SocketAddr, wait: Wait) -> Result<Self> {
        let mut flow = Flow::new(device)?;
        flow.queue_pair.connect(peer, GREETING, Some(CONNECT_TIMEOUT))?;
        check_greeting(&options::established(&flow.dispatcher, wait).await?)?;
        flow.is_established = true;
        let (local, peer) = options::addresses(&flow.queue_pair)?;
        Ok(Self { flow, local, peer, timeout: None })
    }

    pub(super) fn accept(device: &Device, request: ConnectionRequest) -> Result<Self> {
        check_greeting(request.private_data())?;
        let (flow, local, peer) = (Flow::new(device)?, request.local_address(), request.peer_address());
        request.accept_on(&flow.queue_pair, GREETING)?;
        Ok(Self { flow, local, peer, timeout: None })
    }

    /// Flushes, and tells the peer that nothing more will be written. Reading goes on.
    pub fn shutdown_write(&mut self) -> Result<()> {
        finished(self.flow.poll_shutdown(Wait::Blocking(self.timeout), &mut idle()))
    }

    /// Limits how long each blocking call waits without progress. At first there is no limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// This end's address.
    pub fn local_address(&self) -> SocketAddr {
        self.local
    }

    /// The other end's address.
    pub fn peer_address(&self) -> SocketAddr {
        self.peer
    }
}

debug_by!(Stream: local_address, peer_address);

fn check_greeting(private_data: &[u8]) -> Result<()> {
    if private_data.starts_with(GREETING) {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Rejected, "the peer wants a connection for messages, and not a stream"))
    }
}

fn idle() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

impl io::Read for Stream {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let (wait, most) = (Wait::Blocking(self.timeout), room.len());
        let take = |bytes: &[u8]| room[..bytes.len()].copy_from_slice(bytes);
        Ok(finished(self.flow.poll_read(wait, &mut idle(), most, take))?)
    }
}

impl io::Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(finished(self.flow.poll_write(Wait::Blocking(self.timeout), &mut idle(), bytes))?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(finished(self.flow.poll_flush(Wait::Blocking(self.timeout), &mut idle()))?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        _ = self.flow.poll_shutdown(Wait::Blocking(Some(LINGER)), &mut idle());
    }
}

#[cfg(feature = "tokio")]
mod with_tokio {
    use std::io;
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::{Stream, Wait};

    impl AsyncRead for Stream {
        fn poll_read(
            mut self: Pin<&mut Self>,
            task: &mut Context,
            room: &mut ReadBuf,
        ) -> Poll<io::Result<()>> {
            let read =
                self.flow.poll_read(Wait::AsTask, task, room.remaining(), |bytes| room.put_slice(bytes));
            read.map_ok(drop).map_err(io::Error::from)
        }
    }

    impl AsyncWrite for Stream {
        fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
            self.flow.poll_write(Wait::AsTask, task, bytes).map_err(io::Error::from)
        }

        fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
            self.flow.poll_flush(Wait::AsTask, task).map_err(io::Error::from)
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
            self.flow.poll_shutdown(Wait::AsTask, task).map_err(io::Error::from)
        }
    }
}
