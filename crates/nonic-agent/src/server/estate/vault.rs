//! Descriptors that outlive the agent. One in a message that nobody reads stays open while anyone
//! holds the socket that the message lies in.

use std::os::fd::{AsFd, BorrowedFd};

use nonic_os::Errno;
use nonic_os::socket::Socket;
use nonic_os::uninherited::Uninherited;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::messages::{decode, encode};

pub struct Vault {
    pub slot: Socket,
    pub keeper: Socket,
}

impl Vault {
    pub fn new() -> Result<Self, Errno> {
        let (slot, keeper) = Socket::pair()?;
        rustix::net::sockopt::set_socket_send_buffer_size(&slot, 1 << 20)?;
        rustix::io::ioctl_fionbio(&keeper, true)?;
        Ok(Self { slot, keeper })
    }

    pub fn put(&self, label: impl Serialize, descriptor: BorrowedFd) -> Result<(), Errno> {
        self.slot.send(&encode(&label), Some(descriptor))
    }

    /// Closes them all, whoever still holds the keeper.
    pub fn empty(&self) {
        while self.keeper.receive().is_ok() {}
    }
}

/// A copy of each descriptor, in the order that they were put in.
pub fn contents<L: DeserializeOwned>(keeper: &impl AsFd) -> Result<Vec<(L, Uninherited)>, Errno> {
    let messages = nonic_os::socket::peek_at_all(keeper.as_fd())?.into_iter();
    messages.map(|(label, descriptor)| Ok((decode(&label)?, descriptor.ok_or(Errno::MFILE)?))).collect()
}
