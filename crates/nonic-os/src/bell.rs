//! A thread of the program that sleeps as it would in a system call, until another thread rings for it.
//!
//! The sleeper leaves tickets with whatever it is waiting for. They lapse when the sleep ends, so a
//! thread that is cancelled, or that jumps out of a signal handler, has nothing to take back.

use std::cell::RefCell;
use std::ffi::{c_int, c_long};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use libc::{pollfd, timespec};
use rustix::event::EventfdFlags;
use rustix::io::Errno;
use rustix::thread::futex::{self, Flags};

use crate::cancel::{PTHREAD_CANCEL_ASYNCHRONOUS, pthread_setcanceltype, syscall};
use crate::fork::Origin;
use crate::standard_streams;

/// How long a thread sleeps that can have no bell, because it is ending or has no descriptor left.
const NAP: Duration = Duration::from_millis(1);

thread_local! {
    static PLAIN: RefCell<Option<Own>> = const { RefCell::new(None) };
    static POLLED: RefCell<Option<Own>> = const { RefCell::new(None) };
}

struct Own {
    origin: Origin,
    bell: Arc<Bell>,
    /// The last is in use. A signal handler may outgrow one that its thread is about to sleep on, so none is freed.
    lists: Vec<Vec<pollfd>>,
}

struct Bell {
    /// It is the futex too.
    turn: AtomicU32,
    /// For a thread that waits for descriptors as well.
    descriptor: Option<OwnedFd>,
}

#[derive(Clone, Default)]
pub struct Ticket {
    bell: Weak<Bell>,
    turn: u32,
}

/// It holds nothing, so that a cancellation has nothing to drop.
#[derive(Clone, Copy)]
pub struct Sleep {
    bell: *const Bell,
    turn: u32,
    polled: *mut [pollfd],
    deadline: Option<Instant>,
}

/// Hand the ticket out, look once more, and then take the sleep. It also ends when one of `descriptors` is ready.
pub fn prepare(descriptors: &[pollfd], deadline: Option<Instant>) -> (Ticket, Sleep) {
    let key = if descriptors.is_empty() { &PLAIN } else { &POLLED };
    let prepared = key.try_with(|own| {
        let mut own = own.try_borrow_mut().ok()?;
        // The child may have given the descriptor's number to another file.
        std::mem::forget(own.take_if(|own| own.origin.is_inherited()));
        if own.is_none() {
            *own = Own::new(!descriptors.is_empty());
        }
        Some(own.as_mut()?.prepare(descriptors, deadline))
    });
    prepared.ok().flatten().unwrap_or_else(|| {
        let (polled, deadline) =
            (ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0), Some(Instant::now() + NAP));
        (Ticket::default(), Sleep { bell: ptr::null(), turn: 0, polled, deadline })
    })
}

/// Fills in `revents` with no wait, and with no call that a preload could take.
pub fn glance(descriptors: &mut [pollfd]) -> Result<(), Errno> {
    let (list, no_time) = (descriptors.as_mut_ptr(), timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the list has that many entries.
    let result = unsafe { libc::syscall(libc::SYS_ppoll, list, descriptors.len(), &no_time, 0usize, 0usize) };
    if result < 0 { Err(crate::last_errno()) } else { Ok(()) }
}

impl Own {
    fn new(is_polled: bool) -> Option<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        let descriptor = is_polled
            .then(|| standard_streams::above(|| rustix::event::eventfd(0, flags)))
            .transpose()
            .ok()?;
        Some(Self {
            origin: Origin::here(),
            bell: Arc::new(Bell { turn: 0.into(), descriptor }),
            lists: Vec::new(),
        })
    }

    fn prepare(&mut self, descriptors: &[pollfd], deadline: Option<Instant>) -> (Ticket, Sleep) {
        let turn = self.bell.turn.fetch_add(1, SeqCst).wrapping_add(1);
        let roomy = self.lists.pop_if(|list| list.capacity() > descriptors.len());
        let mut list = roomy.unwrap_or_else(|| Vec::with_capacity(2 * descriptors.len()));
        list.clear();
        if let Some(own) = &self.bell.descriptor {
            _ = rustix::io::read(own, &mut [0; 8]);
            list.push(pollfd { fd: own.as_raw_fd(), events: libc::POLLIN, revents: 0 });
            list.extend_from_slice(descriptors);
        }
        let polled = ptr::slice_from_raw_parts_mut(list.as_mut_ptr(), list.len());
        self.lists.extend(Some(list).filter(|list| !list.is_empty()));
        let ticket = Ticket { bell: Arc::downgrade(&self.bell), turn };
        (ticket, Sleep { bell: Arc::as_ptr(&self.bell), turn, polled, deadline })
    }
}

impl Bell {
    /// Returns whether the turn was still on. The descriptor stays readable until the next, so a sleep
    /// that a signal handler's own has come before ends at once.
    fn end(&self, turn: u32) -> bool {
        let was_on = self.turn.compare_exchange(turn, turn.wrapping_add(1), SeqCst, SeqCst).is_ok();
        if let Some(descriptor) = self.descriptor.as_ref().filter(|_| was_on) {
            _ = rustix::io::write(descriptor, &1u64.to_ne_bytes());
        }
        was_on
    }
}

impl Ticket {
    pub fn ring(&self) {
        if let Some(bell) =
            self.bell.upgrade().filter(|bell| bell.end(self.turn) && bell.descriptor.is_none())
        {
            _ = futex::wake(&bell.turn, Flags::PRIVATE, 1);
        }
    }

    pub fn has_lapsed(&self) -> bool {
        self.bell.upgrade().is_none_or(|bell| bell.turn.load(SeqCst) != self.turn)
    }
}

impl Sleep {
    /// It may end early, and is a cancellation point. A signal handler makes it fail with EINTR, unless
    /// it has `SA_RESTART` and the sleep has neither a deadline nor descriptors.
    ///
    /// # Safety
    ///
    /// The thread that prepared it takes it, before returning to the program.
    pub unsafe fn take(self) -> Result<(), Errno> {
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let mut left =
            left.map(|left| timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos().into() });
        let timeout = left.as_mut().map_or(0, |left| ptr::from_mut(left).expose_provenance());
        // SAFETY: the bell and the list last as long as their thread.
        let bell = unsafe { self.bell.as_ref() };
        let (call, arguments) = match bell {
            Some(Bell { turn, descriptor: None }) => {
                let wait = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
                (libc::SYS_futex, [turn.as_ptr().expose_provenance(), wait, self.turn as usize, timeout])
            }
            _ => (libc::SYS_ppoll, [self.polled.expose_provenance(), self.polled.len(), timeout, 0]),
        };
        // SAFETY: as above, and these are the arguments that each call takes.
        let errno = unsafe { cancellable(call, &arguments) };
        bell.inspect(|bell| _ = bell.end(self.turn));
        if matches!(errno, 0 | libc::EAGAIN | libc::ETIMEDOUT) {
            Ok(())
        } else {
            Err(Errno::from_raw_os_error(errno))
        }
    }
}

/// Gives the call's errno, or 0. This frame has nothing to drop, wherever it is cancelled.
///
/// # Safety
///
/// The arguments are valid for the system call.
#[inline(never)]
unsafe extern "C-unwind" fn cancellable(call: c_long, &[first, second, third, fourth]: &[usize; 4]) -> c_int {
    let mut previous = 0;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &mut previous);
        let errno = if syscall(call, first, second, third, fourth, 0usize) < 0 {
            *libc::__errno_location()
        } else {
            0
        };
        pthread_setcanceltype(previous, &mut previous);
        errno
    }
}
