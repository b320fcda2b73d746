//! Address space that reads as zeroes, and address space that forgets what is written to it.
//!
//! Being real memory, it serves every way of copying, the kernel's too.

use std::ptr;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use crate::segment;

/// Of each half.
pub const VOID_BYTES: usize = 1 << 31;
/// The half that forgets is this much memory, mapped again and again.
const SINK_BYTES: usize = 8 << 20;

pub struct Void(usize);

impl Void {
    pub fn new() -> Result<Self, Errno> {
        let sink = segment::create(c"nonic-null", SINK_BYTES)?;
        let (private, shared) = (MapFlags::PRIVATE | MapFlags::NORESERVE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: a new mapping overlaps nothing, and the later calls stay inside it.
        unsafe {
            let base = mm::mmap_anonymous(ptr::null_mut(), 2 * VOID_BYTES, ProtFlags::READ, private)?;
            let void = Self(base.expose_provenance());
            for offset in (VOID_BYTES..2 * VOID_BYTES).step_by(SINK_BYTES) {
                mm::mmap(
                    base.byte_add(offset),
                    SINK_BYTES,
                    ProtFlags::READ | ProtFlags::WRITE,
                    shared,
                    &sink,
                    0,
                )?;
            }
            _ = mm::madvise(base, 2 * VOID_BYTES, Advice::LinuxDontDump);
            Ok(void)
        }
    }

    /// That of the zeroes. The other half follows them.
    pub fn address(&self) -> usize {
        self.0
    }
}

impl Drop for Void {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.0), 2 * VOID_BYTES) };
    }
}
