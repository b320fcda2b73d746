//! Reading, writing and mapping.

use std::ffi::{c_int, c_void};
use std::ptr;

use libc::{iovec, msghdr, off_t, sockaddr, socklen_t};
use nonic::raw::rsocket::{Call, Kind, Pieces, ReadFlags, Received, Step, find_socket};
use nonic_os::span::Span;

use super::address::{self, Place};
use super::waiting::{alone, until_done};
use crate::entry::{Errno, MinusOne, answer, array, require};

/// The other flags are only hints.
const UNSUPPORTED: c_int = libc::MSG_OOB | libc::MSG_ERRQUEUE;

/// The program's buffers, which it lends for the whole of its call.
#[derive(Clone, Copy)]
enum Buffers {
    One(iovec),
    Many(*const iovec, usize),
}

impl Buffers {
    fn one(start: *const c_void, length: usize) -> Self {
        Self::One(iovec { iov_base: start.cast_mut(), iov_len: length })
    }

    fn pieces(&self) -> Result<Pieces<'_>, Errno> {
        let (first, count) = match self {
            Self::One(only) => (ptr::from_ref(only), 1),
            Self::Many(first, count) => (*first, *count),
        };
        // SAFETY: the program lends the list and its buffers, and a span is an `iovec`.
        Pieces::new(unsafe { array(first.cast::<Span>(), count, libc::UIO_MAXIOV as u32) }?)
    }
}

/// A socket address of the program's, or null.
#[derive(Clone, Copy)]
struct Addressee(*const sockaddr, socklen_t);

const NOBODY: Addressee = Addressee(ptr::null(), 0);

blocking_export!(
    fn rread(socket: c_int, buffer: *mut c_void, length: usize) -> MinusOne<isize> {
        count_of(read(socket, Buffers::one(buffer, length), 0), 0)
    }

    fn rreadv(socket: c_int, pieces: *const iovec, count: c_int) -> MinusOne<isize> {
        count_of(read(socket, Buffers::Many(pieces, count as usize), 0), 0)
    }

    fn rrecv(socket: c_int, buffer: *mut c_void, length: usize, flags: c_int) -> MinusOne<isize> {
        count_of(read(socket, Buffers::one(buffer, length), flags), flags)
    }

    fn rrecvfrom(
        socket: c_int,
        buffer: *mut c_void,
        length: usize,
        flags: c_int,
        source: *mut sockaddr,
        source_length: *mut socklen_t,
    ) -> MinusOne<isize> {
        // SAFETY: the caller lends that much room.
        let place = unsafe { Place::new(source, source_length) };
        let received = read(socket, Buffers::one(buffer, length), flags);
        count_of(received.inspect(|received| place.offer(received.source)), flags)
    }

    fn rrecvmsg(socket: c_int, message: Option<&mut msghdr>, flags: c_int) -> MinusOne<isize> {
        let Some(message) = message else { return count_of(Err(Errno::FAULT), flags) };
        let received = read(socket, Buffers::Many(message.msg_iov, message.msg_iovlen), flags);
        if let Ok(Received { cut_from, source, .. }) = received {
            // SAFETY: the caller lends that much room.
            unsafe { Place::new(message.msg_name.cast(), &raw mut message.msg_namelen) }.offer(source);
            (message.msg_controllen, message.msg_flags) = (0, cut_from.map_or(0, |_| libc::MSG_TRUNC));
        }
        count_of(received, flags)
    }

    fn rwrite(socket: c_int, buffer: *const c_void, length: usize) -> MinusOne<isize> {
        write(socket, Buffers::one(buffer, length), 0, NOBODY)
    }

    fn rwritev(socket: c_int, pieces: *const iovec, count: c_int) -> MinusOne<isize> {
        write(socket, Buffers::Many(pieces, count as usize), 0, NOBODY)
    }

    fn rsend(socket: c_int, buffer: *const c_void, length: usize, flags: c_int) -> MinusOne<isize> {
        write(socket, Buffers::one(buffer, length), flags, NOBODY)
    }

    fn rsendto(
        socket: c_int,
        buffer: *const c_void,
        length: usize,
        flags: c_int,
        destination: *const sockaddr,
        destination_length: socklen_t,
    ) -> MinusOne<isize> {
        write(socket, Buffers::one(buffer, length), flags, Addressee(destination, destination_length))
    }

    fn rsendmsg(socket: c_int, message: Option<&msghdr>, flags: c_int) -> MinusOne<isize> {
        match message {
            None => answer::<MinusOne, isize>(Err(Errno::FAULT)),
            Some(message) if !message.msg_control.is_null() && message.msg_controllen > 0 => {
                answer::<MinusOne, isize>(Err(Errno::OPNOTSUPP))
            }
            Some(message) => {
                let addressee = Addressee(message.msg_name.cast(), message.msg_namelen);
                write(socket, Buffers::Many(message.msg_iov, message.msg_iovlen), flags, addressee)
            }
        }
    }

    fn riowrite(
        socket: c_int,
        buffer: *const c_void,
        length: usize,
        offset: off_t,
        flags: c_int,
    ) -> MinusOne<isize> {
        let buffers = Buffers::one(buffer, length);
        let written =
            transfer(socket, flags, |call| call.write_at(buffers.pieces()?, offset as u64), |bytes| bytes);
        answer::<MinusOne, isize>(written.map(|bytes| bytes as isize))
    }
);

export!(
    /// An offset of -1 asks for the buffer's own address.
    fn riomap(
        socket: c_int,
        buffer: *mut c_void,
        length: usize,
        protection: c_int,
        _flags: c_int,
        offset: off_t,
    ) -> MinusOne<isize> {
        require(matches!(protection, libc::PROT_NONE | libc::PROT_WRITE))?;
        let offset = if offset == -1 { buffer.addr() as off_t } else { offset };
        let exposed = (protection == libc::PROT_WRITE).then_some(offset as u64);
        // SAFETY: the program lends the buffer until it unmaps it.
        alone(|| unsafe {
            find_socket(socket)?.map(Span::new(buffer.expose_provenance(), length), exposed)
        })?;
        Ok(offset as isize)
    }

    fn riounmap(socket: c_int, buffer: *mut c_void, length: usize) -> MinusOne<()> {
        // SAFETY: it is only compared.
        alone(|| find_socket(socket)?.unmap(unsafe { Span::new(buffer.addr(), length) }))
    }
);

fn read(socket: c_int, buffers: Buffers, flags: c_int) -> Result<Received, Errno> {
    let manner =
        ReadFlags { peeks: flags & libc::MSG_PEEK != 0, waits_for_all: flags & libc::MSG_WAITALL != 0 };
    let attempt = |call: &mut Call| {
        // On a stream it would discard the data, and its buffer may be null.
        if flags & libc::MSG_TRUNC != 0 && find_socket(socket)?.kind == Kind::Stream {
            return Err(Errno::OPNOTSUPP);
        }
        call.read(buffers.pieces()?, manner)
    };
    transfer(socket, flags, attempt, |bytes| Received { bytes, ..Received::default() })
}

fn count_of(received: Result<Received, Errno>, flags: c_int) -> isize {
    let count =
        |Received { bytes, cut_from, .. }| cut_from.filter(|_| flags & libc::MSG_TRUNC != 0).unwrap_or(bytes);
    answer::<MinusOne, isize>(received.map(|received| count(received) as isize))
}

fn write(socket: c_int, buffers: Buffers, flags: c_int, Addressee(address, length): Addressee) -> isize {
    let attempt = |call: &mut Call| {
        // SAFETY: the program lends that many bytes.
        let to = (!address.is_null() && length > 0).then(|| unsafe { address::read(address, length) });
        call.write(buffers.pieces()?, to.transpose()?.flatten())
    };
    answer::<MinusOne, isize>(transfer(socket, flags, attempt, |bytes| bytes).map(|bytes| bytes as isize))
}

/// A call that has moved some bytes gives their count, whatever then stops it.
fn transfer<T: Copy>(
    socket: c_int,
    flags: c_int,
    attempt: impl Fn(&mut Call) -> Result<Step<T>, Errno> + Copy,
    partial: fn(usize) -> T,
) -> Result<T, Errno> {
    if flags & UNSUPPORTED != 0 {
        return Err(Errno::OPNOTSUPP);
    }
    let mut call = Call::new(socket, flags & libc::MSG_DONTWAIT == 0);
    let outcome = until_done(&mut call, attempt);
    outcome.or_else(|errno| if call.progress > 0 { Ok(partial(call.progress)) } else { Err(errno) })
}
