//! Checking that a range of this process is mapped, without touching it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::io::Errno;

use crate::cancel::NoCancel;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Read,
    Write,
}

/// This process's mappings. Opening their file costs ten times as much as asking it, so it is kept.
pub struct Mappings(Option<File>);

impl Mappings {
    pub fn open() -> Self {
        Self(File::open("/proc/self/maps").ok())
    }

    /// Gives `FAULT` unless every byte of `range` is mapped and allows `need`.
    pub fn check(&self, range: Range<usize>, need: Need) -> Result<(), Errno> {
        match self.0.as_ref().map(|maps| check_by_query(maps, range.clone(), need)) {
            Some(Ok(())) => Ok(()),
            Some(Err(Errno::NOENT)) => Err(Errno::FAULT),
            // The query came with Linux 6.11.
            _ => {
                let _no_cancel = NoCancel::begin();
                let maps = File::open("/proc/thread-self/maps").map_err(|error| crate::errno_of(&error))?;
                check_by_text(BufReader::new(maps), range, need)
            }
        }
    }
}

/// The start of the kernel's `procmap_query`, whose first field says how much of it there is.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    flags: u64,
    address: u64,
    start: u64,
    end: u64,
}

fn check_by_query(maps: &File, mut range: Range<usize>, need: Need) -> Result<(), Errno> {
    const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<[u64; 13]>(b'f' as u32, 17);
    let flags = match need {
        Need::Read => 1,
        Need::Write => 2,
    };
    while !range.is_empty() {
        let mut query =
            Query { size: size_of::<Query>() as u64, flags, address: range.start as u64, ..Query::default() };
        // SAFETY: the kernel reads and writes no more of the query than its `size`.
        if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) } != 0 {
            return Err(crate::last_errno());
        }
        range.start = query.end as usize;
    }
    Ok(())
}

fn check_by_text(maps: impl BufRead, mut range: Range<usize>, need: Need) -> Result<(), Errno> {
    for line in maps.split(b'\n') {
        let line = line.map_err(|error| crate::errno_of(&error))?;
        let (mapping, allowed) = parse(&String::from_utf8_lossy(&line), need).ok_or(Errno::IO)?;
        if mapping.contains(&range.start) && allowed {
            range.start = mapping.end;
        }
        if range.is_empty() || mapping.end > range.start {
            break;
        }
    }
    if range.is_empty() { Ok(()) } else { Err(Errno::FAULT) }
}

fn parse(line: &str, need: Need) -> Option<(Range<usize>, bool)> {
    let (start, rest) = line.split_once('-')?;
    let (end, permissions) = rest.split_once(' ')?;
    let letter = match need {
        Need::Read => 'r',
        Need::Write => 'w',
    };
    let hex = |text| usize::from_str_radix(text, 16).ok();
    Some((hex(start)?..hex(end)?, permissions.get(..2)?.contains(letter)))
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect};

    use super::*;

    #[test]
    fn both_ways_of_checking_follow_the_protections() {
        let page = rustix::param::page_size();
        // SAFETY: a new mapping, whose second and third pages lose permissions. It is never touched.
        let base = unsafe {
            let both = ProtFlags::READ | ProtFlags::WRITE;
            let base = mmap_anonymous(std::ptr::null_mut(), 4 * page, both, MapFlags::PRIVATE).unwrap();
            mprotect(base.byte_add(page), page, MprotectFlags::READ).unwrap();
            mprotect(base.byte_add(2 * page), page, MprotectFlags::empty()).unwrap();
            base.addr()
        };
        for (range, need, expected) in [
            (base..base + page, Need::Write, Ok(())),
            (base..base + page + 1, Need::Write, Err(Errno::FAULT)),
            (base + 1..base + 2 * page, Need::Read, Ok(())),
            (base..base + 4 * page, Need::Read, Err(Errno::FAULT)),
            (base + 3 * page..base + 4 * page, Need::Write, Ok(())),
            (0..1, Need::Read, Err(Errno::FAULT)),
        ] {
            let maps = BufReader::new(File::open("/proc/self/maps").unwrap());
            assert_eq!(Mappings::open().check(range.clone(), need), expected, "{range:x?}");
            assert_eq!(check_by_text(maps, range.clone(), need), expected, "{range:x?} by text");
        }
    }
}
