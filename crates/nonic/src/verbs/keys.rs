//! Giving out keys, binding windows, and taking a key back so that no access outlasts it.

use std::collections::HashMap;
use std::sync::OnceLock;

use nonic_os::Errno;
use nonic_os::sync::Mutex;
use nonic_os::void::Void;
use nonic_proto::{IdPool, RemoteKey};

use super::context::PdNumber;
use super::key_table::{self, Access, Claim, Grant, Shared};
use super::memory::WindowKind;
use super::qp::QpSerial;
use super::work::Bind;
use crate::error::{Error, Result};
use crate::explain::words;
use crate::node::Node;

/// An index rests this long between uses, and has 2,048 keys to go through.
const INDEX_REST: usize = 4096;

const OF_ANOTHER_PD: &str = "belongs to another PD than the QP";

pub struct Keys {
    book: Mutex<Book>,
    /// What null regions stand on.
    void: OnceLock<Void>,
}

struct Book {
    indices: IdPool,
    /// How often each index has been used, counted from a random start.
    turns: Vec<u16>,
    first_turn: u16,
    regions: u32,
    /// By index, the PD of each fast region.
    reserved: HashMap<u32, PdNumber>,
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

/// A bind or an invalidation that the rules forbid, and why.
#[derive(Clone, Debug)]
pub struct Forbidden(pub String);

fn forbid_if(holds: bool, RemoteKey(key): RemoteKey, fault: &str) -> std::result::Result<(), Forbidden> {
    if holds { Err(Forbidden(format!("rkey {key:#x} {fault}"))) } else { Ok(()) }
}

impl Keys {
    pub fn new(seed: u16) -> Self {
        let mut indices = IdPool::new(key_table::INDICES, INDEX_REST);
        // No key is to be 0, which is what a request that was never filled in has.
        indices.take();
        let (turns, reserved, windows, window_counts) = Default::default();
        let book = Book { indices, turns, first_turn: seed, regions: 0, reserved, windows, window_counts };
        Self { book: Mutex::new(book), void: OnceLock::new() }
    }
}

impl Book {
    fn take_key(&mut self) -> Option<u32> {
        let index = self.indices.take()?;
        if self.turns.len() <= index as usize {
            self.turns.resize(index as usize + 1, self.first_turn);
        }
        Some(self.next_key_at(index))
    }

    fn next_key_at(&mut self, index: u32) -> u32 {
        let turn = &mut self.turns[index as usize];
        *turn = turn.wrapping_add(1);
        key_table::compose(index, *turn)
    }

    fn last_key_at(&self, index: u32) -> u32 {
        key_table::compose(index, self.turns[index as usize])
    }

    fn take_region_key(&mut self, most: u32) -> Result<u32> {
        let key = (self.regions < most).then(|| self.take_key()).flatten();
        let key = key.ok_or_else(|| {
            Error::new(Errno::NOMEM, format!("the process has its limit of {most} regions"))
        })?;
        self.regions += 1;
        Ok(key)
    }

    fn window(&mut self, key: RemoteKey) -> std::result::Result<&mut WindowState, Forbidden> {
        self.windows
            .get_mut(&key_table::index_of(key.0))
            .filter(|window| window.key >> 8 == key.0 >> 8)
            .ok_or_else(|| Forbidden(format!("rkey {:#x} is not that of a window", key.0)))
    }
}

impl Node {
    /// Publishes the grant that `describe` makes of a new key.
    pub fn add_region(&self, describe: impl FnOnce(u32) -> Grant) -> Result<u32> {
        let mut book = self.keys.book.lock();
        let key = book.take_region_key(self.limits.regions)?;
        self.arena().keys.publish(&describe(key));
        Ok(key)
    }

    pub fn void_address(&self) -> Result<usize> {
        if self.keys.void.get().is_none() {
            _ = self
                .keys
                .void
                .set(Void::new().map_err(Error::os("map 4 GiB of address space for the null region"))?);
        }
        Ok(self.keys.void.get().map_or(0, Void::address))
    }

    pub fn reserve_key(&self, pd: PdNumber) -> Result<u32> {
        let mut book = self.keys.book.lock();
        let key = book.take_region_key(self.limits.regions)?;
        if book.reserved.is_empty() {
            self.gates.favour_nobody();
        }
        book.reserved.insert(key_table::index_of(key), pd);
        Ok(key)
    }

    pub fn map_reserved(&self, any_key: u32, describe: impl FnOnce(u32) -> Grant) -> u32 {
        let (mut book, index) = (self.keys.book.lock(), key_table::index_of(any_key));
        self.revoke_if_mapped(book.last_key_at(index));
        let key = book.next_key_at(index);
        self.arena().keys.publish(&describe(key));
        key
    }

    pub fn unmap_reserved(&self, any_key: u32) {
        let book = self.keys.book.lock();
        self.revoke_if_mapped(book.last_key_at(key_table::index_of(any_key)));
    }

    fn revoke_if_mapped(&self, key: u32) {
        if self.arena().keys.grant(key).is_some() {
            self.revoke_key(key);
        }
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
        let index = key_table::index_of(key);
        self.revoke_key(book.last_key_at(index));
        book.reserved.remove(&index);
        book.indices.give_back(index);
        book.regions -= 1;
    }

    pub fn add_window(&self, pd: PdNumber, kind: WindowKind) -> Result<RemoteKey> {
        let mut book = self.keys.book.lock();
        let most = self.limits.windows;
        let key = (book.windows.len() < most as usize).then(|| book.take_key()).flatten();
        let key = key.ok_or_else(|| {
            Error::new(Errno::NOMEM, format!("the process has its limit of {most} windows"))
        })?;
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
        let (suits_kind, otherwise) = match kind {
            WindowKind::Type1 => (
                !bind.access.contains(Access::ZERO_BASED),
                "is of a window of type 1, which cannot be zero-based",
            ),
            WindowKind::Type2 => {
                (window.bound.is_none(), "is of a window of type 2 that is still bound: invalidate it first")
            }
        };
        forbid_if(!suits_kind, bind.window, otherwise)?;
        forbid_if(window.pd != pd, bind.window, OF_ANOTHER_PD)?;
        forbid_if(
            bind.new_key.0 >> 8 != window.key >> 8,
            bind.new_key,
            "differs from the window's key in more than its low byte",
        )?;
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
        let (address, of_region) = self
            .arena()
            .keys
            .locate(claim)
            .ok_or_else(|| Forbidden(self.fault_in(claim).unwrap_or_default()))?;
        let iova = if bind.access.contains(Access::ZERO_BASED) { 0 } else { bind.address };
        let access = bind.access & Access::REMOTE | of_region.access & Access::ON_DEMAND;
        Ok(Grant {
            key: bind.new_key.0,
            pd,
            access,
            is_window: true,
            is_null: false,
            shared: if of_region.shares(address, bind.length as usize) {
                Shared::All
            } else {
                of_region.shared
            },
            qp,
            iova,
            length: bind.length,
            address,
        })
    }

    /// Only a fast region or a window of type 2 can be invalidated. A peer can reach such a window only
    /// `through` the QP that bound it, and such a region only if it has some remote right.
    pub fn invalidate(
        &self,
        key: RemoteKey,
        pd: PdNumber,
        through: Option<QpSerial>,
    ) -> std::result::Result<(), Forbidden> {
        let mut book = self.keys.book.lock();
        if let Some(own_pd) = book.reserved.get(&key_table::index_of(key.0)) {
            let is_private =
                self.arena().keys.grant(key.0).is_some_and(|grant| !grant.access.intersects(Access::REMOTE));
            forbid_if(*own_pd != pd, key, OF_ANOTHER_PD)?;
            forbid_if(
                key.0 != book.last_key_at(key_table::index_of(key.0)),
                key,
                "is not its region's latest key",
            )?;
            forbid_if(
                is_private && through.is_some(),
                key,
                "gives a peer no access, so a peer cannot invalidate it",
            )?;
            self.revoke_if_mapped(key.0);
            return Ok(());
        }
        let window = book.window(key)?;
        let is_other_qps = window.bound.zip(through).is_some_and(|((_, binder), through)| binder != through);
        forbid_if(
            window.kind != WindowKind::Type2,
            key,
            "is of a window of type 1, which cannot be invalidated",
        )?;
        forbid_if(window.key != key.0, key, "is not its window's latest key")?;
        forbid_if(window.pd != pd, key, OF_ANOTHER_PD)?;
        forbid_if(is_other_qps, key, "was bound through another QP")?;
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
        self.arena().vitals.guests.move_epoch();
        self.gates.pass_through_all();
        self.end_visits(key);
    }
}

fn check_no_windows(book: &Book, region: u32) -> Result<()> {
    let Some(count) = book.window_counts.get(&region) else { return Ok(()) };
    let bound = book.windows.values().filter(|window| window.bound.is_some_and(|(onto, _)| onto == region));
    let users =
        words::some_of(bound.map(|window| format!("the window of rkey {:#x}", window.key)), *count as usize);
    Err(Error::new(Errno::BUSY, format!("the region of lkey {region:#x} is still used by {users}")))
}
