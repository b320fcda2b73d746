//! `epoll` for sockets and ordinary descriptors. The kernel has the ordinary ones.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use libc::pollfd;
use nonic_os::bell::{self, Ticket};
use nonic_os::sync::Mutex;
use nonic_os::watch::await_events;
use nonic_os::{Errno, standard_streams};
use rustix::event::epoll::{self, EventData, EventFlags};

use super::call::Step;
use super::socket::Socket;
use super::{Result, descriptors};

/// The most that one wait takes from the kernel.
const MOST_ORDINARY: usize = 256;

/// As in an `epoll_event`.
#[derive(Clone, Copy)]
pub struct Interest {
    pub events: u32,
    pub data: u64,
}

pub struct PollSet {
    kernel: OwnedFd,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    by_descriptor: BTreeMap<RawFd, Member>,
    /// Who was reported last, so that all get turns when not all fit. None stands for the kernel's.
    last_reported: Option<RawFd>,
    sleepers: Vec<Ticket>,
}

struct Member {
    socket: Weak<Socket>,
    interest: Interest,
    /// For one that is edge-triggered, the socket's count of changes when it was last reported.
    seen: Option<u64>,
    is_spent: bool,
}

impl PollSet {
    pub fn open() -> Result<RawFd> {
        let kernel = standard_streams::above(|| epoll::create(epoll::CreateFlags::CLOEXEC))?;
        Ok(descriptors::add_poll_set(Self { kernel, members: Mutex::default() }))
    }

    pub fn find(descriptor: RawFd) -> Result<Arc<Self>> {
        descriptors::find_poll_set(descriptor)
    }

    pub fn add(&self, descriptor: BorrowedFd, interest: Interest) -> Result<()> {
        self.edit(descriptor, false, Some(interest)).unwrap_or_else(|| {
            epoll::add(self, descriptor, EventData::new_u64(interest.data), interest.flags())
        })
    }

    pub fn modify(&self, descriptor: BorrowedFd, interest: Interest) -> Result<()> {
        self.edit(descriptor, true, Some(interest)).unwrap_or_else(|| {
            epoll::modify(self, descriptor, EventData::new_u64(interest.data), interest.flags())
        })
    }

    pub fn delete(&self, descriptor: BorrowedFd) -> Result<()> {
        self.edit(descriptor, true, None).unwrap_or_else(|| epoll::delete(self, descriptor))
    }

    /// None if the descriptor is an ordinary one.
    fn edit(
        &self,
        descriptor: BorrowedFd,
        is_member: bool,
        interest: Option<Interest>,
    ) -> Option<Result<()>> {
        let descriptor = descriptor.as_raw_fd();
        let socket = Arc::downgrade(&descriptors::find_socket(descriptor).ok()?);
        let Members { by_descriptor, sleepers, .. } = &mut *self.members.lock();
        // A socket that was closed has left the set, though its entry may still be here.
        if by_descriptor.get(&descriptor).is_some_and(|member| member.socket.ptr_eq(&socket)) != is_member {
            return Some(Err(if is_member { Errno::NOENT } else { Errno::EXIST }));
        }
        by_descriptor.remove(&descriptor);
        by_descriptor.extend(
            interest.map(|interest| (descriptor, Member { socket, interest, seen: None, is_spent: false })),
        );
        sleepers.drain(..).for_each(|sleeper| sleeper.ring());
        Some(Ok(()))
    }

    /// Gives at most `room` of those that are ready.
    pub fn wait(&self, room: usize, deadline: Option<Instant>) -> Result<Step<Vec<Interest>>> {
        let began = Instant::now();
        loop {
            let mut members = self.members.lock();
            let ((ready, spin), now) = (self.collect(&mut members, room)?, Instant::now());
            if !ready.is_empty() || deadline.is_some_and(|deadline| deadline <= now) {
                return Ok(Step::Done(ready));
            }
            if now >= began + spin {
                let kernel = pollfd { fd: self.kernel.as_raw_fd(), events: libc::POLLIN, revents: 0 };
                let (ticket, sleep) = bell::prepare(&[kernel], deadline);
                members.enlist(ticket);
                return Ok(Step::Sleep(sleep));
            }
        }
    }

    /// Also gives how long it is worth polling.
    fn collect(&self, members: &mut Members, room: usize) -> Result<(Vec<Interest>, Duration)> {
        let (mut ready, mut spin) = (Vec::new(), Duration::ZERO);
        let mut turns: Vec<_> =
            [None].into_iter().chain(members.by_descriptor.keys().copied().map(Some)).collect();
        let served = turns.partition_point(|turn| *turn <= members.last_reported);
        turns.rotate_left(served);
        for turn in turns {
            let before = ready.len();
            match turn {
                _ if before == room => break,
                Some(descriptor) => ready.extend(members.report(descriptor, &mut spin)),
                None => ready.extend(self.ordinary(room - before)?),
            }
            if ready.len() > before {
                members.last_reported = turn;
            }
        }
        Ok((ready, spin))
    }

    fn ordinary(&self, room: usize) -> Result<Vec<Interest>> {
        let mut room = vec![MaybeUninit::uninit(); room.min(MOST_ORDINARY)];
        let events = await_events(self, &mut room, Some(Duration::ZERO))?;
        let interest = |&epoll::Event { flags, data }| Interest { events: flags.bits(), data: data.u64() };
        Ok(events.iter().map(interest).collect())
    }
}

impl Members {
    fn report(&mut self, descriptor: RawFd, spin: &mut Duration) -> Option<Interest> {
        let member = self.by_descriptor.get_mut(&descriptor).filter(|member| !member.is_spent)?;
        let glance = member.socket.upgrade().map(|socket| socket.glance(member.interest.events));
        let Some((events, glance)) = glance.and_then(|glance| Some((glance.events?, glance))) else {
            self.by_descriptor.remove(&descriptor);
            return None;
        };
        *spin = glance.spin.max(*spin);
        if events == 0 || member.seen == Some(glance.changes) {
            return None;
        }
        member.seen = member.interest.flags().contains(EventFlags::ET).then_some(glance.changes);
        member.is_spent = member.interest.flags().contains(EventFlags::ONESHOT);
        Some(Interest { events, ..member.interest })
    }

    fn enlist(&mut self, ticket: Ticket) {
        for Member { socket, interest, seen, .. } in
            self.by_descriptor.values().filter(|member| !member.is_spent)
        {
            socket.upgrade().inspect(|socket| socket.ring_when(interest.events, *seen, &ticket));
        }
        self.sleepers.retain(|sleeper| !sleeper.has_lapsed());
        self.sleepers.push(ticket);
    }
}

impl Interest {
    fn flags(self) -> EventFlags {
        EventFlags::from_bits_retain(self.events)
    }
}

impl AsFd for PollSet {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.kernel.as_fd()
    }
}
