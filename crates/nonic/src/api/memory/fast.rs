//! Lending a buffer to peers for a while.

use super::{Access, Buffer, RemoteRegion};
use crate::api::debug_by;
use crate::api::device::Domain;
use crate::api::error::{Error, ErrorKind, Refused, Result};
use crate::raw::{self, Extent};

/// Fast registration: opens one buffer at a time to peers, each time under a new key. It owns the
/// buffer meanwhile, so the program cannot look at bytes that a peer may be writing.
///
/// ```
/// # use nonic::{Access, Device};
/// let domain = Device::private()?.domain();
/// let mut fast = domain.fast_region()?;
/// let remote = fast.map(domain.buffer(512)?, Access::WRITE)?;
/// // A peer is sent `remote`, writes, and says that it has.
/// let buffer = fast.unmap()?;
/// # assert_eq!((buffer.len(), remote.len()), (512, 512));
/// # Ok::<(), nonic::Error>(())
/// ```
pub struct FastRegion {
    // The mapping ends before the buffer can be freed.
    region: raw::FastRegion,
    lent: Option<Buffer>,
    domain: Domain,
}

impl Domain {
    /// A fast region, with nothing mapped.
    pub fn fast_region(&self) -> Result<FastRegion> {
        let region = raw::FastRegion::reserve(&self.pd)?;
        Ok(FastRegion { region, lent: None, domain: self.clone() })
    }
}

impl FastRegion {
    /// Opens the bytes within the buffer's length to peers, with no system call. It is refused
    /// while another buffer is mapped.
    pub fn map(&mut self, buffer: Buffer, access: Access) -> Result<RemoteRegion, Refused<Buffer>> {
        match self.open(&buffer, access) {
            Ok(remote) => {
                self.lent = Some(buffer);
                Ok(remote)
            }
            Err(error) => Err(Refused::new(error, buffer)),
        }
    }

    fn open(&self, buffer: &Buffer, access: Access) -> Result<RemoteRegion> {
        if self.is_mapped() {
            return Err(Error::new(ErrorKind::InUse, "the fast region has a buffer: unmap that first"));
        }
        buffer.check_domain(&self.domain.pd)?;
        let address = buffer.contents().address;
        let extent = Extent { address: address as usize, length: buffer.len(), iova: address };
        // SAFETY: the caller keeps the buffer, out of reach, until the mapping has ended.
        let (_, key) = unsafe { self.region.map(extent, access.0 | raw::Access::LOCAL_WRITE) }?;
        Ok(RemoteRegion::new(address, key.0, buffer.len() as u64))
    }

    /// Gives the buffer back. Its key is void, no access is under way, and none follows.
    pub fn unmap(&mut self) -> Result<Buffer> {
        self.region.invalidate()?;
        self.lent.take().ok_or_else(|| Error::new(ErrorKind::WrongState, "the fast region has no buffer"))
    }

    /// Whether it has a buffer.
    pub fn is_mapped(&self) -> bool {
        self.lent.is_some()
    }
}

debug_by!(FastRegion: is_mapped);
