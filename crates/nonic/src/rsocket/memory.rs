//! A socket's own registered memory, and its QP and CQ.

use std::ops::Range;
use std::sync::Arc;

use arrayvec::ArrayVec;
use nonic_os::span::Span;
use nonic_proto::{Remote, Transport};

use super::Result;
use super::stack::Station;
use crate::verbs::api::*;

pub struct Memory {
    // The registration ends first.
    region: Region,
    pages: Allocation,
}

impl Memory {
    pub fn new(pd: &Arc<Pd>, length: usize, access: Access) -> Result<Self> {
        let pages = Allocation::new(pd.context(), length)?;
        let address = pages.span().address();
        // SAFETY: the pages outlive the region, and are reached only through spans.
        let region =
            unsafe { Region::register(pd, Extent { address, length, iova: address as u64 }, access) }?;
        Ok(Self { region, pages })
    }

    pub fn part(&self, range: Range<u32>) -> Span<'_> {
        self.pages.span().split(range.end as usize).0.split(range.start as usize).1
    }

    pub fn sge(&self, range: Range<u32>) -> Sge {
        let part = self.part(range);
        Sge { address: part.address() as u64, length: part.len() as u32, key: self.region.local_key() }
    }

    pub fn remote(&self, offset: u32) -> Remote {
        Remote {
            address: self.pages.span().address() as u64 + u64::from(offset),
            key: self.region.remote_key(),
        }
    }
}

/// Put it before the memory that its requests name, so that it is dropped first.
pub struct Queues {
    pub qp: Qp,
    cq: Arc<Cq>,
    /// Each has its own, so that no peer can reach another's memory.
    pub pd: Arc<Pd>,
}

impl Queues {
    /// Marks the ID of a receive, whose other bits number its buffer.
    pub const RECEIVE: u64 = 1 << 32;
    pub const BATCH: usize = 16;

    pub fn new(
        station: &Station,
        transport: Transport,
        [sends, receives]: [u32; 2],
        cookie: Cookie,
    ) -> Result<Self> {
        let (pd, channel) = (Pd::new(&station.context)?, Some(station.channel.clone()));
        let options = CqOptions { capacity: sends + receives, channel, cookie, ..CqOptions::default() };
        let cq = Cq::new(&station.context, options)?;
        let options = QpOptions {
            transport,
            send_cq: cq.clone(),
            receive_cq: cq.clone(),
            srq: None,
            capacities: Capacities { sends, receives, ..Capacities::default() },
            signal_all: false,
            blocks_own_multicast: false,
            cookie,
        };
        Ok(Self { qp: Qp::new(&pd, options)?, cq, pd })
    }

    /// There may be more if the batch is full.
    pub fn poll(&self) -> ArrayVec<Completion, { Self::BATCH }> {
        let mut batch = ArrayVec::new();
        _ = self.cq.poll(Self::BATCH, |completion| batch.push(*completion));
        batch
    }

    pub fn arm(&self) {
        _ = self.cq.arm(Arm::Any);
    }

    pub fn send(
        &self,
        operation: Operation,
        data: Data,
        flags: SendFlags,
        to: Option<&Destination>,
    ) -> Result<()> {
        let (sge, flags) = match data {
            Data::Registered(sge) => (sge, flags),
            Data::Inline(bytes) => {
                let address = bytes.as_ptr().expose_provenance() as u64;
                (Sge { address, length: bytes.len() as u32, ..Sge::default() }, flags | SendFlags::INLINE)
            }
        };
        let request =
            SendRequest { id: 0, work: Work::Transfer(operation), flags, sges: &[sge], destination: to };
        // SAFETY: an inline request names bytes that are borrowed for this call.
        Ok(unsafe { self.qp.sends()?.post(&request) }?)
    }
}

#[derive(Clone, Copy)]
pub enum Data<'a> {
    Registered(Sge),
    /// At most 64 bytes.
    Inline(&'a [u8]),
}
