//! Send requests, signalled unless a case says otherwise.

use super::*;

pub const IMMEDIATE: Immediate = Immediate([0xde, 0xad, 0x00, 0x01]);

#[derive(Clone, Debug)]
pub struct Request {
    pub id: u64,
    pub work: Work,
    pub flags: SendFlags,
    pub sges: Vec<Sge>,
    pub destination: Option<Destination>,
    pub srq: Srqn,
}

pub fn send(sges: impl Into<Vec<Sge>>) -> Request {
    transfer(Operation::Send(None), sges)
}

pub fn send_with(tag: Tag, sges: impl Into<Vec<Sge>>) -> Request {
    transfer(Operation::Send(Some(tag)), sges)
}

pub fn write(sges: impl Into<Vec<Sge>>, to: Remote) -> Request {
    transfer(Operation::Write(to, None), sges)
}

pub fn write_immediate(sges: impl Into<Vec<Sge>>, to: Remote) -> Request {
    transfer(Operation::Write(to, Some(IMMEDIATE)), sges)
}

pub fn read(sges: impl Into<Vec<Sge>>, from: Remote) -> Request {
    transfer(Operation::Read(from), sges)
}

pub fn fetch_add(result: Sge, word: Remote, addend: u64) -> Request {
    transfer(Operation::Atomic(word, Atomic::FetchAdd(addend)), [result])
}

pub fn compare_swap(result: Sge, word: Remote, compare: u64, swap: u64) -> Request {
    transfer(Operation::Atomic(word, Atomic::CompareSwap { compare, swap }), [result])
}

pub fn atomic_write(word: Remote, value: u64) -> Request {
    transfer(Operation::Atomic(word, Atomic::Write(value)), [])
}

/// Binds the window that has `key` to `range`, under its next tag.
pub fn bind(key: RemoteKey, range: Sge, access: Access) -> Request {
    let Sge { address, length, key: region } = range;
    let bind = Bind { window: key, new_key: key.next_tag(), region, address, length: length.into(), access };
    request(Work::Bind(bind), [])
}

pub fn invalidate(key: RemoteKey) -> Request {
    request(Work::Invalidate(key), [])
}

/// Fails at its own QP, since no region has its key.
pub fn bad_send() -> Request {
    send([Sge { address: 4096, length: 8, key: LocalKey(0) }])
}

/// Each operation that names the responder's memory and takes no receive, with the right it needs.
pub fn one_sided(local: Sge, remote: Remote) -> [(Request, Access); 4] {
    let word = Sge { length: 8, ..local };
    [
        (write([local], remote), Access::REMOTE_WRITE),
        (read([local], remote), Access::REMOTE_READ),
        (fetch_add(word, remote, 1), Access::REMOTE_ATOMIC),
        (compare_swap(word, remote, 0, 1), Access::REMOTE_ATOMIC),
    ]
}

fn transfer(operation: Operation, sges: impl Into<Vec<Sge>>) -> Request {
    request(Work::Transfer(operation), sges)
}

fn request(work: Work, sges: impl Into<Vec<Sge>>) -> Request {
    Request {
        id: 0,
        work,
        flags: SendFlags::SIGNALED,
        sges: sges.into(),
        destination: None,
        srq: Srqn::default(),
    }
}

impl Request {
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    pub fn with(self, flags: SendFlags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    pub fn signaled(mut self, is_signaled: bool) -> Self {
        self.flags.set(SendFlags::SIGNALED, is_signaled);
        self
    }

    pub fn to(self, destination: Destination) -> Self {
        Self { destination: Some(destination), ..self }
    }

    pub fn via(self, srq: Srqn) -> Self {
        Self { srq, ..self }
    }

    pub fn push_onto(&self, batch: &mut SendBatch) -> Result<()> {
        let Self { id, work, flags, ref sges, ref destination, srq } = *self;
        batch.aim_at(srq);
        // SAFETY: cases send inline only from buffers that are mapped.
        unsafe { batch.push(&SendRequest { id, work, flags, sges, destination: destination.as_ref() }) }
    }
}
