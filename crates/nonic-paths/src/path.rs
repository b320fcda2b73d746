//! Paths as text, and which of them are ours.

use core::ffi::{CStr, c_char, c_int};

/// Every path that is ours has this in it.
pub const KEYWORD: &CStr = c"infiniband";

const NODES: &[u8] = b"/dev/infiniband";
/// Management datagrams are here so that a real adapter's are hidden along with the adapter.
const FOLDERS: [&[u8]; 4] =
    [b"/sys/class/infiniband", b"/sys/class/infiniband_verbs", b"/sys/class/infiniband_mad", NODES];

/// How the main library ends the name of a folder that stands for `/`.
const TREE_SUFFIX: &[u8] = b".nonic-tree";

/// Less than `PATH_MAX`, because the caller may be on a signal handler's small stack.
const ROOM: usize = 1024;

pub fn is_ours(path: &[u8]) -> bool {
    let is_under = |folder: &&[u8]| matches!(path.strip_prefix(*folder), Some([] | [b'/', ..]));
    FOLDERS.iter().any(is_under)
}

pub fn names_a_node(path: &[u8]) -> bool {
    matches!(path.strip_prefix(NODES), Some([b'/', _, ..]))
}

/// The path that programs know, if `real` is that of a file in a tree.
pub fn as_shown(real: &[u8]) -> Option<&[u8]> {
    let mut tails = (0..real.len()).filter_map(|start| real.get(start..)?.strip_prefix(TREE_SUFFIX));
    tails.find(|tail| is_ours(tail))
}

/// An absolute path with no `.`, `..` or doubled slash, as a C string. The root is empty.
pub struct Path {
    bytes: [u8; ROOM],
    length: usize,
}

impl Path {
    pub const fn root() -> Self {
        Self { bytes: [0; ROOM], length: 0 }
    }

    /// `read` is lent a buffer, and gives the length of what it put there.
    pub fn fill(&mut self, read: impl FnOnce(*mut c_char, usize) -> isize) -> Option<()> {
        let length = usize::try_from(read(self.bytes.as_mut_ptr().cast(), ROOM)).ok()?;
        self.end_at(length)?;
        match self.bytes() {
            b"/" => self.end_at(0),
            [b'/', ..] => Some(()),
            _ => None,
        }
    }

    pub fn fill_from_descriptor(&mut self, descriptor: c_int) -> Option<()> {
        const FOLDER: &[u8] = b"/proc/thread-self/fd/";
        let number = u32::try_from(descriptor).ok()?;
        let places = (0..=number.checked_ilog10().unwrap_or(0)).rev();
        let digits = places.filter_map(|place| number.checked_div(10u32.pow(place)));
        let text = FOLDER.iter().copied().chain(digits.map(|digit| b'0' + (digit % 10) as u8));
        let mut link = [0; FOLDER.len() + 11];
        link.iter_mut().zip(text).for_each(|(place, byte)| *place = byte);
        // SAFETY: ten digits leave the link its NUL, and the buffer has that size.
        self.fill(|buffer, size| unsafe {
            libc::syscall(libc::SYS_readlinkat, libc::AT_FDCWD, link.as_ptr(), buffer, size) as isize
        })
    }

    /// Follows `steps` by their spelling, and says whether any place on the way was ours.
    pub fn walk(&mut self, steps: &[u8]) -> Option<bool> {
        let mut was_ours = is_ours(self.bytes());
        for step in steps.split(|byte| *byte == b'/') {
            match step {
                b"" | b"." => {}
                b".." => self.end_at(self.bytes().iter().rposition(|byte| *byte == b'/').unwrap_or(0))?,
                name => self.append(b"/").and_then(|()| self.append(name))?,
            }
            was_ours |= is_ours(self.bytes());
        }
        Some(was_ours)
    }

    pub fn append(&mut self, text: &[u8]) -> Option<()> {
        let start = self.length;
        self.end_at(start + text.len())?;
        self.bytes.iter_mut().skip(start).zip(text).for_each(|(place, byte)| *place = *byte);
        Some(())
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }

    pub fn bytes_with_nul(&self) -> &[u8] {
        self.bytes.get(..=self.length).unwrap_or_default()
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }

    fn end_at(&mut self, length: usize) -> Option<()> {
        *self.bytes.get_mut(length)? = 0;
        self.length = length;
        Some(())
    }
}
