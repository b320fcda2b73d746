//! A first-in, first-out queue that grows on the heap, or lives in memory that a program has lent.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// Memory that goes back to its lender when this is dropped.
///
/// # Safety
///
/// Until then, `start` gives the same block, which nobody else touches.
pub unsafe trait Loan: Send {
    fn start(&self) -> NonNull<u8>;
}

pub struct Deque<T: Copy> {
    slots: NonNull<MaybeUninit<T>>,
    /// Zero or a power of two.
    capacity: usize,
    head: usize,
    len: usize,
    heap: Vec<MaybeUninit<T>>,
    loan: Option<Box<dyn Loan>>,
}

// SAFETY: it owns its slots, wherever they are.
unsafe impl<T: Copy + Send> Send for Deque<T> {}

impl<T: Copy> Default for Deque<T> {
    fn default() -> Self {
        Self { slots: NonNull::dangling(), capacity: 0, head: 0, len: 0, heap: Vec::new(), loan: None }
    }
}

impl<T: Copy> Deque<T> {
    /// The size and alignment of a loan with room for `count` items.
    pub fn block_for(count: usize) -> (usize, usize) {
        (count.next_power_of_two() * size_of::<T>(), align_of::<T>())
    }

    /// Returns the loan that it lived in before.
    ///
    /// # Safety
    ///
    /// The loan is as [`Self::block_for`] asks for `count`, which is no less than the length.
    pub unsafe fn move_into(&mut self, loan: Box<dyn Loan>, count: usize) -> Option<Box<dyn Loan>> {
        // SAFETY: the caller's promise.
        unsafe { self.move_to(loan.start().cast(), count.next_power_of_two()) };
        self.heap = Vec::new();
        self.loan.replace(loan)
    }

    /// Empties it, so that the loan can go back at a time and on a thread of the caller's choice.
    pub fn vacate(&mut self) -> Option<Box<dyn Loan>> {
        std::mem::take(self).loan
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get(&self, place: usize) -> Option<&T> {
        // SAFETY: each place before the length has been written.
        (place < self.len).then(|| unsafe { self.slot(place).as_ref().assume_init_ref() })
    }

    #[inline]
    pub fn get_mut(&mut self, place: usize) -> Option<&mut T> {
        // SAFETY: as above.
        (place < self.len).then(|| unsafe { self.slot(place).as_mut().assume_init_mut() })
    }

    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.get(0)
    }

    #[inline]
    pub fn back(&self) -> Option<&T> {
        self.get(self.len.wrapping_sub(1))
    }

    #[inline(always)]
    pub fn push_back(&mut self, item: T) {
        if self.len == self.capacity {
            self.grow();
        }
        // SAFETY: there is room.
        unsafe { self.slot(self.len).write(MaybeUninit::new(item)) };
        self.len += 1;
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<T> {
        let item = *self.front()?;
        (self.head, self.len) = (self.head.wrapping_add(1), self.len - 1);
        Some(item)
    }

    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        for _ in 0..self.len {
            self.pop_front().filter(&keep).into_iter().for_each(|item| self.push_back(item));
        }
    }

    #[cold]
    fn grow(&mut self) {
        // Its neighbours on the heap may be other threads', so each end has a cache line to spare.
        let margin = 64usize.div_ceil(size_of::<T>());
        let mut heap = Vec::with_capacity((2 * self.capacity).max(4) + 2 * margin);
        let slots = NonNull::from(&mut heap.spare_capacity_mut()[margin..]).cast();
        // SAFETY: the new block is larger, and is kept from here on.
        unsafe { self.move_to(slots, (2 * self.capacity).max(4)) };
        self.heap = heap;
    }

    /// # Safety
    ///
    /// `slots` is a new block of `capacity` slots, a power of two that is no less than the length.
    unsafe fn move_to(&mut self, slots: NonNull<MaybeUninit<T>>, capacity: usize) {
        // SAFETY: the caller's promise, and each place before the length is a slot.
        (0..self.len).for_each(|place| unsafe { slots.add(place).write(self.slot(place).read()) });
        (self.slots, self.capacity, self.head) = (slots, capacity, 0);
    }

    /// # Safety
    ///
    /// The capacity is not zero.
    #[inline(always)]
    unsafe fn slot(&self, place: usize) -> NonNull<MaybeUninit<T>> {
        // SAFETY: the mask keeps it inside the block.
        unsafe { self.slots.add(self.head.wrapping_add(place) & (self.capacity - 1)) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    struct Block(NonNull<[u64]>);

    // SAFETY: it owns the allocation.
    unsafe impl Send for Block {}
    // SAFETY: likewise.
    unsafe impl Loan for Block {
        fn start(&self) -> NonNull<u8> {
            self.0.cast()
        }
    }

    impl Drop for Block {
        fn drop(&mut self) {
            // SAFETY: it came from a box.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }

    #[test]
    fn it_does_as_the_standard_one_wherever_it_lives() {
        let (mut ours, mut model, mut word) = (Deque::default(), VecDeque::new(), 1u64);
        for _ in 0..20_000 {
            word = word.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            match word >> 57 {
                0 => {
                    ours.retain(|item| item % 3 != 0);
                    model.retain(|item| item % 3 != 0);
                }
                1 => {
                    let block = vec![0u64; Deque::<u64>::block_for(ours.len()).0 / 8].into_boxed_slice();
                    // SAFETY: the block has the size asked for.
                    unsafe { ours.move_into(Box::new(Block(Box::leak(block).into())), ours.len()) };
                }
                2..56 => assert_eq!(ours.pop_front(), model.pop_front()),
                _ => {
                    ours.push_back(word);
                    model.push_back(word);
                }
            }
            assert_eq!((ours.len(), ours.front(), ours.back()), (model.len(), model.front(), model.back()));
        }
    }
}
