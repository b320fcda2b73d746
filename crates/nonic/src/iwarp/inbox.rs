//! The bytes that have arrived, as whole frames.

use nonic_proto::iwarp::Ending;
use nonic_wire::iwarp::frame_length;

use super::conduit::Conduit;
use super::scratch::{BATCH_BYTES, Scratch};

#[derive(Default)]
pub struct Inbox {
    scratch: Scratch,
    start: usize,
    end: usize,
}

impl Inbox {
    /// Reads once, and returns whether there may be more. It must hold no whole frame.
    #[inline]
    pub fn fill(&mut self, conduit: &mut Conduit) -> Result<bool, Ending> {
        let room = self.scratch.room();
        // A full batch goes on only to the end of its last frame, so no payload is ever moved.
        let length = frame_length(&room[self.start..self.end]);
        let limit = (self.start + length.unwrap_or(2)).max(BATCH_BYTES);
        let outcome = conduit.receive(&mut room[self.end..limit]);
        self.end += outcome.unwrap_or(0);
        let (is_empty, is_full) = (self.start == self.end, self.end == limit);
        self.pass(0);
        outcome
            .map(|_| is_full)
            .map_err(|ending| if ending.is_orderly() && !is_empty { Ending::Cut } else { ending })
    }

    #[inline]
    pub fn next_frame(&self) -> Option<&[u8]> {
        let held = &self.scratch.bytes()[self.start..self.end];
        held.get(..frame_length(held)?)
    }

    #[inline]
    pub fn pass(&mut self, length: usize) {
        self.start += length;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            self.scratch.give_back();
        }
    }
}
