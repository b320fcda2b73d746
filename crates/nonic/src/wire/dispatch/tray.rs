//! Taking the packets that this host's processes have left.

use std::sync::Arc;
use std::time::Instant;

use nonic_os::sync::Mutex;
use nonic_os::udp::Marks;
use nonic_proto::transport::Packet;
use nonic_wire::{Envelope, frames};

use super::{Arrival, Batch, Tally};
use crate::host::Label;
use crate::node::Node;
use crate::wire::here::HERE;

const BATCH_PACKETS: usize = 64;

/// Its lock is held while packets are dealt with, so whoever has had it knows that all earlier ones were.
#[derive(Default)]
pub struct TrayDesk(Mutex<Tally>);

impl Node {
    /// No QP may be locked.
    #[inline]
    pub fn catch_up_with_tray(self: &Arc<Self>) {
        if self.arena().tray.has_been_used() {
            self.empty_tray(&mut self.tray_desk.0.lock());
        }
    }

    /// A program's turn.
    #[inline]
    pub fn poll_tray(self: &Arc<Self>) {
        if !self.arena().tray.is_empty()
            && let Some(mut tally) = self.tray_desk.0.try_lock()
        {
            self.empty_tray(&mut tally);
        }
    }

    #[inline(never)]
    fn empty_tray(self: &Arc<Self>, tally: &mut Tally) {
        let tray = &self.arena().tray;
        for places in tray.take_all().chunks(BATCH_PACKETS) {
            let mut parcels: Vec<_> = places.iter().filter_map(|place| self.take_from_tray(*place)).collect();
            parcels.retain(|(label, datagram)| self.hears(label, datagram));
            let batch = Batch {
                node: self,
                wire: None,
                origin: 0,
                address: HERE,
                now: Instant::now(),
                tally: (&mut *tally).into(),
                keeping_acks: None,
            };
            batch.hand_out(&mut parcels.iter().filter_map(|parcel| batch.open(parcel)).peekable(), None);
            tray.note_served(places.len() as u32);
            self.roads.serve_lines();
        }
    }

    fn hears(&self, label: &Label, datagram: &[u8]) -> bool {
        let is_recorded = label.recorded_in == self.tap.capture_id();
        !self.tap.is_on()
            || self.admits(None, (!is_recorded).then_some(|| frames::on_this_host(&label.heading, datagram)))
    }
}

impl Batch<'_> {
    fn open<'p>(&self, (label, datagram): &'p (Label, Vec<u8>)) -> Option<Arrival<'p>> {
        let decoded = nonic_wire::decode(&Envelope::HERE, 0, datagram);
        let (packet, payload) = decoded.inspect_err(|reason| self.count(Err(*reason))).ok()?;
        let packet = Packet { destination: label.receiver, ..packet };
        Some(Arrival { packet, payload, source: HERE, marks: Marks::default(), label: Some(label) })
    }
}
