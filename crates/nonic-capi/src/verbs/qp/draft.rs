//! The sends that a program has built since `ibv_wr_start`, to be posted all together or not at all.

use std::ops::Range;

use nonic::raw::{Destination, Qp, SendBatch, SendFlags, SendRequest, Sge, Srqn, Work, limits};

use crate::entry::{Errno, insist, refuse};

/// Its vectors keep their room from one use to the next, so it soon stops allocating.
#[derive(Default)]
pub struct Draft {
    requests: Vec<Request>,
    sges: Vec<Sge>,
    inline: Vec<u8>,
    /// The calls that build a request cannot fail, so the first mistake waits here.
    mistake: Option<Errno>,
}

struct Request {
    id: u64,
    work: Work,
    flags: SendFlags,
    /// Its part of `inline` if its flags say so, and otherwise of `sges`.
    data: Range<usize>,
    destination: Option<Destination>,
    srq: Srqn,
}

impl Draft {
    #[inline]
    pub fn clear(&mut self) {
        self.requests.clear();
        self.sges.clear();
        self.inline.clear();
        self.mistake = None;
    }

    #[inline]
    fn last_of(requests: &mut [Request]) -> Result<&mut Request, Errno> {
        requests
            .last_mut()
            .ok_or_else(|| refuse(Errno::INVAL, "data or an address was set before any request was begun"))
    }

    /// Makes `change`, unless an earlier one failed.
    #[inline]
    pub fn edit(&mut self, change: impl FnOnce(&mut Self) -> Result<(), Errno>) {
        if self.mistake.is_none() {
            self.mistake = change(self).err();
        }
    }

    /// Whether it is inline depends on how its data is set, and not on `flags`.
    #[inline]
    pub fn begin(&mut self, id: u64, work: Work, flags: SendFlags) {
        self.requests.push(Request {
            id,
            work,
            flags: flags - SendFlags::INLINE,
            data: 0..0,
            destination: None,
            srq: Srqn::default(),
        });
    }

    #[inline]
    pub fn set_destination(&mut self, destination: Destination) -> Result<(), Errno> {
        Self::last_of(&mut self.requests)?.destination = Some(destination);
        Ok(())
    }

    #[inline]
    pub fn set_srq(&mut self, srq: Srqn) -> Result<(), Errno> {
        Self::last_of(&mut self.requests)?.srq = srq;
        Ok(())
    }

    #[inline]
    pub fn set_sges(&mut self, sges: &[Sge]) -> Result<(), Errno> {
        let request = Self::last_of(&mut self.requests)?;
        request.flags -= SendFlags::INLINE;
        request.data = self.sges.len()..self.sges.len() + sges.len();
        self.sges.extend_from_slice(sges);
        Ok(())
    }

    /// Copies the pieces now, since the program may reuse them before it completes the draft.
    #[inline]
    pub fn set_inline<'a>(
        &mut self,
        pieces: impl IntoIterator<Item = Result<&'a [u8], Errno>>,
    ) -> Result<(), Errno> {
        let request = Self::last_of(&mut self.requests)?;
        let start = self.inline.len();
        for piece in pieces {
            self.inline.extend_from_slice(piece?);
            insist(
                self.inline.len() - start <= limits::INLINE_BYTES as usize,
                "more inline data than the device allows",
            )?;
        }
        request.flags |= SendFlags::INLINE;
        request.data = start..self.inline.len();
        Ok(())
    }

    #[inline]
    pub fn post(&self, qp: &Qp) -> Result<(), Errno> {
        self.mistake.map_or(Ok(()), Err)?;
        let mut batch = qp.sends()?;
        let outcome = self.requests.iter().try_for_each(|request| self.push(&mut batch, request));
        outcome.inspect_err(|_| batch.abort())
    }

    #[inline]
    fn push(&self, batch: &mut SendBatch, request: &Request) -> Result<(), Errno> {
        let Request { id, work, flags, ref data, ref destination, srq } = *request;
        batch.aim_at(srq);
        let copy;
        let sges = if flags.contains(SendFlags::INLINE) {
            let bytes = &self.inline[data.clone()];
            copy = [Sge { address: bytes.as_ptr() as u64, length: bytes.len() as u32, ..Sge::default() }];
            &copy
        } else {
            &self.sges[data.clone()]
        };
        let request = SendRequest { id, work, flags, sges, destination: destination.as_ref() };
        // SAFETY: an inline request names only this draft's own bytes. One that is alone is never taken back.
        Ok(unsafe { if self.requests.len() == 1 { batch.post(&request) } else { batch.push(&request) } }?)
    }
}
