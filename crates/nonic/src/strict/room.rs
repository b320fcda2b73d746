//! CQs that their queues could overrun.
//!
//! Even a send that is not signalled has a completion when it is flushed, so every entry of a queue counts.

use std::collections::HashMap;
use std::sync::Arc;

use super::Audit;
use crate::explain::{About, words};
use crate::verbs::cq::CqCore;
use crate::verbs::qp::{Capacities, QpCore};

/// Programs ask for this depth of a queue that they have no use for. So such a queue counts once it is used.
const PLACEHOLDER: u32 = 1;

/// By the address of the CQ.
#[derive(Default)]
pub struct Room(HashMap<usize, Demand>);

#[derive(Default)]
struct Demand {
    entries: u64,
    /// An SRQ counts once, however many QPs take from it.
    queues: HashMap<Queue, (u32, usize)>,
    was_reported: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Queue {
    Sends(u64),
    Receives(u64),
    Shared { address: usize },
}

fn queues_of(qp: &QpCore) -> [(&Arc<CqCore>, Queue); 2] {
    let shared = qp.srq.as_ref().map(|srq| Queue::Shared { address: Arc::as_ptr(srq).addr() });
    [
        (&qp.send_cq, Queue::Sends(qp.serial.0)),
        (&qp.receive_cq, shared.unwrap_or(Queue::Receives(qp.serial.0))),
    ]
}

impl Room {
    pub fn cancel(&mut self, qp: &QpCore) {
        for (cq, queue) in queues_of(qp) {
            let address = Arc::as_ptr(cq).addr();
            let Some(demand) = self.0.get_mut(&address) else { continue };
            match demand.queues.get_mut(&queue) {
                Some((_, users @ 2..)) => *users -= 1,
                _ => demand.entries -= demand.queues.remove(&queue).map_or(0, |(depth, _)| depth.into()),
            }
            if demand.queues.is_empty() {
                self.0.remove(&address);
            }
        }
    }
}

impl Audit {
    /// The QP is leaving RESET. Until then it was harmless, like those that middleware makes to probe the device.
    pub fn book(&self, qp: &QpCore, capacities: Capacities) {
        let own = Some(capacities.receives).filter(|depth| *depth != PLACEHOLDER);
        let receives = qp.srq.as_ref().map(|srq| srq.depth()).or(own);
        let sends = Some(capacities.sends).filter(|depth| *depth != PLACEHOLDER);
        self.book_queues(qp, [sends, receives]);
    }

    /// A send is being posted.
    pub fn book_sends(&self, qp: &QpCore, capacities: Capacities) {
        if capacities.sends == PLACEHOLDER {
            self.book_queues(qp, [Some(PLACEHOLDER), None]);
        }
    }

    /// A receive is being posted, to a queue of the QP's own.
    pub fn book_receives(&self, qp: &QpCore, capacities: Capacities) {
        if capacities.receives == PLACEHOLDER {
            self.book_queues(qp, [None, Some(PLACEHOLDER)]);
        }
    }

    fn book_queues(&self, qp: &QpCore, depths: [Option<u32>; 2]) {
        // A dispatcher books room in its CQ by itself.
        if qp.dossier.get().is_some() {
            return;
        }
        let mut room = self.room.lock();
        for ((cq, queue), depth) in queues_of(qp).into_iter().zip(depths) {
            let Some(depth) = depth else { continue };
            let Demand { entries, queues, .. } = room.0.entry(Arc::as_ptr(cq).addr()).or_default();
            let (_, users) = queues.entry(queue).or_insert_with(|| {
                *entries += u64::from(depth);
                (depth, 0)
            });
            *users += usize::from(matches!(queue, Queue::Shared { .. }));
        }
        drop(room);
        [&qp.send_cq, &qp.receive_cq].into_iter().for_each(|cq| self.check_room(About::Qp(qp), cq));
    }

    pub fn check_room(&self, about: About, cq: &CqCore) {
        let (Some(capacity), mut room) = (cq.limit(), self.room.lock()) else { return };
        let Some(demand) = room.0.get_mut(&std::ptr::from_ref(cq).addr()) else { return };
        if demand.entries <= capacity as u64 || std::mem::replace(&mut demand.was_reported, true) {
            return;
        }
        let (held, needed) = (words::counted(capacity as u64, "completion"), demand.entries);
        drop(room);
        self.strictness.report(
            about,
            format!("{cq} holds {held}, and its queues hold {needed} requests: it can overrun"),
        );
    }
}
