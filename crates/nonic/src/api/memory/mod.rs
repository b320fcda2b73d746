//! Memory that the device may use. A [`Buffer`] has one user at a time, and a [`Region`] has many.

mod buffer;
mod fast;
mod region;
mod remote;

use std::ptr::NonNull;
use std::sync::Arc;

use rustix::mm::{self, MapFlags, ProtFlags};

pub use self::buffer::Buffer;
pub use self::fast::FastRegion;
pub use self::region::Region;
pub use self::remote::RemoteRegion;
use super::device::{Domain, MemoryUse};
use super::error::{Error, Result};
use crate::raw::{self, Extent, Pd, limits};

super::flags::flags! {
    /// What a peer may do to a region. Combine them with `|`.
    Access(raw::Access) {
        /// Read it.
        READ = raw::Access::REMOTE_READ,
        /// Write it.
        WRITE = raw::Access::REMOTE_WRITE,
        /// Use atomic operations on its aligned 64-bit words.
        ATOMIC = raw::Access::REMOTE_ATOMIC,
    }
}

/// Zeroed, page-aligned and registered memory.
struct Block {
    // The registration ends first, and then no access is in flight and none follows.
    region: raw::Region,
    pages: Pages,
    pd: Arc<Pd>,
    _counted: MemoryUse,
}

impl Block {
    fn new(domain: &Domain, bytes: usize, remote: raw::Access) -> Result<Self> {
        if bytes as u64 > limits::REGION_BYTES {
            return Err(Error::invalid(format!("{bytes} bytes are more than the device can register")));
        }
        let pages = allocate(bytes.max(1).next_multiple_of(nonic_os::page_size()))?;
        let address = pages.start.as_ptr().expose_provenance();
        let extent = Extent { address, length: bytes.max(1), iova: address as u64 };
        // SAFETY: the pages outlive the region. The device uses them only for a request, which then
        // owns its part, or for a peer, and memory that a peer can reach is never lent as bytes.
        let region = unsafe { raw::Region::register(&domain.pd, extent, remote | raw::Access::LOCAL_WRITE) }?;
        Ok(Self { region, pages, pd: domain.pd.clone(), _counted: domain.device().count_allocation() })
    }
}

/// Where all buffers and regions get their memory, which is zeroed and page-aligned.
fn allocate(bytes: usize) -> Result<Pages> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so no mapping is replaced.
    let mapped = unsafe { mm::mmap_anonymous(std::ptr::null_mut(), bytes, protection, MapFlags::PRIVATE) };
    let start = mapped.and_then(|start| NonNull::new(start.cast()).ok_or(raw::Errno::NOMEM));
    Ok(Pages { start: start.map_err(raw::Error::os("allocate the memory"))?, bytes })
}

struct Pages {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it only owns the mapping, and gives no access to it.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's, and whatever pointed into it has held this value.
        _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}
