//! The half of a connection that takes messages.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::{Line, Wait, block};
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
    ending: Option<Result<()>>,
    timeout: Option<Duration>,
}

impl Receiver {
    pub(super) fn new(line: &Arc<Line>, dispatcher: Dispatcher) -> Self {
        Self { line: line.clone(), dispatcher, ending: None, timeout: None }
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
                Ok(_) => {
                    let (immediate, queue_pair) = (completion.immediate(), self.line.0.clone());
                    return Ok(Some(Message {
                        buffer: Some(completion.into_buffer()),
                        immediate,
                        queue_pair,
                    }));
                }
                Err(cause) => self.ending = Some(self.judge(cause)),
            }
        }
    }

    /// A receive is flushed by a fault as well as by a disconnect.
    #[cold]
    fn judge(&self, cause: Error) -> Result<()> {
        let status = self.line.0.endpoint.status()?;
        match cause.kind() {
            ErrorKind::Disconnected if status.phase == Phase::Disconnected && !status.has_failed => Ok(()),
            ErrorKind::Disconnected => Err(Error::broken()),
            _ => Err(cause),
        }
    }
}

debug_by!(Receiver);

/// The bytes of one message, where they landed. Dropping it makes room for another, so a program
/// that keeps many must copy them, or raise the [depth](crate::ConnectionOptions::receive_depth).
pub struct Message {
    /// Present until it is dropped.
    buffer: Option<Buffer>,
    immediate: Option<u32>,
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
        self.buffer.as_deref().unwrap_or_default()
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        _ = self.buffer.take().map(|buffer| self.queue_pair.post_receive(buffer, 0));
    }
}

debug_by!(Message: len, immediate);
