//! Buffers that know what they should hold, with guard bytes on both sides.

use fastrand::Rng;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::{ptr, thread};

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
pub use rustix::param::page_size;

use super::*;

pub const EVERY_RIGHT: Access = Access::LOCAL_WRITE.union(Access::REMOTE).union(Access::WINDOW_BIND);

const GUARD: u8 = 0xa5;

/// Zeroed pages, at addresses that nothing else in the process ever gets. So a hole that one case
/// makes is not filled by another's allocation.
pub struct Pages {
    pub address: usize,
    len: usize,
}

impl Pages {
    pub fn new(len: usize) -> Self {
        Self::mapped_as(MapFlags::PRIVATE, len)
    }

    fn mapped_as(kind: MapFlags, len: usize) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1 << 36);
        let len = len.next_multiple_of(page_size());
        let address = NEXT.fetch_add(len + page_size(), Ordering::Relaxed);
        let flags = kind | MapFlags::NORESERVE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: the mapping replaces none.
        let base = unsafe { mm::mmap_anonymous(at(address), len, ProtFlags::READ | ProtFlags::WRITE, flags) };
        Self { address: base.unwrap().expose_provenance(), len }
    }

    pub fn extent(&self, range: Range<usize>) -> Extent {
        let address = self.address + range.start;
        Extent { address, length: range.len(), iova: address as u64 }
    }

    pub fn register(&self, member: &Member, range: Range<usize>, access: Access) -> Result<Region> {
        register(member, self.extent(range), access)
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        assert!(range.end <= self.len);
        let mut bytes = vec![0; range.len()];
        // SAFETY: the range is inside the mapping.
        unsafe { ptr::copy_nonoverlapping(at(self.address + range.start), bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.len);
        // SAFETY: the range is inside the mapping, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), at(self.address + offset), bytes.len()) };
    }

    pub fn protect(&self, range: Range<usize>, flags: MprotectFlags) {
        assert!(range.end <= self.len);
        // SAFETY: the range is inside the mapping, to which no reference exists.
        unsafe { mm::mprotect(at(self.address + range.start), range.len(), flags) }.unwrap();
    }

    pub fn unmap(&self, range: Range<usize>) {
        assert!(range.end <= self.len);
        // SAFETY: the range is inside the mapping, to which no reference exists.
        unsafe { mm::munmap(at(self.address + range.start), range.len()) }.unwrap();
    }

    /// Puts fresh pages in place of whatever is there.
    pub fn remap(&self, range: Range<usize>) {
        assert!(range.end <= self.len);
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
        // SAFETY: the addresses are this value's own, and no reference covers them.
        unsafe { mm::mmap_anonymous(at(self.address + range.start), range.len(), rights, flags) }.unwrap();
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.unmap(0..self.len);
    }
}

fn at<T>(address: usize) -> *mut T {
    ptr::with_exposed_provenance_mut(address)
}

pub fn register(member: &Member, extent: Extent, access: Access) -> Result<Region> {
    // SAFETY: cases name only `Pages`, which no reference covers and whose addresses are never reused.
    unsafe { Region::register(&member.pd, extent, access) }
}

pub fn reregister(region: &Region, change: Reregistration) -> Result<()> {
    // SAFETY: as in `register`.
    unsafe { region.reregister(change) }
}

/// A region that starts full of noise, unlike any other's. Dropping it checks its guards.
pub struct Buffer {
    region: Option<Region>,
    keys: (LocalKey, RemoteKey),
    pages: Pages,
    len: usize,
    expected: Mutex<Vec<u8>>,
    /// On iWARP a SEND or a WRITE completes before it has landed.
    may_lag: bool,
}

impl Member {
    pub fn buffer(&self, len: usize) -> Buffer {
        self.buffer_with(len, EVERY_RIGHT)
    }

    pub fn buffer_with(&self, len: usize, access: Access) -> Buffer {
        self.buffer_in(Pages::new(len + 2 * page_size()), len, access)
    }

    /// Zero copy leaves such memory where it is. The pages that it moves outlast `munmap`, as on an adapter.
    pub fn unpinned_buffer(&self, len: usize) -> Buffer {
        self.buffer_in(Pages::mapped_as(MapFlags::SHARED, len + 2 * page_size()), len, EVERY_RIGHT)
    }

    fn buffer_in(&self, pages: Pages, len: usize, access: Access) -> Buffer {
        let contents = noise(len);
        pages.write(0, &vec![GUARD; page_size()]);
        pages.write(page_size(), &contents);
        pages.write(page_size() + len, &vec![GUARD; page_size()]);
        let region = pages.register(self, page_size()..page_size() + len, access).unwrap();
        let keys = (region.local_key(), region.remote_key());
        Buffer {
            region: Some(region),
            keys,
            pages,
            len,
            expected: Mutex::new(contents),
            may_lag: self.is_iwarp(),
        }
    }
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed((unique() as u64) << 32).fill(&mut bytes);
    bytes
}

impl Buffer {
    pub fn region(&self) -> &Region {
        self.region.as_ref().unwrap()
    }

    /// Its SGEs and remote addresses go on bearing the old keys.
    pub fn deregister(&mut self) {
        self.region = None;
    }

    pub fn extent(&self) -> Extent {
        self.pages.extent(page_size()..page_size() + self.len)
    }

    pub fn all(&self) -> Sge {
        self.sge(0, self.len)
    }

    pub fn sge(&self, offset: usize, length: usize) -> Sge {
        Sge { address: self.remote(offset).address, length: length as u32, key: self.keys.0 }
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.extent().iova + offset as u64, key: self.keys.1 }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.read(0, self.len)
    }

    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        self.pages.read(page_size() + offset..page_size() + offset + length)
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.read(offset, 8).try_into().unwrap())
    }

    /// Reads as a program does that spins on its own memory.
    pub fn peek(&self, offset: usize) -> u8 {
        assert!(offset < self.len);
        // SAFETY: the byte is mapped for as long as `self` lives.
        unsafe { AtomicU8::from_ptr(at(self.extent().address + offset)) }.load(Ordering::Acquire)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.expect(offset, bytes);
        self.pages.write(page_size() + offset, bytes);
    }

    pub fn unmap(&self, offset: usize, length: usize) {
        self.pages.unmap(page_size() + offset..page_size() + offset + length);
    }

    /// Notes that the device is to put `bytes` there.
    pub fn expect(&self, offset: usize, bytes: &[u8]) {
        self.expected.lock().unwrap()[offset..offset + bytes.len()].copy_from_slice(bytes);
    }

    pub fn expected(&self, offset: usize, length: usize) -> Vec<u8> {
        self.expected.lock().unwrap()[offset..offset + length].to_vec()
    }

    /// The buffer has `bytes` there, and has changed nowhere else.
    #[track_caller]
    pub fn assert_gained(&self, offset: usize, bytes: &[u8]) {
        self.expect(offset, bytes);
        self.assert_as_expected();
    }

    #[track_caller]
    pub fn assert_as_expected(&self) {
        let (expected, began) = (self.expected(0, self.len), Instant::now());
        while self.may_lag && began.elapsed() < PATIENCE && self.bytes() != expected {
            thread::sleep(Duration::from_millis(1));
        }
        assert_same(&self.bytes(), &expected);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.deregister();
        if !thread::panicking() {
            for start in [0, page_size() + self.len] {
                let guard = self.pages.read(start..start + page_size());
                assert!(guard == vec![GUARD; page_size()], "a guard of a {}-byte buffer changed", self.len);
            }
        }
    }
}

#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len());
    if found != expected {
        let wrong: Vec<_> = (0..found.len()).filter(|at| found[*at] != expected[*at]).collect();
        let (first, last) = (wrong[0], wrong[wrong.len() - 1]);
        panic!("{} of {} bytes are wrong, from {first} to {last}", wrong.len(), found.len());
    }
}
