//! Which objects an object keeps alive, so that a refusal to destroy one of them can name it.

use std::sync::Arc;

pub trait User {
    /// `address` is that of what an `Arc` points to.
    fn uses(&self, address: usize) -> bool;
}

pub(crate) fn is_at<'a, T: 'a>(held: impl IntoIterator<Item = &'a Arc<T>>, address: usize) -> bool {
    held.into_iter().any(|held| Arc::as_ptr(held).addr() == address)
}
