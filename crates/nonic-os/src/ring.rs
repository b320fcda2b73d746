//! A ring of one-cache-line frames from one producer to one consumer, with a verdict coming back.
//!
//! A frame is valid when it carries the stamp that the consumer expects, so the consumer reads no
//! index. The ring is in the producer's memory, which the producer may use again only once the
//! consumer has let go of it or died. A consumer that was stopped for an hour thus finds its own
//! frames, and writes over nobody else's.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::segment::Shared;
use crate::span::Span;
use crate::sync::{AtomicU32, AtomicU64, Padded, fence};
use crate::wake::{Address, Bell};

/// What one slot carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub head: u32,
    pub body: [u64; 7],
}

#[derive(Default)]
#[repr(C, align(64))]
pub struct Slot {
    stamp_and_head: AtomicU64,
    body: [AtomicU64; 7],
}

// SAFETY: atomics in a C layout.
unsafe impl Shared for Slot {}

/// The words that the two ends share besides the slots.
#[derive(Default)]
#[repr(C)]
pub struct Control {
    verdict: Padded<AtomicU64>,
    flags: Padded<Flags>,
}

// SAFETY: atomics in a C layout.
unsafe impl Shared for Control {}

/// Seldom written, so both ends keep this line in their caches.
#[derive(Default)]
#[repr(C)]
struct Flags {
    consumer: Bell,
    producer: Bell,
    waiting: AtomicU32,
    closed: AtomicU32,
    label: [AtomicU64; LABEL_WORDS],
}

const LABEL_WORDS: usize = 6;

/// What the producer tells the consumer about the ring as a whole.
pub type Label = [u64; LABEL_WORDS];

/// How far the consumer has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The count of frames that it is done with.
    pub consumed: u32,
    /// Why it let go of the ring, if it has.
    pub released: Option<u8>,
}

impl Verdict {
    const RELEASED: u64 = 1 << 40;

    #[inline]
    pub fn to_bits(self) -> u64 {
        u64::from(self.consumed) | self.released.map_or(0, |reason| Self::RELEASED | u64::from(reason) << 32)
    }

    #[inline]
    fn from_bits(bits: u64) -> Self {
        Self { consumed: bits as u32, released: (bits & Self::RELEASED != 0).then_some((bits >> 32) as u8) }
    }
}

impl Control {
    pub fn label(&self) -> Label {
        self.flags.label.each_ref().map(|word| word.load(Relaxed))
    }

    #[inline]
    pub fn verdict(&self) -> Verdict {
        Verdict::from_bits(self.verdict.load(Acquire))
    }

    /// The bell that the producer rings.
    #[inline]
    pub fn consumer_bell(&self) -> &Bell {
        &self.flags.consumer
    }

    /// The bell that the consumer rings.
    #[inline]
    pub fn producer_bell(&self) -> &Bell {
        &self.flags.producer
    }

    /// Asks to hear of every verdict, or stops asking. The caller must read the verdict afterwards.
    pub fn set_waiting(&self, waiting: bool) {
        self.flags.waiting.store(waiting.into(), Relaxed);
        fence(SeqCst);
    }

    /// Says that no more frames will come. The caller must ring the consumer afterwards.
    pub fn close(&self) {
        self.flags.closed.store(1, Release);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.flags.closed.load(Acquire) != 0
    }

    #[inline]
    pub fn acknowledge(&self, consumed: u32) {
        self.verdict.store(Verdict { consumed, released: None }.to_bits(), Release);
    }

    /// Where to report the verdict just given, if the producer wants to hear of it and is not
    /// watching. `asked` is whether a frame asked for that.
    #[inline]
    pub fn producer_to_wake(&self, asked: bool) -> Option<Address> {
        self.flags.producer.unwatched().filter(|_| asked || self.flags.waiting.load(Relaxed) != 0)
    }

    /// Lets go for good, and returns where to report that. The caller must not write to the ring again.
    pub fn release(&self, consumed: u32, reason: u8) -> Option<Address> {
        let producer = self.flags.producer.address();
        self.verdict.store(Verdict { consumed, released: Some(reason) }.to_bits(), Release);
        producer
    }
}

/// A view of one ring. Positions count frames from the start, and wrap.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    pub control: &'a Control,
    /// A power of two of them.
    pub slots: &'a [Slot],
}

impl<'a> Ring<'a> {
    /// Readies the memory for a new pair of ends.
    pub fn reset(self, label: Label) {
        let flags = &self.control.flags;
        self.slots.iter().for_each(|slot| slot.stamp_and_head.store(0, Relaxed));
        flags.label.iter().zip(label).for_each(|(word, value)| word.store(value, Relaxed));
        flags.consumer.clear();
        flags.producer.clear();
        flags.waiting.store(0, Relaxed);
        flags.closed.store(0, Relaxed);
        self.control.verdict.store(0, Relaxed);
    }

    /// Starts fetching the slot that is about to be published.
    #[inline]
    pub fn prepare(self, position: u32) {
        crate::cpu::prepare_to_write(std::ptr::from_ref(self.slot(position)).addr());
    }

    /// The slot must be free: fewer frames than there are slots may be without a verdict.
    #[inline]
    pub fn publish(self, position: u32, frame: &Frame) {
        self.publish_words(position, frame.head, &frame.body);
    }

    /// Like `publish`, but the words that follow `body` stay as they are.
    #[inline(always)]
    pub fn publish_words(self, position: u32, head: u32, body: &[u64]) {
        let slot = self.slot(position);
        slot.body.iter().zip(body).for_each(|(word, value)| word.store(*value, Relaxed));
        slot.stamp_and_head.store(u64::from(head) << 32 | u64::from(position.wrapping_add(1)), Release);
    }

    /// The slot's last four words, for a payload that is copied straight in and out. A copy by way of
    /// the stack would wait for every earlier store, and those are waiting for the other end's core.
    #[inline(always)]
    pub fn payload(self, position: u32) -> Span<'a> {
        let words = &self.slot(position).body[3..];
        // SAFETY: they are atomics, which may change under a shared reference.
        unsafe { Span::new(words.as_ptr().expose_provenance(), size_of_val(words)) }
    }

    #[inline]
    pub fn has_frame(self, position: u32) -> bool {
        self.slot(position).stamp_and_head.load(Relaxed) as u32 == position.wrapping_add(1)
    }

    #[inline(always)]
    pub fn frame(self, position: u32) -> Option<Frame> {
        let slot = self.slot(position);
        let first = slot.stamp_and_head.load(Acquire);
        (first as u32 == position.wrapping_add(1)).then(|| Frame {
            head: (first >> 32) as u32,
            body: slot.body.each_ref().map(|word| word.load(Relaxed)),
        })
    }

    /// Leaves a word in a frame's slot, before acknowledging that frame.
    pub fn set_answer(self, position: u32, answer: u64) {
        self.slot(position).body[0].store(answer, Relaxed);
    }

    pub fn answer(self, position: u32) -> u64 {
        self.slot(position).body[0].load(Relaxed)
    }

    #[inline(always)]
    fn slot(self, position: u32) -> &'a Slot {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }
}
