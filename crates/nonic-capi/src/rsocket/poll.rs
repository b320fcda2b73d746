//! The three ways of waiting for several descriptors.

use std::ffi::{c_int, c_short, c_ulong};
use std::os::fd::BorrowedFd;
use std::slice;
use std::time::{Duration, Instant};

use libc::{
    POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, epoll_event, fd_set, nfds_t, pollfd, timeval,
};
use nonic::raw::rsocket::{self, Interest, PollSet, Step};
use rustix::process::{Resource, getrlimit};

use super::waiting::{alone, deadline_in_milliseconds, until_done};
use crate::entry::{Errno, MinusOne, answer, given, require};

/// For each of `select`'s sets, what it asks for and what counts as an answer.
const SETS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];

const WORD_BITS: usize = c_ulong::BITS as usize;

blocking_export!(
    fn rpoll(entries: *mut pollfd, count: nfds_t, timeout: c_int) -> MinusOne<c_int> {
        let ready = until_done(&mut deadline_in_milliseconds(timeout), |deadline| {
            require(count as usize == within_limit(count as usize))?;
            let entries = match count {
                0 => &mut [],
                _ if entries.is_null() => return Err(Errno::FAULT),
                // SAFETY: the caller lends that many.
                _ => unsafe { slice::from_raw_parts_mut(entries, count as usize) },
            };
            rsocket::poll(entries, *deadline)
        });
        answer::<MinusOne, c_int>(ready.map(|ready| ready as c_int))
    }

    /// As on Linux, it leaves the time that was not used.
    fn rselect(
        count: c_int,
        readable: *mut fd_set,
        writable: *mut fd_set,
        exceptional: *mut fd_set,
        timeout: Option<&mut timeval>,
    ) -> MinusOne<c_int> {
        let patience = timeout.as_deref().map(duration_of);
        if count < 0 || patience == Some(None) {
            return answer::<MinusOne, c_int>(Err(Errno::INVAL));
        }
        let mut deadline = patience.flatten().and_then(|patience| Instant::now().checked_add(patience));
        let sets = [readable, writable, exceptional].map(<*mut fd_set>::cast);
        // SAFETY: the caller lends sets of that many bits.
        let ready = until_done(&mut deadline, |deadline| unsafe {
            select(within_limit(count as usize), sets, *deadline)
        });
        if let Some((timeout, deadline)) = timeout.zip(deadline) {
            *timeout = timeval_of(deadline.saturating_duration_since(Instant::now()));
        }
        answer::<MinusOne, c_int>(ready)
    }

    fn repoll_wait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) -> MinusOne<c_int> {
        answer::<MinusOne, c_int>(until_done(&mut deadline_in_milliseconds(timeout), |deadline| {
            require(room > 0 && !events.is_null())?;
            PollSet::find(set)?.wait(room as usize, *deadline)?.and_then(|ready| {
                for (place, interest) in ready.iter().enumerate() {
                    // SAFETY: the caller lends room for that many.
                    unsafe {
                        events.add(place).write(epoll_event { events: interest.events, u64: interest.data })
                    };
                }
                Ok(ready.len() as c_int)
            })
        }))
    }
);

export!(
    fn repoll_create(flags: c_int) -> MinusOne<c_int> {
        require(flags & !libc::EPOLL_CLOEXEC == 0)?;
        alone(PollSet::open)
    }

    fn repoll_ctl(set: c_int, operation: c_int, member: c_int, event: Option<&epoll_event>) -> MinusOne<()> {
        let interest = given(event).map(|event| Interest { events: event.events, data: event.u64 });
        // SAFETY: it is only passed to the kernel, which checks it.
        let member = (member >= 0).then(|| unsafe { BorrowedFd::borrow_raw(member) }).ok_or(Errno::BADF)?;
        alone(|| match operation {
            libc::EPOLL_CTL_ADD => PollSet::find(set)?.add(member, interest?),
            libc::EPOLL_CTL_MOD => PollSet::find(set)?.modify(member, interest?),
            libc::EPOLL_CTL_DEL => PollSet::find(set)?.delete(member),
            _ => Err(Errno::INVAL),
        })
    }
);

/// None if it is negative.
pub fn duration_of(time: &timeval) -> Option<Duration> {
    let seconds = Duration::from_secs(time.tv_sec.try_into().ok()?);
    Some(seconds.saturating_add(Duration::from_micros(time.tv_usec.try_into().ok()?)))
}

pub fn timeval_of(time: Duration) -> timeval {
    timeval { tv_sec: time.as_secs() as _, tv_usec: time.subsec_micros().into() }
}

/// No more descriptors than the process can have. A short list is not worth asking the kernel about.
fn within_limit(count: usize) -> usize {
    let limit = (count > libc::FD_SETSIZE).then(|| getrlimit(Resource::Nofile).current).flatten();
    limit.map_or(count, |limit| count.min(limit as usize))
}

/// # Safety
///
/// Each set is null, or has `count` bits in whole words.
unsafe fn select(
    count: usize,
    sets: [*mut c_ulong; 3],
    deadline: Option<Instant>,
) -> Result<Step<c_int>, Errno> {
    let sets = || sets.into_iter().zip(SETS).filter(|(set, _)| !set.is_null());
    let place = |set: *mut c_ulong, descriptor: usize| {
        (set.wrapping_add(descriptor / WORD_BITS), 1 << (descriptor % WORD_BITS))
    };
    let entry = |descriptor| {
        // SAFETY: the caller's promise.
        let has_it = |(word, bit): (*mut c_ulong, c_ulong)| unsafe { *word } & bit != 0;
        let events =
            sets().filter(|(set, _)| has_it(place(*set, descriptor))).map(|(_, (asked, _))| asked).sum();
        (events != 0).then_some(pollfd { fd: descriptor as c_int, events, revents: 0 })
    };
    let answers = |entry: pollfd| {
        sets().filter(move |(_, (asked, answer))| entry.events & asked != 0 && entry.revents & answer != 0)
    };
    let mut entries: Vec<_> = (0..count).filter_map(entry).collect();
    // `poll` reports a hang-up that was not asked for. If nothing else is ready, the wait goes on without that one.
    loop {
        if let Step::Sleep(sleep) = rsocket::poll(&mut entries, deadline)? {
            return Ok(Step::Sleep(sleep));
        } else if entries.iter().any(|entry| entry.revents & POLLNVAL != 0) {
            return Err(Errno::BADF);
        } else if entries.iter().all(|entry| entry.revents == 0)
            || entries.iter().any(|entry| answers(*entry).count() > 0)
        {
            break;
        }
        entries.retain(|entry| entry.revents == 0);
    }
    // SAFETY: the caller's promise.
    sets().for_each(|(set, _)| unsafe { set.write_bytes(0, count.div_ceil(WORD_BITS)) });
    let ready =
        entries.iter().flat_map(|entry| answers(*entry).map(|(set, _)| place(set, entry.fd as usize)));
    // SAFETY: likewise.
    Ok(Step::Done(ready.inspect(|(word, bit)| unsafe { **word |= bit }).count() as c_int))
}
