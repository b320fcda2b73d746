//! Room in a dispatcher's CQ, which is promised to each work queue that completes there.

use std::collections::BTreeMap;

use nonic_os::Errno;

use crate::dispatch::hub::Key;
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Bookings {
    entries: u32,
    queues: BTreeMap<Key, Booking>,
}

struct Booking {
    entries: u32,
    /// A shared queue is booked once, however many endpoints take from it.
    users: usize,
}

impl Bookings {
    pub fn book(&mut self, queue: Key, entries: u32, room: u32) -> Result<()> {
        if let Some(booking) = self.queues.get_mut(&queue) {
            booking.users += 1;
            return Ok(());
        }
        if entries > room - self.entries {
            let cause =
                format!("the dispatcher's queues could hold more than its {room} completions: use another");
            return Err(Error::new(Errno::NOMEM, cause));
        }
        self.entries += entries;
        self.queues.insert(queue, Booking { entries, users: 1 });
        Ok(())
    }

    pub fn cancel(&mut self, queue: Key) {
        let Some(booking) = self.queues.get_mut(&queue) else { return };
        booking.users -= 1;
        if booking.users == 0 {
            self.entries -= booking.entries;
            self.queues.remove(&queue);
        }
    }
}
