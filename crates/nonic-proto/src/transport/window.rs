//! How many packets a requester may have on the way.
//!
//! RoCE expects a network that loses nothing, and a socket buffer is not one. So the window doubles
//! until the first loss, halves at each, and otherwise grows by a packet for each round trip.

use crate::Mtu;

pub const MOST_PACKETS: u32 = 512;
const MOST_BYTES: u32 = 1 << 20;
/// At any MTU, this many fit a stock socket buffer.
const FIRST_PACKETS: u32 = 16;
/// A second packet draws a NAK if the first is lost.
const LEAST_PACKETS: u32 = 2;
const LEAST_READ_BYTES: u32 = 64 << 10;

pub struct Window {
    packets: u32,
    most: u32,
    /// Where doubling ends.
    threshold: u32,
    /// Packets acknowledged since it last grew by one.
    credit: u32,
    least_read: u32,
}

impl Window {
    pub fn new(mtu: Mtu) -> Self {
        let most = MOST_PACKETS.min(MOST_BYTES / mtu.bytes());
        let least_read = LEAST_READ_BYTES / mtu.bytes();
        Self { packets: FIRST_PACKETS, most, threshold: most, credit: 0, least_read }
    }

    #[inline]
    pub fn packets(&self) -> u32 {
        self.packets
    }

    /// The most that one READ request asks for, when `depth` of them may be outstanding.
    pub fn read_packets(&self, depth: u32) -> u32 {
        (self.packets / depth).max(self.least_read).min(self.packets)
    }

    /// A window that was mostly unused has proved nothing.
    #[inline]
    pub fn grow(&mut self, acknowledged: u32, were_on_the_way: u32) {
        if 2 * were_on_the_way < self.packets {
            return;
        }
        if self.packets < self.threshold {
            self.packets = (self.packets + acknowledged).min(self.threshold);
        } else {
            self.credit += acknowledged;
            let whole = self.credit / self.packets;
            self.credit %= self.packets;
            self.packets = (self.packets + whole).min(self.most);
        }
    }

    pub fn halve(&mut self) {
        self.packets = (self.packets / 2).max(LEAST_PACKETS);
        self.threshold = self.packets;
    }

    /// Nothing has come back, so nothing is known of the way. Further silences change no more.
    pub fn collapse(&mut self) {
        if self.packets > LEAST_PACKETS {
            self.halve();
            self.packets = LEAST_PACKETS;
        }
    }

    /// The responder has no receive, which says nothing against the way there.
    pub fn hesitate(&mut self) {
        self.threshold = self.threshold.max(self.packets);
        self.packets = LEAST_PACKETS;
    }
}
