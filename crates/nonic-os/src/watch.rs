//! A set of sockets, and which of them are ready.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use arrayvec::ArrayVec;
pub use rustix::event::epoll::EventFlags as Interest;
use rustix::event::epoll::{self, Event, EventData};
use rustix::io::Errno;

use crate::fork::Origin;
use crate::standard_streams;

const MOST_READY: usize = 64;

/// It is readable while any of its sockets is ready.
pub struct Watch {
    epoll: OwnedFd,
    /// A forked child shares the set, and must leave it as it is.
    origin: Origin,
}

impl Watch {
    pub fn new() -> Result<Arc<Self>, Errno> {
        Ok(Arc::new(Self {
            epoll: standard_streams::above(|| epoll::create(epoll::CreateFlags::CLOEXEC))?,
            origin: Origin::here(),
        }))
    }

    /// The tokens of some that are ready. The others come first next time.
    #[inline]
    pub fn ready(&self) -> ArrayVec<u64, MOST_READY> {
        let mut room = [MaybeUninit::uninit(); MOST_READY];
        let found = await_events(&self.epoll, &mut room, Some(Duration::ZERO)).unwrap_or_default();
        found.iter().map(|event| event.data.u64()).collect()
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

/// rustix leaves this call's last argument unset, which valgrind reports in the program. A time-out is
/// cut to 24 days.
#[inline]
pub fn await_events(
    epoll: impl AsFd,
    room: &mut [MaybeUninit<Event>],
    timeout: Option<Duration>,
) -> Result<&[Event], Errno> {
    let millis = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as isize;
    let (epoll, timeout) = (epoll.as_fd().as_raw_fd() as isize, timeout.map_or(-1, millis));
    // SAFETY: an `Event` has the kernel's layout, and the call fills in as many as it says.
    unsafe {
        let count = libc::syscall(
            libc::SYS_epoll_pwait,
            epoll,
            room.as_mut_ptr(),
            room.len(),
            timeout,
            0usize,
            0usize,
        );
        let count = usize::try_from(count).map_err(|_| crate::last_errno())?;
        Ok(std::slice::from_raw_parts(room.as_ptr().cast(), count))
    }
}

/// A socket that is in at most one set. Closing alone would leave it there while any copy is open.
pub struct Watched<S: AsFd> {
    pub socket: S,
    place: Option<(Arc<Watch>, u64, Interest)>,
}

impl<S: AsFd> Watched<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, place: None }
    }

    /// With no interest it leaves the set, which would otherwise still report its errors.
    #[inline]
    pub fn watch(&mut self, watch: &Arc<Watch>, token: u64, interest: Interest) -> Result<(), Errno> {
        let data = EventData::new_u64(token);
        match &mut self.place {
            Some((own, own_token, own_interest)) if Arc::ptr_eq(own, watch) && !interest.is_empty() => {
                if (*own_token, *own_interest) != (token, interest) {
                    epoll::modify(&watch.epoll, &self.socket, data, interest)?;
                    (*own_token, *own_interest) = (token, interest);
                }
            }
            _ => {
                self.unwatch();
                if !interest.is_empty() {
                    epoll::add(&watch.epoll, &self.socket, data, interest)?;
                    self.place = Some((watch.clone(), token, interest));
                }
            }
        }
        Ok(())
    }

    pub fn unwatch(&mut self) {
        if let Some((watch, ..)) = self.place.take().filter(|(watch, ..)| !watch.origin.is_inherited()) {
            _ = epoll::delete(&watch.epoll, &self.socket);
        }
    }
}

impl<S: AsFd> Drop for Watched<S> {
    fn drop(&mut self) {
        self.unwatch();
    }
}
