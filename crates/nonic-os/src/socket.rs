//! Message sockets between processes of one user, which can carry a descriptor.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::uninherited::Uninherited;

/// The longest message.
const MAX_MESSAGE: usize = 64 << 10;

pub type Message = (Vec<u8>, Option<Uninherited>);

/// Listens on an abstract address, which belongs to the network namespace and leaves no file.
pub struct Listener(Uninherited);

impl Listener {
    pub fn bind(name: &str) -> Result<Self, Errno> {
        let socket = open()?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, i32::MAX)?;
        Ok(Self(socket))
    }

    /// The socket does not block.
    pub fn accept(&self) -> Result<Socket, Errno> {
        Uninherited::open(|| net::accept_with(&self.0, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK))
            .map(Socket)
    }
}

pub struct Socket(Uninherited);

impl Socket {
    /// Gives `AGAIN` if the listener's queue is full, since another user could keep it so for ever.
    pub fn connect(name: &str) -> Result<Self, Errno> {
        let socket = open()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        rustix::io::ioctl_fionbio(&socket, false)?;
        Ok(Self(socket))
    }

    /// Two connected sockets. The first does not block.
    pub fn pair() -> Result<(Self, Self), Errno> {
        Uninherited::open_with(|list| {
            let (near, far) =
                net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
            rustix::io::ioctl_fionbio(&near, true)?;
            Ok((Self(list(near)?), Self(list(far)?)))
        })
    }

    pub fn is_same_user(&self) -> bool {
        is_same_user(self.as_fd())
    }

    pub fn peer_pid(&self) -> Option<i32> {
        peer(self.as_fd()).map(|peer| peer.pid).filter(|pid| *pid != 0)
    }

    pub fn send(&self, message: &[u8], descriptor: Option<BorrowedFd>) -> Result<(), Errno> {
        self.send_with(message, descriptor, SendFlags::empty())
    }

    pub fn try_send(&self, message: &[u8], descriptor: Option<BorrowedFd>) -> Result<(), Errno> {
        self.send_with(message, descriptor, SendFlags::DONTWAIT)
    }

    fn send_with(
        &self,
        message: &[u8],
        descriptor: Option<BorrowedFd>,
        flags: SendFlags,
    ) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        retry_on_intr(|| {
            net::sendmsg(self, &[IoSlice::new(message)], &mut control, flags | SendFlags::NOSIGNAL)
        })
        .map(drop)
    }

    /// Gives `CONNRESET` once the other end has closed. A descriptor for which this process has no
    /// room is missing.
    pub fn receive(&self) -> Result<Message, Errno> {
        // An end that closes with anything unread causes one error, ahead of what it had sent.
        let once = || receive(self.as_fd(), RecvFlags::empty());
        once().or_else(|errno| if errno == Errno::CONNRESET { once() } else { Err(errno) })
    }

    /// Ends the connection, whoever else holds a copy of the descriptor.
    pub fn shut_down(&self) {
        _ = net::shutdown(self, net::Shutdown::Both);
    }
}

/// Every message that is waiting. Each stays where it is, with its descriptor.
pub fn peek_at_all(socket: BorrowedFd) -> Result<Vec<Message>, Errno> {
    let set_offset =
        |offset: i32| crate::udp::set_option(socket, (libc::SOL_SOCKET, libc::SO_PEEK_OFF), offset);
    let (mut all, mut offset) = (Vec::new(), 0);
    let outcome = loop {
        match set_offset(offset).and_then(|()| receive(socket, RecvFlags::PEEK | RecvFlags::DONTWAIT)) {
            Ok(next) => {
                offset += next.0.len() as i32;
                all.push(next);
            }
            Err(Errno::AGAIN) => break Ok(all),
            Err(errno) => break Err(errno),
        }
    };
    set_offset(-1).and(outcome)
}

fn receive(socket: BorrowedFd, flags: RecvFlags) -> Result<Message, Errno> {
    let measuring = flags | RecvFlags::PEEK | RecvFlags::TRUNC;
    let (_, length @ 1..) = retry_on_intr(|| net::recv(socket, &mut [0; 0], measuring))? else {
        return Err(Errno::CONNRESET);
    };
    let mut message = vec![0; length.min(MAX_MESSAGE)];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (pieces, flags) = (&mut [IoSliceMut::new(&mut message)], flags | RecvFlags::CMSG_CLOEXEC);
    let (received, descriptor) = Uninherited::open_with(|list| {
        let received = retry_on_intr(|| net::recvmsg(socket, pieces, &mut control, flags))?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => list(descriptors.next()?).ok(),
            _ => None,
        });
        Ok((received, descriptor))
    })?;
    if received.flags.contains(ReturnFlags::TRUNC) { Err(Errno::MSGSIZE) } else { Ok((message, descriptor)) }
}

pub(crate) fn is_same_user(socket: BorrowedFd) -> bool {
    peer(socket).is_some_and(|peer| peer.uid == rustix::process::geteuid().as_raw())
}

fn peer(socket: BorrowedFd) -> Option<libc::ucred> {
    // A peer outside this PID namespace has the ID 0, which rustix's credentials cannot hold.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut size) = (&raw mut peer, size_of_val(&peer) as libc::socklen_t);
    let (socket, level, name) = (socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `place` has `size` writable bytes.
    let failed = unsafe { libc::syscall(libc::SYS_getsockopt, socket, level, name, place, &raw mut size) };
    (failed == 0).then_some(peer)
}

fn open() -> Result<Uninherited, Errno> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Uninherited::open(|| net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None))
}

impl From<Uninherited> for Socket {
    fn from(descriptor: Uninherited) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
