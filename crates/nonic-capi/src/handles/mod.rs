//! The pointers that programs hold, and the objects behind them.
//!
//! A control call looks its pointer up with [`find`], so one that is null, freed, of another type or
//! inherited through `fork` gives an error. The data path trusts its pointer, and uses [`behind`].

pub mod census;
mod object;
mod registry;
pub mod shared;
mod tally;

use std::sync::Arc;

pub use object::{Kind, behind};
pub use registry::{
    Found, acknowledge, all, count_delivery, create, destroy, destroy_all_in, find, keep_for_library,
};

use crate::entry::{Errno, refuse};

/// A device object is in use while another holds its `Arc`.
pub fn check_sole_owner<T>(object: &Arc<T>) -> Result<(), Errno> {
    if Arc::strong_count(object) == 1 {
        return Ok(());
    }
    Err(refuse(Errno::BUSY, format!("it is still used by {}", census::users_of(Arc::as_ptr(object).addr()))))
}
