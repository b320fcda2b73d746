//! What registering memory costs.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nonic::raw::{Access, Extent, Pd, Region};

use super::{Fabric, Readings, station};
use crate::figures::median;

const REPEATS: usize = 2000;

pub fn run(bytes: usize) -> Result<Readings> {
    let fabric = Fabric::start()?;
    let (pd, memory) = (station::open(&fabric)?, Untouched::map(bytes)?);
    let timed = |_| {
        let began = Instant::now();
        memory.register_briefly(&pd).map(|()| began.elapsed().as_secs_f64() * 1e6)
    };
    let micros = median((0..REPEATS).map(timed).collect::<Result<Vec<_>>>()?);
    Ok(vec![("µs", micros), ("pages-touched", memory.resident_pages()? as f64)])
}

/// Address space with no memory behind it yet.
pub struct Untouched(MmapRaw);

impl Untouched {
    pub fn map(bytes: usize) -> Result<Self> {
        Ok(Self(MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?.into()))
    }

    /// Registers all of it with every right, and deregisters it.
    pub fn register_briefly(&self, pd: &Arc<Pd>) -> Result<()> {
        let address = self.0.as_mut_ptr().expose_provenance();
        let extent = Extent { address, length: self.0.len(), iova: address as u64 };
        // SAFETY: no reference to the memory exists, and it outlives the region.
        drop(unsafe { Region::register(pd, extent, Access::LOCAL_WRITE | Access::REMOTE) }?);
        Ok(())
    }

    fn resident_pages(&self) -> Result<usize> {
        const SMALLEST_PAGE: usize = 4096;
        let mut pages = vec![0u8; self.0.len().div_ceil(SMALLEST_PAGE)];
        // SAFETY: the range is a mapping, and there is a byte for each of its pages.
        Errno::result(unsafe {
            libc::mincore(self.0.as_mut_ptr().cast(), self.0.len(), pages.as_mut_ptr())
        })?;
        Ok(pages.iter().filter(|page| *page & 1 != 0).count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_a_read_counts_as_a_touch() {
        let memory = Untouched::map(1 << 20).unwrap();
        assert_eq!(memory.resident_pages().unwrap(), 0);
        // SAFETY: the byte is mapped.
        unsafe { memory.0.as_ptr().read_volatile() };
        assert_ne!(memory.resident_pages().unwrap(), 0);
    }
}
