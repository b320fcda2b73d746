//! An established stream: its flow, driven by its carrier.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use nonic_os::Errno;
use nonic_os::span::Span;
use nonic_proto::Remote;
use nonic_proto::rsocket::{Area, Failure, Flow, Hello, Mapping, Post};

use super::carrier::Carrier;
use crate::cm::api::Id;
use crate::rsocket::Result;
use crate::rsocket::memory::Queues;
use crate::rsocket::socket::Ready;
use crate::rsocket::transfer::{Pieces, ReadFlags};
use crate::verbs::api::{Access, Completion, Extent, Region, Status};

/// Linux's siw overlooks what arrives just after its MPA reply until more does. So a caller probes at these times.
const REMINDERS: [Duration; 4] =
    [Duration::from_millis(30), Duration::from_millis(250), Duration::from_secs(2), Duration::from_secs(16)];

pub struct Connection {
    pub id: Id,
    pub flow: Flow,
    carrier: Carrier,
    peer: Hello,
    mapped: Vec<Mapped>,
    closing: Closing,
    /// When it was established, if it is a caller on iWARP.
    called: Option<Instant>,
}

struct Mapped {
    extent: Extent,
    /// None for a buffer that is only to be written from, which needs no registration.
    exposed: Option<(u16, Region)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Closing {
    NotAsked,
    Draining,
    Over,
}

pub fn errno_of(failure: Failure) -> Errno {
    match failure {
        Failure::TimedOut => Errno::TIMEDOUT,
        Failure::Reset => Errno::CONNRESET,
        Failure::Violation => Errno::PROTO,
    }
}

impl Connection {
    pub(super) fn new(id: Id, carrier: Carrier, peer: Hello, is_caller: bool) -> Box<Self> {
        let called = (is_caller && carrier.is_iwarp).then(Instant::now);
        let flow = Flow::new(&carrier.hello(), &peer, carrier.sizes.send_bytes, carrier.sizes.sends as usize);
        Box::new(Self { id, flow, carrier, peer, mapped: Vec::new(), closing: Closing::NotAsked, called })
    }

    /// Returns whether anything had completed.
    pub fn advance(&mut self) -> bool {
        let mut has_news = false;
        loop {
            let batch = self.carrier.queues.poll();
            batch.iter().for_each(|completion| self.take(completion));
            has_news |= !batch.is_empty();
            if !batch.is_full() {
                return has_news;
            }
        }
    }

    fn take(&mut self, completion: &Completion) {
        match completion.status {
            Status::Success if completion.id & Queues::RECEIVE == 0 => self.flow.handle_completion(),
            Status::Success => match self.carrier.take_signal(completion) {
                Some(signal) => self.flow.handle_signal(signal, |slot| self.carrier.take_area(slot)),
                None => self.flow.handle_failure(Failure::Violation),
            },
            // Receives that have succeeded may lie behind a flushed send.
            Status::Flushed if completion.id & Queues::RECEIVE == 0 => {}
            Status::Flushed if self.closing == Closing::Over => self.flow.handle_hang_up(),
            // There any end of the connection flushes this end, and the event that follows says which it was.
            Status::Flushed if self.carrier.is_iwarp => {}
            Status::RetryExceeded => self.flow.handle_failure(Failure::TimedOut),
            _ => self.flow.handle_failure(Failure::Reset),
        }
    }

    /// An iWARP connection that was cut may have lost data, so that is no end of file.
    pub(super) fn take_disconnect(&mut self) {
        let failure = |errno| if errno == Errno::TIMEDOUT { Failure::TimedOut } else { Failure::Reset };
        self.take_end(self.id.ending_errno().map(failure));
    }

    /// The connection manager has said that the connection is over.
    pub(super) fn take_end(&mut self, failure: Option<Failure>) {
        self.advance();
        failure.into_iter().for_each(|failure| self.flow.handle_failure(failure));
        self.closing = Closing::Over;
        // This brings in whatever has arrived, and flushes the rest.
        _ = self.id.disconnect();
        self.advance();
        self.flow.handle_hang_up();
    }

    /// Returns whether more is owed than there was room for.
    pub fn send_what_is_owed(&mut self) -> bool {
        while let Some(post) = self.flow.poll_post() {
            self.send(&post);
        }
        // A peer is not left waiting for an end that has failed.
        let is_due = self.closing == Closing::Draining && self.flow.is_drained()
            || self.closing == Closing::NotAsked && self.flow.failure().is_some();
        if is_due {
            _ = self.id.disconnect();
            self.closing = Closing::Over;
        }
        self.flow.owes_post()
    }

    fn send(&mut self, post: &Post) {
        if self.carrier.send(post, &self.peer).is_err() {
            self.flow.handle_failure(Failure::Reset);
        }
    }

    pub fn next_probe(&self, keepalive: Option<Duration>) -> Option<Instant> {
        let now = Instant::now();
        let reminders = self.called.into_iter().flat_map(|called| REMINDERS.map(|after| called + after));
        let times = reminders.filter(|due| *due > now).chain(keepalive.map(|period| now + period));
        times.min().filter(|_| !self.flow.is_cut())
    }

    pub fn arm(&self) {
        self.carrier.queues.arm();
    }

    /// Returns whether the call is done. What arrived before a failure is read before it.
    pub fn read(&mut self, pieces: Pieces, progress: &mut usize, flags: ReadFlags) -> Result<bool> {
        let before = *progress;
        for part in self.flow.unread() {
            *progress += pieces.scatter(*progress, self.carrier.ring(part));
        }
        if !flags.peeks {
            self.flow.mark_read(*progress - before);
        }
        let has_enough = *progress == pieces.len() || *progress > 0 && (flags.peeks || !flags.waits_for_all);
        if has_enough || self.flow.has_input_ended() {
            return Ok(true);
        }
        self.flow.failure().map_or(Ok(false), |failure| Err(errno_of(failure)))
    }

    /// Returns whether all has been written, into the stream or else at the peer's `offset`.
    pub fn write(&mut self, pieces: Pieces, progress: &mut usize, offset: Option<u64>) -> Result<bool> {
        loop {
            self.check_writable()?;
            let left = pieces.len() - *progress;
            if left == 0 {
                return Ok(true);
            }
            let post = match offset.map(|offset| offset.saturating_add(*progress as u64)) {
                Some(offset) => {
                    self.flow.write_direct(left, self.carrier.find_mapped(offset).ok_or(Errno::INVAL)?)
                }
                None => self.flow.write(left),
            };
            let Some(post @ (Post::Data { staged, .. } | Post::Direct { staged, .. })) = &post else {
                return Ok(false);
            };
            pieces.gather(*progress, self.carrier.staging(staged.clone()));
            *progress += staged.len();
            self.send(post);
        }
    }

    fn check_writable(&self) -> Result<()> {
        match self.flow.failure() {
            Some(failure) => Err(errno_of(failure)),
            None if self.flow.is_write_shut() => Err(Errno::PIPE),
            None if self.flow.is_cut() => Err(Errno::CONNRESET),
            None => Ok(()),
        }
    }

    /// # Safety
    ///
    /// As for [`Region::register`].
    pub unsafe fn map(&mut self, buffer: Span, offset: Option<u64>) -> Result<()> {
        let length = u32::try_from(buffer.len()).ok().filter(|length| *length > 0).ok_or(Errno::INVAL)?;
        let extent = extent_of(buffer);
        let expose = |offset| {
            let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
            // SAFETY: the caller's promise.
            let region = unsafe { Region::register(&self.carrier.queues.pd, extent, access) }?;
            let area = Area { start: Remote { address: extent.iova, key: region.remote_key() }, length };
            Ok::<_, Errno>((self.flow.map(Mapping { offset, area }).ok_or(Errno::NOMEM)?, region))
        };
        let exposed = offset.map(expose).transpose()?;
        self.mapped.push(Mapped { extent, exposed });
        Ok(())
    }

    pub fn unmap(&mut self, buffer: Span) -> Result<()> {
        let place =
            self.mapped.iter().position(|mapped| mapped.extent == extent_of(buffer)).ok_or(Errno::INVAL)?;
        self.mapped.remove(place).exposed.inspect(|(slot, _)| self.flow.unmap(*slot));
        Ok(())
    }

    pub fn let_go_of_mappings(&mut self) {
        self.mapped.clear();
    }

    pub fn shut_down(&mut self, how: Shutdown) {
        if how != Shutdown::Write {
            self.flow.shut_reading();
        }
        if how != Shutdown::Read {
            self.flow.shut_writing();
        }
    }

    pub fn close(&mut self) {
        self.shut_down(Shutdown::Both);
        if self.closing == Closing::NotAsked {
            self.closing = Closing::Draining;
        }
    }

    pub fn is_over(&self) -> bool {
        self.closing == Closing::Over
    }

    /// Programs stop reading at a hang-up, so it comes only once there is nothing to read.
    pub fn ready(&self) -> Ready {
        let flow = &self.flow;
        let (has_failed, is_unwritable) = (flow.failure().is_some(), self.check_writable().is_err());
        let has_ended = flow.has_input_ended() || has_failed;
        Ready::those_that_hold([
            (Ready::IN, flow.has_unread() || has_ended),
            (Ready::OUT, flow.is_writable() || is_unwritable),
            (Ready::ROOM, flow.has_room() || is_unwritable),
            (Ready::INPUT_ENDED, has_ended),
            (Ready::HUNG_UP, has_ended && is_unwritable && !flow.has_unread()),
            (Ready::ERROR, has_failed),
            (Ready::DRAINED, self.is_over()),
        ])
    }
}

fn extent_of(buffer: Span) -> Extent {
    Extent { address: buffer.address(), length: buffer.len(), iova: buffer.address() as u64 }
}
