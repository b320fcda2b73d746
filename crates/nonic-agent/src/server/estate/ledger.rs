//! A log of keys and values in a memfd. Whenever its writer is killed, each batch is whole or absent.
//!
//! The first word says where the batches start, or is zero once one could not be written. They end
//! at one that is empty or cut short.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nonic_os::standard_streams;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

const FRONT: u64 = size_of::<u64>() as u64;
/// A shorter log is never worth shortening.
const SHORT: u64 = 1 << 20;

pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// A key without a value is removed.
    pub fn add(&mut self, key: &[u8], value: Option<&[u8]>) {
        put_counted(&mut self.0, key);
        self.0.push(value.is_some().into());
        put_counted(&mut self.0, value.unwrap_or_default());
    }

    fn framed(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_counted(&mut bytes, &self.0);
        bytes
    }
}

pub struct Ledger {
    file: File,
    /// Where the batches are. None once one is missing.
    span: Option<(u64, u64)>,
    /// It is shortened when it is this long.
    longest: u64,
}

impl Ledger {
    pub fn new() -> io::Result<Self> {
        let file = standard_streams::above(|| memfd_create(c"nonic-ledger", MemfdFlags::CLOEXEC))?.into();
        let ledger = Self { file, span: Some((FRONT, FRONT)), longest: SHORT };
        ledger.start_at(FRONT).map(|()| ledger)
    }

    /// Goes on from where another writer was killed.
    pub fn open(file: OwnedFd) -> io::Result<(Self, Records)> {
        let mut ledger = Self { file: file.into(), span: None, longest: SHORT };
        let (records, span) = ledger.read()?;
        ledger.file.set_len(span.1)?;
        ledger.span = Some(span);
        Ok((ledger, records))
    }

    pub fn commit(&mut self, batch: &Batch) {
        if let Some(span) = self.span.filter(|_| !batch.0.is_empty()) {
            self.span = self.append(batch, span).inspect_err(|_| _ = self.start_at(0)).ok();
        }
    }

    fn append(&mut self, batch: &Batch, (start, end): (u64, u64)) -> io::Result<(u64, u64)> {
        let end = self.write(&batch.framed(), end)?;
        if end - start < self.longest {
            return Ok((start, end));
        }
        let mut digest = Batch::default();
        self.read()?.0.iter().for_each(|(key, value)| digest.add(key, Some(value)));
        let digest = digest.framed();
        self.longest = SHORT.max(4 * digest.len() as u64);
        if end - start < 2 * digest.len() as u64 {
            return Ok((start, end));
        }
        // The front can be overwritten only while a copy at the back stands in for it.
        self.write(&digest, end)?;
        self.start_at(end)?;
        let end = self.write(&digest, FRONT)?;
        self.write(&Batch::default().framed(), end)?;
        self.start_at(FRONT)?;
        self.file.set_len(end).map(|()| (FRONT, end))
    }

    fn start_at(&self, start: u64) -> io::Result<()> {
        self.write(&start.to_ne_bytes(), 0).map(drop)
    }

    /// Returns where the bytes end.
    fn write(&self, bytes: &[u8], at: u64) -> io::Result<u64> {
        let end = at + bytes.len() as u64;
        // Going past this limit raises SIGXFSZ rather than only failing.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < end) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(bytes, at).map(|()| end)
    }

    fn read(&self) -> io::Result<(Records, (u64, u64))> {
        let mut bytes = vec![0; self.file.metadata()?.len() as usize];
        self.file.read_exact_at(&mut bytes, 0)?;
        let start = bytes.first_chunk().map(|word| u64::from_ne_bytes(*word)).filter(|start| *start != 0);
        let mut rest =
            start.and_then(|start| bytes.get(start as usize..)).ok_or(io::ErrorKind::InvalidData)?;
        let (mut records, start) = (Records::new(), (bytes.len() - rest.len()) as u64);
        while let Some((batch, later)) = take_counted(rest).filter(|(batch, _)| !batch.is_empty()) {
            replay(batch, &mut records).ok_or(io::ErrorKind::InvalidData)?;
            rest = later;
        }
        Ok((records, (start, (bytes.len() - rest.len()) as u64)))
    }
}

impl AsFd for Ledger {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn replay(mut batch: &[u8], records: &mut Records) -> Option<()> {
    while !batch.is_empty() {
        let (key, rest) = take_counted(batch)?;
        let (has_value, rest) = rest.split_first()?;
        let (value, rest) = take_counted(rest)?;
        _ = if *has_value == 0 { records.remove(key) } else { records.insert(key.into(), value.into()) };
        batch = rest;
    }
    Some(())
}

fn put_counted(bytes: &mut Vec<u8>, more: &[u8]) {
    bytes.extend_from_slice(&(more.len() as u32).to_ne_bytes());
    bytes.extend_from_slice(more);
}

fn take_counted(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_ne_bytes(*length) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commit(ledger: &mut Ledger, changes: &[(u8, Option<&[u8]>)]) {
        let mut batch = Batch::default();
        changes.iter().for_each(|(key, value)| batch.add(&[*key], *value));
        ledger.commit(&batch);
    }

    fn reopen(ledger: &Ledger) -> io::Result<(Ledger, Records)> {
        Ledger::open(ledger.file.try_clone()?.into())
    }

    #[test]
    fn a_batch_that_was_cut_anywhere_is_absent_and_the_next_follows() {
        for missing in 1.. {
            let mut ledger = Ledger::new().unwrap();
            commit(&mut ledger, &[(1, Some(b"one")), (2, Some(b""))]);
            let whole = ledger.span.unwrap().1;
            commit(&mut ledger, &[(1, None), (3, Some(b"three"))]);
            let Some(cut) = Some(ledger.span.unwrap().1 - missing).filter(|cut| *cut >= whole) else {
                return;
            };
            ledger.file.set_len(cut).unwrap();
            let (mut heir, records) = reopen(&ledger).unwrap();
            assert_eq!(records, [(vec![1], b"one".to_vec()), (vec![2], vec![])].into());
            commit(&mut heir, &[(1, None)]);
            assert_eq!(reopen(&heir).unwrap().1, [(vec![2], vec![])].into());
        }
    }

    #[test]
    fn it_stays_short_and_loses_nothing() {
        let (mut ledger, mut expected) = (Ledger::new().unwrap(), Records::new());
        for round in 0..5000u32 {
            let (key, value) = ((round % 7) as u8, round.to_ne_bytes().repeat(250));
            commit(&mut ledger, &[(key, Some(&value))]);
            expected.insert(vec![key], value);
            assert!(ledger.file.metadata().unwrap().len() < FRONT + SHORT);
        }
        assert_eq!(reopen(&ledger).unwrap().1, expected);
    }

    #[test]
    fn one_that_misses_a_batch_is_not_believed() {
        let ledger = Ledger::new().unwrap();
        ledger.start_at(0).unwrap();
        assert!(reopen(&ledger).is_err());
    }
}
