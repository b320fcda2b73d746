//! Memory that the device may use. A [`Buffer`] has one user at a time, and a [`Region`] has many.

mod buffer;
mod fast;
mod region;
mod remote;

use std::ptr::NonNull;
use std::sync::Arc;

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

/// Zeroed, page-aligned and registered memory, which peers on this host reach through a mapping.
struct Block {
    // The registration ends first, and then no access is in flight and none follows.
    region: raw::Region,
    pages: raw::Allocation,
    pd: Arc<Pd>,
    _counted: MemoryUse,
}

impl Block {
    fn new(domain: &Domain, bytes: usize, remote: raw::Access) -> Result<Self> {
        if bytes as u64 > limits::REGION_BYTES {
            return Err(Error::invalid(format!("{bytes} bytes are more than the device can register")));
        }
        let pages = raw::Allocation::new(domain.pd.context(), bytes)?;
        let address = pages.span().address();
        let extent = Extent { address, length: bytes.max(1), iova: address as u64 };
        // SAFETY: the pages outlive the region. The device uses them only for a request, which then
        // owns its part, or for a peer, and memory that a peer can reach is never lent as bytes.
        let region = unsafe { raw::Region::register(&domain.pd, extent, remote | raw::Access::LOCAL_WRITE) }?;
        Ok(Self { region, pages, pd: domain.pd.clone(), _counted: domain.device().count_allocation() })
    }

    fn start(&self) -> NonNull<u8> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(self.pages.span().address()))
            .expect("no mapping is at 0")
    }
}
