//! Objects that can be imported, so that several pointers name one.
//!
//! Destroying it through any of them ends it for all. Each of the others must still be unimported.

use std::ops::Deref;
use std::sync::Arc;

use nonic::raw::Context;
use nonic_os::sync::Mutex;

use super::object::Kind;
use super::registry::{self, Found};
use crate::abi::ibv_context;
use crate::entry::{Errno, refuse};

pub trait Importable: Sized + Send + Sync + 'static {
    type C;

    const NOUN: &str;
    const HANDLE_AT: usize;

    fn name(&self) -> Option<String> {
        None
    }

    fn uses(&self, _address: usize) -> bool {
        false
    }

    fn check_unused(this: &Arc<Self>) -> Result<(), Errno> {
        super::check_sole_owner(this)
    }
}

struct Cell<T> {
    opened: Arc<Context>,
    object: Mutex<Option<Arc<T>>>,
}

struct Shared<T>(Arc<Cell<T>>);

impl<T: Importable> Kind for Shared<T> {
    type C = T::C;
    type Whole = T::C;

    const NOUN: &str = T::NOUN;
    const HANDLE_AT: Option<usize> = Some(T::HANDLE_AT);

    fn name(&self) -> Option<String> {
        self.0.object.try_lock()?.as_ref()?.name()
    }

    fn uses(&self, address: usize) -> bool {
        self.0
            .object
            .try_lock()
            .is_some_and(|object| object.as_ref().is_some_and(|object| object.uses(address)))
    }
}

/// An object that a call is using.
pub struct InUse<T: Importable> {
    // This goes first, so that a destroyer who has waited for the call holds the last reference.
    object: Arc<T>,
    found: Found<Shared<T>>,
}

impl<T: Importable> InUse<T> {
    pub fn context(&self) -> *mut ibv_context {
        self.found.context()
    }
}

impl<T: Importable> Deref for InUse<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.object
    }
}

pub fn create<T: Importable>(
    (context, opened): (*mut ibv_context, &Arc<Context>),
    build: impl FnOnce(*mut T::C) -> Result<(T::C, Arc<T>), Errno>,
) -> Result<*mut T::C, Errno> {
    registry::create(context, |pointer| {
        let (c, object) = build(pointer)?;
        Ok((c, Shared(Arc::new(Cell { opened: opened.clone(), object: Mutex::new(Some(object)) }))))
    })
}

pub fn find<T: Importable>(pointer: *mut T::C) -> Result<InUse<T>, Errno> {
    let found = registry::find::<Shared<T>>(pointer)?;
    let object = found.0.object.lock().clone().ok_or_else(|| destroyed::<T>(Errno::INVAL))?;
    Ok(InUse { object, found })
}

pub fn destroy<T: Importable>(pointer: *mut T::C) -> Result<(), Errno> {
    let _object = {
        let found = registry::look_up::<Shared<T>>(pointer)?;
        let mut object = found.0.object.lock();
        T::check_unused(object.as_ref().ok_or_else(|| destroyed::<T>(Errno::NOENT))?)?;
        object.take()
    };
    registry::destroy::<Shared<T>>(pointer)
}

fn destroyed<T: Importable>(errno: Errno) -> Errno {
    refuse(errno, format!("the {} has been destroyed through another pointer to it", T::NOUN))
}

/// Gives ENOENT unless `handle` was made in `context`, or in one that shares its `cmd_fd`.
pub fn import<T: Importable>(
    context: *mut ibv_context,
    handle: u32,
    describe: impl FnOnce(&Arc<T>) -> Result<T::C, Errno>,
) -> Result<*mut T::C, Errno> {
    let opened = registry::find::<Arc<Context>>(context)?;
    let is_it = |found: &Found<Shared<T>>| found.handle() == handle && Arc::ptr_eq(&found.0.opened, &opened);
    let original = registry::all::<Shared<T>>().into_iter().flat_map(registry::find).find(is_it);
    let cell = original
        .ok_or_else(|| {
            refuse(Errno::NOENT, format!("the context has no {} with the handle {handle}", T::NOUN))
        })?
        .0
        .clone();
    let c = describe(cell.object.lock().as_ref().ok_or_else(|| destroyed::<T>(Errno::NOENT))?)?;
    registry::create_as(handle, context, |_| Ok((c, Shared(cell))))
}

/// As in the kernel, an object outlives its last pointer. That one is kept until its context closes.
pub fn unimport<T: Importable>(pointer: *mut T::C) -> Result<(), Errno> {
    let found = registry::find::<Shared<T>>(pointer)?;
    let is_needed = Arc::strong_count(&found.0) == 1 && found.0.object.lock().is_some();
    drop(found);
    if is_needed { Ok(()) } else { registry::destroy::<Shared<T>>(pointer) }
}
