//! A small verbs program: RC connections that share one CQ, and carry one word in each SEND.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use nonic::raw::cm::{Channel, EventKind, Id, Parameters, PortSpace};
use nonic::raw::*;

use super::Fabric;

/// Of both queues of every QP.
const DEPTH: usize = 16;
/// A send queue gets its slots back through completions, so some sends have to ask for one.
const SIGNAL_EVERY: u64 = DEPTH as u64 / 2;
/// Each slot for a receive has room for this much, of which the word is the start.
pub const SLOT_BYTES: usize = 32;
const PATIENCE: Duration = Duration::from_secs(30);

pub fn open(fabric: &Fabric) -> Result<Arc<Pd>> {
    Ok(Pd::new(&Context::new(&Device::open(&fabric.settings)?)?)?)
}

/// The fields are dropped in order, so the memory outlives its region.
#[repr(align(128))]
pub struct Station {
    connections: Vec<Connection>,
    listener: Id,
    channel: Arc<Channel>,
    pd: Arc<Pd>,
    cq: Arc<Cq>,
    completion_channel: Arc<CompletionChannel>,
    /// The channel's descriptor, to block on as a C program does.
    region: Region,
    inboxes: Box<[Inbox]>,
    /// Each word with the connection that it came by.
    arrived: VecDeque<(usize, u64)>,
}

#[derive(Default)]
#[repr(align(128))]
struct Inbox([[AtomicU64; SLOT_BYTES / 8]; DEPTH]);

#[repr(align(128))]
struct Connection {
    qp: Qp,
    id: Id,
    posted: u64,
    completed: u64,
}

impl Station {
    /// It listens at once.
    pub fn new(pd: &Arc<Pd>, most_connections: usize) -> Result<Self> {
        let (context, channel) = (pd.context(), Channel::new()?);
        let listener =
            Id::new(context.device(), PortSpace::Tcp, Transport::Rc, &channel, Cookie(usize::MAX))?;
        let address = context.device().port(1)?.addresses().next().context("the port has no address")?;
        listener.bind((address, 0).into())?;
        listener.listen()?;
        let completion_channel = CompletionChannel::new(context)?;
        let capacity = (2 * DEPTH * most_connections) as u32;
        let options = CqOptions { capacity, channel: Some(completion_channel.clone()), ..Default::default() };
        let inboxes: Box<[Inbox]> = (0..most_connections).map(|_| Inbox::default()).collect();
        let address = inboxes.as_ptr().expose_provenance();
        let extent = Extent { address, length: size_of_val(&*inboxes), iova: address as u64 };
        Ok(Self {
            connections: Vec::new(),
            listener,
            channel,
            pd: pd.clone(),
            cq: Cq::new(context, options)?,
            completion_channel,
            // SAFETY: the memory is atomics, which may change at any time, and it outlives the region.
            region: unsafe { Region::register(pd, extent, Access::LOCAL_WRITE | Access::REMOTE_WRITE)? },
            inboxes,
            arrived: VecDeque::with_capacity(64),
        })
    }

    /// A station whose connections 0 and 1 are each other's peers.
    pub fn looped(pd: &Arc<Pd>) -> Result<Self> {
        let mut station = Self::new(pd, 2)?;
        station.connect([station.port()?], 1)?;
        Ok(station)
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.address()?.port())
    }

    fn address(&self) -> Result<SocketAddr> {
        self.listener.route()?.local.context("the listener is not bound")
    }

    /// Calls all of `ports` at once, and accepts that many `callers`. Connections are numbered in that order.
    pub fn connect(&mut self, ports: impl IntoIterator<Item = u16>, callers: usize) -> Result<()> {
        let (first, host) = (self.connections.len(), self.address()?.ip());
        for port in ports {
            let (device, cookie) = (self.pd.context().device(), Cookie(self.connections.len()));
            let id = Id::new(device, PortSpace::Tcp, Transport::Rc, &self.channel, cookie)?;
            id.resolve_address(None, (host, port).into())?;
            self.add(id)?;
        }
        let mut awaited = self.connections.len() - first + callers;
        while awaited > 0 {
            let pending = self.channel.events().wait(PATIENCE).context("a connection was not answered")?;
            let Cookie(nth) = pending.cookie;
            match pending.open().kind {
                EventKind::AddressResolved => self.connections[nth].id.resolve_route()?,
                EventKind::RouteResolved => self.prepare(nth)?.connect(&Parameters::default())?,
                EventKind::ConnectRequest(request) => {
                    let nth = self.connections.len();
                    self.add(request.into_id(&self.channel, Cookie(nth))?)?;
                    self.prepare(nth)?.accept(&Parameters::default())?;
                }
                EventKind::Established => awaited -= 1,
                other => bail!("connection {nth} met {other:?}"),
            }
        }
        Ok(())
    }

    fn add(&mut self, id: Id) -> Result<()> {
        let depth = DEPTH as u32;
        let options = QpOptions {
            transport: Transport::Rc,
            send_cq: self.cq.clone(),
            receive_cq: self.cq.clone(),
            srq: None,
            capacities: Capacities { sends: depth, receives: depth, send_sges: 4, ..Capacities::default() },
            signal_all: false,
            blocks_own_multicast: false,
            cookie: Cookie(self.inboxes[self.connections.len()].0.as_ptr().addr()),
        };
        self.connections.push(Connection { qp: Qp::new(&self.pd, options)?, id, posted: 0, completed: 0 });
        Ok(())
    }

    fn prepare(&self, nth: usize) -> Result<&Id> {
        let Connection { qp, id, .. } = &self.connections[nth];
        id.manage(qp.number())?;
        (0..DEPTH).try_for_each(|slot| self.post_receive(nth, slot))?;
        Ok(id)
    }

    /// Disconnects everything, and then destroys it, with the flushed receives and the events unread.
    pub fn hang_up(&mut self) -> Result<()> {
        self.connections.iter().try_for_each(|connection| connection.id.disconnect())?;
        self.connections.clear();
        Ok(())
    }

    /// Some registered memory of connection `nth`, for local and for remote use.
    pub fn slot(&self, nth: usize, slot: usize) -> (Sge, Remote) {
        let address = self.inboxes[nth].0[slot].as_ptr().expose_provenance() as u64;
        let local = Sge { address, length: SLOT_BYTES as u32, key: self.region.local_key() };
        (local, Remote { address, key: self.region.remote_key() })
    }

    fn post_receive(&self, nth: usize, slot: usize) -> Result<()> {
        Ok(self.connections[nth].qp.post_receive((nth * DEPTH + slot) as u64, &[self.slot(nth, slot).0])?)
    }

    pub fn send(&mut self, nth: usize, word: u64) -> Result<()> {
        let sge = Sge { address: (&raw const word).expose_provenance() as u64, length: 8, ..Sge::default() };
        // SAFETY: the word is a live local.
        unsafe { self.push(nth, Operation::Send(None), SendFlags::INLINE, &[sge]) }
    }

    /// For registered memory.
    pub fn post(&mut self, nth: usize, operation: Operation, sges: &[Sge]) -> Result<()> {
        // SAFETY: the request is not inline.
        unsafe { self.push(nth, operation, SendFlags::empty(), sges) }
    }

    /// # Safety
    ///
    /// If the request is inline, its SGEs name readable memory.
    unsafe fn push(&mut self, nth: usize, what: Operation, mut flags: SendFlags, sges: &[Sge]) -> Result<()> {
        while self.connections[nth].posted - self.connections[nth].completed == DEPTH as u64 {
            self.poll()?;
        }
        let connection = &mut self.connections[nth];
        connection.posted += 1;
        flags.set(SendFlags::SIGNALED, connection.posted.is_multiple_of(SIGNAL_EVERY));
        let request =
            SendRequest { id: nth as u64, work: Work::Transfer(what), flags, sges, destination: None };
        // SAFETY: the caller's promise is the same.
        Ok(unsafe { connection.qp.sends()?.push(&request) }?)
    }

    /// Polls for the next word, and gives it with its connection.
    pub fn receive(&mut self) -> Result<(usize, u64)> {
        loop {
            match self.arrived.pop_front() {
                Some(arrival) => return Ok(arrival),
                None => self.poll()?,
            };
        }
    }

    /// The usual loop of a program that sleeps: arm, poll once more, and wait for the event.
    pub fn receive_asleep(&mut self) -> Result<(usize, u64)> {
        while self.arrived.is_empty() {
            self.cq.arm(Arm::Any)?;
            if self.drain()? == 0 {
                self.completion_channel.wait()?;
                self.drain()?;
            }
        }
        self.receive()
    }

    fn drain(&mut self) -> Result<usize> {
        let mut count = 0;
        while self.poll()? {
            count += 1;
        }
        Ok(count)
    }

    /// Returns whether there was a completion.
    pub fn poll(&mut self) -> Result<bool> {
        let mut polled = None;
        self.cq.poll(1, |completion| polled = Some((completion.id, completion.status, completion.opcode)))?;
        let Some((id, status, opcode)) = polled else { return Ok(false) };
        ensure!(status == Status::Success, "a {opcode:?} ended with {status:?}");
        if opcode == Opcode::Receive {
            let (nth, slot) = (id as usize / DEPTH, id as usize % DEPTH);
            self.arrived.push_back((nth, self.inboxes[nth].0[slot][0].load(Relaxed)));
            self.post_receive(nth, slot)?;
        } else {
            self.connections[id as usize].completed += SIGNAL_EVERY;
        }
        Ok(true)
    }

    /// Sends `word` on every connection, and expects the same from each.
    pub fn exchange(&mut self, word: u64) -> Result<()> {
        (0..self.connections.len()).try_for_each(|nth| self.send(nth, word))?;
        let (mut silent, mut early) = (vec![true; self.connections.len()], Vec::new());
        for _ in 0..silent.len() {
            let (nth, heard) = loop {
                match self.receive()? {
                    (nth, heard) if silent[nth] => break (nth, heard),
                    from_next_exchange => early.push(from_next_exchange),
                }
            };
            ensure!(heard == word, "connection {nth} brought {heard} instead of {word}");
            silent[nth] = false;
        }
        early.into_iter().rev().for_each(|arrival| self.arrived.push_front(arrival));
        Ok(())
    }
}
