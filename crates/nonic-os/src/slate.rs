//! A short text that one process writes and any process reads, whole or not at all.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

const BYTES: usize = 1000;

/// A sequence lock on which nobody waits.
#[repr(C)]
pub struct Slate {
    /// Odd while it is being written.
    version: AtomicU64,
    labels: [AtomicU64; 2],
    text: [AtomicU8; BYTES],
}

impl Slate {
    /// A long text is cut short. Of two threads that write at once, one is lost.
    pub fn write(&self, labels: [u64; 2], text: &str) {
        let version = self.version.fetch_or(1, Acquire);
        if version % 2 == 1 {
            return;
        }
        fence(Release);
        self.labels.iter().zip(labels).for_each(|(own, label)| own.store(label, Relaxed));
        self.text.iter().zip(text.bytes().chain([0])).for_each(|(own, byte)| own.store(byte, Relaxed));
        self.version.store(version + 2, Release);
    }

    pub fn read(&self) -> Option<([u64; 2], String)> {
        let version = self.version.load(Acquire);
        let labels = self.labels.each_ref().map(|label| label.load(Relaxed));
        let text: Vec<_> =
            self.text.iter().map(|byte| byte.load(Relaxed)).take_while(|byte| *byte != 0).collect();
        fence(Acquire);
        let is_whole = version != 0 && version.is_multiple_of(2) && self.version.load(Relaxed) == version;
        is_whole.then(|| (labels, String::from_utf8_lossy(&text).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_the_start_of_the_last_text() {
        let slate =
            Slate { version: 0.into(), labels: Default::default(), text: [const { AtomicU8::new(0) }; _] };
        assert_eq!(slate.read(), None);
        slate.write([1, 2], &"x".repeat(2 * BYTES));
        assert_eq!(slate.read(), Some(([1, 2], "x".repeat(BYTES))));
        slate.write([3, 4], "short");
        assert_eq!(slate.read(), Some(([3, 4], "short".into())));
    }
}
