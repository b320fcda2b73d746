//! Receiving many datagrams with one call.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use super::Marks;
use super::control::Control;

const DATAGRAMS: usize = 16;
const DATAGRAM_BYTES: usize = 64 << 10;

pub struct Inbox {
    bytes: Vec<u8>,
    slots: [Slot; DATAGRAMS],
    count: usize,
    /// How many the last call had room for.
    asked: usize,
}

#[derive(Clone, Copy)]
struct Slot {
    /// An IPv4 address fills its start.
    source: libc::sockaddr_in6,
    control: Control,
    length: usize,
}

pub struct Datagram<'a> {
    pub source: SocketAddr,
    pub marks: Marks,
    pub bytes: &'a [u8],
    /// Its place among those that the kernel merged.
    pub nth: u16,
}

impl Default for Inbox {
    fn default() -> Self {
        // SAFETY: all zeroes are a valid address.
        let slot = Slot { source: unsafe { std::mem::zeroed() }, control: Control::EMPTY, length: 0 };
        Self { bytes: vec![0; DATAGRAMS * DATAGRAM_BYTES], slots: [slot; _], count: 0, asked: DATAGRAMS }
    }
}

impl Inbox {
    /// Replaces its datagrams with those that are waiting. Returns whether there were any.
    #[inline]
    pub fn receive(&mut self, socket: impl AsFd) -> bool {
        self.receive_with(socket, 0)
    }

    /// The same for a thread that is sure to ask again. Asking for one is quicker, so it asks for more
    /// only while it keeps finding some.
    #[inline]
    pub fn poll(&mut self, socket: impl AsFd) -> bool {
        if self.count > 0 { self.receive(socket) } else { self.receive_up_to::<1>(socket, 0) }
    }

    /// Whether more may be waiting.
    pub fn is_full(&self) -> bool {
        self.count == self.asked
    }

    pub(super) fn receive_with(&mut self, socket: impl AsFd, flags: i32) -> bool {
        self.receive_up_to::<DATAGRAMS>(socket, flags)
    }

    fn receive_up_to<const MOST: usize>(&mut self, socket: impl AsFd, flags: i32) -> bool {
        let bytes = self.bytes.as_mut_ptr();
        let room = |nth| libc::iovec {
            iov_base: bytes.wrapping_add(nth * DATAGRAM_BYTES).cast(),
            iov_len: DATAGRAM_BYTES,
        };
        let mut rooms: [_; MOST] = std::array::from_fn(room);
        // SAFETY: all zeroes are valid headers.
        let mut headers: [libc::mmsghdr; MOST] = unsafe { std::mem::zeroed() };
        for ((libc::mmsghdr { msg_hdr: header, .. }, slot), room) in
            headers.iter_mut().zip(&mut self.slots).zip(&mut rooms)
        {
            (header.msg_name, header.msg_namelen) =
                ((&raw mut slot.source).cast(), size_of_val(&slot.source) as _);
            (header.msg_control, header.msg_controllen) =
                (slot.control.bytes.as_mut_ptr().cast(), slot.control.bytes.len() as _);
            (header.msg_iov, header.msg_iovlen) = (room, 1);
        }
        let (socket, flags) = (socket.as_fd().as_raw_fd(), flags | libc::MSG_DONTWAIT);
        // SAFETY: each header points to writable memory of the sizes that it gives.
        let count = unsafe {
            if MOST == 1 {
                let length = libc::syscall(libc::SYS_recvmsg, socket, &raw mut headers[0].msg_hdr, flags);
                headers[0].msg_len = length as u32;
                (length >= 0).into()
            } else {
                libc::syscall(libc::SYS_recvmmsg, socket, headers.as_mut_ptr(), MOST, flags, 0usize)
            }
        };
        (self.count, self.asked) = (count.max(0) as usize, MOST);
        for (slot, header) in self.slots.iter_mut().zip(&headers[..self.count]) {
            (slot.length, slot.control.len) = (header.msg_len as usize, header.msg_hdr.msg_controllen as _);
        }
        self.count > 0
    }

    /// Each datagram as it was on the wire.
    #[inline]
    pub fn datagrams(&self) -> impl Iterator<Item = Datagram<'_>> {
        self.merged().flat_map(|(source, control, bytes)| {
            let (mut marks, mut size) = (Marks::default(), bytes.len());
            for (kind, number) in control.numbers() {
                match kind {
                    (libc::SOL_UDP, libc::UDP_GRO) => size = number as usize,
                    (libc::SOL_IP, libc::IP_TOS) | (libc::SOL_IPV6, libc::IPV6_TCLASS) => {
                        marks.traffic_class = number as u8
                    }
                    (libc::SOL_IP, libc::IP_TTL) | (libc::SOL_IPV6, libc::IPV6_HOPLIMIT) => {
                        marks.hop_limit = number as u8
                    }
                    _ => {}
                }
            }
            let pieces = bytes.chunks(size.max(1)).chain(bytes.is_empty().then_some(bytes));
            pieces.enumerate().map(move |(nth, bytes)| Datagram { source, marks, bytes, nth: nth as u16 })
        })
    }

    #[inline]
    pub(super) fn merged(&self) -> impl Iterator<Item = (SocketAddr, &Control, &[u8])> {
        let rooms = self.bytes.chunks(DATAGRAM_BYTES);
        self.slots[..self.count]
            .iter()
            .zip(rooms)
            .map(|(slot, room)| (slot.address(), &slot.control, &room[..slot.length]))
    }
}

impl Slot {
    #[inline]
    fn address(&self) -> SocketAddr {
        let libc::sockaddr_in6 { sin6_family, sin6_port, sin6_flowinfo, sin6_addr, .. } = self.source;
        let port = u16::from_be(sin6_port);
        if i32::from(sin6_family) == libc::AF_INET {
            (Ipv4Addr::from(sin6_flowinfo.to_ne_bytes()), port).into()
        } else {
            (sin6_addr.s6_addr, port).into()
        }
    }
}
