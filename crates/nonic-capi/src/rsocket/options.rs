//! Socket options and flags.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use libc::{IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET, linger, socklen_t, timeval};
use nonic::raw::Mtu;
use nonic::raw::rsocket::{Family, Kind, Options, Socket, find_socket};

use super::poll::{duration_of, timeval_of};
use super::waiting::alone;
use crate::abi::*;
use crate::cm::id::path_record;
use crate::entry::{Errno, array, given, require};

type Name = (c_int, c_int);

/// The values of `tcpi_state`, which is the first byte of a `tcp_info`.
const TCP_ESTABLISHED: u8 = 1;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;

export!(
    fn rsetsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        value: *const c_void,
        length: socklen_t,
    ) -> MinusOne<()> {
        // SAFETY: the caller lends `length` bytes.
        let value = unsafe { array(value.cast::<u8>(), length as usize, c_int::MAX as u32) }?;
        alone(|| {
            find_socket(socket)?.configure(|options, is_fixed| set(options, is_fixed, (level, name), value))
        })
    }

    fn rgetsockopt(
        socket: c_int,
        level: c_int,
        name: c_int,
        place: *mut c_void,
        length: Option<&mut socklen_t>,
    ) -> MinusOne<()> {
        let length = length.filter(|length| **length == 0 || !place.is_null()).ok_or(Errno::FAULT)?;
        let value = alone(|| get(&find_socket(socket)?, (level, name)))?;
        require((level, name) != (SOL_RDMA, RDMA_ROUTE) || *length as usize >= size_of::<ibv_path_data>())?;
        *length = (value.len() as socklen_t).min(*length);
        // SAFETY: the caller lends at least that much room.
        unsafe { place.cast::<u8>().copy_from_nonoverlapping(value.as_ptr(), *length as usize) };
        Ok(())
    }

    /// It is variadic in C, and on 64-bit Linux a third argument lies where a named one would.
    fn rfcntl(socket: c_int, command: c_int, argument: c_int) -> MinusOne<c_int> {
        let mut answer = 0;
        let work = |options: &mut Options, _| {
            match command {
                libc::F_GETFL => answer = options.status_flags | libc::O_RDWR,
                libc::F_GETFD => answer = options.descriptor_flags,
                libc::F_SETFL if argument & libc::O_ASYNC == 0 => {
                    options.status_flags = argument & libc::O_NONBLOCK
                }
                libc::F_SETFD => options.descriptor_flags = argument & libc::FD_CLOEXEC,
                _ => return Err(Errno::OPNOTSUPP),
            }
            Ok(())
        };
        alone(|| find_socket(socket)?.configure(work))?;
        Ok(answer)
    }
);

fn set(options: &mut Options, are_sizes_fixed: bool, name: Name, value: &[u8]) -> Result<(), Errno> {
    let number = given(value.first_chunk()).map(|bytes| c_int::from_ne_bytes(*bytes));
    let (switch, size) = (number.map(|number| number != 0), number.map(|number| number as u32));
    let positive = number.and_then(|number| require(number > 0).map(|()| number));
    require(name.0 != SOL_RDMA || !are_sizes_fixed)?;
    match name {
        (SOL_SOCKET, libc::SO_REUSEADDR) => options.reuse_address = switch?,
        (SOL_SOCKET, libc::SO_KEEPALIVE) => options.keepalive = switch?,
        (SOL_SOCKET, libc::SO_OOBINLINE) => options.urgent_inline = switch?,
        // As on Linux, a program gets twice what it asks for.
        (SOL_SOCKET, libc::SO_RCVBUF) => options.sizes.receive_bytes = size?.saturating_mul(2),
        (SOL_SOCKET, libc::SO_SNDBUF) => options.sizes.send_bytes = size?.saturating_mul(2),
        (SOL_SOCKET, libc::SO_RCVTIMEO) => options.read_timeout = timeout_in(value)?,
        (SOL_SOCKET, libc::SO_SNDTIMEO) => options.write_timeout = timeout_in(value)?,
        (SOL_SOCKET, libc::SO_LINGER) => {
            // SAFETY: any bytes are two integers.
            let linger { l_onoff, l_linger } = unsafe { struct_in(value) }?;
            options.linger = (l_onoff != 0).then(|| Duration::from_secs((l_linger as u32).into()));
        }
        (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => {
            options.traffic_class =
                number.map(|number| number.max(0) as u8).or(given(value.first().copied()))?
        }
        (IPPROTO_IPV6, libc::IPV6_V6ONLY) => options.only_ipv6 = switch?,
        (IPPROTO_TCP, libc::TCP_NODELAY) => options.no_delay = switch?,
        (IPPROTO_TCP, libc::TCP_KEEPIDLE) => options.keepalive_period = Duration::from_secs(positive? as u64),
        (IPPROTO_TCP, libc::TCP_KEEPCNT) => options.keepalive_count = positive?,
        (IPPROTO_TCP, libc::TCP_KEEPINTVL) => options.keepalive_interval = positive?,
        (IPPROTO_TCP, libc::TCP_MAXSEG | libc::TCP_CONGESTION) => {}
        (SOL_RDMA, RDMA_SQSIZE) => options.sizes.sends = size?,
        (SOL_RDMA, RDMA_RQSIZE) => options.sizes.receives = size?,
        (SOL_RDMA, RDMA_INLINE) => options.sizes.inline_bytes = size?,
        (SOL_RDMA, RDMA_IOMAPSIZE) => options.sizes.map_slots = size?,
        // There is one path, so a record of it has nothing to add.
        (SOL_RDMA, RDMA_ROUTE) => {
            require(!value.is_empty() && value.len().is_multiple_of(size_of::<ibv_path_data>()))?
        }
        _ => return Err(Errno::OPNOTSUPP),
    }
    Ok(())
}

fn get(socket: &Arc<Socket>, name: Name) -> Result<Vec<u8>, Errno> {
    let (options, is_stream) = (socket.options()?, socket.kind == Kind::Stream);
    let number: c_int = match name {
        (SOL_SOCKET, libc::SO_ERROR) => socket.take_error()?.map_or(0, Errno::raw_os_error),
        (SOL_SOCKET, libc::SO_TYPE) if is_stream => libc::SOCK_STREAM,
        (SOL_SOCKET, libc::SO_TYPE) => libc::SOCK_DGRAM,
        (SOL_SOCKET, libc::SO_PROTOCOL) if is_stream => IPPROTO_TCP,
        (SOL_SOCKET, libc::SO_PROTOCOL) => libc::IPPROTO_UDP,
        (SOL_SOCKET, libc::SO_DOMAIN) => match socket.family {
            Family::Ipv4 => libc::AF_INET,
            Family::Ipv6 => libc::AF_INET6,
            Family::Gid => AF_IB,
        },
        (SOL_SOCKET, libc::SO_ACCEPTCONN) => socket.is_listening().into(),
        (SOL_SOCKET, libc::SO_BROADCAST) => 0,
        (SOL_SOCKET, libc::SO_REUSEADDR) => options.reuse_address.into(),
        (SOL_SOCKET, libc::SO_KEEPALIVE) => options.keepalive.into(),
        (SOL_SOCKET, libc::SO_OOBINLINE) => options.urgent_inline.into(),
        (SOL_SOCKET, libc::SO_RCVBUF) => options.sizes.receive_bytes as c_int,
        (SOL_SOCKET, libc::SO_SNDBUF) => options.sizes.send_bytes as c_int,
        (IPPROTO_IP, libc::IP_TOS) | (IPPROTO_IPV6, libc::IPV6_TCLASS) => options.traffic_class.into(),
        (IPPROTO_IPV6, libc::IPV6_V6ONLY) => options.only_ipv6.into(),
        (IPPROTO_TCP, libc::TCP_NODELAY) => options.no_delay.into(),
        (IPPROTO_TCP, libc::TCP_KEEPIDLE) => options.keepalive_period.as_secs() as c_int,
        (IPPROTO_TCP, libc::TCP_KEEPCNT) => options.keepalive_count,
        (IPPROTO_TCP, libc::TCP_KEEPINTVL) => options.keepalive_interval,
        (IPPROTO_TCP, libc::TCP_MAXSEG) => {
            socket.route()?.map_or(Mtu::B2048, |route| route.mtu).bytes() as c_int
        }
        (SOL_RDMA, RDMA_SQSIZE) => options.sizes.sends as c_int,
        (SOL_RDMA, RDMA_RQSIZE) => options.sizes.receives as c_int,
        (SOL_RDMA, RDMA_INLINE) => options.sizes.inline_bytes as c_int,
        (SOL_RDMA, RDMA_IOMAPSIZE) => options.sizes.map_slots as c_int,
        _ => return get_struct(socket, &options, name),
    };
    Ok(number.to_ne_bytes().into())
}

fn get_struct(socket: &Socket, options: &Options, name: Name) -> Result<Vec<u8>, Errno> {
    let time = |timeout: Option<Duration>| {
        let timeval { tv_sec, tv_usec } = timeval_of(timeout.unwrap_or_default());
        [tv_sec, tv_usec].map(i64::to_ne_bytes).concat()
    };
    Ok(match name {
        (SOL_SOCKET, libc::SO_RCVTIMEO) => time(options.read_timeout),
        (SOL_SOCKET, libc::SO_SNDTIMEO) => time(options.write_timeout),
        (SOL_SOCKET, libc::SO_LINGER) => options
            .linger
            .map_or([0, 0], |time| [1, time.as_secs() as c_int])
            .map(c_int::to_ne_bytes)
            .concat(),
        (IPPROTO_TCP, libc::TCP_CONGESTION) => b"none\0".into(),
        (IPPROTO_TCP, libc::TCP_INFO) => {
            let mut info = vec![0; size_of::<libc::tcp_info>()];
            let idle = if socket.is_listening() { TCP_LISTEN } else { TCP_CLOSE };
            info[0] = if socket.is_established() { TCP_ESTABLISHED } else { idle };
            info
        }
        (SOL_RDMA, RDMA_ROUTE) => {
            let record = socket.route()?.and_then(|route| Some(path_record(&route, &route.vector?)));
            let bytes = |data: ibv_path_data| {
                // SAFETY: the struct is all integers, with no padding.
                unsafe { slice::from_raw_parts(ptr::from_ref(&data).cast::<u8>(), size_of_val(&data)) }
                    .to_vec()
            };
            record.map(packed).map(bytes).unwrap_or_default()
        }
        _ => return Err(Errno::OPNOTSUPP),
    })
}

fn packed(record: ibv_sa_path_rec) -> ibv_path_data {
    let path = ibv_path_record {
        dgid: record.dgid,
        sgid: record.sgid,
        dlid: record.dlid,
        slid: record.slid,
        flowlabel_hoplimit: u32::from(record.hop_limit).to_be(),
        tclass: record.traffic_class,
        reversible_numpath: IBV_PATH_RECORD_REVERSIBLE | record.numb_path,
        pkey: record.pkey,
        qosclass_sl: u16::from(record.sl).to_be(),
        mtu: record.mtu_selector << 6 | record.mtu,
        rate: record.rate_selector << 6 | record.rate,
        packetlifetime: record.packet_life_time_selector << 6 | record.packet_life_time,
        ..ibv_path_record::default()
    };
    ibv_path_data { path, ..ibv_path_data::default() }
}

/// Zero is none.
fn timeout_in(value: &[u8]) -> Result<Option<Duration>, Errno> {
    // SAFETY: any bytes are two integers.
    let time: timeval = unsafe { struct_in(value) }?;
    let timeout = duration_of(&time).filter(|_| time.tv_usec < 1_000_000).ok_or(Errno::DOM)?;
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}

/// # Safety
///
/// Any bytes are a `T`.
unsafe fn struct_in<T>(value: &[u8]) -> Result<T, Errno> {
    require(value.len() >= size_of::<T>())?;
    // SAFETY: there are enough, and the caller vouches for the rest.
    Ok(unsafe { value.as_ptr().cast::<T>().read_unaligned() })
}
