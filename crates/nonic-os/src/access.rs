//! Copying straight to and from another process, in a way that its owner can revoke.
//!
//! A visitor first posts what it is about to touch in the owner's [`Visits`], then checks that it
//! still may, and then has the kernel read the remote `iovec` out of that post. An owner first
//! withdraws the permission, then zeroes the length in each matching post, and waits only for
//! visitors that may be inside the system call. One that is stopped will find nothing to copy.

use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};
use std::time::{Duration, Instant};

use arrayvec::ArrayVec;
use rustix::io::Errno;

use crate::cancel::NoCancel;
use crate::pulse::Tid;
use crate::span::{MAX_SPANS, Span, TAIL};
use crate::standard_streams;

const POSTS: usize = 256;

/// A visitor that spends this long in an ordinary sleep is in a signal handler or a frozen cgroup,
/// and a thread that runs this long after its process died is a stranger with the same ID.
const LONGEST_COPY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// One copy, as its visitor describes it.
#[derive(Clone, Copy)]
pub struct Visit {
    /// The visiting process, by a number that is not zero.
    pub visitor: u32,
    /// What the permission rests on. Revoking either of these revokes the visit.
    pub grounds: [u32; 2],
    pub direction: Direction,
    /// In the owner's address space.
    pub address: usize,
}

/// Why a copy did not happen, or not all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The permission was withdrawn, or may have been. Nothing was copied.
    Revoked,
    /// Every post is taken, or the pages are being moved. Nothing was copied.
    Crowded,
    /// The kernel does not let this process touch that one.
    Denied,
    /// The owner has ended.
    Gone,
    /// A page on one side or the other is unmapped or protected.
    BadPage,
}

#[repr(C)]
pub struct Visits {
    /// How many posts have ever been used, so that an owner need not read the rest.
    used: AtomicU32,
    /// The start and end of pages that are being moved, which nobody may write.
    barred: [AtomicUsize; 2],
    posts: [Post; POSTS],
}

#[repr(C, align(128))]
struct Post {
    /// The visitor's process and thread, or zero when the post is free.
    holder: AtomicU64,
    /// Counts the visits that have ended.
    ended: AtomicU32,
    grounds: [AtomicU32; 2],
    iovec: [AtomicUsize; 2],
}

impl Visits {
    /// Copies between `local` and the owner's memory. `owner` names the thread that holds the
    /// owner's pulse, if the permission still stands.
    pub fn copy(&self, visit: Visit, local: &[Span], owner: impl Fn() -> Option<Tid>) -> Result<(), Failure> {
        let mut pieces: ArrayVec<Span, { MAX_SPANS + 1 }> = local.iter().copied().collect();
        let Some(last) = pieces.pop() else { return Ok(()) };
        // The kernel copies one piece at a time, so this makes the last bytes land last.
        let (body, tail) = last.split(last.len().saturating_sub(TAIL));
        pieces.extend([body, tail].into_iter().filter(|piece| !piece.is_empty()));
        if cfg!(target_arch = "x86_64") || pieces.len() == 1 {
            return self.copy_once(visit, &pieces, &owner);
        }
        // Other processors do not keep the order of those pieces.
        pieces.pop();
        self.copy_once(visit, &pieces, &owner)?;
        self.copy_once(Visit { address: visit.address + total(&pieces), ..visit }, &[tail], &owner)
    }

    fn copy_once(
        &self,
        visit: Visit,
        local: &[Span],
        owner: &impl Fn() -> Option<Tid>,
    ) -> Result<(), Failure> {
        let post = self.claim(visit.visitor).ok_or(Failure::Crowded)?;
        let len = total(local);
        post.grounds.iter().zip(visit.grounds).for_each(|(word, ground)| word.store(ground, Relaxed));
        post.iovec[0].store(visit.address, Relaxed);
        post.iovec[1].store(len, Release);
        fence(SeqCst);
        if visit.direction == Direction::Write && self.is_barred(visit.address..visit.address + len) {
            post.vacate();
            return Err(Failure::Crowded);
        }
        let copied = owner().map(|owner| transfer(owner, visit.direction, local, post.iovec.as_ptr().cast()));
        post.vacate();
        match copied {
            Some(Ok(copied)) if copied == len => Ok(()),
            None | Some(Ok(0)) => Err(Failure::Revoked),
            Some(Ok(_) | Err(Errno::FAULT)) => Err(Failure::BadPage),
            Some(Err(Errno::SRCH)) => Err(Failure::Gone),
            Some(Err(_)) => Err(Failure::Denied),
        }
    }

    fn claim(&self, visitor: u32) -> Option<&Post> {
        let holder = u64::from(visitor) << 32 | u64::from(cached_tid(visitor).0);
        let is_taken = |post: &Post| {
            post.holder.load(Relaxed) == 0 && post.holder.compare_exchange(0, holder, AcqRel, Relaxed).is_ok()
        };
        let index = self.posts.iter().position(is_taken)?;
        if self.used.load(Relaxed) <= index as u32 {
            self.used.fetch_max(index as u32 + 1, Relaxed);
        }
        Some(&self.posts[index])
    }

    /// Returns once no visit that rests on `ground` is under way or can begin. The caller has
    /// already withdrawn the permission. `is_alive` is asked about visiting processes.
    pub fn revoke(&self, ground: u32, is_alive: impl Fn(u32) -> bool) {
        self.end_matching(|post| post.grounds.iter().any(|word| word.load(Relaxed) == ground), is_alive);
    }

    /// Runs `work` while no visitor writes to `range`. One thread at a time may.
    pub fn bar_during(&self, range: Range<usize>, is_alive: impl Fn(u32) -> bool, work: impl FnOnce()) {
        self.barred[0].store(range.start, Relaxed);
        self.barred[1].store(range.end, Relaxed);
        // Another thread may have zeroed the length, and still be waiting for that visit.
        let overlaps = |post: &Post| {
            let (start, len) = (post.iovec[0].load(Relaxed), post.iovec[1].load(Acquire));
            len == 0 || self.is_barred(start..start.saturating_add(len))
        };
        self.end_matching(overlaps, is_alive);
        work();
        self.barred[1].store(0, Release);
    }

    #[inline]
    fn is_barred(&self, range: Range<usize>) -> bool {
        range.start < self.barred[1].load(Acquire) && self.barred[0].load(Relaxed) < range.end
    }

    fn end_matching(&self, matches: impl Fn(&Post) -> bool, is_alive: impl Fn(u32) -> bool) {
        fence(SeqCst);
        for post in self.posts_in_use() {
            let ended = post.ended.load(Acquire);
            let holder = post.holder.load(Acquire);
            if holder != 0 && matches(post) {
                post.iovec[1].store(0, SeqCst);
                let is_over = || post.ended.load(Acquire) != ended || post.holder.load(Acquire) != holder;
                wait_out(Tid(holder as u32), is_over, || is_alive((holder >> 32) as u32));
            }
        }
    }

    /// Disarms every visit to an owner that has ended, before its thread ID can be used again.
    pub fn disarm(&self) {
        fence(SeqCst);
        self.posts_in_use().for_each(|post| post.iovec[1].store(0, SeqCst));
    }

    /// Frees the posts that a visitor held when it ended.
    pub fn forget(&self, has_gone: impl Fn(u32) -> bool) {
        self.posts_in_use()
            .filter(|post| has_gone((post.holder.load(Acquire) >> 32) as u32))
            .for_each(Post::vacate);
    }

    fn posts_in_use(&self) -> impl Iterator<Item = &Post> {
        self.posts.iter().take(self.used.load(Relaxed) as usize)
    }
}

impl Post {
    fn vacate(&self) {
        self.ended.store(self.ended.load(Relaxed).wrapping_add(1), Release);
        self.holder.store(0, Release);
    }
}

/// The thread's ID without a system call. A forked child visits under a new number, and so asks again.
#[inline(never)]
pub fn cached_tid(visitor: u32) -> Tid {
    thread_local!(static CACHE: std::cell::Cell<(u32, Tid)> = const { std::cell::Cell::new((0, Tid(0))) });
    if CACHE.get().0 != visitor {
        CACHE.set((visitor, Tid::current()));
    }
    CACHE.get().1
}

/// Waits until `is_over`, or until the thread is seen somewhere other than in a copy.
pub(crate) fn wait_out(thread: Tid, is_over: impl Fn() -> bool, is_alive: impl Fn() -> bool) {
    let _no_cancel = NoCancel::begin();
    let mut last_seen_at_work = Instant::now();
    while !is_over() && last_seen_at_work.elapsed() < LONGEST_COPY {
        match (run_state(thread), is_alive()) {
            (Some('T' | 't' | 'Z' | 'X'), _) | (Some('S') | None, false) => return,
            (Some('D'), _) if is_frozen(thread) => return,
            (Some('R' | 'D'), true) => last_seen_at_work = Instant::now(),
            _ => {}
        }
        std::thread::sleep(Duration::from_micros(20));
    }
}

/// The state letter of proc_pid_stat(5), which follows the command's name in brackets.
fn run_state(Tid(tid): Tid) -> Option<char> {
    let stat = standard_streams::avoid(|| std::fs::read(format!("/proc/{tid}/task/{tid}/stat"))).ok()?;
    stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2).map(|state| char::from(*state))
}

/// The first cgroup freezer shows a thread in the same state as one that is waiting for a page.
fn is_frozen(Tid(tid): Tid) -> bool {
    standard_streams::avoid(|| std::fs::read_to_string(format!("/proc/{tid}/task/{tid}/wchan")))
        .is_ok_and(|place| place.contains("refrigerator"))
}

/// Reads one word of another process, with no post. It shows whether the kernel allows copies.
pub(crate) fn peek(owner: Tid, address: usize) -> Option<u64> {
    let mut word = [0; 8];
    let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), iov_len: word.len() };
    (transfer(owner, Direction::Read, &[Span::of(&mut word)], &remote) == Ok(8))
        .then(|| u64::from_ne_bytes(word))
}

pub fn peek_at_parent(address: usize) -> Option<u64> {
    peek(Tid(std::os::unix::process::parent_id()), address)
}

fn transfer(
    owner: Tid,
    direction: Direction,
    local: &[Span],
    remote: *const libc::iovec,
) -> Result<usize, Errno> {
    let call = match direction {
        Direction::Read => libc::process_vm_readv,
        Direction::Write => libc::process_vm_writev,
    };
    // SAFETY: a span has the layout of an `iovec` and covers memory that may be touched. The
    // kernel checks `remote` and what it names.
    let copied =
        unsafe { call(owner.0.cast_signed(), local.as_ptr().cast(), local.len() as _, remote, 1, 0) };
    usize::try_from(copied).map_err(|_| crate::last_errno())
}

fn total(pieces: &[Span]) -> usize {
    pieces.iter().map(|piece| piece.len()).sum()
}

/// Lets the user's other processes copy to and from this one where Yama would refuse them.
pub fn admit_same_user() {
    // Without Yama this fails, and is not needed.
    _ = rustix::process::set_ptracer(rustix::process::PTracer::Any);
}
