//! Making, naming, connecting and closing sockets.

use std::ffi::c_int;
use std::net::Shutdown;

use libc::{sockaddr, socklen_t};
use nonic::raw::rsocket::{self, Call, Family, Kind, Step, find_socket};

use super::address::{self, Place};
use super::waiting::{alone, until_done};
use crate::abi::*;
use crate::entry::{Errno, MinusOne, answer};

export!(
    /// librspreload offers it every socket, and makes an ordinary one where this fails.
    fn rsocket(domain: c_int, kind: c_int, protocol: c_int) -> MinusOne<c_int> {
        let family = match domain {
            libc::AF_INET => Family::Ipv4,
            libc::AF_INET6 => Family::Ipv6,
            AF_IB => Family::Gid,
            _ => return Err(Errno::OPNOTSUPP),
        };
        let flag = |asked, flag| if kind & asked == 0 { 0 } else { flag };
        let flags = [flag(libc::SOCK_NONBLOCK, libc::O_NONBLOCK), flag(libc::SOCK_CLOEXEC, libc::FD_CLOEXEC)];
        let kind = match (kind & !(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC), protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => Kind::Stream,
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Kind::Datagram,
            _ => return Err(Errno::OPNOTSUPP),
        };
        alone(|| super::stack()?.open(family, kind, flags))
    }

    fn rbind(socket: c_int, address: *const sockaddr, length: socklen_t) -> MinusOne<()> {
        // SAFETY: the caller lends `length` bytes.
        let address = unsafe { address::read(address, length) };
        alone(|| find_socket(socket)?.bind(address?.ok_or(Errno::AFNOSUPPORT)?))
    }

    fn rlisten(socket: c_int, backlog: c_int) -> MinusOne<()> {
        alone(|| find_socket(socket)?.listen(backlog as usize))
    }

    fn rshutdown(socket: c_int, how: c_int) -> MinusOne<()> {
        let how = match how {
            libc::SHUT_RD => Shutdown::Read,
            libc::SHUT_WR => Shutdown::Write,
            libc::SHUT_RDWR => Shutdown::Both,
            _ => return Err(Errno::INVAL),
        };
        alone(|| find_socket(socket)?.shut_down(how))
    }

    fn rclose(socket: c_int) -> MinusOne<()> {
        alone(|| rsocket::close(socket))
    }

    fn rgetsockname(socket: c_int, address: *mut sockaddr, length: *mut socklen_t) -> MinusOne<()> {
        // SAFETY: the caller lends that much room.
        let place = unsafe { Place::new(address, length) };
        alone(|| find_socket(socket).and_then(|socket| place.fill(socket.local_address()?, socket.family)))
    }

    fn rgetpeername(socket: c_int, address: *mut sockaddr, length: *mut socklen_t) -> MinusOne<()> {
        // SAFETY: the caller lends that much room.
        let place = unsafe { Place::new(address, length) };
        alone(|| find_socket(socket).and_then(|socket| place.fill(socket.peer_address()?, socket.family)))
    }
);

blocking_export!(
    fn rconnect(socket: c_int, address: *const sockaddr, length: socklen_t) -> MinusOne<()> {
        answer::<MinusOne, ()>(until_done(&mut Call::new(socket, true), |call| {
            // SAFETY: the caller lends `length` bytes.
            match unsafe { address::read(address, length) }? {
                Some(address) => call.connect(address),
                None => find_socket(socket)?.forget_peer().map(Step::Done),
            }
        }))
    }

    fn raccept(socket: c_int, address: *mut sockaddr, length: *mut socklen_t) -> MinusOne<c_int> {
        // SAFETY: the caller lends that much room.
        let place = unsafe { Place::new(address, length) };
        answer::<MinusOne, c_int>(until_done(&mut Call::new(socket, true), |call| {
            call.accept()?.and_then(|(accepted, peer, family)| {
                place.offer(Some((peer, family)));
                Ok(accepted)
            })
        }))
    }
);
