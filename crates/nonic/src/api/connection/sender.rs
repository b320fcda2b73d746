//! The half of a connection that makes requests.

use std::sync::Arc;
use std::time::Duration;

use super::{Line, Wait};
use crate::api::debug_by;
use crate::api::device::Domain;
use crate::api::dispatcher::Dispatcher;
use crate::api::error::{Error, ErrorKind, Refused, Result};
use crate::api::event::Event;
use crate::api::memory::Buffer;
use crate::api::work::Work;

const LEAST_STAGING_BYTES: usize = 4096;

/// A failure has the buffer too, unless the device still has it.
type Outcome = Result<Buffer, Refused<Option<Buffer>>>;

/// The half of a [`Connection`](crate::Connection) that sends, reads, writes and does atomics.
pub struct Sender {
    line: Arc<Line>,
    dispatcher: Dispatcher,
    is_established: bool,
    /// A request is outstanding, perhaps for a call that was given up.
    is_busy: bool,
    ending: Option<Error>,
    /// For messages that come as slices, and for the results of atomics.
    staging: Option<Buffer>,
    pub(super) timeout: Option<Duration>,
}

/// The same calls, for the whole connection and for its half.
macro_rules! operations {
    ($type:ident) => {
        const _: () = {
            use $crate::api::connection::{Wait, block};
            use $crate::{Buffer, Refused, RemoteRegion, Result, Work};

            impl $type {
                /// Sends a copy of `bytes` as one message. It waits while the peer has no room.
                #[inline]
                pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
                    let wait = self.blocking();
                    block(self.sender().send_copy(bytes, wait))
                }

                /// Like [`send`](Self::send).
                pub async fn send_async(&mut self, bytes: &[u8]) -> Result<()> {
                    self.sender().send_copy(bytes, Wait::AsTask).await
                }

                /// Fills the buffer, as far as its length, from the start of `from`, and gives it back.
                /// So does an error, as for [`execute`](Self::execute).
                pub fn read(
                    &mut self,
                    buffer: Buffer,
                    from: RemoteRegion,
                ) -> Result<Buffer, Refused<Option<Buffer>>> {
                    self.execute(Work::read(buffer, from))
                }

                /// Like [`read`](Self::read).
                pub async fn read_async(
                    &mut self,
                    buffer: Buffer,
                    from: RemoteRegion,
                ) -> Result<Buffer, Refused<Option<Buffer>>> {
                    self.execute_async(Work::read(buffer, from)).await
                }

                /// Writes the buffer's bytes to the start of `to`, and gives it back. So does an error,
                /// as for [`execute`](Self::execute).
                pub fn write(
                    &mut self,
                    buffer: Buffer,
                    to: RemoteRegion,
                ) -> Result<Buffer, Refused<Option<Buffer>>> {
                    self.execute(Work::write(buffer, to))
                }

                /// Like [`write`](Self::write).
                pub async fn write_async(
                    &mut self,
                    buffer: Buffer,
                    to: RemoteRegion,
                ) -> Result<Buffer, Refused<Option<Buffer>>> {
                    self.execute_async(Work::write(buffer, to)).await
                }

                /// Adds to the aligned word at the start of `word`, and gives its old value.
                pub fn fetch_add(&mut self, word: RemoteRegion, addend: u64) -> Result<u64> {
                    let wait = self.blocking();
                    block(self.sender().fetch(|old| Work::fetch_add(old, word, addend), wait))
                }

                /// Like [`fetch_add`](Self::fetch_add).
                pub async fn fetch_add_async(&mut self, word: RemoteRegion, addend: u64) -> Result<u64> {
                    self.sender().fetch(|old| Work::fetch_add(old, word, addend), Wait::AsTask).await
                }

                /// Stores `new` in the word if that holds `expected`, and gives its old value.
                pub fn compare_swap(&mut self, word: RemoteRegion, expected: u64, new: u64) -> Result<u64> {
                    let wait = self.blocking();
                    block(self.sender().fetch(|old| Work::compare_swap(old, word, expected, new), wait))
                }

                /// Like [`compare_swap`](Self::compare_swap).
                pub async fn compare_swap_async(
                    &mut self,
                    word: RemoteRegion,
                    expected: u64,
                    new: u64,
                ) -> Result<u64> {
                    self.sender()
                        .fetch(|old| Work::compare_swap(old, word, expected, new), Wait::AsTask)
                        .await
                }

                /// Does any request, such as a send with no copy or a write with an immediate, and gives
                /// its buffer back.
                ///
                /// An error has the buffer too, unless the call timed out or the device was aborted with
                /// the request under way. The buffer is then freed once the device has let go of it.
                #[inline]
                pub fn execute(&mut self, work: Work) -> Result<Buffer, Refused<Option<Buffer>>> {
                    let wait = self.blocking();
                    block(self.sender().carry_out(work, wait))
                }

                /// Like [`execute`](Self::execute).
                pub async fn execute_async(&mut self, work: Work) -> Result<Buffer, Refused<Option<Buffer>>> {
                    self.sender().carry_out(work, Wait::AsTask).await
                }

                /// Ends the connection in both directions. Messages that have arrived can still be received.
                pub fn disconnect(&mut self) -> Result<()> {
                    self.sender().hang_up()
                }

                #[inline]
                fn blocking(&mut self) -> Wait {
                    Wait::Blocking(self.sender().timeout)
                }
            }
        };
    };
}
pub(super) use operations;

operations!(Sender);
debug_by!(Sender);

impl Sender {
    pub(super) fn new(line: &Arc<Line>, dispatcher: Dispatcher, is_established: bool) -> Self {
        let line = line.clone();
        Self { line, dispatcher, is_established, is_busy: false, ending: None, staging: None, timeout: None }
    }

    /// Limits how long each blocking call waits.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// The domain that its buffers must be from.
    pub fn domain(&self) -> &Domain {
        self.line.0.domain()
    }

    #[inline]
    fn sender(&mut self) -> &mut Self {
        self
    }

    pub(super) fn hang_up(&self) -> Result<()> {
        self.line.0.abort()
    }

    #[inline]
    pub(super) async fn send_copy(&mut self, bytes: &[u8], wait: Wait) -> Result<()> {
        let mut buffer = self.stage(bytes.len())?;
        buffer.copy_from_slice(bytes);
        let outcome = self.carry_out(Work::send(buffer), wait).await;
        self.restage(outcome).map(drop)
    }

    pub(super) async fn fetch(&mut self, work: impl FnOnce(Buffer) -> Work, wait: Wait) -> Result<u64> {
        let work = work(self.stage(size_of::<u64>())?);
        let outcome = self.carry_out(work, wait).await;
        Ok(self.restage(outcome)?.first_chunk().copied().map_or(0, u64::from_ne_bytes))
    }

    #[inline]
    fn stage(&mut self, len: usize) -> Result<Buffer> {
        let mut buffer = match self.staging.take() {
            Some(buffer) if buffer.capacity() >= len => buffer,
            _ => self.domain().buffer(len.max(LEAST_STAGING_BYTES).next_power_of_two())?,
        };
        buffer.set_len(len).map(|()| buffer)
    }

    #[inline]
    fn restage(&mut self, outcome: Outcome) -> Result<&Buffer> {
        match outcome {
            Ok(buffer) => Ok(self.staging.insert(buffer)),
            Err(refused) => {
                let (error, buffer) = refused.into_parts();
                self.staging = buffer;
                Err(error)
            }
        }
    }

    #[inline]
    pub(super) async fn carry_out(&mut self, work: Work, wait: Wait) -> Outcome {
        let unposted = |(error, work): (Error, Work)| Refused::new(error, Some(work.into_buffer()));
        if let Err(error) = self.await_turn(wait).await {
            return Err(unposted((error, work)));
        }
        self.line.0.post(work).map_err(|refused| unposted(refused.into_parts()))?;
        self.is_busy = true;
        loop {
            let event = wait.on(&self.dispatcher).await?;
            if let Some(outcome) = self.take(event) {
                return outcome;
            }
        }
    }

    #[inline]
    async fn await_turn(&mut self, wait: Wait) -> Result<()> {
        while self.ending.is_none() && (self.is_busy || !self.is_established) {
            self.take(wait.on(&self.dispatcher).await?);
        }
        self.ending.clone().map_or(Ok(()), Err)
    }

    /// Gives the outcome of the outstanding request, if that is what the event is.
    #[inline]
    fn take(&mut self, event: Event) -> Option<Outcome> {
        match event {
            Event::Completion(completion) => {
                self.is_busy = false;
                let outcome = completion.result().inspect_err(|cause| self.note_failure(cause));
                return Some(match outcome {
                    Ok(_) => Ok(completion.into_buffer()),
                    Err(cause) => Err(Refused::new(cause, Some(completion.into_buffer()))),
                });
            }
            Event::Established { .. } => self.is_established = true,
            Event::Ended { cause, .. } => _ = self.ending.get_or_insert(cause),
            _ => {}
        }
        None
    }

    #[cold]
    fn note_failure(&mut self, cause: &Error) {
        let has_broken = cause.kind() != ErrorKind::Disconnected;
        let broken =
            || Error::new(ErrorKind::Broken, format!("an earlier request broke the connection: {cause}"));
        self.ending.get_or_insert_with(|| if has_broken { broken() } else { cause.clone() });
    }
}
