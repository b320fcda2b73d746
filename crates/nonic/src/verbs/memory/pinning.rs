//! Counting the pages that an adapter would pin, against the `memlock` limit.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nonic_os::Errno;

use crate::error::{Error, Result};
use crate::node::Node;

/// Its bytes count until it is dropped.
pub struct Pin {
    node: Arc<Node>,
    bytes: u64,
}

impl Pin {
    /// As in Linux, whole pages count, and once for each region that has them.
    pub fn take(node: &Arc<Node>, range: Range<usize>) -> Result<Self> {
        let (page, most) = (nonic_os::page_size(), node.limits.pinned_bytes);
        let bytes = (range.start % page + range.len()).next_multiple_of(page) as u64;
        let add = |pinned: u64| Some(pinned.wrapping_add(bytes)).filter(|total| *total <= most);
        node.pinned_bytes.fetch_update(Relaxed, Relaxed, add).map_err(|pinned| {
            let cause =
                format!("the region would pin {bytes} bytes beside {pinned} others, and memlock is {most}");
            Error::new(Errno::NOMEM, cause)
        })?;
        Ok(Self { node: node.clone(), bytes })
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.node.pinned_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
