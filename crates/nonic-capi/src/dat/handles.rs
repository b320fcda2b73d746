//! Handles, and the objects behind them.
//!
//! libdat2 reads a handle's first word before the provider can check it. So a handle is the address
//! of a slot that is never freed, and a vacant slot still leads to a table.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use nonic_os::fork::PerProcess;
use nonic_os::sync::{Mutex, MutexGuard};

use super::abi::*;
use super::adapter::Adapter;
use super::entry::given;
use super::failure::{Failure, Outcome};

/// A freed handle is refused until this many more have been freed. Then it may name a new object.
const QUARANTINE: usize = 4096;

/// What stands behind a handle.
pub trait Object: Any + Send + Sync {
    fn handle_type(&self) -> u32;

    fn adapter(&self) -> &Adapter;

    fn check_unused(&self) -> Outcome {
        Ok(())
    }

    /// Wakes whoever waits on it. A call that is under way may keep it a while longer.
    fn stop(&self) {}
}

pub trait Kind: Object {
    /// What a handle gives that is not of this kind.
    const INVALID: Failure;
}

/// It has a cache line to itself, since each call on the data path writes its lock.
#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    table: AtomicPtr<dat_provider>,
    consumer_context: AtomicU64,
    object: RwLock<Option<Arc<dyn Object>>>,
}

impl Slot {
    fn handle(&'static self) -> Handle {
        Handle(ptr::from_ref(self).expose_provenance())
    }

    fn get(&self) -> Option<Arc<dyn Object>> {
        self.object.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn swap(&self, object: Option<Arc<dyn Object>>) -> Option<Arc<dyn Object>> {
        std::mem::replace(&mut self.object.write().unwrap_or_else(PoisonError::into_inner), object)
    }
}

#[derive(Default)]
struct Book {
    /// Each slot in use, with its adapter's handle.
    live: BTreeMap<Handle, (&'static Slot, Handle)>,
    vacant: VecDeque<&'static Slot>,
}

/// No object is made or dropped under this lock.
fn book() -> MutexGuard<'static, Book> {
    static BOOK: PerProcess<Mutex<Book>> = PerProcess::new();
    BOOK.get().lock()
}

/// `build` is told the handle that its object will have.
pub fn create<K: Kind>(build: impl FnOnce(Handle) -> Outcome<K>) -> Outcome<Handle> {
    let reused = Some(book())
        .filter(|book| book.vacant.len() > QUARANTINE)
        .and_then(|mut book| book.vacant.pop_front());
    let slot = reused.unwrap_or_else(|| Box::leak(Box::default()));
    let handle = slot.handle();
    let object = Arc::new(build(handle).inspect_err(|_| book().vacant.push_back(slot))?);
    let owner = object.adapter().handle;
    slot.table.store(ptr::from_ref(object.adapter().provider.table()).cast_mut(), Ordering::Relaxed);
    slot.consumer_context.store(0, Ordering::Relaxed);

    let mut book = book();
    if owner != handle && !book.live.contains_key(&owner) {
        book.vacant.push_back(slot);
        drop(book);
        return Err(Adapter::INVALID);
    }
    slot.swap(Some(object));
    book.live.insert(handle, (slot, owner));
    Ok(handle)
}

/// Any value may be looked up. What a forked child has inherited is not found.
pub fn find<K: Kind>(handle: Handle) -> Outcome<Arc<K>> {
    let object: Arc<dyn Any + Send + Sync> = slot_of(handle).and_then(Slot::get).ok_or(K::INVALID)?;
    object.downcast().map_err(|_| K::INVALID)
}

/// Also refuses an object of another adapter.
pub fn find_in<K: Kind>(adapter: &Adapter, handle: Handle) -> Outcome<Arc<K>> {
    find::<K>(handle).ok().filter(|found| found.adapter().handle == adapter.handle).ok_or(K::INVALID)
}

fn slot_of(handle: Handle) -> Option<&'static Slot> {
    book().live.get(&handle).map(|(slot, _)| *slot)
}

/// The data path's way in, which shares no lock with another object. Freeing the object waits for
/// `work`, so that must neither block nor look a handle up.
///
/// # Safety
///
/// `handle` is null or came from [`create`], as the one that libdat2 took the table from did.
#[inline(always)]
pub unsafe fn with<K: Kind, T>(handle: Handle, work: impl FnOnce(&K) -> Outcome<T>) -> Outcome<T> {
    // SAFETY: the caller's promise, and slots are never freed.
    let slot = unsafe { ptr::with_exposed_provenance::<Slot>(handle.0).as_ref() }.ok_or(K::INVALID)?;
    let object = slot.object.read().unwrap_or_else(PoisonError::into_inner);
    work(object.as_deref().and_then(|object| <dyn Any>::downcast_ref(object)).ok_or(K::INVALID)?)
}

/// Puts another object behind a handle, unless `may_go` refuses. The data path is kept out
/// meanwhile, so that must not look a handle up.
pub fn replace<K: Kind>(handle: Handle, object: K, may_go: impl FnOnce() -> Outcome) -> Outcome {
    let book = book();
    let (slot, _) = book.live.get(&handle).ok_or(K::INVALID)?;
    let mut present = slot.object.write().unwrap_or_else(PoisonError::into_inner);
    may_go()?;
    let former = present.replace(Arc::new(object));
    drop(present);
    drop((book, former));
    Ok(())
}

pub fn free<K: Kind>(handle: Handle) -> Outcome {
    find::<K>(handle)?.check_unused()?;
    let object = book().vacate(handle);
    object.map(|object| object.stop()).ok_or(K::INVALID)
}

/// Frees an adapter and all its objects, unless `may_go` refuses one of them.
pub fn free_adapter(adapter: Handle, may_go: impl Fn(Handle, &dyn Object) -> Outcome) -> Outcome {
    let mut book = book();
    let owned = book.live.iter().filter(|(_, (_, owner))| *owner == adapter);
    let owned: Vec<_> = owned.filter_map(|(handle, (slot, _))| Some((*handle, slot.get()?))).collect();
    owned.iter().try_for_each(|(handle, object)| may_go(*handle, &**object))?;
    owned.iter().for_each(|(handle, _)| drop(book.vacate(*handle)));
    drop(book);

    // Waiters hear of the close before anything is flushed, and peers of it before memory goes.
    owned.iter().for_each(|(_, object)| object.stop());
    let (endpoints, others): (Vec<_>, Vec<_>) =
        owned.into_iter().partition(|(_, object)| object.handle_type() == DAT_HANDLE_TYPE_EP);
    drop((endpoints, others));
    Ok(())
}

/// The adapters that are still open. Closing one frees all that it has.
pub fn leaks() -> Vec<(&'static str, String)> {
    let book = book();
    let describe = |adapter: &Handle| {
        let objects = book.live.values().filter(|(_, owner)| owner == adapter).count() - 1;
        (
            "uDAPL adapter",
            format!("a uDAPL adapter with {}", nonic::raw::words::counted(objects as u64, "object")),
        )
    };
    book.live
        .iter()
        .filter(|(handle, (_, owner))| *handle == owner)
        .map(|(handle, _)| describe(handle))
        .collect()
}

pub fn adapters() -> Vec<Arc<Adapter>> {
    all_where(|handle, owner| handle == owner)
}

pub fn all_in<K: Kind>(adapter: &Adapter) -> Vec<Arc<K>> {
    all_where(|_, owner| owner == adapter.handle)
}

fn all_where<K: Kind>(is_wanted: impl Fn(Handle, Handle) -> bool) -> Vec<Arc<K>> {
    let wanted =
        |(handle, (_, owner)): (&Handle, &(_, Handle))| is_wanted(*handle, *owner).then_some(*handle);
    let handles: Vec<_> = book().live.iter().filter_map(wanted).collect();
    handles.into_iter().filter_map(|handle| find(handle).ok()).collect()
}

impl Book {
    fn vacate(&mut self, handle: Handle) -> Option<Arc<dyn Object>> {
        let (slot, _) = self.live.remove(&handle)?;
        self.vacant.push_back(slot);
        slot.swap(None)
    }
}

const INVALID_OF_ANY_KIND: Failure = Failure::handle(DAT_INVALID_HANDLE1);

control_calls!(
    pub fn set_context(handle: Handle, context: u64) {
        slot_of(handle).ok_or(INVALID_OF_ANY_KIND)?.consumer_context.store(context, Ordering::Release);
        Ok(())
    }

    pub fn get_context(handle: Handle, context: Option<&mut u64>) {
        let slot = slot_of(handle).ok_or(INVALID_OF_ANY_KIND)?;
        *given(context, 2)? = slot.consumer_context.load(Ordering::Acquire);
        Ok(())
    }

    pub fn get_type(handle: Handle, handle_type: Option<&mut u32>) {
        let object = slot_of(handle).and_then(Slot::get).ok_or(INVALID_OF_ANY_KIND)?;
        *given(handle_type, 2)? = object.handle_type();
        Ok(())
    }
);
