//! Touching registered memory, in a way that a revocation can wait for.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst, fence};

use nonic_os::biased::{BiasedGuard, BiasedMutex};
use nonic_os::ferry::{FERRIES, Ferries};
use nonic_os::span::{Span, Spans};
use nonic_os::sync::Padded;
use nonic_os::this_thread;

use super::context::PdNumber;
use super::key_table::{Access, Claim};
use super::memo::Memo;
use super::work::Sge;
use crate::error::{Error, Result};
use crate::node::Node;

/// How many threads have ever taken a pass.
static THREADS: AtomicUsize = AtomicUsize::new(0);

pub struct Gates {
    /// A thread holds its own gate while it touches registered memory, so a revocation that has
    /// passed through them all has seen the end of every access that began before it. Each holds its
    /// number, which is also that of its holder's ferry.
    gates: [Padded<BiasedMutex<usize>>; FERRIES],
    ferries: OnceLock<Ferries>,
}

impl Default for Gates {
    fn default() -> Self {
        Self {
            gates: std::array::from_fn(|nth| Padded(BiasedMutex::personal(nth))),
            ferries: OnceLock::new(),
        }
    }
}

impl Gates {
    /// The caller has withdrawn a key.
    pub fn pass_through_all(&self) {
        fence(SeqCst);
        self.gates.iter().take(THREADS.load(SeqCst)).for_each(|gate| gate.wait_for_holder());
    }

    /// Runs `work` while no thread of this process touches registered memory.
    pub fn hold_all(&self, work: impl FnOnce()) {
        let _held = self.gates.each_ref().map(|gate| gate.exclude());
        work();
    }

    /// Passing through then needs no system call, and each access pays two atomic instructions for that.
    pub fn favour_nobody(&self) {
        self.gates.iter().for_each(|gate| gate.favour_nobody());
    }
}

impl Node {
    /// Comes before a key with this access is published.
    pub fn prepare_for(&self, access: Access) -> Result<()> {
        if access.contains(Access::ON_DEMAND) && self.gates.ferries.get().is_none() {
            _ = self.gates.ferries.set(Ferries::new().map_err(Error::os("set up on-demand paging"))?);
        }
        Ok(())
    }

    /// Lets this thread touch registered memory. It must hold no other pass, and revoke nothing meanwhile.
    #[inline]
    pub fn pass(&self) -> Pass<'_> {
        self.pass_at(own_gate())
    }

    /// The same, with no look at the thread's own variables if it is the one that came last.
    #[inline(always)]
    pub fn pass_by(&self, usual: &mut UsualGate) -> Pass<'_> {
        if usual.thread != this_thread() {
            *usual = UsualGate { thread: this_thread(), gate: own_gate() };
        }
        self.pass_at(usual.gate)
    }

    #[inline(always)]
    fn pass_at(&self, gate: usize) -> Pass<'_> {
        Pass { node: self, gate: self.gates.gates[gate % FERRIES].lock(), is_pinned: None }
    }

    /// Fills in the memo, if the claim is good and is for memory of a kind that is remembered.
    #[cold]
    fn memorise(&self, memo: &mut Memo, claim: Claim, pinned: bool) -> Option<usize> {
        let epoch = self.arena().vitals.guests.epoch();
        let (address, grant) =
            self.arena().keys.locate(claim).filter(|(_, grant)| !grant.access.contains(Access::ON_DEMAND))?;
        *memo = if pinned {
            self.memo_of_view(&self.host.own, epoch, &grant, address)?
        } else {
            Memo::of_whole(epoch, &grant)
        };
        memo.recall(epoch, claim.key, claim.iova, claim.length as u32)
    }
}

#[derive(Default)]
pub struct UsualGate {
    thread: u64,
    gate: usize,
}

/// Inlined, its call into the dynamic linker is hoisted onto paths that never need it.
#[inline(never)]
fn own_gate() -> usize {
    thread_local!(static GATE: usize = THREADS.fetch_add(1, SeqCst));
    GATE.with(|gate| *gate)
}

/// While this lives, no revocation of this process's keys returns.
pub struct Pass<'a> {
    node: &'a Node,
    gate: BiasedGuard<'a, usize>,
    /// If it is pinning, whether all that it has given is beyond the reach of `munmap`.
    is_pinned: Option<Cell<bool>>,
}

impl Pass<'_> {
    /// No other thread has a pass with this number, which is below [`FERRIES`].
    #[inline]
    pub fn number(&self) -> usize {
        *self.gate
    }

    /// From now on it gives shared pages through the device's own mapping of them, which cannot go away.
    #[inline]
    pub fn pinning(self) -> Self {
        Self { is_pinned: Some(true.into()), ..self }
    }

    #[inline]
    pub fn is_pinned(&self) -> bool {
        self.is_pinned.as_ref().is_some_and(Cell::get)
    }

    /// One piece of memory that can simply be copied. `memo` is only ever used with these last three values.
    #[inline(always)]
    pub fn recall(
        &self,
        memo: &mut Memo,
        sge: Sge,
        pd: PdNumber,
        access: Access,
        pinned: bool,
    ) -> Option<Span<'_>> {
        let (key, iova) = (sge.key.0, sge.address);
        let address = match memo.recall(self.node.arena().vitals.guests.epoch(), key, iova, sge.length) {
            Some(address) => address,
            None => self.node.memorise(
                memo,
                Claim { key, pd, through: None, access, iova, length: sge.length.into() },
                pinned,
            )?,
        };
        // SAFETY: the key has not been revoked, as that moves the epoch and then waits for this pass.
        Some(unsafe { Span::new(address, sge.length as usize) })
    }

    /// Adds the claimed bytes to `spans`, if the claim is good.
    #[inline]
    pub fn add<'a>(&'a self, claim: Claim, spans: &mut Spans<'a>) -> Option<()> {
        let (address, grant) = self.node.arena().keys.locate(claim)?;
        if let Some(is_pinned) = &self.is_pinned {
            if let Some(view) = self.node.own_view(&grant, address..address + claim.length as usize) {
                spans.push(view);
                return Some(());
            }
            is_pinned.set(false);
        }
        if grant.access.contains(Access::ON_DEMAND) {
            spans.copy_by(self.node.gates.ferries.get()?.nth(*self.gate));
        }
        // SAFETY: whoever registered the memory vouched for it until its key is revoked, and that
        // waits for this pass.
        spans.push(unsafe { Span::new(address, claim.length as usize) });
        Some(())
    }

    /// Adds to `spans` the bytes `range` of a request's memory. Pieces outside it are not checked.
    #[inline(always)]
    pub fn resolve<'a>(
        &'a self,
        sges: &[Sge],
        range: Range<u32>,
        pd: PdNumber,
        access: Access,
        spans: &mut Spans<'a>,
    ) -> Option<()> {
        let mut add = |sge: Sge| {
            let (key, iova, length) = (sge.key.0, sge.address, sge.length.into());
            self.add(Claim { key, pd, through: None, access, iova, length }, spans)
        };
        match *sges {
            [only] if range.start < range.end && range.end <= only.length => add(Sge {
                address: only.address.wrapping_add(range.start.into()),
                length: range.end - range.start,
                ..only
            }),
            _ => resolve_each(sges, range, &mut add),
        }
    }
}

#[inline(never)]
fn resolve_each(sges: &[Sge], range: Range<u32>, add: &mut impl FnMut(Sge) -> Option<()>) -> Option<()> {
    clip(sges, range).try_for_each(add)
}

/// The pieces of `sges` that hold the bytes `range` of their whole.
#[inline]
pub fn clip(sges: &[Sge], range: Range<u32>) -> impl Iterator<Item = Sge> {
    let (mut skip, mut left) = (range.start, range.end - range.start);
    sges.iter().filter_map(move |sge| {
        let skipped = skip.min(sge.length);
        let length = (sge.length - skipped).min(left);
        (skip, left) = (skip - skipped, left - length);
        (length > 0).then(|| Sge { address: sge.address.wrapping_add(skipped.into()), length, key: sge.key })
    })
}
