//! A producer's private account of the payload bytes that go with a ring's frames.

use std::ops::Range;

const LINE: u32 = 64;

/// Hands out unbroken ranges, which come back in the same order. It starts again from the front
/// whenever it is empty, so that light traffic keeps to the first page.
#[derive(Debug)]
pub struct Room {
    capacity: u32,
    /// Where the newest range ends.
    head: u32,
    /// Where the range that came back last ends.
    tail: u32,
    taken: u32,
}

impl Room {
    pub fn new(capacity: u32) -> Self {
        Self { capacity: capacity / LINE * LINE, head: 0, tail: 0, taken: 0 }
    }

    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Takes `len` bytes, which is more than none.
    #[inline]
    pub fn take(&mut self, len: u32) -> Option<Range<u32>> {
        if self.taken == 0 {
            (self.head, self.tail) = (0, 0);
        }
        let wrapped = self.taken > 0 && self.head <= self.tail;
        let limit = if wrapped { self.tail } else { self.capacity };
        let start = if len <= limit - self.head {
            self.head
        } else if !wrapped && len <= self.tail {
            0
        } else {
            return None;
        };
        self.head = (start + len).next_multiple_of(LINE);
        self.taken += 1;
        Some(start..start + len)
    }

    /// Returns the oldest range that is out.
    #[inline]
    pub fn give_back(&mut self, range: &Range<u32>) {
        self.tail = range.end.next_multiple_of(LINE);
        self.taken -= 1;
    }
}
