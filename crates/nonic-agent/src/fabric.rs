//! Where a fabric's agent is found.

use std::hash::{DefaultHasher, Hash, Hasher};

use nonic_os::Errno;
use nonic_os::socket::Listener;
use nonic_proto::{Gid, Guid};

use crate::Attachment;

/// Names one fabric of this user, in this network namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FabricId {
    name: String,
    /// A fabric that follows an interface is found by that too, whatever addresses it has since had.
    alias: Option<String>,
}

impl FabricId {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), alias: None }
    }

    /// The fabric of the same name that reaches other hosts from there.
    pub fn at(self, attachment: &Attachment) -> Self {
        let addresses = attachment.addresses();
        // A socket's name has no room for all 128 bits.
        let bits = addresses.first().map_or(0, |first| u128::from_be_bytes(Gid::from(*first).0));
        let more = if addresses.len() > 1 { "+" } else { "" };
        let name = format!("{}@{:x}{more}", self.name, ((bits >> 64) as u64).rotate_left(29) ^ bits as u64);
        Self { name, alias: None }.following(attachment)
    }

    pub(crate) fn following(&self, attachment: &Attachment) -> Self {
        let stem = self.name.rsplit_once('@').map_or(self.name.as_str(), |(stem, _)| stem);
        let alias = match attachment {
            Attachment::Address(_) => None,
            Attachment::Interface(interface) => Some(format!("{stem}%{interface}")),
        };
        Self { alias, ..self.clone() }
    }

    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// Where its GUIDs start. It is worked out, so that listing devices needs no agent.
    pub fn guid(&self) -> Guid {
        const LOCALLY_ADMINISTERED: u64 = 0x02 << 56;
        let mut hasher = DefaultHasher::new();
        (&self.name, rustix::system::uname().nodename()).hash(&mut hasher);
        Guid(LOCALLY_ADMINISTERED | hasher.finish() >> 8)
    }

    /// The abstract address that its agent listens on.
    pub fn socket_name(&self) -> String {
        abstract_name('/', &self.name)
    }

    /// The look takes the name for a moment, which an agent that is starting would lose.
    pub fn is_socket_taken(&self) -> bool {
        Listener::bind(&self.socket_name()).is_err_and(|errno| errno == Errno::ADDRINUSE)
    }

    /// It is taken from when an agent begins the fabric until that ends, or loses its agent and all its programs.
    pub(crate) fn estate_name(&self) -> String {
        abstract_name('+', &self.name)
    }

    /// It is taken by a process that is starting an agent.
    pub(crate) fn turn_name(&self) -> String {
        abstract_name('?', &self.name)
    }

    pub(crate) fn alias_socket_name(&self) -> Option<String> {
        self.alias.as_deref().map(|alias| abstract_name('/', alias))
    }
}

fn abstract_name(kind: char, name: &str) -> String {
    format!("nonic{kind}{}/{name}", rustix::process::geteuid().as_raw())
}
