//! Protection domains.

use std::mem::offset_of;
use std::sync::Arc;

use nonic::raw::{Context, Pd};

use crate::abi::*;
use crate::entry::Errno;
use crate::handles;
use crate::handles::shared::{self, Importable, InUse};

impl Importable for Pd {
    type C = ibv_pd;

    const NOUN: &str = "PD";
    const HANDLE_AT: usize = offset_of!(ibv_pd, handle);

    fn uses(&self, address: usize) -> bool {
        nonic::raw::User::uses(self, address)
    }
}

pub fn find(pd: *mut ibv_pd) -> Result<InUse<Pd>, Errno> {
    shared::find(pd)
}

export!(
    pub fn ibv_alloc_pd(context: *mut ibv_context) -> Null<*mut ibv_pd> {
        let opened = handles::find::<Arc<Context>>(context)?;
        shared::create((context, &opened), |_| Ok((describe(context), Pd::new(&opened)?)))
    }

    pub fn ibv_dealloc_pd(pd: *mut ibv_pd) -> ErrnoValue<()> {
        shared::destroy::<Pd>(pd)
    }

    fn ibv_import_pd(context: *mut ibv_context, handle: u32) -> Null<*mut ibv_pd> {
        shared::import::<Pd>(context, handle, |_| Ok(describe(context)))
    }

    fn ibv_unimport_pd(pd: *mut ibv_pd) -> Void<()> {
        shared::unimport::<Pd>(pd)
    }
);

pub fn describe(context: *mut ibv_context) -> ibv_pd {
    ibv_pd { context, ..ibv_pd::default() }
}
