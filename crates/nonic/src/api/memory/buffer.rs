//! Registered bytes with one owner.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use super::Block;
use crate::api::debug_by;
use crate::api::device::Domain;
use crate::api::error::{Error, Result};
use crate::raw::{self, LocalKey, Pd, Sge, limits};

const CACHE_LINE: usize = 64;

/// Registered memory for requests. Like a `Vec<u8>` that cannot grow, it has a length and a
/// capacity, and dereferences to the bytes within its length. No peer can reach it.
///
/// Posting a buffer moves it into the request, and the completion gives it back:
///
/// ```
/// # use nonic::{Buffer, QueuePair, Result, Work};
/// fn fill_and_send(queue_pair: &QueuePair, mut buffer: Buffer) -> Result<()> {
///     buffer[0] = 1;
///     Ok(queue_pair.post(Work::send(buffer))?)
/// }
/// ```
///
/// So it cannot be changed while it is posted,
///
/// ```compile_fail,E0382
/// # use nonic::{Buffer, QueuePair, Work};
/// fn change(queue_pair: &QueuePair, mut buffer: Buffer) {
///     _ = queue_pair.post(Work::send(buffer));
///     buffer[0] = 1;
/// }
/// ```
///
/// or read through a slice that was taken before,
///
/// ```compile_fail,E0505
/// # use nonic::{Buffer, QueuePair};
/// fn peek(queue_pair: &QueuePair, buffer: Buffer) -> u8 {
///     let bytes = &buffer[..];
///     _ = queue_pair.post_receive(buffer, 0);
///     bytes[0]
/// }
/// ```
///
/// or posted twice,
///
/// ```compile_fail,E0382
/// # use nonic::{Buffer, QueuePair};
/// fn twice(queue_pair: &QueuePair, buffer: Buffer) {
///     _ = queue_pair.post_receive(buffer, 0);
///     _ = queue_pair.post_receive(buffer, 1);
/// }
/// ```
///
/// or won back by forgetting the future that holds it:
///
/// ```compile_fail,E0382
/// # use nonic::{Buffer, Connection, RemoteRegion};
/// fn forget(connection: &mut Connection, buffer: Buffer, remote: RemoteRegion) -> u8 {
///     std::mem::forget(connection.read_async(buffer, remote));
///     buffer[0]
/// }
/// ```
pub struct Buffer {
    start: NonNull<u8>,
    len: u32,
    capacity: u32,
    block: Arc<Block>,
}

// SAFETY: it alone has its part of the block, as a `Box<[u8]>` would.
unsafe impl Send for Buffer {}
// SAFETY: as above, and a shared reference only reads.
unsafe impl Sync for Buffer {}

impl Domain {
    /// A buffer of `bytes` zeroes, up to 2 GiB. It takes whole pages, so get small ones from
    /// [`buffers`](Self::buffers).
    pub fn buffer(&self, bytes: usize) -> Result<Buffer> {
        let capacity = check_capacity(bytes)?;
        Ok(Buffer::within(Arc::new(Block::new(self, bytes, raw::Access::empty())?), 0, capacity))
    }

    /// `count` buffers of `bytes` zeroes each, from one allocation, which is freed with the last of them.
    pub fn buffers(&self, count: usize, bytes: usize) -> Result<Vec<Buffer>> {
        let (capacity, stride) = (check_capacity(bytes)?, bytes.max(1).next_multiple_of(CACHE_LINE));
        let block = Arc::new(Block::new(self, stride.saturating_mul(count), raw::Access::empty())?);
        let mut buffers = Vec::new();
        buffers
            .try_reserve_exact(count)
            .map_err(|_| Error::invalid("there is no memory for so many buffers"))?;
        buffers.extend((0..count).map(|place| Buffer::within(block.clone(), place * stride, capacity)));
        Ok(buffers)
    }
}

fn check_capacity(bytes: usize) -> Result<u32> {
    let capacity = u32::try_from(bytes).ok().filter(|bytes| *bytes <= limits::MESSAGE_BYTES);
    capacity.ok_or_else(|| Error::invalid(format!("a buffer of {bytes} bytes is longer than any message")))
}

impl Buffer {
    /// The block has `capacity` bytes at `offset` that no other buffer has.
    fn within(block: Arc<Block>, offset: usize, capacity: u32) -> Self {
        let start = block.start().map_addr(|start| start.saturating_add(offset));
        Self { start, len: capacity, capacity, block }
    }

    /// The most that it holds. A receive may fill all of it, whatever the length.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// Sets the length, up to the capacity. Bytes that come into view are as they were last left.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(Error::invalid(format!("{len} bytes do not fit a buffer of {}", self.capacity)));
        }
        self.len = len as u32;
        Ok(())
    }

    /// Replaces the contents, and so the length, with a copy of `bytes`.
    #[inline]
    pub fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        self.set_len(bytes.len()).map(|()| self.copy_from_slice(bytes))
    }

    #[inline]
    pub(in crate::api) fn clamp_len(&mut self, len: u32) {
        self.len = len.min(self.capacity);
    }

    #[inline]
    pub(in crate::api) fn contents(&self) -> Sge {
        Sge { address: self.start.as_ptr().expose_provenance() as u64, length: self.len, key: self.key() }
    }

    #[inline]
    pub(in crate::api) fn room(&self) -> Sge {
        Sge { length: self.capacity, ..self.contents() }
    }

    #[inline]
    fn key(&self) -> LocalKey {
        self.block.region.local_key()
    }

    /// The device would find this out only by failing the request, and the connection with it.
    #[inline]
    pub(in crate::api) fn check_domain(&self, pd: &Arc<Pd>) -> Result<()> {
        if Arc::ptr_eq(&self.block.pd, pd) {
            Ok(())
        } else {
            Err(Error::invalid("the buffer belongs to another protection domain"))
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone. The device uses them only while
        // a request or a fast region owns the buffer, and neither lends it.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len as usize) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

debug_by!(Buffer: len, capacity);
