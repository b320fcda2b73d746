//! Send buffers that change before their completions.
//!
//! nonic mostly copies a buffer while it is being posted, and an adapter reads it later. So a buffer is
//! summed when it is posted, and again at the first completion which could tell the program that it is free.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

use nonic_os::Errno;
use nonic_os::mappings::Need;
use nonic_os::span::{Span, Spans};
use nonic_os::sync::Padded;
use nonic_proto::Qpn;

use super::Audit;
use crate::explain::About;
use crate::explain::words::{self, bytes};
use crate::node::Node;
use crate::verbs::completion::Status;
use crate::verbs::context::PdNumber;
use crate::verbs::cq::Entry;
use crate::verbs::key_table::Access;
use crate::verbs::qp::QpCore;
use crate::verbs::qp::send_queue::SendEntry;
use crate::verbs::work::{self, Sge, Work};

/// By QP, oldest first.
pub type Buffers = HashMap<Qpn, VecDeque<Watched>>;

pub struct Watched {
    /// Its place among its QP's sends, counted from 1.
    number: u64,
    /// How many of those sends the program has seen the end of.
    freed: Arc<Padded<AtomicU64>>,
    id: u64,
    work: Work,
    pd: PdNumber,
    sges: Vec<Sge>,
    sum: u32,
}

/// The memory has a good key, and has been unmapped.
pub struct Unmapped;

impl Audit {
    /// `entry` has just been queued. `sges` is empty if the device is not to read the program's memory later.
    pub fn watch_send(
        &self,
        qp: &QpCore,
        (number, freed): (u64, &Arc<Padded<AtomicU64>>),
        entry: &SendEntry,
        sges: &[Sge],
    ) -> Result<(), Unmapped> {
        let sum = self.sum(&qp.node, sges, qp.pd)?;
        let mut buffers = self.buffers.lock();
        let watched = buffers.entry(qp.qpn).or_default();
        // Those of a batch that was aborted had the same numbers.
        watched.truncate(watched.partition_point(|earlier| earlier.number < number));
        if matches!(entry.work, Work::Transfer(operation) if operation.fetches()) {
            watched.retain(|earlier| !earlier.sges.iter().any(|sge| sge.overlaps_any(sges)));
        } else if let Some(sum) = sum {
            let (freed, SendEntry { id, work, .. }) = (freed.clone(), *entry);
            watched.push_back(Watched { number, freed, id, work, pd: qp.pd, sges: sges.into(), sum });
        }
        Ok(())
    }

    /// The program is about to see this completion. A message from the peer may be its way of
    /// learning that a send has arrived, so a receive ends every watch on its QP.
    pub fn check_completion(&self, node: &Node, Entry { completion, frees, .. }: &Entry) {
        let (last, mut buffers) = (frees.map_or(u64::MAX, |(_, count)| count), self.buffers.lock());
        let Some(watched) = buffers.get_mut(&completion.qpn) else { return };
        let ended: Vec<_> = watched.drain(..watched.partition_point(|send| send.number <= last)).collect();
        drop(buffers);
        for send in ended.iter().filter(|_| completion.status == Status::Success) {
            let has_changed =
                self.sum(node, &send.sges, send.pd).is_ok_and(|sum| sum.is_some_and(|sum| sum != send.sum));
            fence(SeqCst);
            // Another thread may have polled its completion meanwhile.
            if has_changed && send.freed.load(SeqCst) < send.number {
                node.find_qp(completion.qpn).iter().for_each(|(qp, _)| self.report_change(qp, send));
            }
        }
    }

    fn report_change(&self, qp: &QpCore, send: &Watched) {
        let (request, length) =
            (qp.name_request(words::work(send.work), send.id), bytes(work::total_length(&send.sges)));
        let buffer = format!("{:#x}, {length}", send.sges[0].address);
        self.strictness.report(
            About::Qp(qp),
            format!("the buffer of {request} ({buffer}) changed before its completion was polled: an adapter may send the new bytes"),
        );
    }

    /// There is none for memory that cannot be read safely, or that the device will refuse anyway.
    fn sum(&self, node: &Node, sges: &[Sge], pd: PdNumber) -> Result<Option<u32>, Unmapped> {
        let (pass, mut memory, mut sum) = (node.pass(), Spans::new(), crc32fast::Hasher::new());
        let length = u32::try_from(work::total_length(sges)).unwrap_or(0);
        if length == 0
            || pass.resolve(sges, 0..length, pd, Access::empty(), &mut memory).is_none()
            || memory.may_fault()
        {
            return Ok(None);
        }
        let is_readable = |piece: &Span| {
            node.mappings.check(piece.address()..piece.address() + piece.len(), Need::Read)
                != Err(Errno::FAULT)
        };
        if !memory.pieces().iter().all(is_readable) {
            sges.iter().for_each(|sge| self.check_region(sge.key.0));
            return Err(Unmapped);
        }
        memory.pieces().iter().for_each(|piece| piece.inspect(|bytes| sum.update(bytes)));
        Ok(Some(sum.finalize()))
    }
}
