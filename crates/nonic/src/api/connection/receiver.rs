//! The half of a connection that takes messages.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::{Line, Wait, block};
use crate::api::completion::Completion;
use crate::api::debug_by;
use crate::api::dispatcher::Dispatcher;
use crate::api::error::{Error, ErrorKind, Result};
use crate::api::event::Event;
use crate::api::memory::Buffer;
use crate::api::queue_pair::QueuePair;
use crate::raw::dispatch::Phase;

/// The half of a [`Connection`](crate::Connection) that receives.
pub struct Receiver {
    line: Arc<Line>,
    dispatcher: Dispatcher,
    depth: usize,
    ending: Option<Result<()>>,
    timeout: Option<Duration>,
}

impl Receiver {
    pub(super) fn new(line: &Arc<Line>, dispatcher: Dispatcher, depth: u32) -> Self {
        Self { line: line.clone(), dispatcher, depth: depth as usize, ending: None, timeout: None }
    }

    /// Waits for the next message. There is none once either end has disconnected or the peer has exited.
    #[inline]
    pub fn receive(&mut self) -> Result<Option<Message>> {
        block(self.next(Wait::Blocking(self.timeout)))
    }

    /// Like [`receive`](Self::receive). Dropping the future loses no message.
    pub async fn receive_async(&mut self) -> Result<Option<Message>> {
        self.next(Wait::AsTask).await
    }

    /// Limits how long each blocking call waits.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    #[inline]
    async fn next(&mut self, wait: Wait) -> Result<Option<Message>> {
        loop {
            if let Some(ending) = &self.ending {
                return ending.clone().map(|()| None);
            }
            let Event::Completion(completion) = wait.on(&self.dispatcher).await? else { continue };
            match completion.result() {
                Ok(_) => return Ok(Some(self.open(completion))),
                Err(cause) => self.ending = Some(self.judge(cause)),
            }
        }
    }

    /// The last buffer is never lent. With no receive posted, neither a message nor the end could come.
    #[inline]
    fn open(&mut self, completion: Completion) -> Message {
        let (immediate, buffer) = (completion.immediate(), completion.into_buffer());
        // Besides the line, only loans hold the queue pair.
        let loans = Arc::strong_count(&self.line.0) - 1;
        let bytes = if loans + 1 < self.depth {
            Bytes::Lent(Loan { buffer: Some(buffer), queue_pair: self.line.0.clone() })
        } else {
            self.copy_out(buffer)
        };
        Message { bytes, immediate }
    }

    #[cold]
    fn copy_out(&mut self, buffer: Buffer) -> Bytes {
        let copy = Bytes::Copied(buffer[..].into());
        self.ending = self.line.0.post_receive(buffer, 0).err().map(|refused| Err(refused.into()));
        copy
    }

    /// A receive is flushed by a fault as well as by a disconnect.
    #[cold]
    fn judge(&self, cause: Error) -> Result<()> {
        let status = self.line.0.endpoint.status()?;
        match cause.kind() {
            ErrorKind::Disconnected if status.phase == Phase::Disconnected && !status.has_failed => Ok(()),
            ErrorKind::Disconnected => {
                Err(Error::broken().explained_by(self.line.0.endpoint.last_failure().as_ref()))
            }
            _ => Err(cause),
        }
    }
}

debug_by!(Receiver);

/// The bytes of one message, where they landed. Dropping it makes room for another.
///
/// Any number may be kept. While they hold all but one of the connection's
/// [buffers](crate::ConnectionOptions::receive_depth), each further message is a copy on the heap.
pub struct Message {
    bytes: Bytes,
    immediate: Option<u32>,
}

enum Bytes {
    Lent(Loan),
    Copied(Box<[u8]>),
}

struct Loan {
    /// Present until it is dropped.
    buffer: Option<Buffer>,
    queue_pair: Arc<QueuePair>,
}

impl Message {
    /// The number that came with it. A peer's write with an immediate arrives as an empty message.
    pub fn immediate(&self) -> Option<u32> {
        self.immediate
    }
}

impl Deref for Message {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Lent(loan) => loan.buffer.as_deref().unwrap_or_default(),
            Bytes::Copied(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        _ = self.buffer.take().map(|buffer| self.queue_pair.post_receive(buffer, 0));
    }
}

debug_by!(Message: len, immediate);
