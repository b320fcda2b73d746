//! Learning what is mapped in this process, without touching it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::{ControlFlow, Range};
use std::os::fd::AsRawFd;

use rustix::io::Errno;
use rustix::mm::MprotectFlags;

use crate::cancel::NoCancel;
use crate::standard_streams;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The part that was asked about.
    pub range: Range<usize>,
    pub whole: Range<usize>,
    pub protection: MprotectFlags,
    pub is_shared: bool,
    /// The file system's device number and the inode's, or zeroes.
    pub file: (u64, u64),
    /// Where `range` starts in the file.
    pub offset: u64,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Anonymous,
    Heap,
    Other,
}

/// This process's mappings. Opening their file costs ten times as much as asking it, so it is kept.
pub struct Mappings(Option<File>);

impl Mappings {
    pub fn open() -> Self {
        Self(standard_streams::above(|| File::open("/proc/self/maps")).ok())
    }

    /// Gives `FAULT` unless every byte of `range` is mapped and allows `need`.
    pub fn check(&self, range: Range<usize>, need: Need) -> Result<(), Errno> {
        let needed = if need == Need::Read { MprotectFlags::READ } else { MprotectFlags::WRITE };
        let mut good_until = range.start;
        self.walk(range.clone(), &mut [], |mapping| {
            if mapping.range.start > good_until || !mapping.protection.contains(needed) {
                return ControlFlow::Break(());
            }
            good_until = mapping.range.end;
            ControlFlow::Continue(())
        })?;
        if good_until >= range.end { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// Those that overlap `range`, in order.
    pub fn within(&self, range: Range<usize>) -> Result<Vec<Mapping>, Errno> {
        let mut found = Vec::new();
        self.walk(range, &mut [0; libc::PATH_MAX as usize], |mapping| {
            found.push(mapping);
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }

    /// Roles are true only if there is room for a `name`.
    fn walk(
        &self,
        mut range: Range<usize>,
        name: &mut [u8],
        mut take: impl FnMut(Mapping) -> ControlFlow<()>,
    ) -> Result<(), Errno> {
        while !range.is_empty() {
            match self.0.as_ref().map(|maps| query(maps, range.start, name)) {
                Some(Ok(mapping)) if mapping.whole.start < range.end => {
                    let end = mapping.whole.end;
                    range.start = if take(mapping.clipped(&range)).is_break() { range.end } else { end };
                }
                Some(Ok(_) | Err(Errno::NOENT)) => break,
                // The query came with Linux 6.11.
                _ => return walk_text(range, take),
            }
        }
        Ok(())
    }
}

impl Mapping {
    fn clipped(self, to: &Range<usize>) -> Self {
        let range = self.whole.start.max(to.start)..self.whole.end.min(to.end);
        let offset = if self.file.1 == 0 { 0 } else { self.offset + (range.start - self.whole.start) as u64 };
        Self { range, offset, ..self }
    }
}

impl Role {
    fn named(name: &[u8]) -> Self {
        match name {
            b"[heap]" => Self::Heap,
            _ if name.is_empty() || name.starts_with(b"[anon:") => Self::Anonymous,
            _ => Self::Other,
        }
    }
}

/// The kernel's `procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    query_flags: u64,
    address: u64,
    start: u64,
    end: u64,
    /// Its low bits are those of `mprotect`.
    flags: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
    name_size: u32,
    build_id_size: u32,
    name: u64,
    build_id: u64,
}

/// The mapping that holds `address`, or else the next.
fn query(maps: &File, address: usize, name: &mut [u8]) -> Result<Mapping, Errno> {
    const PROCMAP_QUERY: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 17);
    const SHARED: u64 = 8;
    const COVERING_OR_NEXT: u64 = 0x10;
    let mut query = Query {
        size: size_of::<Query>() as u64,
        query_flags: COVERING_OR_NEXT,
        address: address as u64,
        name_size: name.len() as u32,
        name: if name.is_empty() { 0 } else { name.as_mut_ptr().expose_provenance() as u64 },
        ..Query::default()
    };
    // SAFETY: the kernel writes no more than the query, and the name's room.
    if unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY, &raw mut query) } != 0 {
        return Err(crate::last_errno());
    }
    let whole = query.start as usize..query.end as usize;
    Ok(Mapping {
        range: whole.clone(),
        whole,
        protection: MprotectFlags::from_bits_retain(query.flags as u32 & 7),
        is_shared: query.flags & SHARED != 0,
        file: (rustix::fs::makedev(query.major, query.minor), query.inode),
        offset: query.offset,
        role: Role::named(name.get(..query.name_size.saturating_sub(1) as usize).unwrap_or_default()),
    })
}

fn walk_text(range: Range<usize>, mut take: impl FnMut(Mapping) -> ControlFlow<()>) -> Result<(), Errno> {
    let _no_cancel = NoCancel::begin();
    let maps = standard_streams::above(|| File::open("/proc/thread-self/maps"))
        .map_err(|error| crate::errno_of(&error))?;
    for line in BufReader::new(maps).split(b'\n') {
        let line = line.map_err(|error| crate::errno_of(&error))?;
        let mapping = parse(&String::from_utf8_lossy(&line)).ok_or(Errno::IO)?;
        if mapping.whole.start >= range.end
            || mapping.whole.end > range.start && take(mapping.clipped(&range)).is_break()
        {
            break;
        }
    }
    Ok(())
}

/// A line of proc_pid_maps(5).
fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.splitn(6, ' ');
    let [addresses, letters, offset, device, inode, name] =
        std::array::from_fn(|_| fields.next().unwrap_or_default());
    let hex = |text| usize::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (addresses.split_once('-')?, device.split_once(':')?);
    let flags = [('r', MprotectFlags::READ), ('w', MprotectFlags::WRITE), ('x', MprotectFlags::EXEC)];
    let whole = hex(start)?..hex(end)?;
    Some(Mapping {
        range: whole.clone(),
        whole,
        protection: flags
            .into_iter()
            .filter(|(letter, _)| letters.contains(*letter))
            .map(|(_, flag)| flag)
            .collect(),
        is_shared: letters.ends_with('s'),
        file: (rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32), inode.parse().ok()?),
        offset: hex(offset)? as u64,
        role: Role::named(name.trim_start().as_bytes()),
    })
}

#[cfg(test)]
mod tests {
    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, mprotect};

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
            assert_eq!(Mappings::open().check(range.clone(), need), expected, "{range:x?}");
            assert_eq!(Mappings(None).check(range.clone(), need), expected, "{range:x?} by text");
        }
        let code = (parse as fn(&str) -> Option<Mapping>) as usize;
        for range in [base + page..base + 3 * page, code..code + 1] {
            let found = Mappings::open().within(range.clone()).unwrap();
            assert_eq!((found[0].range.start, found.last().unwrap().range.end), (range.start, range.end));
            assert_eq!(Mappings(None).within(range), Ok(found));
        }
    }
}
