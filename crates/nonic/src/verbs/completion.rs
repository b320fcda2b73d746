//! What a CQ says of a finished request. The numbers are those of libibverbs.

use nonic_proto::{Lid, Qpn};

use super::work::{Atomic, Operation, Tag, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    pub status: Status,
    pub opcode: Opcode,
    pub length: u32,
    pub qpn: Qpn,
    pub tag: Option<Tag>,
    pub source: Qpn,
    pub source_lid: Lid,
    /// Which of the port's LIDs a datagram was sent to.
    pub path_bits: u8,
    pub service_level: u8,
    /// The first 40 bytes of the buffer hold the datagram's routing header.
    pub has_grh: bool,
    /// On the device's clock, if its CQ stamps completions.
    pub timestamp: u64,
}

impl Completion {
    #[inline]
    pub fn new(id: u64, status: Status, opcode: Opcode, qpn: Qpn) -> Self {
        let (source, source_lid) = Default::default();
        Self {
            id,
            status,
            opcode,
            length: 0,
            qpn,
            tag: None,
            source,
            source_lid,
            path_bits: 0,
            service_level: 0,
            has_grh: false,
            timestamp: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Status {
    Success = 0,
    LocalLength = 1,
    LocalQpOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    LocalAccess = 8,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
    // Only an injected fault gives these.
    RemoteAbort = 16,
    Fatal = 19,
    ResponseTimeout = 20,
    General = 21,
}

impl Status {
    pub(crate) fn of_code(code: u32) -> Option<Self> {
        use Status::*;
        let local = [
            LocalLength,
            LocalQpOperation,
            LocalProtection,
            Flushed,
            WindowBind,
            LocalAccess,
            Fatal,
            General,
        ];
        let remote = [BadResponse, RemoteInvalidRequest, RemoteAccess, RemoteOperation, RemoteAbort];
        let silent = [RetryExceeded, RnrRetryExceeded, ResponseTimeout];
        local.into_iter().chain(remote).chain(silent).find(|status| *status as u32 == code)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Opcode {
    Send = 0,
    Write = 1,
    Read = 2,
    CompareSwap = 3,
    FetchAdd = 4,
    Bind = 5,
    Invalidate = 6,
    AtomicWrite = 9,
    Receive = 128,
    /// A receive that a WRITE with immediate data used.
    ReceiveWrite = 129,
}

impl From<Work> for Opcode {
    #[inline]
    fn from(work: Work) -> Self {
        match work {
            Work::Transfer(Operation::Send(_)) => Self::Send,
            Work::Transfer(Operation::Write(..)) => Self::Write,
            Work::Transfer(Operation::Read(_)) => Self::Read,
            Work::Transfer(Operation::Atomic(_, Atomic::CompareSwap { .. })) => Self::CompareSwap,
            Work::Transfer(Operation::Atomic(_, Atomic::FetchAdd(_))) => Self::FetchAdd,
            Work::Transfer(Operation::Atomic(_, Atomic::Write(_))) => Self::AtomicWrite,
            Work::Bind(_) => Self::Bind,
            Work::Invalidate(_) => Self::Invalidate,
        }
    }
}
