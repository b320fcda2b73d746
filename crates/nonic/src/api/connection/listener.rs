//! Listening, and answering requests.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use super::{Connection, ConnectionOptions, Stream, Wait, block, try_each};
use crate::api::device::Device;
use crate::api::dispatcher::{Dispatcher, EventKinds};
use crate::api::error::Result;
use crate::api::event::Event;
use crate::api::queue_pair::{self, QueuePair};
use crate::api::{Id, Safe, debug_by};
use crate::raw::dispatch;

const BACKLOG: u32 = 1024;

impl Device {
    /// Listens at the first of the name's addresses that can be had. Port 0 picks a free one. These
    /// ports are the fabric's own, and have nothing to do with TCP's.
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener> {
        let dispatcher = self.dispatcher(EventKinds::REQUESTS, BACKLOG)?;
        Ok(Listener { point: self.service_point(address, &dispatcher)?, dispatcher, timeout: None })
    }

    /// Like [`listen`](Self::listen), but each request is an event of `dispatcher`. One that finds
    /// that full is rejected.
    pub fn service_point(
        &self,
        address: impl ToSocketAddrs,
        dispatcher: &Dispatcher,
    ) -> Result<ServicePoint> {
        let id = Id::new();
        let listen =
            |address| Ok(dispatch::ServicePoint::new(self.hub(), address, &dispatcher.raw, false, id)?);
        Ok(ServicePoint { raw: try_each(address, listen)?, id, _device: self.clone() })
    }
}

/// An address at which connection requests are taken, and sent to a dispatcher.
pub struct ServicePoint {
    raw: dispatch::ServicePoint<Safe>,
    id: Id,
    _device: Device,
}

impl ServicePoint {
    /// What its requests call it.
    pub fn id(&self) -> Id {
        self.id
    }

    /// Where it listens.
    pub fn local_address(&self) -> SocketAddr {
        self.raw.address()
    }
}

debug_by!(ServicePoint: id, local_address);

/// An address at which connections are accepted. Up to 1,024 requests may wait. Dropping it rejects them.
pub struct Listener {
    point: ServicePoint,
    dispatcher: Dispatcher,
    timeout: Option<Duration>,
}

impl Listener {
    /// Where it listens.
    pub fn local_address(&self) -> SocketAddr {
        self.point.local_address()
    }

    /// Waits for a request, and accepts it with the usual [`ConnectionOptions`].
    pub fn accept(&mut self) -> Result<Connection> {
        self.request()?.accept(&ConnectionOptions::new())
    }

    /// Like [`accept`](Self::accept). Dropping the future loses no request.
    pub async fn accept_async(&mut self) -> Result<Connection> {
        self.request_async().await?.accept(&ConnectionOptions::new())
    }

    /// Waits for a request, and leaves the answer to the program.
    pub fn request(&mut self) -> Result<ConnectionRequest> {
        block(self.next(Wait::Blocking(self.timeout)))
    }

    /// Like [`request`](Self::request). Dropping the future loses no request.
    pub async fn request_async(&mut self) -> Result<ConnectionRequest> {
        self.next(Wait::AsTask).await
    }

    /// Limits how long each blocking call waits. At first there is no limit.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    async fn next(&self, wait: Wait) -> Result<ConnectionRequest> {
        loop {
            if let Event::Request(request) = wait.on(&self.dispatcher).await? {
                return Ok(request);
            }
        }
    }
}

debug_by!(Listener: local_address);

/// Somebody's wish to connect. Dropping it rejects it, and so does an answer that fails. No answer
/// waits for the caller: if that has given up, the new connection says so when it is used.
pub struct ConnectionRequest {
    raw: Box<dispatch::ConnectionRequest<Safe>>,
    device: Device,
}

impl ConnectionRequest {
    pub(in crate::api) fn new(raw: Box<dispatch::ConnectionRequest<Safe>>, device: &Device) -> Self {
        Self { raw, device: device.clone() }
    }

    /// The service point that it came to.
    pub fn service_point(&self) -> Id {
        self.raw.service_point
    }

    /// The address that was called.
    pub fn local_address(&self) -> SocketAddr {
        self.raw.local
    }

    /// The caller's address.
    pub fn peer_address(&self) -> SocketAddr {
        self.raw.remote
    }

    /// What the caller sent, padded with zeroes to 56 bytes.
    pub fn private_data(&self) -> &[u8] {
        &self.raw.parameters.private_data
    }

    /// Accepts it as a connection.
    pub fn accept(self, options: &ConnectionOptions) -> Result<Connection> {
        options.accept(&self.device.clone(), self)
    }

    /// Accepts it as a stream of bytes. The caller must have asked for one.
    pub fn accept_stream(self) -> Result<Stream> {
        Stream::accept(&self.device.clone(), self)
    }

    /// Accepts it on an unconnected queue pair of the same [`Device`], with up to 196 bytes of private
    /// data. The outcome is an [`Established`](Event::Established) or an [`Ended`](Event::Ended) event.
    pub fn accept_on(self, queue_pair: &QueuePair, private_data: &[u8]) -> Result<()> {
        Ok(self.raw.accept(&queue_pair.endpoint, &queue_pair::carrying(private_data))?)
    }

    /// Rejects it, with up to 148 bytes for the caller's [`Error::private_data`](crate::Error::private_data).
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        Ok(self.raw.reject(private_data)?)
    }
}

debug_by!(ConnectionRequest: local_address, peer_address);
