//! Queue pairs: posting, and connecting through the connection manager.

mod by_hand;
mod options;
mod shared;

use std::net::SocketAddr;
use std::time::Duration;

pub use self::by_hand::{Destination, QueuePairAddress};
pub use self::options::{QueuePairOptions, Transport};
pub use self::shared::SharedReceiveQueue;
use super::completion::Posted;
use super::device::Domain;
use super::error::{Error, ErrorKind, Refused, Result};
use super::memory::Buffer;
use super::work::Work;
use super::{Id, Safe, debug_by};
use crate::raw::cm::Parameters;
use crate::raw::dispatch::{Endpoint, Manner};
use crate::raw::{self, GRH_BYTES, Psn, SendFlags, SendRequest};

/// Copying this much as it is posted is quicker than checking its key. Every QP has room for it.
const INLINE_BYTES: usize = 64;

/// A send queue and a receive queue, which report to dispatchers. Nothing here blocks for the peer.
///
/// Dropping it ends its connection, and frees the buffers of the requests that it still has.
///
/// ```
/// use nonic::{Device, Event, QueuePairOptions, EventKinds, Work};
///
/// let device = Device::private()?;
/// let (domain, events) = (device.domain(), device.dispatcher(EventKinds::COMPLETIONS, 16)?);
/// let options = QueuePairOptions::new(&events);
/// let (here, there) = (domain.queue_pair(&options)?, domain.queue_pair(&options)?);
/// here.connect_by_hand(&there.address()?)?;
/// there.connect_by_hand(&here.address()?)?;
///
/// there.post_receive(domain.buffer(100)?, 1)?;
/// let mut buffer = domain.buffer(100)?;
/// buffer.assign(b"hello")?;
/// here.post(Work::send(buffer).token(2))?;
/// for _ in 0..2 {
///     let Event::Completion(completion) = events.wait(None)? else { unreachable!() };
///     assert_eq!((completion.result()?, &completion.buffer()[..]), (5, &b"hello"[..]));
/// }
/// # Ok::<(), nonic::Error>(())
/// ```
pub struct QueuePair {
    pub(super) endpoint: Endpoint<Safe>,
    /// Where the routing headers of datagrams land. It is never looked at, and outlives the endpoint.
    headers: Option<Buffer>,
    port: u8,
    /// As it was when the queue pair was made.
    port_mtu: usize,
    first_psn: Psn,
    domain: Domain,
}

impl QueuePair {
    /// What events call it.
    pub fn id(&self) -> Id {
        *self.endpoint.tag()
    }

    /// The domain that its buffers must be from.
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// Starts a request, without allocating. The queue pair must be connected, or else be for
    /// datagrams. A slot in its queue comes back as each completion is taken from the dispatcher.
    ///
    /// A datagram longer than the port's MTU is refused with [`TooLong`](ErrorKind::TooLong).
    #[inline]
    #[expect(clippy::result_large_err, reason = "a full queue is routine, and must not allocate")]
    pub fn post(&self, work: Work) -> Result<(), Refused<Work>> {
        let operation = match self.check_sendable(&work.buffer).and_then(|()| work.operation()) {
            Ok(operation) => operation,
            Err(error) => return Err(Refused::new(error, work)),
        };
        let Work { buffer, terms } = work;
        let is_inline = buffer.len() <= INLINE_BYTES && !operation.fetches();
        let request = SendRequest {
            id: 0,
            work: raw::Work::Transfer(operation),
            flags: if is_inline { terms.flags | SendFlags::INLINE } else { terms.flags },
            sges: &[buffer.contents()],
            destination: terms.destination.as_ref().filter(|_| self.headers.is_some()),
        };
        // SAFETY: the SGE names the buffer, which the request owns.
        let posted =
            unsafe { self.endpoint.post_send(&request, Posted { buffer, token: terms.token, header: 0 }) };
        posted.map_err(|refused| Refused::new(refused.error, Work { buffer: refused.returned.buffer, terms }))
    }

    #[inline]
    fn check_sendable(&self, buffer: &Buffer) -> Result<()> {
        if self.headers.is_some() && buffer.len() > self.port_mtu {
            self.check_fits_present_mtu(buffer.len())?;
        }
        buffer.check_domain(&self.domain.pd)
    }

    /// A port on a network follows its interface, whose MTU may have been raised.
    #[cold]
    fn check_fits_present_mtu(&self, len: usize) -> Result<()> {
        let mtu = self.own_port()?.mtu.bytes() as usize;
        if len > mtu {
            let cause = format!("a datagram of {len} bytes is longer than the port's MTU of {mtu}");
            return Err(Error::new(ErrorKind::TooLong, cause));
        }
        Ok(())
    }

    /// Offers the buffer's whole capacity for the next message, without allocating. This can be done
    /// before connecting. The token comes back in the completion.
    #[inline]
    pub fn post_receive(&self, buffer: Buffer, token: u64) -> Result<(), Refused<Buffer>> {
        if let Err(error) = buffer.check_domain(&self.domain.pd) {
            return Err(Refused::new(error, buffer));
        }
        let room = buffer.room();
        let posted = match &self.headers {
            None => self.endpoint.post_receive(&[room], Posted { buffer, token, header: 0 }),
            Some(headers) => self
                .endpoint
                .post_receive(&[headers.room(), room], Posted { buffer, token, header: GRH_BYTES as u32 }),
        };
        posted.map_err(|refused| Refused::new(refused.error, refused.returned.buffer))
    }

    /// Calls a listener, with up to 56 bytes of private data. The outcome is an
    /// [`Established`](crate::Event::Established) or an [`Ended`](crate::Event::Ended) event.
    pub fn connect(&self, peer: SocketAddr, private_data: &[u8], timeout: Option<Duration>) -> Result<()> {
        Ok(self.endpoint.connect(peer, carrying(private_data), timeout)?)
    }

    /// Ends the connection once the requests in its send queue have completed. It does not wait for that.
    pub fn disconnect(&self) -> Result<()> {
        Ok(self.endpoint.disconnect(Manner::Graceful)?)
    }

    /// Ends the connection at once, and flushes every request.
    pub fn abort(&self) -> Result<()> {
        Ok(self.endpoint.disconnect(Manner::Abrupt)?)
    }

    /// Makes a queue pair whose connection has ended ready for another. A post on another thread
    /// comes wholly before or after this, so it is refused or else gets its completion.
    pub fn reset(&self) -> Result<()> {
        self.endpoint.reset()?;
        self.start_if_for_datagrams()
    }
}

debug_by!(QueuePair: id);

pub(super) fn carrying(private_data: &[u8]) -> Parameters {
    Parameters { private_data: private_data.to_vec(), ..Parameters::default() }
}
