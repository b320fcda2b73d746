//! Deciding which registered memory peers may map.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nonic_os::mappings::Mappings;
use nonic_os::sharing::{self, Store};
use nonic_os::span::Span;

use super::Extent;
use crate::error::{Error, Result};
use crate::host::COPIED_BYTES;
use crate::node::Node;
use crate::settings::Settings;
use crate::verbs::context::Context;
use crate::verbs::key_table::{Access, Shared};

pub struct Sharing {
    /// Absent where nothing can be shared.
    store: Option<Arc<Store>>,
    moves_regions: bool,
}

impl Sharing {
    pub fn new(arena_file: OwnedFd, mappings: &Arc<Mappings>, settings: &Settings) -> Self {
        let is_possible = !settings.two_copy.0 && sharing::is_supported();
        Self {
            store: is_possible.then(|| Store::new(arena_file, mappings.clone()).ok()).flatten(),
            moves_regions: settings.zero_copy.0,
        }
    }

    pub(super) fn has_allocated(&self, extent: Extent, access: Access) -> bool {
        let is_its = |store: &Arc<Store>| store.has_allocated(&addresses(extent));
        !access.contains(Access::ON_DEMAND) && self.store.as_ref().is_some_and(is_its)
    }
}

/// Zeroed memory that starts on a page. Peers on this host reach a region over it with no system call.
pub struct Allocation(sharing::Allocation);

impl Allocation {
    pub fn new(context: &Context, length: usize) -> Result<Self> {
        let store = context.node().sharing.store.as_ref();
        sharing::Allocation::new(store, length).map(Self).map_err(Error::os("allocate memory"))
    }

    /// It is whole pages.
    pub fn span(&self) -> Span<'_> {
        self.0.span()
    }
}

/// A region's hold on shared pages. It must outlast the region's key.
pub(super) enum Share {
    None,
    Allocated,
    Moved(Arc<Node>, Range<usize>),
}

impl Share {
    /// # Safety
    ///
    /// Unless it is on demand, the memory stays mapped during the call.
    pub unsafe fn of(node: &Arc<Node>, extent: Extent, access: Access) -> Self {
        if node.sharing.has_allocated(extent, access) {
            return Self::Allocated;
        }
        let pages = sharing::whole_pages(addresses(extent));
        // Otherwise no peer would ever look at it.
        let gains =
            access.intersects(Access::REMOTE | Access::WINDOW_BIND) || extent.length > COPIED_BYTES as usize;
        let suits =
            node.sharing.moves_regions && gains && !pages.is_empty() && !access.contains(Access::ON_DEMAND);
        // SAFETY: the caller's promise.
        let share = |store: &Arc<Store>| unsafe { store.share(pages.clone(), &pause(node)) };
        if suits && node.sharing.store.as_ref().is_some_and(share) {
            Self::Moved(node.clone(), pages)
        } else {
            Self::None
        }
    }

    pub fn extent(&self) -> Shared {
        match self {
            Self::None => Shared::None,
            Self::Allocated => Shared::All,
            Self::Moved(..) => Shared::WholePages,
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Self::Moved(node, pages) = self {
            node.unless_inherited(|node| {
                node.sharing.store.iter().for_each(|store| store.unshare(pages.clone(), &pause(node)));
            });
        }
    }
}

/// Another region may have part of a page that is being moved, and traffic on it.
fn pause(node: &Node) -> impl Fn(Range<usize>, &mut dyn FnMut()) {
    |range, work| node.gates.hold_all(|| node.bar_visits(range, work))
}

fn addresses(Extent { address, length, .. }: Extent) -> Range<usize> {
    address..address.saturating_add(length)
}
