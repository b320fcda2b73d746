//! Giving out keys, binding windows, and taking a key back so that no access outlasts it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use nonic_os::Errno;
use nonic_os::biased::{BiasedGuard, BiasedMutex};
use nonic_os::span::{Span, Spans};
use nonic_os::sync::{Mutex, Padded};
use nonic_proto::{IdPool, RemoteKey};

use super::context::PdNumber;
use super::key_table::{self, Access, Claim, Grant, KeyTable};
use super::memory::WindowKind;
use super::qp::QpSerial;
use super::work::{Bind, Sge};
use crate::error::{Error, Result};
use crate::limits;
use crate::node::Node;

/// An index rests this long between uses, and has 2,048 keys to go through.
const INDEX_REST: usize = 4096;
const GATES: usize = 64;

pub struct Keys {
    book: Mutex<Book>,
    /// A thread holds its own gate while it touches registered memory, so a revocation that has
    /// passed through them all has seen the end of every access that began before it.
    gates: [Padded<BiasedMutex<()>>; GATES],
}

struct Book {
    indices: IdPool,
    /// How often each index has been used, counted from a random start.
    turns: Vec<u16>,
    first_turn: u16,
    regions: u32,
    windows: HashMap<u32, WindowState>,
    /// How many windows each region has, by its key.
    window_counts: HashMap<u32, u32>,
}

struct WindowState {
    kind: WindowKind,
    pd: PdNumber,
    key: u32,
    /// The region and the QP of its bind.
    bound: Option<(u32, QpSerial)>,
}

/// A bind or an invalidation that the rules forbid.
#[derive(Clone, Copy, Debug)]
pub struct Forbidden;

impl Keys {
    pub fn new(seed: u16) -> Self {
        let mut indices = IdPool::new(key_table::INDICES, INDEX_REST);
        // No key is to be 0, which is what a request that was never filled in has.
        indices.take();
        let (turns, windows, window_counts) = Default::default();
        let book = Book { indices, turns, first_turn: seed, regions: 0, windows, window_counts };
        Self { book: Mutex::new(book), gates: std::array::from_fn(|_| Padded(BiasedMutex::personal(()))) }
    }
}

impl Book {
    fn take_key(&mut self) -> Option<u32> {
        let index = self.indices.take()?;
        if self.turns.len() <= index as usize {
            self.turns.resize(index as usize + 1, self.first_turn);
        }
        let turn = &mut self.turns[index as usize];
        *turn = turn.wrapping_add(1);
        Some(key_table::compose(index, *turn))
    }

    fn window(&mut self, key: RemoteKey) -> std::result::Result<&mut WindowState, Forbidden> {
        self.windows
            .get_mut(&key_table::index_of(key.0))
            .filter(|window| window.key >> 8 == key.0 >> 8)
            .ok_or(Forbidden)
    }
}

impl Node {
    /// Publishes the grant that `describe` makes of a new key.
    pub fn add_region(&self, describe: impl FnOnce(u32) -> Grant) -> Result<u32> {
        let mut book = self.keys.book.lock();
        let key = (book.regions < limits::REGIONS).then(|| book.take_key()).flatten();
        let key = key.ok_or_else(|| Error::new(Errno::NOMEM, "the process has as many regions as it may"))?;
        book.regions += 1;
        self.arena().keys.publish(&describe(key));
        Ok(key)
    }

    pub fn replace_region(&self, grant: &Grant) -> Result<()> {
        let book = self.keys.book.lock();
        check_no_windows(&book, grant.key)?;
        self.revoke_key(grant.key);
        self.arena().keys.publish(grant);
        Ok(())
    }

    pub fn check_no_windows(&self, region: u32) -> Result<()> {
        check_no_windows(&self.keys.book.lock(), region)
    }

    pub fn remove_region(&self, key: u32) {
        let mut book = self.keys.book.lock();
        if book.window_counts.contains_key(&key) {
            let is_onto_it = |window: &&WindowState| window.bound.is_some_and(|(region, _)| region == key);
            let windows: Vec<u32> =
                book.windows.values().filter(is_onto_it).map(|window| window.key).collect();
            windows.into_iter().for_each(|window| self.unbind(&mut book, RemoteKey(window)));
        }
        self.revoke_key(key);
        book.indices.give_back(key_table::index_of(key));
        book.regions -= 1;
    }

    pub fn add_window(&self, pd: PdNumber, kind: WindowKind) -> Result<RemoteKey> {
        let mut book = self.keys.book.lock();
        let key = (book.windows.len() < limits::WINDOWS as usize).then(|| book.take_key()).flatten();
        let key = key.ok_or_else(|| Error::new(Errno::NOMEM, "the process has as many windows as it may"))?;
        book.windows.insert(key_table::index_of(key), WindowState { kind, pd, key, bound: None });
        Ok(RemoteKey(key))
    }

    pub fn remove_window(&self, key: RemoteKey) {
        let mut book = self.keys.book.lock();
        self.unbind(&mut book, key);
        book.windows.remove(&key_table::index_of(key.0));
        book.indices.give_back(key_table::index_of(key.0));
    }

    pub fn bind_window(&self, bind: &Bind, pd: PdNumber, qp: QpSerial) -> std::result::Result<(), Forbidden> {
        let mut book = self.keys.book.lock();
        let window = book.window(bind.window)?;
        let kind = window.kind;
        let suits_kind = match kind {
            WindowKind::Type1 => !bind.access.contains(Access::ZERO_BASED),
            WindowKind::Type2 => window.bound.is_none(),
        };
        if !suits_kind || window.pd != pd || bind.new_key.0 >> 8 != window.key >> 8 {
            return Err(Forbidden);
        }
        let closes = kind == WindowKind::Type1 && bind.length == 0;
        let grant = if closes {
            None
        } else {
            Some(self.window_grant(bind, pd, (kind == WindowKind::Type2).then_some(qp))?)
        };
        self.unbind(&mut book, bind.window);
        let window = book.window(bind.window)?;
        window.key = bind.new_key.0;
        if let Some(grant) = grant {
            window.bound = Some((bind.region.0, qp));
            *book.window_counts.entry(bind.region.0).or_default() += 1;
            self.arena().keys.publish(&grant);
        }
        Ok(())
    }

    fn window_grant(
        &self,
        bind: &Bind,
        pd: PdNumber,
        qp: Option<QpSerial>,
    ) -> std::result::Result<Grant, Forbidden> {
        let mut needed = Access::WINDOW_BIND;
        needed.set(Access::LOCAL_WRITE, bind.access.intersects(Access::REMOTE_CHANGES));
        let claim = Claim {
            key: bind.region.0,
            pd,
            through: None,
            access: needed,
            iova: bind.address,
            length: bind.length,
        };
        let address = self.arena().keys.locate(claim).ok_or(Forbidden)?;
        let iova = if bind.access.contains(Access::ZERO_BASED) { 0 } else { bind.address };
        let access = bind.access & Access::REMOTE;
        Ok(Grant { key: bind.new_key.0, pd, access, is_window: true, qp, iova, length: bind.length, address })
    }

    /// Only a window of type 2 can be invalidated. A peer can do it only `through` the QP that bound it.
    pub fn invalidate(
        &self,
        key: RemoteKey,
        pd: PdNumber,
        through: Option<QpSerial>,
    ) -> std::result::Result<(), Forbidden> {
        let mut book = self.keys.book.lock();
        let window = book.window(key)?;
        let is_other_qps = window.bound.zip(through).is_some_and(|((_, binder), through)| binder != through);
        if window.kind != WindowKind::Type2 || window.key != key.0 || window.pd != pd || is_other_qps {
            return Err(Forbidden);
        }
        self.unbind(&mut book, key);
        Ok(())
    }

    fn unbind(&self, book: &mut Book, key: RemoteKey) {
        let Ok(window) = book.window(key) else { return };
        let Some((region, _)) = window.bound.take() else { return };
        self.revoke_key(window.key);
        match book.window_counts.get_mut(&region) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = book.window_counts.remove(&region),
        }
    }

    fn revoke_key(&self, key: u32) {
        self.arena().keys.withdraw(key);
        self.keys.gates.iter().for_each(|gate| gate.wait_for_holder());
        self.end_visits(key);
    }

    /// Lets this thread touch registered memory. It must hold no other pass, and revoke nothing meanwhile.
    #[inline]
    pub fn pass(&self) -> Pass<'_> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static GATE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % GATES);
        let gate = self.keys.gates[GATE.with(|gate| *gate)].lock();
        Pass { table: &self.arena().keys, _gate: gate }
    }
}

fn check_no_windows(book: &Book, region: u32) -> Result<()> {
    let is_bound = book.window_counts.contains_key(&region);
    if is_bound { Err(Error::new(Errno::BUSY, "a window is bound to the region")) } else { Ok(()) }
}

/// While this lives, no revocation of this process's keys returns.
pub struct Pass<'a> {
    table: &'a KeyTable,
    _gate: BiasedGuard<'a, ()>,
}

impl Pass<'_> {
    #[inline]
    pub fn span(&self, claim: Claim) -> Option<Span<'_>> {
        // SAFETY: whoever registered the memory vouched for it until its key is revoked, and that
        // waits for this pass.
        self.table.locate(claim).map(|address| unsafe { Span::new(address, claim.length as usize) })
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
            self.span(Claim { key, pd, through: None, access, iova, length }).map(|span| spans.push(span))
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
