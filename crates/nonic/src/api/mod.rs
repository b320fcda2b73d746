//! The safe interface. It translates to [`crate::dispatch`], and adds ownership of memory.

pub mod completion;
pub mod connection;
pub mod device;
pub mod dispatcher;
pub mod error;
pub mod event;
mod flags;
mod launch;
pub mod memory;
pub mod options;
pub mod queue_pair;
pub mod subnet;
pub mod work;

use std::sync::atomic::{AtomicU64, Ordering};

use crate::raw::dispatch::Consumer;

/// Tells an object from every other that the process has had. Events name their objects by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(u64);

impl Id {
    fn new() -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self(MADE.fetch_add(1, Ordering::Relaxed))
    }
}

struct Safe;

impl Consumer for Safe {
    type Tag = Id;
    type Cookie = completion::Posted;
    type Software = u64;
    /// A program behaves the same on every link, and no peer can write to a `Buffer`.
    const LENIENCY: crate::iwarp::Leniency = crate::iwarp::Leniency::WAITS_QUIETLY.complement();
}

/// Gives each type a `Debug` that shows the named methods' values and none of its insides.
macro_rules! debug_by {
    ($type:ident $(: $($method:ident),*)?) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.debug_struct(stringify!($type))$($(.field(stringify!($method), &self.$method()))*)?
                    .finish_non_exhaustive()
            }
        }
    };
}
use debug_by;
