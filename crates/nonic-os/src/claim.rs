//! A name in this network namespace, which is taken for as long as any copy of a descriptor is open.

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketAddrUnix, SocketFlags, SocketType};

use crate::uninherited::Uninherited;

/// Gives `ADDRINUSE` if the name is taken.
pub fn take(name: &str) -> Result<Uninherited, Errno> {
    let socket = open()?;
    // Nobody reads it, so nobody may leave anything in it.
    net::shutdown(&socket, Shutdown::Read)?;
    net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

pub fn is_taken(name: &str) -> Result<bool, Errno> {
    match net::connect(open()?, &SocketAddrUnix::new_abstract_name(name.as_bytes())?) {
        Err(Errno::CONNREFUSED) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

fn open() -> Result<Uninherited, Errno> {
    Uninherited::open(|| net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None))
}
