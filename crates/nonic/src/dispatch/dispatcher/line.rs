//! The events that a dispatcher holds, in order.

use std::collections::VecDeque;

use nonic_os::Errno;

use crate::dispatch::event::{Completed, Consumer, Event};
use crate::dispatch::hub;
use crate::error::{Error, Result, require};

pub const MOST_EVENTS: u32 = 1 << 20;

/// It always has memory for as many more events as `has_room` would let in.
pub struct Line<C: Consumer> {
    events: VecDeque<Event<C>>,
    /// How many of them are completions, which take none of the capacity.
    completions: usize,
    capacity: usize,
    /// An overflow event of its own follows the last.
    pub owes_overflow: bool,
    /// An event has come since the notifier was last told.
    pub has_news: bool,
}

impl<C: Consumer> Line<C> {
    pub fn new(capacity: u32) -> Result<Self> {
        let mut line = Self {
            events: VecDeque::new(),
            completions: 0,
            capacity: 0,
            owes_overflow: false,
            has_news: false,
        };
        line.resize(capacity).map(|()| line)
    }

    pub fn resize(&mut self, capacity: u32) -> Result<()> {
        require(
            (1..=MOST_EVENTS).contains(&capacity),
            "a dispatcher's capacity must be from 1 to 1,048,576",
        )?;
        let capacity = capacity as usize;
        let room = capacity.checked_sub(self.others());
        let room =
            room.ok_or_else(|| hub::wrong_state("the dispatcher holds more events than the new size"))?;
        let no_memory = |_| Error::new(Errno::NOMEM, "there is no memory for a dispatcher of that size");
        self.events.try_reserve(room + capacity).map_err(no_memory)?;
        self.capacity = capacity;
        Ok(())
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.events.len() + usize::from(self.owes_overflow)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn has_completions(&self) -> bool {
        self.completions > 0
    }

    pub fn has_room(&self) -> bool {
        self.others() < self.capacity
    }

    fn others(&self) -> usize {
        self.events.len() - self.completions
    }

    pub fn push(&mut self, event: Event<C>) {
        self.events.push_back(event);
        self.has_news = true;
    }

    pub fn push_completion(&mut self, completed: Completed<C>) {
        self.events.reserve(self.capacity - self.others() + 1);
        self.completions += 1;
        self.push(Event::Completed(completed));
    }

    pub fn take_requests(&mut self) -> VecDeque<Event<C>> {
        let (requests, others) = self.events.drain(..).partition(|event| matches!(event, Event::Request(_)));
        self.events = others;
        requests
    }

    pub fn pop(&mut self, own: &C::Tag) -> Option<Event<C>> {
        let event = self.events.pop_front();
        self.completions -= usize::from(matches!(event, Some(Event::Completed(_))));
        // It takes the place that has just come free, or a steady flow would put it off for ever.
        if self.owes_overflow && self.has_room() {
            self.owes_overflow = false;
            self.events.push_back(Event::Overflow(own.clone()));
        }
        event.or_else(|| self.events.pop_front())
    }
}
