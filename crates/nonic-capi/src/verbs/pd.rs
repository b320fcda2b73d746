//! Protection domains.

use std::mem::offset_of;
use std::sync::Arc;

use nonic::raw::{Context, Pd};

use crate::abi::*;
use crate::entry::Errno;
use crate::handles::{self, Found, Kind};

impl Kind for Arc<Pd> {
    type C = ibv_pd;
    type Whole = ibv_pd;

    const HANDLE_AT: Option<usize> = Some(offset_of!(ibv_pd, handle));

    fn check_unused(&self) -> Result<(), Errno> {
        handles::check_sole_owner(self)
    }
}

pub fn find(pd: *mut ibv_pd) -> Result<Found<Arc<Pd>>, Errno> {
    handles::find(pd)
}

export!(
    pub fn ibv_alloc_pd(context: *mut ibv_context) -> Null<*mut ibv_pd> {
        let opened = handles::find::<Arc<Context>>(context)?;
        handles::create(context, |_| Ok((ibv_pd { context, ..ibv_pd::default() }, Pd::new(&opened)?)))
    }

    pub fn ibv_dealloc_pd(pd: *mut ibv_pd) -> ErrnoValue<()> {
        handles::destroy::<Arc<Pd>>(pd)
    }
);
