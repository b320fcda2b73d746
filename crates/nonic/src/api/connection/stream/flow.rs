//! A stream's protocol.
//!
//! Data travels in plain sends, and each uses one credit. A reader gives credits back half a window
//! at a time, in an empty write with an immediate, and the end of the stream is another such. So no
//! more data than there are credits, two grants and one end are ever unread, and a receive is always posted.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker, ready};

use crate::api::completion::{Completion, Operation};
use crate::api::connection::Wait;
use crate::api::connection::options::EVENTS;
use crate::api::device::Device;
use crate::api::dispatcher::{Dispatcher, EventKinds};
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::event::Event;
use crate::api::memory::{Buffer, RemoteRegion};
use crate::api::queue_pair::{QueuePair, QueuePairOptions};
use crate::api::work::Work;

const CHUNK_BYTES: usize = 16 << 10;
const WINDOW: usize = 64;
const GRANT: usize = WINDOW / 2;
/// A whole window is left even while the reader owes all but one credit of a grant.
const CREDITS: usize = WINDOW + GRANT - 1;
const RECEIVES: usize = CREDITS + CREDITS / GRANT + 1;
/// How many grants may be outstanding, and one for the end.
const SIGNALS: usize = 5;

/// The immediates, which are also the tokens of their writes. Data has neither.
const GRANTED: u32 = 1;
const FINISHED: u32 = 2;

const READER: usize = 0;
const WRITER: usize = 1;

pub struct Flow {
    pub queue_pair: QueuePair,
    pub dispatcher: Dispatcher,
    pub is_established: bool,
    ending: Option<Error>,
    /// One task may take the event that the other is waiting for.
    tasks: [Option<Waker>; 2],
    idle_signals: Vec<Buffer>,
    inbound: Inbound,
    outbound: Outbound,
}

#[derive(Default)]
struct Inbound {
    chunks: VecDeque<Buffer>,
    /// How much of the first has been read.
    offset: usize,
    owed_credits: usize,
    is_finished: bool,
}

struct Outbound {
    idle_chunks: Vec<Buffer>,
    credits: usize,
    /// The first failure of a send that carried data.
    loss: Option<Error>,
    is_finished: bool,
    is_end_outstanding: bool,
}

impl Flow {
    pub fn new(device: &Device) -> Result<Self> {
        let dispatcher = device.dispatcher(EventKinds::COMPLETIONS | EventKinds::CONNECTIONS, EVENTS)?;
        let (domain, options) = (device.domain(), QueuePairOptions::new(&dispatcher));
        let options = options.send_depth((WINDOW + SIGNALS) as u32).receive_depth(RECEIVES as u32);
        let queue_pair = domain.queue_pair(&options)?;
        let mut idle_chunks = domain.buffers(WINDOW + RECEIVES, CHUNK_BYTES)?;
        idle_chunks.drain(WINDOW..).try_for_each(|buffer| queue_pair.post_receive(buffer, 0))?;
        Ok(Self {
            queue_pair,
            dispatcher,
            is_established: false,
            ending: None,
            tasks: [None, None],
            idle_signals: domain.buffers(SIGNALS, 0)?,
            inbound: Inbound::default(),
            outbound: Outbound {
                idle_chunks,
                credits: CREDITS,
                loss: None,
                is_finished: false,
                is_end_outstanding: false,
            },
        })
    }

    /// Hands `take` at most `most` bytes, and gives their number.
    pub fn poll_read(
        &mut self,
        wait: Wait,
        task: &mut Context,
        most: usize,
        take: impl FnOnce(&[u8]),
    ) -> Poll<Result<usize>> {
        let is_ready = |flow: &Self| most == 0 || !flow.inbound.chunks.is_empty() || flow.inbound.is_finished;
        ready!(self.poll_until(READER, wait, task, is_ready))?;
        let Inbound { chunks, offset, .. } = &mut self.inbound;
        let Some(unread) = chunks.front().map(|chunk| &chunk[*offset..]) else { return Poll::Ready(Ok(0)) };
        let (count, left) = (most.min(unread.len()), unread.len());
        take(&unread[..count]);
        *offset = if count == left { 0 } else { *offset + count };
        if let Some(chunk) = (count == left).then(|| chunks.pop_front()).flatten() {
            self.give_back(chunk);
        }
        Poll::Ready(Ok(count))
    }

    pub fn poll_write(&mut self, wait: Wait, task: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        if self.outbound.is_finished {
            return Poll::Ready(Err(Error::new(
                ErrorKind::WrongState,
                "the stream has been shut down for writing",
            )));
        }
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        let is_ready = |Self { outbound, is_established, ending, .. }: &Self| {
            *is_established && ending.is_none() && outbound.credits > 0 && !outbound.idle_chunks.is_empty()
        };
        ready!(self.poll_until(WRITER, wait, task, is_ready))?;
        let (mut chunk, count) =
            (self.outbound.idle_chunks.pop().ok_or_else(Error::broken)?, bytes.len().min(CHUNK_BYTES));
        chunk.assign(&bytes[..count])?;
        self.queue_pair.post(Work::send(chunk)).map_err(|refused| self.fail(refused.into()))?;
        self.outbound.credits -= 1;
        Poll::Ready(Ok(count))
    }

    pub fn poll_flush(&mut self, wait: Wait, task: &mut Context) -> Poll<Result<()>> {
        ready!(self.poll_until(WRITER, wait, task, |flow| flow.outbound.idle_chunks.len() == WINDOW))?;
        Poll::Ready(self.outbound.loss.clone().map_or(Ok(()), Err))
    }

    /// It succeeds if all the data arrived, even if the peer did not stay for the end.
    pub fn poll_shutdown(&mut self, wait: Wait, task: &mut Context) -> Poll<Result<()>> {
        ready!(self.poll_until(WRITER, wait, task, |flow| flow.is_established || flow.ending.is_some()))?;
        if !std::mem::replace(&mut self.outbound.is_finished, true) {
            self.outbound.is_end_outstanding = self.signal(FINISHED);
        }
        let is_over = |flow: &Self| !flow.outbound.is_end_outstanding || flow.ending.is_some();
        ready!(self.poll_until(WRITER, wait, task, is_over))?;
        self.poll_flush(wait, task)
    }

    fn poll_until(
        &mut self,
        side: usize,
        wait: Wait,
        task: &mut Context,
        is_ready: impl Fn(&Self) -> bool,
    ) -> Poll<Result<()>> {
        while !is_ready(self) {
            self.ending.iter().try_for_each(|cause| Err(cause.clone()))?;
            let Poll::Ready(event) = wait.poll(&self.dispatcher, task)? else {
                self.tasks[side] = Some(task.waker().clone());
                return Poll::Pending;
            };
            self.take(event);
            self.tasks[READER + WRITER - side].take().into_iter().for_each(Waker::wake);
        }
        Poll::Ready(Ok(()))
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Established { .. } => self.is_established = true,
            Event::Ended { cause, .. } => _ = self.ending.get_or_insert(cause),
            Event::Completion(sent) if matches!(sent.operation(), Operation::Send | Operation::Write) => {
                self.take_sent(sent)
            }
            Event::Completion(received) if received.result().is_ok() => self.take_received(received),
            _ => {}
        }
    }

    fn take_sent(&mut self, sent: Completion) {
        self.outbound.is_end_outstanding &= sent.token() != FINISHED.into();
        if sent.token() != 0 {
            self.idle_signals.push(sent.into_buffer());
            return self.grant();
        }
        self.outbound.loss = self.outbound.loss.take().or(sent.result().err());
        self.outbound.idle_chunks.push(sent.into_buffer());
    }

    fn take_received(&mut self, received: Completion) {
        match received.immediate() {
            None if !received.buffer().is_empty() => {
                return self.inbound.chunks.push_back(received.into_buffer());
            }
            Some(GRANTED) => self.outbound.credits += GRANT,
            Some(FINISHED) => self.inbound.is_finished = true,
            _ => {
                _ = self.fail(Error::new(ErrorKind::Broken, "the peer does not follow the stream's protocol"))
            }
        }
        _ = self.queue_pair.post_receive(received.into_buffer(), 0);
    }

    fn give_back(&mut self, chunk: Buffer) {
        _ = self.queue_pair.post_receive(chunk, 0);
        self.inbound.owed_credits += 1;
        self.grant();
    }

    fn grant(&mut self) {
        while self.inbound.owed_credits >= GRANT && self.idle_signals.len() > 1 {
            self.inbound.owed_credits -= GRANT;
            self.signal(GRANTED);
        }
    }

    /// Returns whether it was posted. A signal that is lost would hang the peer, so that ends the stream.
    fn signal(&mut self, immediate: u32) -> bool {
        let work = self.idle_signals.pop().map(|empty| {
            Work::write(empty, RemoteRegion::new(0, 0, 0)).immediate(immediate).token(immediate.into())
        });
        let posted = work.ok_or_else(Error::broken).and_then(|work| Ok(self.queue_pair.post(work)?));
        posted.map_err(|cause| self.fail(cause)).is_ok()
    }

    fn fail(&mut self, cause: Error) -> Error {
        _ = self.queue_pair.abort();
        self.ending.get_or_insert(cause).clone()
    }
}
