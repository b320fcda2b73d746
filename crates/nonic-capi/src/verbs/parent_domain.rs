//! Thread domains, parent domains, and the program's allocator.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use nonic::raw::{self, Allocator, Context, Loan, ParentOptions, Pd, Resource, ThreadDomain};

use super::pd;
use crate::abi::*;
use crate::entry::{Errno, check_flags, given, insist};
use crate::handles::{self, Kind, shared};

impl Kind for Arc<ThreadDomain> {
    type C = ibv_td;
    type Whole = ibv_td;

    const NOUN: &str = "thread domain";

    fn check_unused(&self) -> Result<(), Errno> {
        handles::check_sole_owner(self)
    }
}

slot!(
    pub fn alloc_td(context: *mut ibv_context, request: *mut ibv_td_init_attr) -> Null<*mut ibv_td> {
        // SAFETY: the caller passes null or a struct.
        insist(given(unsafe { request.as_ref() })?.comp_mask == 0, "comp_mask is not 0")?;
        let opened = handles::find::<Arc<Context>>(context)?;
        handles::create(context, |_| Ok((ibv_td { context }, ThreadDomain::new(&opened)?)))
    }

    pub fn dealloc_td(td: *mut ibv_td) -> ErrnoValue<()> {
        handles::destroy::<Arc<ThreadDomain>>(td)
    }

    pub fn alloc_parent_domain(
        context: *mut ibv_context,
        request: *mut ibv_parent_domain_init_attr,
    ) -> Null<*mut ibv_pd> {
        // SAFETY: the caller passes null or a struct.
        let request = given(unsafe { request.as_ref() })?;
        let known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
        check_flags(request.comp_mask, known, 0)?;
        let protection = pd::find(request.pd)?;
        insist(protection.context() == context, "the PD belongs to another context")?;
        let threads =
            (!request.td.is_null()).then(|| handles::find::<Arc<ThreadDomain>>(request.td)).transpose()?;
        shared::create((context, Pd::context(&protection)), |pointer| {
            let allocator = Callbacks::of(request, pointer)?.map(|callbacks| Arc::new(callbacks) as _);
            let options = ParentOptions { thread_domain: threads.as_deref().cloned(), allocator };
            Ok((pd::describe(context), protection.parent(options)?))
        })
    }
);

#[derive(Clone, Copy)]
struct Callbacks {
    alloc: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void,
    free: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, u64),
    parent: *mut ibv_pd,
    pd_context: *mut c_void,
}

// SAFETY: the pointers are only handed back to the program, on a thread that it called us from.
unsafe impl Send for Callbacks {}
// SAFETY: likewise.
unsafe impl Sync for Callbacks {}

impl Callbacks {
    fn of(request: &ibv_parent_domain_init_attr, parent: *mut ibv_pd) -> Result<Option<Self>, Errno> {
        if request.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS == 0 {
            return Ok(None);
        }
        let has_context = request.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT != 0;
        let pd_context = if has_context { request.pd_context } else { ptr::null_mut() };
        Ok(Some(Self { alloc: given(request.alloc)?, free: given(request.free)?, parent, pd_context }))
    }
}

// SAFETY: the program vouches for the size, and the alignment is checked.
unsafe impl Allocator for Callbacks {
    fn lend(&self, bytes: usize, alignment: usize, resource: Resource) -> raw::Result<Option<Box<dyn Loan>>> {
        // SAFETY: the program gave this function for this call. The kind's upper half is the driver's ID, 0.
        let start = unsafe { (self.alloc)(self.parent, self.pd_context, bytes, alignment, resource as u64) };
        if start.addr() == IBV_ALLOCATOR_USE_DEFAULT {
            return Ok(None);
        }
        let refused = || raw::Error::new(Errno::NOMEM, "the parent domain's allocator gave no memory");
        let block = Block { start: NonNull::new(start).ok_or_else(refused)?, resource, lender: *self };
        if !start.addr().is_multiple_of(alignment) {
            return Err(raw::Error::new(Errno::INVAL, "the parent domain's allocator ignored the alignment"));
        }
        Ok(Some(Box::new(block)))
    }
}

struct Block {
    start: NonNull<c_void>,
    resource: Resource,
    lender: Callbacks,
}

// SAFETY: the block is ours alone until it is freed.
unsafe impl Send for Block {}

// SAFETY: the program leaves the block alone until it gets it back.
unsafe impl Loan for Block {
    fn start(&self) -> NonNull<u8> {
        self.start.cast()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Callbacks { free, parent, pd_context, .. } = self.lender;
        // SAFETY: the program gave this function for what its allocator returned.
        unsafe { free(parent, pd_context, self.start.as_ptr(), self.resource as u64) };
    }
}
