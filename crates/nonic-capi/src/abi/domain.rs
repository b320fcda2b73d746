//! Protection, parent, thread and XRC domains.

use super::*;

c_types! {
    struct ibv_pd {
        context: *mut ibv_context,
        handle: u32,
    }

    struct ibv_parent_domain_init_attr {
        pd: *mut ibv_pd,
        td: *mut ibv_td,
        comp_mask: u32,
        /// Takes the parent domain, its `pd_context`, the size, the alignment and the kind of resource.
        alloc: c_function!(*mut ibv_pd, *mut c_void, usize, usize, u64 => *mut c_void),
        free: c_function!(*mut ibv_pd, *mut c_void, *mut c_void, u64),
        pd_context: *mut c_void,
    }

    struct ibv_td {
        context: *mut ibv_context,
    }

    struct ibv_td_init_attr {
        comp_mask: u32,
    }

    struct ibv_xrcd {
        context: *mut ibv_context,
    }

    struct ibv_xrcd_init_attr {
        comp_mask: u32,
        fd: c_int,
        oflags: c_int,
    }
}

c_constants! {
    u32 {
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS = 1 << 0,
        IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT = 1 << 1,
    }

    usize {
        IBV_ALLOCATOR_USE_DEFAULT = usize::MAX,
    }

    u32 {
        IBV_XRCD_INIT_ATTR_FD = 1 << 0,
        IBV_XRCD_INIT_ATTR_OFLAGS = 1 << 1,
    }
}
